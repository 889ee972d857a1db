//! The warden's loop: charges in, links made and closed, reports out.

use std::{
    collections::VecDeque,
    io::Write,
    os::{
        fd::{AsFd, FromRawFd, OwnedFd, RawFd},
        unix::net::UnixStream,
    },
    sync::mpsc,
    time::Duration,
};

use anyhow::Result;
use aya::maps::{Map, MapData, RingBuf};
use gcprobe_ebpf::{Charge, Cookie};
use nix::poll::{PollFd, PollFlags, ppoll};
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use super::{
    Command, Coverage, Report,
    governor::{Action, Governor, Key},
    links::Links,
    protocol::{Inbox, encode},
};
use crate::{
    kernel::{LinkKind, Linker, now_ns},
    target::Process,
};

/// How often it looks at gcprobe and at the targets' CPU use.
const ROUND_NS: u64 = 100_000_000;
/// What the target loses when a breakpoint goes in and comes out: a page copied, TLBs flushed.
const BREAKPOINT_NS: u64 = 30_000;
/// How long a perf link's breakpoint outlives it. Those hits trap, but no program counts them.
const PERF_LINGER_NS: u64 = 80_000_000;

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
}

struct Loop {
    governor: Governor,
    links: Links,
    charges: RingBuf<MapData>,
    outbox: mpsc::Sender<Vec<u8>>,
    /// Taken one a turn, so that a hot probe is not left running while many others are armed.
    chores: VecDeque<Chore>,
    /// The open window's process, start and cost.
    window: Option<(u32, u64, u64)>,
    has_budget: bool,
    is_paused: bool,
    is_asked_to_pause: bool,
    unreported_ns: u64,
    cpu_ns: FxHashMap<u32, u64>,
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
    // A thread of its own, because a stopped gcprobe reads nothing.
    let (outbox, unsent) = mpsc::channel::<Vec<u8>>();
    let mut socket = inbox.socket.try_clone()?;
    std::thread::spawn(move || unsent.iter().try_for_each(|line| socket.write_all(&line)));
    let mut warden = Loop {
        governor: Governor::new(args.budget, now_ns(), fastrand::u64(..)),
        links: Links::new(Linker {
            for_multi: args.for_multi.map(own),
            for_perf: own(args.for_perf),
        }),
        charges: Map::RingBuf(MapData::from_fd(own(args.charges))?).try_into()?,
        outbox,
        chores: VecDeque::new(),
        window: None,
        has_budget: args.budget.is_some(),
        is_paused: false,
        is_asked_to_pause: false,
        unreported_ns: 0,
        cpu_ns: FxHashMap::default(),
    };
    let mut round_ns = now_ns();
    loop {
        let until_round_ns = (round_ns + ROUND_NS).saturating_sub(now_ns());
        let idle_ns = if warden.chores.is_empty() { warden.governor.idle_ns() } else { 0 };
        // Under --exact nothing hangs on a charge, so they can wait for the round.
        let watched = if warden.has_budget { PollFlags::POLLIN } else { PollFlags::empty() };
        let mut sources = [
            PollFd::new(inbox.socket.as_fd(), PollFlags::POLLIN),
            PollFd::new(warden.charges.as_fd(), watched),
        ];
        _ = ppoll(
            &mut sources,
            Some(Duration::from_nanos(idle_ns.min(until_round_ns)).into()),
            None,
        );
        let has_mail = sources[0].any().unwrap_or(true);

        warden.governor.advance(now_ns());
        warden.take_charges(false);
        warden.act();
        if has_mail {
            let Ok(commands) = inbox.take() else { break };
            commands.into_iter().for_each(|command| warden.obey(command));
        }
        if until_round_ns == 0 {
            warden.round(now_ns() - std::mem::replace(&mut round_ns, now_ns()));
        }
        warden.do_chore();
        warden.act();
    }
    warden.links.close_all();
    Ok(())
}

/// Real-time where allowed. It sleeps nearly always, so it starves nobody.
fn take_priority() {
    if !crate::kernel::run_in_real_time() {
        // SAFETY: the call takes only numbers.
        unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, -20) };
    }
}

impl Loop {
    fn report(&self, report: Report) {
        // It fails once gcprobe has gone, which the next read shows too.
        _ = self.outbox.send(encode(&(now_ns(), report)));
    }

    fn covers(&self, (pid, probe): Key, coverage: Coverage) {
        self.report(Report::Covers { pid, probe, coverage });
    }

    fn overhead(&mut self, cost_ns: u64) {
        self.unreported_ns += cost_ns;
        self.governor.overhead(cost_ns);
    }

    /// Hits while a window was still being armed are no part of it.
    fn take_charges(&mut self, is_arming: bool) {
        while let Some(record) = self.charges.next() {
            let Ok(Charge { cookie, cost_ns }) = Charge::read_from_bytes(&record) else { continue };
            if !self.links.tasks.contains_key(&cookie.pid()) {
                continue;
            }
            self.unreported_ns += cost_ns;
            let in_window = cookie.window() != Cookie::CONTINUOUS;
            if let Some((_, _, window_cost_ns)) = self.window.as_mut().filter(|_| in_window) {
                *window_cost_ns += cost_ns;
            }
            match self.links.key_of(cookie).filter(|_| !(is_arming && in_window)) {
                Some(key) => self.governor.charge(key, in_window, cost_ns),
                None => self.governor.overhead(cost_ns),
            }
        }
    }

