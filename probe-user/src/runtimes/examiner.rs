//! Examines files on threads of their own, since a large library takes seconds and the rings can't wait.

use std::{
    io,
    sync::{Arc, Condvar, Mutex, PoisonError, mpsc},
    thread,
    time::Duration,
};

use super::{Module, ModuleId};

/// Two, so that one huge library does not keep the small ones waiting.
const THREADS: usize = 2;
/// Each holds its file open. Beyond this many, the caller waits for room.
const MAX_WAITING: usize = 256;

/// `None` for a file that is no ELF, such as one that a JIT compiler maps its code from. The error
/// says why a file can't be read.
pub type Outcome = Result<Option<Arc<Module>>, String>;

/// A file that is being examined.
pub struct Examination {
    /// The id that its module will have.
    pub id: ModuleId,
    outcome: Mutex<Option<Outcome>>,
    is_done: Condvar,
}

impl Examination {
    /// `None` if it is still under way after `patience`.
    pub fn wait(&self, patience: Duration) -> Option<Outcome> {
        let outcome = self.outcome.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.is_done.wait_timeout_while(outcome, patience, |it| it.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.clone()
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.wait(Duration::ZERO)
    }
}

/// Ends an examination when it is dropped, so that nobody waits for one that has failed.
struct Promise(Arc<Examination>, Outcome);

impl Drop for Promise {
    fn drop(&mut self) {
        *self.0.outcome.lock().unwrap_or_else(PoisonError::into_inner) = Some(self.1.clone());
        self.0.is_done.notify_all();
    }
}

type Job = (Promise, Box<dyn FnOnce() -> Outcome + Send>);

/// Its threads end once it is dropped and the queue is empty.
pub(super) struct Examiner(mpsc::SyncSender<Job>);

impl Examiner {
    pub fn start() -> io::Result<Self> {
        let (sender, jobs) = mpsc::sync_channel::<Job>(MAX_WAITING);
        let jobs = Arc::new(Mutex::new(jobs));
        for _ in 0..THREADS {
            let jobs = jobs.clone();
            let next = move || jobs.lock().ok()?.recv().ok();
            thread::Builder::new().name("examiner".into()).spawn(move || {
                while let Some((mut promise, examine)) = next() {
                    promise.1 = examine();
                }
            })?;
        }
        Ok(Self(sender))
    }

    pub fn submit(
        &self,
        id: ModuleId,
        examine: impl FnOnce() -> Outcome + Send + 'static,
    ) -> Arc<Examination> {
        let examination =
            Arc::new(Examination { id, outcome: Mutex::default(), is_done: Condvar::new() });
        let promise = Promise(examination.clone(), Err("its examination failed".into()));
        // A job that can't be sent is dropped, which reports that failure.
        _ = self.0.send((promise, Box::new(examine)));
        examination
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_file_holds_up_neither_the_caller_nor_the_next_file() {
        let examiner = Examiner::start().unwrap();
        let (release, held) = mpsc::channel::<()>();
        let slow = examiner.submit(ModuleId(1), move || Err(held.recv().unwrap_err().to_string()));
        let quick = examiner.submit(ModuleId(2), || Ok(None));
        assert!(matches!(quick.wait(Duration::MAX), Some(Ok(None))));
        assert!(slow.wait(Duration::from_millis(1)).is_none());
        drop(release);
        assert!(matches!(slow.wait(Duration::MAX), Some(Err(_))));
    }
}
