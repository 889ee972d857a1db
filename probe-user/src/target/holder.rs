//! Holds a launched command again after each `exec`, so that the program behind a wrapper such as
//! `env` or a script is seen from its first call too.
//!
//! ptrace is in a program's way: it keeps debuggers out, and its signals pass through us. So it stays
//! only on what may be a wrapper, and not for long. Nothing is written into the command, and no
//! stop is ever consumed, so when the tracing thread ends for whatever reason, the kernel lets the
//! command go on with the signal that it was due.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, RecvTimeoutError},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::{
    sys::{
        ptrace::{self, Options},
        signal::{Signal, kill},
        wait::{Id, WaitPidFlag, WaitStatus, waitid},
    },
    unistd::Pid,
};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::launch::loader_of;
use crate::{
    elf::{Binary, arch},
    kernel::Alarm,
};

/// A program that has run this long, or has started a thread, is taken to be no wrapper.
const WRAPPER_TIME: Duration = Duration::from_secs(10);
/// Nor is one that has had this many signals. Each waits for us, and a shell gets one a command.
const MOST_SIGNALS: u32 = 50;
const LOOK_PERIOD: Duration = Duration::from_millis(20);
/// While a command can be held, a SIGSTOP of gcprobe is undone this soon.
pub(super) const ALARM_PERIOD: Duration = Duration::from_millis(200);
/// At system calls since code was last mapped. musl's loader is also its libc, so nothing else
/// shows that it is done.
const MOST_LOADER_STOPS: u32 = 1000;

/// Whether a program has the means to become another. A static one without symbols may.
pub fn may_exec(program: &Binary) -> bool {
    const FUNCTIONS: [&str; 9] = [
        "execl", "execle", "execlp", "execv", "execve", "execveat", "execvp", "execvpe", "fexecve",
    ];
    FUNCTIONS.iter().any(|name| program.symbols.imports(name) || program.symbols.has(name))
        || (program.needed.is_empty() && !program.has_section(".symtab"))
}

/// The command waits for probes in the code that it has mapped. Dropping this lets it go for good.
pub struct Hold {
    /// Its program has all its libraries now.
    pub is_loaded: bool,
    answer: mpsc::Sender<()>,
}

impl Hold {
    /// Lets it run until it is held again.
    pub fn resume(self) {
        _ = self.answer.send(());
    }
}

/// Dropping it lets the command go.
pub struct Holder {
    /// It closes once the command has been let go.
    pub holds: UnboundedReceiver<Hold>,
    is_dropped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Holder {
    /// Takes over a command that is stopped by a signal, and continues it.
    pub(super) fn start(task: Pid) -> Result<Self> {
        let (to_session, holds) = unbounded_channel();
        let (has_continued, continued) = mpsc::channel();
        let is_dropped = Arc::new(AtomicBool::new(false));
        let tracer = Tracer { task, holds: to_session, is_dropped: is_dropped.clone() };
        let thread = thread::Builder::new().name("holder".into()).spawn(move || {
            let options = Options::PTRACE_O_TRACEEXEC | Options::PTRACE_O_TRACESYSGOOD;
            let alarm =
                Alarm::every(ALARM_PERIOD).ok().filter(|_| ptrace::seize(task, options).is_ok());
            // A seized process reports the stop that it was in.
            let is_seized = alarm.is_some() && next_stop(task).is_ok();
            _ = kill(task, Signal::SIGCONT);
            _ = has_continued.send(());
            if is_seized && ptrace::cont(task, None).is_ok() {
                tracer.follow();
            }
        })?;
        _ = continued.recv();
        Ok(Self { holds, is_dropped, thread: Some(thread) })
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}

/// Or its end, which is left for `Launched` to collect.
pub(super) fn next_stop(task: Pid) -> nix::Result<WaitStatus> {
    waitid(Id::Pid(task), WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT)
}

struct Tracer {
    task: Pid,
    holds: UnboundedSender<Hold>,
    is_dropped: Arc<AtomicBool>,
}

impl Tracer {
    /// Returns when the command is to be let go, which any failure means too.
    fn follow(&self) -> Option<()> {
        let task = self.task;
        // `waitid` has no time limit, so another thread makes the call.
        let ((ask, asked), (tell, stops)) = (mpsc::channel::<()>(), mpsc::channel());
        let wait = move || asked.iter().try_for_each(|()| tell.send(next_stop(task)).ok());
        thread::Builder::new().name("waiter".into()).spawn(wait).ok()?;
        let (mut began, mut loader, mut loader_stops, mut signals) = (Instant::now(), None, 0, 0);
        loop {
            ask.send(()).ok()?;
            let stop = loop {
                let stop = stops.recv_timeout(LOOK_PERIOD);
                let threads = fs::read_dir(format!("/proc/{task}/task")).ok()?.count();
                if self.is_dropped.load(Ordering::Relaxed)
                    || (loader.is_none() && threads > 1)
                    || began.elapsed() > WRAPPER_TIME
                {
                    return None;
                }
                if stop != Err(RecvTimeoutError::Timeout) {
                    break stop.ok()?.ok()?;
                }
            };
            let mut due = None;
            match stop {
                WaitStatus::PtraceEvent(_, _, libc::PTRACE_EVENT_EXEC) => {
                    loader = loader_of(task.as_raw() as u32).ok()?.map(|(_, code)| code.addresses);
                    self.hold(loader.is_none())?;
                    (began, loader_stops, signals) = (Instant::now(), 0, 0);
                }
                WaitStatus::PtraceSyscall(_) => {
                    let (address, has_mapped_code) =
                        arch::system_call(&ptrace::getregs(task).ok()?);
                    loader_stops = if has_mapped_code { 0 } else { loader_stops + 1 };
                    loader.take_if(|it| !it.contains(&address) || loader_stops > MOST_LOADER_STOPS);
                    if has_mapped_code || loader.is_none() {
                        self.hold(loader.is_none())?;
                        began = Instant::now();
                    }
                }
                // It has been continued.
                WaitStatus::PtraceEvent(_, Signal::SIGTRAP, libc::PTRACE_EVENT_STOP) => {}
                // If the signal stops it, the next stop is of another kind, and ends this.
                WaitStatus::PtraceEvent(_, signal, 0) if signals < MOST_SIGNALS => {
                    (due, signals) = (Some(signal), signals + 1)
                }
                _ => return None,
            }
            if loader.is_some() { ptrace::syscall(task, due) } else { ptrace::cont(task, due) }
                .ok()?;
        }
    }

    fn hold(&self, is_loaded: bool) -> Option<()> {
        let (answer, answered) = mpsc::channel();
        self.holds.send(Hold { is_loaded, answer }).ok()?;
        loop {
            match answered.recv_timeout(LOOK_PERIOD) {
                Err(RecvTimeoutError::Timeout) if !self.is_dropped.load(Ordering::Relaxed) => {}
                answer => return answer.ok(),
            }
        }
    }
}