    fn act(&mut self) {
        while let actions = self.governor.take_actions()
            && !actions.is_empty()
        {
            actions.into_iter().for_each(|action| self.carry_out(action));
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Arm(key) => match self.links.arm(key) {
                Ok(breakpoints) => {
                    self.unreported_ns += breakpoints as u64 * BREAKPOINT_NS;
                    self.covers(key, Coverage::Continuous);
                }
                Err(error) => self.give_up(key, &error),
            },
            Action::Disarm(key) => {
                if self.links.disarm(key) && self.links.kind(key.0) == LinkKind::Perf {
                    self.overhead(PERF_LINGER_NS);
                }
                self.covers(key, Coverage::Sampled);
            }
            Action::Open { pid, probes } => {
                for key in probes.into_iter().map(|probe| (pid, probe)) {
                    match self.links.arm_in_window(key) {
                        Ok(breakpoints) => self.overhead(breakpoints as u64 * BREAKPOINT_NS),
                        Err(error) => self.give_up(key, &error),
                    }
                }
                self.take_charges(true);
                self.window = Some((pid, now_ns(), 0));
                self.governor.opened(now_ns());
            }
            Action::Close => {
                let Some((pid, opened_ns, cost_ns)) = self.window.take() else { return };
                let closed_ns = now_ns();
                self.links.close_window();
                _ = self.outbox.send(encode(&(closed_ns, Report::Window { pid, opened_ns })));
                if self.links.kind(pid) == LinkKind::Perf {
                    self.overhead(cost_ns * PERF_LINGER_NS / (closed_ns - opened_ns).max(1));
                }
            }
        }
    }

    fn give_up(&mut self, key: Key, error: &std::io::Error) {
        self.governor.remove(|other| other == key);
        self.covers(key, Coverage::Blind);
        if error.raw_os_error() != Some(libc::ESRCH) {
            self.report(Report::Failed { pid: key.0, probe: key.1, error: error.to_string() });
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Watch { pid, task, probes } => {
                self.links.tasks.insert(pid, task);
                self.chores.extend(probes.iter().map(|spec| Chore::Add((pid, spec.key))));
                probes.into_iter().for_each(|spec| self.links.learn(pid, spec));
            }
            Command::Relink { pid, task } => {
                // uprobe_multi links outlive the thread; perf links go silent.
                let went_silent = self.links.kind(pid) == LinkKind::Perf;
                self.links.tasks.insert(pid, task);
                if went_silent {
                    self.withdraw(|key| key.0 == pid);
                    self.restore(|key| key.0 == pid);
                }
            }
            Command::Forget { pid } => {
                self.withdraw(|key| key.0 == pid);
                self.links.specs.retain(|key, _| key.0 != pid);
                self.links.tasks.remove(&pid);
                self.governor.set_pace(pid, None);
            }
            Command::Pause | Command::Resume => {
                self.is_asked_to_pause = matches!(command, Command::Pause);
                self.set_paused(self.is_asked_to_pause);
            }
            Command::Pace { pid, pace } => self.governor.set_pace(pid, pace),
            Command::Sync => self.chores.push_back(Chore::Sync),
        }
    }

    fn do_chore(&mut self) {
        match self.chores.pop_front() {
            Some(Chore::Add(key)) if !self.is_paused => {
                if let Some(spec) = self.links.specs.get(&key) {
                    self.governor.add(key, spec.is_precious);
                }
            }
            Some(Chore::Sync) => {
                self.take_charges(false);
                self.report_spending();
                self.report(Report::Synced);
            }
            _ => {}
        }
    }

    fn withdraw(&mut self, is_chosen: impl Fn(Key) -> bool) {
        self.governor.remove(&is_chosen);
        self.act();
        self.chores.retain(|chore| !matches!(chore, Chore::Add(key) if is_chosen(*key)));
        let keys: Vec<Key> =
            self.links.specs.keys().copied().filter(|&key| is_chosen(key)).collect();
        for key in keys {
            self.links.disarm(key);
            self.covers(key, Coverage::Blind);
        }
    }

    fn restore(&mut self, is_chosen: impl Fn(Key) -> bool) {
        self.chores
            .extend(self.links.specs.keys().copied().filter(|&key| is_chosen(key)).map(Chore::Add));
    }

    fn set_paused(&mut self, is_paused: bool) {
        match (std::mem::replace(&mut self.is_paused, is_paused), is_paused) {
            (false, true) => {
                self.withdraw(|_| true);
                self.report(Report::Paused);
                self.links.wait_until_closed();
            }
            (true, false) => self.restore(|_| true),
            _ => {}
        }
    }

    fn report_spending(&mut self) {
        if self.unreported_ns > 0 {
            let cost_ns = std::mem::take(&mut self.unreported_ns);
            self.report(Report::Spent { cost_ns });
        }
    }

    fn round(&mut self, elapsed_ns: u64) {
        // Nobody reads the rings of a stopped gcprobe, so probes would cost for nothing. Without a
        // budget they stay, since the kernel still counts what it drops.
        let is_reader_stopped =
            self.has_budget && Process::is_stopped(std::os::unix::process::parent_id());
        self.set_paused(self.is_asked_to_pause || is_reader_stopped);
        let pids = self.links.tasks.keys();
        let cpu_ns: FxHashMap<_, _> =
            pids.filter_map(|&pid| Some((pid, Process::cpu_ns_of(pid)?))).collect();
        // Its pid could be reused before a stopped gcprobe notices.
        let ended = self.links.tasks.keys().filter(|pid| !cpu_ns.contains_key(pid));
        for pid in ended.copied().collect::<Vec<_>>() {
            self.obey(Command::Forget { pid });
        }
        let used = cpu_ns.iter().filter_map(|(pid, now)| now.checked_sub(*self.cpu_ns.get(pid)?));
        self.governor.set_cores_in_use(used.sum::<u64>() as f64 / elapsed_ns.max(1) as f64);
        self.cpu_ns = cpu_ns;
        self.report_spending();
    }
}
