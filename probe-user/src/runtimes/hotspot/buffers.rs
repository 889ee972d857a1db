//! Allocations, as seen where they leave a thread's own buffer (its TLAB).
//!
//! The first object that does not fit in a buffer is a sample of what filled it, picked in
//! proportion to its size. It may start a new buffer or go outside, and gets the old one's bytes
//! either way. Giving them to whatever starts the next buffer would favour small objects.

use gcprobe_ebpf::Register;
use rustc_hash::FxHashMap;

use crate::{
    elf::Binary,
    runtimes::{Batch, Refill, Seen, Tap, Value, Weight},
};

/// `send_allocation_in_new_tlab` and `send_allocation_outside_tlab`, which must be armed together.
/// They are the flight recorder's, but are called even when that is off.
const BOTH: &str = "_ZN11AllocTracer2*";
const REFILLED: &str = "in_new_tlabEP5KlassP";
const MAX_THREADS: usize = 1 << 16;
const MANY_THREADS: u64 = 200;

pub static REFILL: Refill = Refill {
    tap: Tap::entry(BOTH).reading(&[
        Value::Argument(0),
        Value::Argument(2),
        Value::Argument(3),
        Value::Argument(4),
        Value::Register(Register::RIP),
    ]),
    weigh: |_| Some(Batch { weight: Weight::Bytes(0), object_bytes: 0, type_name: None }),
};

/// By thread id, since the JVM reuses a thread's address at once.
#[derive(Default)]
pub struct Buffers {
    threads: FxHashMap<u32, Buffer>,
    /// How many refills were the first that a thread was seen to make, and how many were not.
    first_refills: u64,
    later_refills: u64,
}

struct Buffer {
    /// What it has room for, until an object has been given that.
    unclaimed: u64,
    /// The part of the thread's own count that objects have been given.
    given: u64,
}

impl Buffers {
    /// The last argument of either function.
    pub fn thread(seen: &Seen, (binary, bias): (&Binary, u64)) -> Option<u64> {
        let [_, _, fourth, fifth, ip, _] = seen.values;
        let function = binary.symbols.covering(ip.wrapping_sub(bias))?.name;
        Some(if function.contains(REFILLED) { fifth } else { fourth })
    }

    /// `counted` is the thread's own count of bytes, read since. Gives the address of the object's class.
    pub fn weigh(
        &mut self,
        seen: &Seen,
        (binary, bias): (&Binary, u64),
        counted: Option<u64>,
        batch: &mut Batch,
    ) -> Option<u64> {
        let [class, third, fourth, _, ip, _] = seen.values;
        let function = binary.symbols.covering(ip.wrapping_sub(bias))?.name;
        let (bytes, object_bytes) = if function.contains(REFILLED) {
            (self.refilled(seen.tid, third.checked_sub(fourth)?, counted), fourth)
        } else if function.contains("outside_tlabEP5KlassP") {
            (self.passed_by(seen.tid, third), third)
        } else {
            return None;
        };
        if let Some(buffer) = self.threads.get_mut(&seen.tid) {
            buffer.given = buffer.given.saturating_add(object_bytes);
        }
        (batch.weight, batch.object_bytes) =
            (Weight::Bytes(bytes.saturating_add(object_bytes)), object_bytes);
        Some(class)
    }

    /// A collection ends every buffer, however empty, so the thread's count is the limit.
    fn refilled(&mut self, tid: u32, free_bytes: u64, counted: Option<u64>) -> u64 {
        if self.threads.len() >= MAX_THREADS {
            self.threads.clear();
        }
        let Some(buffer) = self.threads.get_mut(&tid) else {
            self.threads.insert(tid, Buffer { unclaimed: free_bytes, given: counted.unwrap_or(0) });
            self.first_refills += 1;
            return 0;
        };
        self.later_refills += 1;
        let owed = counted.map_or(u64::MAX, |counted| counted.saturating_sub(buffer.given));
        let bytes = std::mem::replace(&mut buffer.unclaimed, free_bytes).min(owed);
        buffer.given = buffer.given.saturating_add(bytes);
        bytes
    }

    /// An object that could hardly have been in the buffer says nothing of what is.
    fn passed_by(&mut self, tid: u32, object_bytes: u64) -> u64 {
        let buffer = self.threads.get_mut(&tid).filter(|it| object_bytes <= it.unclaimed / 2);
        buffer.map_or(0, |buffer| {
            buffer.given = buffer.given.saturating_add(buffer.unclaimed);
            std::mem::take(&mut buffer.unclaimed)
        })
    }

    pub fn note(&self) -> Option<&'static str> {
        (self.first_refills > MANY_THREADS.max(self.later_refills)).then_some(
            "Most threads end before they have filled one buffer (TLAB). What they allocate is not \
             seen, and its bytes go to other sites. -XX:-ResizeTLAB -XX:TLABSize=16k shows more.",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::Buffers;

    #[test]
    fn a_buffer_goes_once_to_the_first_object_that_overflows_it() {
        let mut buffers = Buffers::default();
        assert_eq!(buffers.refilled(1, 1000, None), 0);
        assert_eq!([5000, 100, 100].map(|size| buffers.passed_by(1, size)), [0, 1000, 0]);
        assert_eq!([800, 900].map(|free| buffers.refilled(1, free, None)), [0, 800]);
    }

    #[test]
    fn a_thread_is_given_no_more_than_it_has_counted() {
        let mut buffers = Buffers::default();
        let given = [5000, 5040, 7040, 7040].map(|count| buffers.refilled(1, 1000, Some(count)));
        assert_eq!(given, [0, 40, 1000, 1000]);
    }
}
