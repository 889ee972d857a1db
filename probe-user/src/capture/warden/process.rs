//! The warden's loop, and the commands that it obeys.

use std::{
    collections::VecDeque,
    os::{
        fd::{AsFd, FromRawFd, OwnedFd, RawFd},
        unix::net::UnixStream,
    },
    time::Duration,
};

use anyhow::Result;
use aya::maps::{Map, MapData, RingBuf};
use nix::poll::{PollFd, PollFlags, ppoll};

use super::{
    Command, Coverage, ProbeKind, ProbeSpec, Report,
    actions::OpenWindow,
    debuggers::LOOK_NS,
    governor::{Governor, Key, keys_of},
    links::Links,
    protocol::{Inbox, Outbox},
    target::Target,
};
use crate::{
    kernel::{Alarm, LinkKind, Linker, Relays, now_ns},
    target::Process,
};

/// How often it looks at gcprobe and at the targets' CPU use.
const ROUND_NS: u64 = 100_000_000;
/// Of commands, in one turn.
const MOST_MAIL_BYTES: u64 = 32 << 10;

/// Descriptors are inherited from gcprobe.
#[derive(clap::Args)]
pub struct WardenArgs {
    #[arg(long)]
    budget: Option<f64>,
    #[arg(long)]
    charges: RawFd,
    #[arg(long)]
    for_perf: RawFd,
    #[arg(long)]
    for_multi: Option<RawFd>,
    #[arg(long)]
    relay_cookie: Option<RawFd>,
    #[arg(long)]
    relay_target: Option<RawFd>,
}

pub struct Loop {
    pub governor: Governor,
    pub links: Links,
    pub charges: RingBuf<MapData>,
    pub outbox: Outbox,
    pub window: Option<OpenWindow>,
    pub unreported_ns: u64,
    /// For a debugger.
    pub looked_at_pid: u32,
    /// A turn ends with one that arms, so that a hot probe is not left running during many others.
    chores: VecDeque<Chore>,
    /// Those that wait for their process to have started.
    deferred: Vec<Key>,
    pub has_budget: bool,
    is_paused: bool,
    is_asked_to_pause: bool,
    rounds: usize,
}

enum Chore {
    Add(Key),
    Sync,
}

pub fn run(args: &WardenArgs) -> Result<()> {
    // SAFETY: gcprobe left these open for us, and nothing else here owns them.
    let own = |descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) };
    nix::sys::prctl::set_name(c"probe-warden")?;
    take_priority();
    crate::kernel::raise_file_limit();
    let mut inbox = Inbox::new(UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?));
    let mut alarm = Alarm::new()?;
    let mut warden = Loop {
        governor: Governor::new(args.budget, now_ns(), fastrand::u64(..)),
        links: Links::new(Linker {
            for_multi: args.for_multi.map(own),
            for_perf: own(args.for_perf),
            relays: (args.relay_cookie.zip(args.relay_target))
                .map(|(cookie, target)| Relays { cookie: own(cookie), target: own(target) }),
        }),
        charges: Map::RingBuf(MapData::from_fd(own(args.charges))?).try_into()?,
        outbox: Outbox::new(inbox.socket.try_clone()?),
        window: None,
        unreported_ns: 0,
        looked_at_pid: 0,
        chores: VecDeque::new(),
        deferred: Vec::new(),
        has_budget: args.budget.is_some(),
        is_paused: false,
        is_asked_to_pause: false,
        rounds: 0,
    };
    let (mut round_ns, mut look_ns) = (now_ns() + ROUND_NS, now_ns());
    loop {
        let rest_ns = warden.links.closer.pace.rest_ns();
        let has_work = !warden.chores.is_empty() || !warden.links.closer.leftovers.is_empty();
        let idle_ns = if has_work || rest_ns > 0 { rest_ns } else { u64::MAX };
        let due_ns = round_ns.min(look_ns).saturating_sub(now_ns());
        let sleep = Duration::from_nanos(idle_ns.min(due_ns).min(warden.governor.idle_ns()));
        let when = |is_wanted| if is_wanted { PollFlags::POLLIN } else { PollFlags::empty() };
        let mut sources = [
            PollFd::new(inbox.socket.as_fd(), when(rest_ns == 0)),
            // Under --exact nothing hangs on a charge, so they can wait.
            PollFd::new(warden.charges.as_fd(), when(warden.has_budget)),
        ];
        alarm.set(sleep)?;
        _ = ppoll(&mut sources, Some(sleep.into()), None);
        let has_mail = sources[0].any().unwrap_or(true);

        warden.governor.advance(now_ns());
        warden.take_charges(false);
        warden.act();
        if has_mail {
            let Ok(commands) = inbox.take(MOST_MAIL_BYTES) else { break };
            commands.into_iter().for_each(|command| warden.obey(command));
        }
        if now_ns() >= look_ns {
            look_ns = now_ns() + LOOK_NS;
            warden.look_for_debuggers();
        }
        if now_ns() >= round_ns {
            round_ns = now_ns() + ROUND_NS;
            warden.round();
        }
        warden.act();
        warden.do_chores();
        warden.outbox.send();
    }
    warden.links.close_all();
    Ok(())
}

