//! The account of a process's memory, in words.

use super::{bytes, percent, ratio};
use crate::profile::{Memory, Part, Vitals};

/// Less than this is no growth worth a sentence.
const LEAST_GROWTH_BYTES: f64 = 256.0 * 1024.0;

pub fn part(part: Part, memory: &Memory) -> &'static str {
    let is_managed = memory.managed_bytes.is_some();
    match part {
        Part::InUse if is_managed => "native memory in use",
        Part::InUse => "malloc's blocks in use",
        Part::Held => "free, but held by malloc",
        Part::ManagedHeap => "the managed heap",
        Part::Stacks => "stacks",
        Part::Other if memory.allocated_bytes.is_none() => "malloc and other anonymous memory",
        Part::Other if is_managed => "other native memory",
        Part::Other => "other anonymous memory",
        Part::Files => "code and mapped files",
        Part::Shared => "shared memory",
    }
}

/// `+~1.5 MiB`, `-64 KiB`
pub fn change(part: Part, by: f64) -> String {
    let mark = super::mark(part.accuracy());
    format!("{}{mark}{}", if by <= -1.0 { '-' } else { '+' }, bytes(by.abs()))
}

/// Which part has grown the most, in a sum of ticks over which the RSS has grown.
pub fn growth(vitals: &Vitals) -> Option<String> {
    let (first, last) = vitals.first_memory.zip(vitals.memory)?;
    let grown = last.rss_bytes() as f64 - first.rss_bytes() as f64;
    let (most, _) = last.growing_part(&first).filter(|_| grown >= LEAST_GROWTH_BYTES)?;
    let (grown, name) = (bytes(grown), part(most, &last));
    Some(format!("The RSS grew by {grown}. What grew most: {name}."))
}

pub fn fragmentation(memory: &Memory) -> Option<String> {
    let held = memory.part(Part::Held).filter(|_| memory.is_fragmented())?;
    Some(format!(
        "Fragmentation: ~{} is free but held by malloc, ~{} of the RSS, while ~{} is in use. \
         Free space between blocks that stay is slow to go back to the kernel, or never does.",
        bytes(held as f64),
        percent(ratio(held, memory.rss_bytes())),
        bytes(memory.allocated_bytes? as f64),
    ))
}

/// With the allocator's own advice, if it has any.
pub fn against_fragmentation(specific: &str) -> String {
    let general = "Reuse large buffers, or keep lasting blocks apart from them in a pool.";
    format!("{general} {specific}").trim_end().into()
}

/// `40 s`, `12 min`, `3.5 h`, `9 days`
pub fn long_duration(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / 86_400.0),
    }
}
