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

/// The bytes of each thread's buffer that no object has been given yet.
#[derive(Default)]
pub struct Buffers(FxHashMap<u64, u64>);

impl Buffers {
    /// The last argument of either function.
    pub fn thread(seen: &Seen, (binary, bias): (&Binary, u64)) -> Option<u64> {
        let [_, _, fourth, fifth, ip, _] = seen.values;
        let function = binary.symbols.covering(ip.wrapping_sub(bias))?.name;
        Some(if function.contains(REFILLED) { fifth } else { fourth })
    }

    /// Gives the address of the object's class.
    pub fn weigh(
        &mut self,
        seen: &Seen,
        (binary, bias): (&Binary, u64),
        batch: &mut Batch,
    ) -> Option<u64> {
        let [class, third, fourth, fifth, ip, _] = seen.values;
        let function = binary.symbols.covering(ip.wrapping_sub(bias))?.name;
        let (bytes, object_bytes) = if function.contains(REFILLED) {
            (self.refilled(fifth, third.checked_sub(fourth)?), fourth)
        } else if function.contains("outside_tlabEP5KlassP") {
            (self.passed_by(fourth, third), third)
        } else {
            return None;
        };
        (batch.weight, batch.object_bytes) =
            (Weight::Bytes(bytes.saturating_add(object_bytes)), object_bytes);
        Some(class)
    }

    /// A buffer from before we looked is taken to have been like the new one.
    fn refilled(&mut self, thread: u64, free_bytes: u64) -> u64 {
        if self.0.len() >= MAX_THREADS {
            self.0.clear();
        }
        self.0.insert(thread, free_bytes).unwrap_or(free_bytes)
    }

    /// An object that could hardly have been in the buffer says nothing of what is.
    fn passed_by(&mut self, thread: u64, object_bytes: u64) -> u64 {
        let unclaimed = self.0.get_mut(&thread).filter(|bytes| object_bytes <= **bytes / 2);
        unclaimed.map_or(0, std::mem::take)
    }
}

#[cfg(test)]
mod tests {
    use super::Buffers;

    #[test]
    fn a_buffer_goes_once_to_the_first_object_that_overflows_it() {
        let mut buffers = Buffers::default();
        assert_eq!(buffers.refilled(1, 1000), 1000);
        assert_eq!([5000, 100, 100].map(|size| buffers.passed_by(1, size)), [0, 1000, 0]);
        assert_eq!([800, 900].map(|free| buffers.refilled(1, free)), [0, 800]);
    }
}
