//! Allocations, as seen where they leave a thread's own buffer (its TLAB).
//!
//! The first object that does not fit in a buffer is a sample of what filled it, picked in
//! proportion to its size. It may start a new buffer or go outside, and gets the old one's bytes
//! either way. Giving them to whatever starts the next buffer would favour small objects.

use gcprobe_ebpf::Register;
use rustc_hash::FxHashMap;

use crate::{
    elf::Binary,
    runtimes::{Batch, Hook, HookHit, Value},
};

/// `send_allocation_in_new_tlab` and `send_allocation_outside_tlab`, which must be armed together.
/// They are the flight recorder's, but are called even when that is off. JDK 8 adds `_event`.
const TRACER: &str = "_ZN11AllocTracer*";
/// With their first parameters: the class and the object. JDK 8 before update 262 has no object.
const REFILLED: [&str; 2] = ["in_new_tlabEP5KlassP", "in_new_tlab_eventE11KlassHandleP"];
const OUTSIDE: [&str; 2] = ["outside_tlabEP5KlassP", "outside_tlab_eventE11KlassHandleP"];
const MAX_THREADS: usize = 1 << 16;
const MANY_THREADS: u64 = 200;

pub static REFILL: Hook = Hook::entry(TRACER).reading(&[
    Value::Argument(0),
    Value::Argument(2),
    Value::Argument(3),
    Value::Argument(4),
    Value::Register(Register::IP),
    Value::Argument(1),
]);

/// By thread id, since the JVM reuses a thread's address at once.
#[derive(Default)]
pub struct Buffers {
    threads: FxHashMap<u32, Buffer>,
    /// How many refills were the first that a thread was seen to make, and how many were not.
    first_refills: u64,
    later_refills: u64,
    has_unknown_parameters: bool,
}

/// An object that did not fit. Addresses are the JVM's.
pub struct Request {
    pub thread: u64,
    pub class: u64,
    object: u64,
    object_bytes: u64,
    /// What is left of the new buffer, if it starts one.
    free_bytes: Option<u64>,
}

struct Buffer {
    /// What it has room for, until an object has been given that.
    unclaimed: u64,
    /// The part of the thread's own count that objects have been given.
    given: u64,
}

impl Buffers {
    pub fn request(&mut self, hit: &HookHit, (binary, bias): (&Binary, u64)) -> Option<Request> {
        let [class, third, fourth, fifth, ip, object] = hit.values;
        let function = binary.symbols.covering(ip.wrapping_sub(bias))?.name;
        let is = |names: [&str; 2]| names.iter().any(|name| function.contains(name));
        if is(REFILLED) {
            let free_bytes = Some(third.checked_sub(fourth)?);
            Some(Request { thread: fifth, class, object, object_bytes: fourth, free_bytes })
        } else if is(OUTSIDE) {
            Some(Request { thread: fourth, class, object, object_bytes: third, free_bytes: None })
        } else {
            self.has_unknown_parameters |= function.contains("_tlab");
            None
        }
    }

    /// `counted` is the thread's own count of bytes, read since.
    pub fn weigh(&mut self, tid: u32, request: &Request, counted: Option<u64>) -> Batch {
        let object_bytes = request.object_bytes;
        let bytes = match request.free_bytes {
            Some(free_bytes) => self.refilled(tid, free_bytes, counted),
            None => self.passed_by(tid, object_bytes),
        };
        if let Some(buffer) = self.threads.get_mut(&tid) {
            buffer.given = buffer.given.saturating_add(object_bytes);
        }
        let (bytes, object_address) = (bytes.saturating_add(object_bytes), Some(request.object));
        Batch { bytes, object_bytes, object_address, ..Batch::default() }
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

    pub fn misfit(&self) -> Option<&'static str> {
        let reason = "passes AllocTracer parameters that are not known, so no allocation is seen";
        self.has_unknown_parameters.then_some(reason)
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
