//! The capture thread: sets everything up, then drains the sources and cuts ticks until the end.

use std::{
    os::fd::AsRawFd,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use gcprobe_ebpf::{Cookie, Lost};
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::UnboundedReceiver;

use super::{
    Options, Rates,
    events::Events,
    points::Points,
    processes::ProcessTable,
    sources::Sources,
    traced::Traced,
    warden::{Command, Warden},
};
use crate::{
    kernel::{Costs, Programs, now_ns},
    profile::Tick,
    runtimes::{Modules, ProbeOptions},
    show,
    stacks::Unnamed,
    target::{Changes, FileLimit, Hold, Holder, Launched, Selector, Target},
};

/// Without a budget there is no limit to a flood, and the ring must ride out a busy moment.
const FLOOD_RING_BYTES: u32 = 16 << 20;
const EXACT_FLOOD_RING_BYTES: u32 = 128 << 20;
/// Short, for first figures soon after the start.
const FIRST_TICK_NS: u64 = 250_000_000;
/// The rings wake us only when much is waiting.
const POLL_NS: u64 = 50_000_000;
/// While a launched command waits for its files to be examined.
const HELD_POLL_NS: u64 = 2_000_000;
/// Without a budget, an overhead above this gets a warning.
const COSTLY_SHARE: f64 = 0.1;

pub enum Request {
    Stop,
    /// Answered once every probe is gone.
    Pause(mpsc::Sender<()>),
    Resume,
}

type Output = mpsc::SyncSender<Result<(Tick, Unnamed)>>;

pub struct Session {
    options: Options,
    sources: Sources,
    /// Before `launched`, which can collect the command's status only once this is gone.
    holder: Option<Holder>,
    launched: Option<Launched>,
    processes: ProcessTable,
    events: Events,
    tick_start_ns: u64,
    lost_events: u64,
    lost: FxHashMap<Cookie, Lost>,
    is_half_full: Arc<AtomicBool>,
}

impl Session {
    pub fn start(target: Target, options: Options, is_half_full: Arc<AtomicBool>) -> Result<Self> {
        let file_limit = FileLimit::raise()?;
        let ring_bytes =
            if options.budget.is_some() { FLOOD_RING_BYTES } else { EXACT_FLOOD_RING_BYTES };
        let Programs { linker, rings, mut maps } =
            Programs::load(ring_bytes, options.budget.is_some())?;
        let costs = Costs::measure(&linker, &mut maps)?;
        log::debug!("{costs:?}, uprobe_multi links: {}", linker.for_multi.is_some());
        let rates = Rates::within(options.budget);
        let warden = Warden::start(&linker, rings.charges.as_raw_fd(), options.budget)?;
        let (selector, launched) = match target {
            Target::Running(selector) => (selector, None),
            Target::Command(launch) => {
                let launched = launch.start(file_limit)?;
                (Selector::Family(vec![launched.pidfd.clone()]), Some(launched))
            }
        };
        // Before /proc is read, so that nothing falls between the two.
        let mut changes = Changes::default();
        for cpu in changes.cover_cpus()? {
            maps.sample_cpu(cpu, rates.cpu_period_ns)?;
        }
        let (points, has_budget) = (Points::new(costs), options.budget.is_some());
        let wanted = ProbeOptions {
            prefers_branches: !has_budget,
            samples_blocks: has_budget,
            ..options.wanted.clone()
        };
        let modules = Modules::new(wanted);
        let mut session = Self {
            processes: ProcessTable::new(selector, modules, points, maps, warden, has_budget)?,
            events: Events::new(options.wanted.min_size, rates),
            options,
            sources: Sources::new(rings, changes),
            holder: None,
            launched,
            tick_start_ns: 0,
            lost_events: 0,
            lost: FxHashMap::default(),
            is_half_full,
        };
        session.arm()?;
        Ok(session)
    }

    fn arm(&mut self) -> Result<()> {
        let processes = &mut self.processes;
        processes.attach_all()?;
        if processes.traced.is_empty() {
            ensure!(
                processes.selector.is_open_ended(),
                "the process ended before it could be probed"
            );
            processes.notes.say("No such process is running yet; waiting for one.");
        }
        let wrapper = self.launched.as_ref().filter(|launched| processes.may_exec(launched.pid()));
        let is_wrapper = wrapper.is_some();
        processes.check_custom(wrapper.map_or(&[], |launched| &launched.words))?;
        processes.ensure_something_to_probe()?;
        processes.warden.sync()?;
        processes.begin()?;
        // Arming many processes takes a while, and the first have been sending events since.
        self.book_repeats();
        let origin_ns = now_ns();
        self.drain(origin_ns)?;
        self.account_for_loss();
        self.processes.traced.values_mut().for_each(|traced| traced.begin(origin_ns));
        self.events.rows.begin(origin_ns);
        self.tick_start_ns = origin_ns;
        if let Some(launched) = &mut self.launched {
            self.holder = launched.release(is_wrapper)?;
            self.holder.iter().for_each(|_| self.processes.begin_holding(launched.pid()));
        }
        Ok(())
    }

    pub fn run(mut self, requests: UnboundedReceiver<Request>, output: Output) -> Result<ExitCode> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(self.follow(requests, &output));
        let launched = self.launched.take();
        let running = self.processes.running();
        drop((runtime, self));
        if let Err(error) = outcome {
            _ = output.send(Err(error));
        }
        drop(output);
        launched.map_or(Ok(ExitCode::SUCCESS), |launched| launched.finish(&running))
    }

    async fn follow(
        &mut self,
        mut requests: UnboundedReceiver<Request>,
        output: &Output,
    ) -> Result<()> {
        // SAFETY: `run` drops the runtime before the session.
        unsafe { self.sources.watch(&self.processes) }?;
        self.sources.watch_changes(|_| true, self.options.budget.is_some());
        let length_ns = self.options.duration.and_then(|length| length.as_nanos().try_into().ok());
        let end_ns = self.tick_start_ns.saturating_add(length_ns.unwrap_or(u64::MAX));
        let (mut counted_ns, mut hold) = (0, None);
        loop {
            let (horizon_ns, mut has_cut) = (now_ns(), false);
            let (last_end_ns, tick_end_ns) = self.tick_ends_around(horizon_ns);
            if last_end_ns > self.tick_start_ns && last_end_ns < end_ns {
                self.drain(last_end_ns)?;
                if output.send(Ok(self.cut(last_end_ns)?)).is_err() {
                    break;
                }
                has_cut = true;
            }
            let is_behind = self.drain(horizon_ns)?;
            if has_cut {
                self.processes.follow_cgroup()?;
                self.follow_cpus()?;
            }
            if let Some(hold) = hold.take_if(|_| !self.processes.is_examining_held()) {
                self.answer(hold)?;
            }
            if horizon_ns >= counted_ns + POLL_NS {
                counted_ns = horizon_ns;
                self.processes.read_counters();
            }
            if horizon_ns >= end_ns || self.processes.is_over() {
                break;
            }
            let wake_ns = [tick_end_ns, end_ns, horizon_ns + POLL_NS]
                .into_iter()
                .chain(self.processes.relink_at_ns)
                .chain(hold.is_some().then_some(horizon_ns + HELD_POLL_NS))
                .min();
            let idle_ns =
                wake_ns.filter(|_| !is_behind).map_or(0, |at_ns| at_ns.saturating_sub(now_ns()));
            let request = tokio::select! {
                biased;
                request = requests.recv() => request,
                Some(next) = async { Some(self.holder.as_mut()?.holds.recv().await) } => {
                    hold = next;
                    if hold.is_none() {
                        self.let_go();
                    }
                    continue;
                }
                () = std::future::ready(()), if idle_ns == 0 => continue,
                () = self.sources.readable.notified() => continue,
                () = tokio::time::sleep(Duration::from_nanos(idle_ns)) => continue,
            };
            match request {
                None | Some(Request::Stop) => break,
                Some(Request::Pause(answer)) => {
                    self.let_go();
                    self.processes.warden.send(&Command::Pause);
                    self.processes.warden.sync()?;
                    _ = answer.send(());
                }
                Some(Request::Resume) => self.processes.warden.send(&Command::Resume),
            }
        }
        self.let_go();
        self.processes.warden.sync()?;
        let end_ns = now_ns();
        self.drain(end_ns)?;
        _ = output.send(Ok(self.cut(end_ns)?));
        Ok(())
    }

    /// Call once all that the held command has mapped is examined.
    fn answer(&mut self, hold: Hold) -> Result<()> {
        self.processes.warden.sync()?;
        if self.processes.confirm_hold(hold.is_loaded) {
            hold.resume();
        }
        Ok(())
    }

    /// The launched command is not held again.
    fn let_go(&mut self) {
        self.holder = None;
        self.processes.end_holding();
    }

    fn follow_cpus(&mut self) -> Result<()> {
        const NEW_CPU: &str = "can't follow the CPUs that are online";
        let new = self.sources.changes.cover_cpus().context(NEW_CPU)?;
        let period_ns = Rates::within(self.options.budget).cpu_period_ns;
        for &cpu in &new {
            self.processes.maps.sample_cpu(cpu, period_ns).context(NEW_CPU)?;
        }
        self.sources.watch_changes(|cpu| new.contains(&cpu), self.options.budget.is_some());
        if new.is_empty() { Ok(()) } else { self.processes.cpu_came_online() }
    }

    fn drain(&mut self, horizon_ns: u64) -> Result<bool> {
        self.sources.drain(horizon_ns, &mut self.processes, &mut self.events)
    }

    /// The last end of a tick at or before `now_ns`, and the next after it. They are multiples of
    /// the tick's length, so that a range such as `--from 2s` takes whole ticks.
    fn tick_ends_around(&self, now_ns: u64) -> (u64, u64) {
        let (origin_ns, length_ns) =
            (self.events.rows.origin_ns, self.options.tick_length.as_nanos() as u64);
        let (last_ns, next_ns) = match now_ns - origin_ns {
            ..FIRST_TICK_NS => (0, FIRST_TICK_NS),
            elapsed_ns => {
                let whole_ns = elapsed_ns - elapsed_ns % length_ns;
                (whole_ns.max(FIRST_TICK_NS), whole_ns + length_ns)
            }
        };
        (origin_ns + last_ns, origin_ns + next_ns)
    }

    fn cut(&mut self, end_ns: u64) -> Result<(Tick, Unnamed)> {
        let start_ns = std::mem::replace(&mut self.tick_start_ns, end_ns);
        let mut tick = Tick {
            start_ns: start_ns - self.events.rows.origin_ns,
            length_ns: end_ns - start_ns,
            lost_events: self.account_for_loss(),
            ..Tick::default()
        };
        self.book_repeats();
        let processes = &mut self.processes;
        processes.cut(start_ns..end_ns, &mut self.events.rows, &mut tick);
        self.events.rows.cut(&mut tick);
        self.processes.add_vitals(&mut tick);
        self.processes.add_memory(&mut tick, end_ns, self.options.budget.is_some());
        self.warn(&tick);
        self.processes.forget_ended();
        self.is_half_full.store(self.events.stacks.is_half_full(), Ordering::Relaxed);
        tick.notes = self.processes.notes.take();
        tick.new_names = std::mem::take(&mut self.processes.points.new_names);
        tick.new_names.keys = std::mem::take(&mut self.events.keys.new);
        Ok((tick, self.events.stacks.take_unnamed()))
    }

    fn book_repeats(&mut self) {
        let Events { repeats, rows, .. } = &mut self.events;
        let Some(tables) = &mut self.processes.maps.repeats else { return };
        let repeated = repeats.cut(tables);
        log::debug!("{} hits were only counted", repeated.iter().map(|it| it.calls).sum::<u64>());
        for it in repeated {
            rows.overhead_ns += it.cost_ns;
            let ProcessTable { traced, ended, .. } = &mut self.processes;
            let ended = ended.iter_mut().rev().filter(|ended| ended.reader.process.pid == it.pid);
            let traced = traced.get_mut(&it.pid).into_iter().chain(ended).next();
            if let Some((sample, traced)) = it.sample.zip(traced) {
                traced.estimator.observe_repeats(&sample, it.calls, rows);
            }
        }
    }

    /// Returns how many events were lost since the last tick.
    fn account_for_loss(&mut self) -> u64 {
        let processes = &mut self.processes;
        let total = processes.maps.lost_events();
        let new = total - std::mem::replace(&mut self.lost_events, total);
        if new == 0 {
            return 0;
        }
        for (cookie, lost) in processes.maps.lost().collect::<Vec<_>>() {
            let before = self.lost.insert(cookie, lost).unwrap_or_default();
            let lost = Lost {
                events: lost.events - before.events,
                bytes: lost.bytes.wrapping_sub(before.bytes),
            };
            let mut all = processes.traced.values_mut().chain(&mut processes.ended);
            match all.find(|traced| traced.reader.process.pid == cookie.pid()) {
                Some(traced) if lost.events > 0 => {
                    self.events.lost(cookie, lost, traced, &processes.points)
                }
                Some(_) => {}
                None => {
                    processes.maps.forget_lost(cookie);
                    self.lost.remove(&cookie);
                }
            }
        }
        new
    }

    fn warn(&mut self, tick: &Tick) {
        let (notes, follows_frees) = (&mut self.processes.notes, self.options.wanted.frees);
        let cpu_ns: u64 = tick.processes.iter().map(|process| process.cpu_ns).sum();
        if self.options.budget.is_none()
            && tick.overhead_ns as f64 > COSTLY_SHARE * cpu_ns.max(tick.length_ns) as f64
        {
            let (option, share) =
                (if follows_frees { "--leaks" } else { "--exact" }, show::percent(COSTLY_SHARE));
            notes.say(format!("{option} is costly here: probes take over {share} of the target's time. Leave it out on a live service."));
        }
        for traced in self
            .processes
            .traced
            .values()
            .chain(&self.processes.ended)
            .filter(|traced| traced.is_missing_its_allocator())
        {
            let program = traced.reader.process.command.split(' ').next().unwrap_or_default();
            notes.say(format!("No allocator or collector that gcprobe knows is in {program}, so its allocations are not seen."));
        }
        let all =
            self.processes.traced.values().chain(&self.processes.ended).filter(|_| follows_frees);
        for runtime in all.flat_map(Traced::unfollowed_runtimes) {
            notes.say(format!("--leaks sees no frees in the runtime \"{runtime}\", so its sites have no live bytes."));
        }
        if follows_frees && tick.lost_events > 0 {
            notes.say(
                "Some allocations and frees were lost, so live bytes may be too high or too low.",
            );
        }
    }
}
