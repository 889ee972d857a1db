//! The capture thread: takes events, process changes and the warden's reports in the order of
//! their times, and cuts them into ticks.

use std::{
    collections::VecDeque,
    os::fd::{AsRawFd, RawFd},
    process::ExitCode,
    sync::{Arc, mpsc},
    time::Duration,
};

use anyhow::{Result, ensure};
use gcprobe_ebpf::{Cookie, Lost};
use rustc_hash::FxHashMap;
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::{Notify, mpsc::UnboundedReceiver},
};

use super::{
    Options,
    events::{Events, Record},
    points::Points,
    roster::Roster,
    warden::{Command, Report, Warden},
};
use crate::{
    kernel::{Costs, Programs, Rings, now_ns},
    profile::Tick,
    runtimes::{Modules, NOTHING_TO_PROBE},
    show,
    stacks::Unnamed,
    target::{Change, Changes, Launched, Selector, Target},
};

/// Without a budget there is no limit to a flood, and the ring must ride out a busy moment.
const FLOOD_RING_BYTES: u32 = 16 << 20;
const EXACT_FLOOD_RING_BYTES: u32 = 128 << 20;
/// 99 Hz, so as not to fall into step with timers.
const CPU_PERIOD_NS: u64 = 10_101_010;
/// Under this budget the samples slow down, to stay a small part of it.
const FULL_SAMPLING_BUDGET: f64 = 0.005;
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

/// Something that must wait until the flood has been read up to its time.
enum Held {
    Change(Change),
    Report(Report),
    /// As words, to keep its alignment.
    Event(Vec<u64>),
}

pub struct Session {
    options: Options,
    rings: Rings,
    changes: Changes,
    launched: Option<Launched>,
    roster: Roster,
    events: Events,
    held: VecDeque<(u64, Held)>,
    tick_start_ns: u64,
    overhead_ns: u64,
    lost_events: u64,
    lost: FxHashMap<Cookie, Lost>,
}

impl Session {
    pub fn start(target: Target, options: Options) -> Result<Self> {
        let ring_bytes =
            if options.budget.is_some() { FLOOD_RING_BYTES } else { EXACT_FLOOD_RING_BYTES };
        let Programs { linker, rings, mut maps } = Programs::load(ring_bytes)?;
        let costs = Costs::measure(&linker, &mut maps)?;
        log::debug!("{costs:?}, uprobe_multi links: {}", linker.for_multi.is_some());
        let slowing = options.budget.map_or(1.0, |budget| (FULL_SAMPLING_BUDGET / budget).max(1.0));
        let cpu_period_ns = (CPU_PERIOD_NS as f64 * slowing) as u64;
        maps.start_cpu_sampling(cpu_period_ns)?;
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
            events: Events::new(options.wanted.min_size, cpu_period_ns),
            options,
            rings,
            changes,
            launched,
            held: VecDeque::new(),
            tick_start_ns: 0,
            overhead_ns: 0,
            lost_events: 0,
            lost: FxHashMap::default(),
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
        drop((runtime, self));
        if let Err(error) = outcome {
            _ = output.send(Err(error));
        }
        drop(output);
        launched.map_or(Ok(ExitCode::SUCCESS), Launched::finish)
    }

