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

use anyhow::{Result, ensure};
use gcprobe_ebpf::{Cookie, Lost};
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::UnboundedReceiver;

use super::{
    Options, Rates,
    events::Events,
    points::Points,
    roster::Roster,
    sources::Sources,
    traced::Traced,
    warden::{Command, Warden},
};
use crate::{
    kernel::{Costs, Programs, now_ns},
    profile::Tick,
    runtimes::{Modules, NOTHING_TO_PROBE},
    show,
    stacks::Unnamed,
    target::{Changes, Launched, Selector, Target},
};

/// Without a budget there is no limit to a flood, and the ring must ride out a busy moment.
const FLOOD_RING_BYTES: u32 = 16 << 20;
const EXACT_FLOOD_RING_BYTES: u32 = 128 << 20;
/// Short, for first figures soon after the start.
const FIRST_TICK_NS: u64 = 250_000_000;
/// The rings wake us only when much is waiting.
const POLL_NS: u64 = 50_000_000;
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
    launched: Option<Launched>,
    roster: Roster,
    events: Events,
    tick_start_ns: u64,
    lost_events: u64,
    lost: FxHashMap<Cookie, Lost>,
    is_crowded: Arc<AtomicBool>,
}

impl Session {
    pub fn start(target: Target, options: Options, is_crowded: Arc<AtomicBool>) -> Result<Self> {
        let ring_bytes =
            if options.budget.is_some() { FLOOD_RING_BYTES } else { EXACT_FLOOD_RING_BYTES };
        let Programs { linker, rings, mut maps } = Programs::load(ring_bytes)?;
        let costs = Costs::measure(&linker, &mut maps)?;
        log::debug!("{costs:?}, uprobe_multi links: {}", linker.for_multi.is_some());
        let rates = Rates::within(options.budget);
        maps.start_cpu_sampling(rates.cpu_period_ns)?;
        let warden = Warden::start(&linker, rings.charges.as_raw_fd(), options.budget)?;
        let (selector, launched) = match target {
            Target::Running(selector) => (selector, None),
            Target::Command(launch) => {
                let launched = launch.start()?;
                (Selector::Family(launched.pid()), Some(launched))
            }
        };
        // Before /proc is read, so that nothing falls between the two.
        let changes = Changes::open()?;
        let modules = Modules::new(options.wanted.clone());
        let mut session = Self {
            roster: Roster::new(selector, modules, Points::new(costs), maps, warden),
            events: Events::new(options.wanted.min_size, rates),
            options,
            sources: Sources::new(rings, changes),
            launched,
            tick_start_ns: 0,
            lost_events: 0,
            lost: FxHashMap::default(),
            is_crowded,
        };
        session.arm()?;
        Ok(session)
    }

    fn arm(&mut self) -> Result<()> {
        let roster = &mut self.roster;
        roster.enlist_all()?;
        if roster.traced.is_empty() {
            ensure!(roster.selector.is_open_ended(), "the process ended before it could be probed");
            roster.notes.say("No such process is running yet; waiting for one.");
        }
        roster.check_custom()?;
        ensure!(roster.has_something_to_probe()?, NOTHING_TO_PROBE);
        roster.warden.sync()?;
        roster.begin();
        self.tick_start_ns = now_ns();
        self.events.rows.origin_ns = self.tick_start_ns;
        self.launched.as_mut().map_or(Ok(()), Launched::release)
    }

