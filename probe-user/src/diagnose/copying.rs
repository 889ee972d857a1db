//! A buffer that grows by being copied whole for each addition. Its cost shows as `memcpy` in CPU
//! samples, and hardly at all as the allocator.

use super::{
    SECOND_NS,
    suspects::{self, Suspect},
    usage::Usage,
};
use crate::profile::{Catalog, Distribution, Frame, Name};

pub const ADVICE: &str = "If it copies all that it has for each piece that it adds, collect the \
                          pieces and join them once.";
/// For each second of CPU time.
const LEAST_BYTES: f64 = (1 << 30) as f64;
/// Buffers of a few fixed sizes are being filled, which a program may well be there to do.
const FEWEST_SIZES: usize = 8;
const SMALLEST_BUFFER_BYTES: u64 = 4 << 10;

/// The function that takes a flood of buffers, and their sizes since it began to. One second's
/// windows see only a few steps of a buffer's growth.
#[derive(Default)]
pub struct Copier(Option<(Name, Distribution)>);

impl Copier {
    /// The sampled time in which `leader` copies memory, if it takes a flood of large buffers.
    pub fn time_ns(&mut self, catalog: &Catalog, usage: &Usage, leader: &Suspect) -> f64 {
        let is_leader = |stack| suspects::blamed(catalog, stack) == Some(&leader.function);
        self.0.take_if(|(function, _)| *function != leader.function);
        if leader.volume.bytes < LEAST_BYTES * usage.cpu_ns / SECOND_NS as f64 {
            return 0.0;
        }
        let (_, sizes) = self.0.get_or_insert_with(|| (leader.function.clone(), <_>::default()));
        let own = usage.summary.sites.iter().filter(|&(&site, _)| is_leader(catalog[site].stack));
        own.for_each(|(_, total)| sizes.merge(&total.sizes));
        let large = sizes.pairs().iter().filter(|&&(size, _)| size >= SMALLEST_BUFFER_BYTES);
        if large.count() < FEWEST_SIZES {
            return 0.0;
        }
        let copies = usage.summary.cpu_by_stack_ns.iter().filter(|&(&stack, _)| {
            catalog.frames_of(stack).next().is_some_and(may_copy) && is_leader(stack)
        });
        // A frame without a name may as well be a system call.
        let system_ns = usage.vitals().map_or(0, |vitals| vitals.system_ns);
        (copies.map(|(_, &ns)| ns as f64).sum::<f64>() - system_ns as f64).max(0.0)
    }
}

/// glibc picks its copying code for the processor, and exports no name for that.
fn may_copy(frame: &Frame) -> bool {
    ["memcpy", "memmove", "mempcpy"].iter().any(|name| frame.function.contains(name))
        || frame.is_stripped() && frame.function.starts_with("libc.so")
}
