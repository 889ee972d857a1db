//! Spreads out the warden's own work. It runs in real time, and each breakpoint that goes in or
//! comes out holds up every fork on the host, so others must get their turn in between.

use std::time::Duration;

use nix::time::ClockId;

use crate::kernel::now_ns;

/// This much may be done in one go. After that it rests for half as long as it works.
const BURST_NS: u64 = 2_000_000;

#[derive(Default)]
pub struct Pace {
    /// When all the work so far and its rests would be over.
    done_ns: u64,
    booked_cpu_ns: u64,
}

/// Of the calling thread.
pub fn cpu_ns() -> u64 {
    let used = ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("Linux times each thread");
    Duration::from(used).as_nanos() as u64
}

impl Pace {
    /// Work that another thread is about to do.
    pub fn book(&mut self, work_ns: u64) {
        self.done_ns = self.done_ns.max(now_ns()) + work_ns + work_ns / 2;
    }

    /// How long this thread should rest before it works again.
    pub fn rest_ns(&mut self) -> u64 {
        let (now_ns, cpu_ns) = (now_ns(), cpu_ns());
        let work_ns = cpu_ns - std::mem::replace(&mut self.booked_cpu_ns, cpu_ns);
        self.done_ns = self.done_ns.max(now_ns.saturating_sub(work_ns)) + work_ns + work_ns / 2;
        // All that is owed, since a rest of some microseconds is of use to nobody.
        Some(self.done_ns.saturating_sub(now_ns)).filter(|&ns| ns > BURST_NS / 2).unwrap_or(0)
    }

    pub fn rest(&mut self) {
        std::thread::sleep(Duration::from_nanos(self.rest_ns()));
    }
}
