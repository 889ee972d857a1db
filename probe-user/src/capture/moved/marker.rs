//! Marks a heap on a thread of its own. In the long run, all heaps together get a tenth of a core.

use std::{
    sync::{
        atomic::{AtomicU64, Ordering},
        mpsc::{self, Receiver},
    },
    thread,
};

use nix::time::ClockId;

use crate::{heap::Reachable, kernel::now_ns, runtimes::hotspot::CopyingHeap, target::Process};

/// One marking takes a core for several seconds at this size.
pub const LARGEST_HEAP_BYTES: u64 = 1 << 30;
const REST_FACTOR: u64 = 9;
/// So much work needs no rest, since a short capture needs several markings.
const FREE_WORK_NS: u64 = 4_000_000_000;

/// When all the work so far has had its rest. It is the largest value while a heap is being marked.
static RESTED_NS: AtomicU64 = AtomicU64::new(0);

/// The right to make one marking.
pub struct Turn {
    rested_ns: u64,
}

impl Turn {
    pub fn take() -> Option<Self> {
        let now_ns = now_ns();
        let claim = |ns| (ns <= now_ns + FREE_WORK_NS * REST_FACTOR).then_some(u64::MAX);
        let rested_ns = RESTED_NS.try_update(Ordering::Relaxed, Ordering::Relaxed, claim).ok()?;
        Some(Self { rested_ns: rested_ns.max(now_ns) })
    }

    /// Nothing comes if the marking fails.
    pub fn mark(
        mut self,
        process: &Process,
        heap: &CopyingHeap,
        old_objects: Vec<u64>,
    ) -> Receiver<Reachable> {
        let (answer, answered) = mpsc::channel();
        let (process, library) = (process.clone(), heap.library.clone());
        _ = thread::Builder::new().name("marker".into()).spawn(move || {
            let found = Reachable::of(&process, library, old_objects);
            self.charge_this_thread();
            found.map(|found| answer.send(found))
        });
        answered
    }

    fn charge_this_thread(&mut self) {
        let work = ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(std::time::Duration::from);
        self.rested_ns += work.unwrap_or_default().as_nanos() as u64 * (REST_FACTOR + 1);
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        RESTED_NS.store(self.rested_ns, Ordering::Relaxed);
    }
}