    pub fn run(mut self, requests: UnboundedReceiver<Request>, output: Output) -> Result<ExitCode> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(self.follow(requests, &output));
        let launched = self.launched.take();
        let running: Vec<u32> = self.roster.traced.keys().copied().collect();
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
        let readable = unsafe { self.sources.watch(&self.roster) }?;
        let length_ns = self.options.duration.and_then(|length| length.as_nanos().try_into().ok());
        let end_ns = self.tick_start_ns.saturating_add(length_ns.unwrap_or(u64::MAX));
        let mut counted_ns = 0;
        loop {
            let horizon_ns = now_ns();
            let (last_end_ns, tick_end_ns) = self.tick_ends_around(horizon_ns);
            if last_end_ns > self.tick_start_ns && last_end_ns < end_ns {
                self.drain(last_end_ns)?;
                if output.send(Ok(self.cut(last_end_ns)?)).is_err() {
                    break;
                }
            }
            let is_behind = self.drain(horizon_ns)?;
            if horizon_ns >= counted_ns + POLL_NS {
                counted_ns = horizon_ns;
                self.roster.read_counters();
            }
            let is_target_gone =
                self.roster.traced.is_empty() && !self.roster.selector.is_open_ended();
            if horizon_ns >= end_ns || is_target_gone {
                break;
            }
            let wake_ns = [tick_end_ns, end_ns, horizon_ns + POLL_NS]
                .into_iter()
                .chain(self.roster.relink_at_ns)
                .min();
            let idle_ns =
                wake_ns.filter(|_| !is_behind).map_or(0, |at_ns| at_ns.saturating_sub(now_ns()));
            let request = tokio::select! {
                biased;
                request = requests.recv() => request,
                () = std::future::ready(()), if idle_ns == 0 => continue,
                () = readable.notified() => continue,
                () = tokio::time::sleep(Duration::from_nanos(idle_ns)) => continue,
            };
            match request {
                None | Some(Request::Stop) => break,
                Some(Request::Pause(answer)) => {
                    self.roster.warden.send(&Command::Pause);
                    self.roster.warden.sync()?;
                    _ = answer.send(());
                }
                Some(Request::Resume) => self.roster.warden.send(&Command::Resume),
            }
        }
        self.roster.warden.sync()?;
        let end_ns = now_ns();
        self.drain(end_ns)?;
        for traced in self.roster.traced.values_mut() {
            traced.estimator.finish(end_ns, &traced.subject, &mut self.events.rows);
        }
        _ = output.send(Ok(self.cut(end_ns)?));
        Ok(())
    }

    fn drain(&mut self, horizon_ns: u64) -> Result<bool> {
        self.sources.drain(horizon_ns, &mut self.roster, &mut self.events)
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
        let roster = &mut self.roster;
        if matches!(roster.selector, Selector::Cgroup(_)) {
            // A process can also be moved in, which nothing announces.
            roster.enlist_all()?;
        }
        for traced in roster.ended.iter_mut().chain(roster.traced.values_mut()) {
            traced.cut(&roster.points, &mut self.events.rows, &mut tick);
            traced.notes().for_each(|note| roster.notes.say(note));
        }
        self.events.rows.cut(&mut tick);
        self.warn(&tick);
        self.roster.forget_ended();
        self.is_crowded.store(self.events.stacks.is_half_full(), Ordering::Relaxed);
        tick.notes = self.roster.notes.take();
        tick.new_names = std::mem::take(&mut self.roster.points.new_names);
        tick.new_names.keys = std::mem::take(&mut self.events.keys.new);
        Ok((tick, self.events.stacks.take_unnamed()))
    }

    /// Returns how many events were lost since the last tick.
    fn account_for_loss(&mut self) -> u64 {
        let roster = &mut self.roster;
        let total = roster.maps.lost_events();
        let new = total - std::mem::replace(&mut self.lost_events, total);
        if new == 0 {
            return 0;
        }
        for (cookie, lost) in roster.maps.lost().collect::<Vec<_>>() {
            let before = self.lost.insert(cookie, lost).unwrap_or_default();
            let lost = Lost {
                events: lost.events - before.events,
                bytes: lost.bytes.wrapping_sub(before.bytes),
            };
            let mut all = roster.traced.values_mut().chain(&mut roster.ended);
            match all.find(|traced| traced.subject.process.pid == cookie.pid()) {
                Some(traced) if lost.events > 0 => {
                    self.events.lost(cookie, lost, traced, &roster.points)
                }
                Some(_) => {}
                None => {
                    roster.maps.forget_lost(cookie);
                    self.lost.remove(&cookie);
                }
            }
        }
        new
    }

    fn warn(&mut self, tick: &Tick) {
        let (notes, follows_frees) = (&mut self.roster.notes, self.options.wanted.frees);
        let cpu_ns: u64 = tick.processes.iter().map(|process| process.cpu_ns).sum();
        if self.options.budget.is_none()
            && tick.overhead_ns as f64 > COSTLY_SHARE * cpu_ns.max(tick.length_ns) as f64
        {
            let (option, share) =
                (if follows_frees { "--leaks" } else { "--exact" }, show::percent(COSTLY_SHARE));
            notes.say(format!("{option} is costly here: probes take over {share} of the target's time. Leave it out on a live service."));
        }
        for traced in self
            .roster
            .traced
            .values()
            .chain(&self.roster.ended)
            .filter(|traced| traced.is_missing_its_allocator())
        {
            let program = traced.subject.process.command.split(' ').next().unwrap_or_default();
            notes.say(format!("No allocator or collector that gcprobe knows is in {program}, so its allocations are not seen."));
        }
        let all = self.roster.traced.values().chain(&self.roster.ended).filter(|_| follows_frees);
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