/// Real-time where allowed. It keeps to a `Pace`, so it starves nobody.
fn take_priority() {
    if !crate::kernel::run_in_real_time() {
        // SAFETY: the call takes only numbers.
        unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, -20) };
    }
}

impl Loop {
    pub fn report(&mut self, report: Report) {
        self.outbox.add(now_ns(), &report);
    }

    pub fn covers(&mut self, (pid, probe): Key, coverage: Coverage) {
        self.report(Report::Covers { pid, probe, coverage });
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Watch { pid, start_time, task, probes } => {
                self.watch(pid, start_time, task, probes)
            }
            Command::Unwatch { pid, probes } => {
                for key in probes.into_iter().map(|probe| (pid, probe)) {
                    self.governor.remove(key..=key);
                    self.act();
                    self.links.forget(key);
                }
            }
            Command::Relink { pid, task } => {
                // uprobe_multi links outlive the thread; perf links go silent.
                let went_silent = self.links.kind(pid) == LinkKind::Perf;
                self.links.targets.entry(pid).and_modify(|target| target.task = task);
                if went_silent {
                    self.withdraw(pid);
                    self.restore(pid);
                }
            }
            Command::Forget { pid } => self.forget(pid),
            Command::Pause | Command::Resume => {
                self.is_asked_to_pause = matches!(command, Command::Pause);
                self.set_paused(self.is_asked_to_pause);
            }
            Command::Sync => self.chores.push_back(Chore::Sync),
        }
    }

    fn watch(&mut self, pid: u32, start_time: u64, task: u32, probes: Vec<ProbeSpec>) {
        let known = self.links.targets.remove(&pid).map(Ok);
        match known.unwrap_or_else(|| Target::open(pid, start_time, task)) {
            Ok(mut target) => {
                target.task = task;
                let population = &mut self.governor.population;
                population.allowed_cores = population.allowed_cores.min(target.allowed_cores);
                self.links.targets.insert(pid, target);
                population.count = self.links.targets.len();
                self.chores.extend(probes.iter().map(|spec| Chore::Add((pid, spec.key))));
                probes.into_iter().for_each(|spec| self.links.learn(pid, spec));
            }
            Err(error) => probes.iter().for_each(|spec| self.give_up((pid, spec.key), &error)),
        }
    }

    fn forget(&mut self, pid: u32) {
        self.withdraw(pid);
        self.links.specs.extract_if(keys_of(pid), |_, _| true).for_each(drop);
        self.links.targets.remove(&pid);
        self.governor.population.count = self.links.targets.len();
    }

    fn do_chores(&mut self) {
        while self.links.closer.pace.rest_ns() == 0 {
            match self.chores.pop_front() {
                Some(Chore::Add(key)) => {
                    let Some(kind) = self.links.specs.get(&key).map(|it| it.kind) else { continue };
                    if self.is_paused || self.links.targets[&key.0].has_debugger {
                        self.covers(key, Coverage::Blind);
                        continue;
                    }
                    // An interpreter that is starting runs through nearly every copy, and finding
                    // each to be hot would cost the budget of several seconds.
                    let is_starting = self.links.targets[&key.0].is_starting();
                    if kind == ProbeKind::Copies && self.has_budget && is_starting {
                        self.covers(key, Coverage::Blind);
                        self.deferred.push(key);
                        continue;
                    }
                    let is_armed = self.governor.add(key, kind);
                    self.act();
                    if is_armed {
                        return;
                    }
                }
                Some(Chore::Sync) => {
                    self.take_charges(false);
                    self.report_spending();
                    self.report(Report::Synced);
                }
                None if self.links.closer.close_a_leftover() => {}
                None => return,
            }
        }
    }

    /// Takes all of a process's probes out.
    pub fn withdraw(&mut self, pid: u32) {
        self.governor.remove(keys_of(pid));
        self.act();
        self.links.disarm_process(pid);
        self.chores.retain(|chore| !matches!(chore, Chore::Add(key) if key.0 == pid));
        self.deferred.retain(|key| key.0 != pid);
        self.links.keys_of(pid).into_iter().for_each(|key| self.covers(key, Coverage::Blind));
    }

    pub fn restore(&mut self, pid: u32) {
        self.chores.extend(self.links.keys_of(pid).into_iter().map(Chore::Add));
    }

    fn set_paused(&mut self, is_paused: bool) {
        if std::mem::replace(&mut self.is_paused, is_paused) == is_paused {
            return;
        }
        let keys = Vec::from_iter(self.links.specs.keys().copied());
        if is_paused {
            self.governor.remove(..);
            self.act();
            keys.into_iter().for_each(|key| self.covers(key, Coverage::Blind));
            self.report(Report::Paused);
            self.outbox.send();
            self.links.close_all();
        } else {
            self.chores.retain(|chore| matches!(chore, Chore::Sync));
            self.deferred.clear();
            self.chores.extend(keys.into_iter().map(Chore::Add));
        }
    }

    fn report_spending(&mut self) {
        if self.unreported_ns > 0 {
            let cost_ns = std::mem::take(&mut self.unreported_ns);
            self.report(Report::Spent { cost_ns });
        }
    }

    fn round(&mut self) {
        // Nobody reads the rings of a stopped gcprobe, so probes would cost for nothing. Without a
        // budget they stay, since the kernel still counts what it drops.
        let is_reader_stopped =
            self.has_budget && Process::is_stopped(std::os::unix::process::parent_id());
        self.set_paused(self.is_asked_to_pause || is_reader_stopped);
        let ended = self.links.targets.iter().filter(|(_, target)| target.has_ended());
        for pid in Vec::from_iter(ended.map(|(&pid, _)| pid)) {
            self.links.closer.pace.rest();
            self.forget(pid);
        }
        let has_started = |key: &mut Key| !self.links.targets[&key.0].is_starting();
        self.chores.extend(self.deferred.extract_if(.., has_started).map(Chore::Add));
        // A quota can change. One process's is read again each round, and none twice in a second.
        self.rounds += 1;
        let targets = &mut self.links.targets;
        let due = self.rounds % targets.len().max(10);
        if let Some(target) = targets.values_mut().nth(due) {
            target.allowed_cores = Process::allowed_cores_of(target.task);
        }
        let population = &mut self.governor.population;
        population.allowed_cores = targets.values().map(|it| it.allowed_cores).fold(1.0, f64::min);
        let busy_shares = targets.iter_mut().filter_map(|(&pid, it)| Some((pid, it.busy_share()?)));
        population.set_busy_shares(busy_shares.collect());
        if self.governor.thin_out() {
            self.report(Report::Crowded);
        }
        self.links.retire_anchors();
        self.report_spending();
    }
}