    async fn follow(
        &mut self,
        mut requests: UnboundedReceiver<Request>,
        output: &Output,
    ) -> Result<()> {
        let rings = [
            self.rings.flood.as_raw_fd(),
            self.rings.rare.as_raw_fd(),
            self.roster.warden.descriptor(),
        ];
        let readable = watch(rings.into_iter().chain(self.changes.descriptors()))?;
        let after = |from_ns: u64, length: Duration| {
            from_ns.saturating_add(length.as_nanos().try_into().unwrap_or(u64::MAX))
        };
        let end_ns =
            self.options.duration.map_or(u64::MAX, |length| after(self.tick_start_ns, length));
        loop {
            let horizon_ns = now_ns();
            let is_behind = self.drain(horizon_ns)?;
            let is_target_gone =
                self.roster.traced.is_empty() && !self.roster.selector.is_open_ended();
            if horizon_ns >= end_ns || is_target_gone {
                break;
            }
            // The first tick is short, for first figures within a second.
            let is_first = self.tick_start_ns == self.events.rows.origin_ns;
            let length = self.options.tick_length.min(if is_first {
                Duration::from_millis(500)
            } else {
                Duration::MAX
            });
            let tick_end_ns = after(self.tick_start_ns, length);
            if horizon_ns >= tick_end_ns && output.send(Ok(self.cut(horizon_ns)?)).is_err() {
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

    /// Handles all that happened up to `horizon_ns`, and says whether more is waiting.
    fn drain(&mut self, horizon_ns: u64) -> Result<bool> {
        let Rings { flood, rare, log, .. } = &mut self.rings;
        log.flush();
        let mut gather = |held: &mut VecDeque<(u64, Held)>, warden: &mut Warden| {
            while let Some(bytes) = rare.next() {
                let words = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
                held.extend(
                    Record::parse(&bytes)
                        .map(|record| (record.event.at_ns, Held::Event(words.collect()))),
                );
            }
            // After the ring, so that no event gets here before the mapping of its code.
            self.changes.drain(|at_ns, change| held.push_back((at_ns, Held::Change(change))));
            held.extend(
                warden.reports()?.into_iter().map(|(at_ns, report)| (at_ns, Held::Report(report))),
            );
            held.make_contiguous().sort_by_key(|&(at_ns, _)| at_ns);
            anyhow::Ok(())
        };
        let (held, roster, events) = (&mut self.held, &mut self.roster, &mut self.events);
        let mut release = |until_ns: u64,
                           held: &mut VecDeque<(u64, Held)>,
                           roster: &mut Roster,
                           events: &mut Events| {
            while let Some((at_ns, next)) = held.pop_front_if(|(at_ns, _)| *at_ns <= until_ns) {
                match next {
                    Held::Change(change) => roster.follow(at_ns, change, &mut events.rows)?,
                    Held::Report(report) => {
                        self.overhead_ns += roster.heed(at_ns, report, &mut events.rows)
                    }
                    Held::Event(words) => {
                        let record = Record::parse(zerocopy::IntoBytes::as_bytes(&words[..]));
                        record.iter().for_each(|record| dispatch(record, roster, events));
                    }
                }
            }
            anyhow::Ok(())
        };
        gather(held, &mut roster.warden)?;
        let mut is_behind = false;
        while !is_behind && let Some(bytes) = flood.next() {
            let Some(record) = Record::parse(&bytes) else { continue };
            // It can't be put back, so what came before it is fetched too.
            is_behind = record.event.at_ns > horizon_ns;
            if is_behind {
                gather(held, &mut roster.warden)?;
            }
            release(record.event.at_ns, held, roster, events)?;
            dispatch(&record, roster, events);
        }
        release(horizon_ns, held, roster, events)?;
        if roster.relink_at_ns.is_some_and(|at_ns| at_ns <= horizon_ns) {
            roster.relink();
        }
        // Ending a drain at every event of a steady trickle would keep us spinning.
        Ok(!held.is_empty() || (is_behind && now_ns() - horizon_ns > POLL_NS / 50))
    }

    fn cut(&mut self, end_ns: u64) -> Result<(Tick, Unnamed)> {
        let start_ns = std::mem::replace(&mut self.tick_start_ns, end_ns);
        let mut tick = Tick {
            start_ns: start_ns - self.events.rows.origin_ns,
            length_ns: end_ns - start_ns,
            overhead_ns: std::mem::take(&mut self.overhead_ns),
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
            traced.subject.notes().for_each(|note| roster.notes.say(note));
            if traced.blocks.is_full {
                roster.notes.say("Too many blocks are live to follow them all; live bytes are too low. Use --min-size.");
            }
        }
        roster.ended.clear();
        self.events.rows.cut(&mut tick);
        self.warn(&tick);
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
        if follows_frees && tick.lost_events > 0 {
            notes.say(
                "Some allocations and frees were lost, so live bytes may be too high or too low.",
            );
        }
    }
}

fn dispatch(record: &Record, roster: &mut Roster, events: &mut Events) {
    let pid = record.event.cookie.pid();
    // A record can be held up in its ring, behind one that another thread is still writing.
    let ended = roster.ended.iter_mut().rev().filter(|traced| traced.subject.process.pid == pid);
    if let Some(traced) = roster.traced.get_mut(&pid).into_iter().chain(ended).next() {
        events.handle(record, traced, &roster.points, &mut roster.maps);
    }
}

/// Is notified whenever one of the descriptors becomes readable.
fn watch(descriptors: impl Iterator<Item = RawFd>) -> Result<Arc<Notify>> {
    let readable = Arc::new(Notify::new());
    for descriptor in descriptors {
        // SAFETY: the session owns the descriptors, and is dropped after the runtime.
        let source = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?;
        let readable = readable.clone();
        tokio::spawn(async move {
            while let Ok(mut ready) = source.readable().await {
                ready.clear_ready();
                readable.notify_one();
                tokio::task::yield_now().await;
            }
        });
    }
    Ok(readable)
}
