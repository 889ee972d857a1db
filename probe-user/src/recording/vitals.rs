//! A process's vitals as protobuf messages, and back. They came with format version 2.

use anyhow::{Context, Result, ensure};
use prost::Message;

use super::wire::Text;
use crate::profile::{self, LimitKind, Name};

/// Of limits and of unseen entries, in one process.
const MAX_ENTRIES: usize = 64;

// A value's code is its index.
const LIMIT_KINDS: [LimitKind; 6] = [
    LimitKind::Heap,
    LimitKind::Memory,
    LimitKind::OffHeap,
    LimitKind::GrowthPercent,
    LimitKind::Interval,
    LimitKind::Release,
];

#[derive(Message)]
pub struct Vitals {
    #[prost(uint64, optional, tag = "1")]
    page_faults: Option<u64>,
    #[prost(uint64, tag = "2")]
    system_ns: u64,
    #[prost(uint64, tag = "3")]
    stalled_ns: u64,
    #[prost(uint64, optional, tag = "4")]
    used_bytes: Option<u64>,
    #[prost(message, repeated, tag = "5")]
    limits: Vec<Limit>,
    #[prost(message, repeated, tag = "6")]
    unseen: Vec<Unseen>,
    #[prost(message, optional, tag = "7")]
    memory: Option<Memory>,
    #[prost(bool, tag = "8")]
    grows_by_garbage: bool,
}

#[derive(Message)]
struct Memory {
    #[prost(uint64, tag = "1")]
    anonymous_bytes: u64,
    #[prost(uint64, tag = "2")]
    file_bytes: u64,
    #[prost(uint64, tag = "3")]
    shared_bytes: u64,
    #[prost(uint64, tag = "4")]
    swapped_bytes: u64,
    #[prost(uint64, optional, tag = "5")]
    stack_bytes: Option<u64>,
    #[prost(uint64, optional, tag = "6")]
    managed_bytes: Option<u64>,
    #[prost(uint64, optional, tag = "7")]
    allocated_bytes: Option<u64>,
    #[prost(uint64, optional, tag = "8")]
    held_bytes: Option<u64>,
    #[prost(uint64, tag = "9")]
    absent_bytes: u64,
}

/// The message and the reading have the same fields.
macro_rules! copy_memory {
    ($from:expr => $($to:ident)::+) => {
        $($to)::+ {
            anonymous_bytes: $from.anonymous_bytes,
            file_bytes: $from.file_bytes,
            shared_bytes: $from.shared_bytes,
            swapped_bytes: $from.swapped_bytes,
            stack_bytes: $from.stack_bytes,
            managed_bytes: $from.managed_bytes,
            allocated_bytes: $from.allocated_bytes,
            held_bytes: $from.held_bytes,
            absent_bytes: $from.absent_bytes,
        }
    };
}

#[derive(Message)]
struct Limit {
    #[prost(uint32, tag = "1")]
    name: Text,
    #[prost(uint32, tag = "2")]
    kind: u32,
    #[prost(uint64, tag = "3")]
    value: u64,
    #[prost(uint64, optional, tag = "4")]
    usual: Option<u64>,
    #[prost(uint32, tag = "5")]
    enforced_by: Text,
}

#[derive(Message)]
struct Unseen {
    #[prost(uint32, tag = "1")]
    what: Text,
    #[prost(uint32, tag = "2")]
    why: Text,
}

pub fn encode(vitals: &profile::Vitals, mut text: impl FnMut(&Name) -> Text) -> Vitals {
    let &profile::Vitals { page_faults, system_ns, stalled_ns, used_bytes, .. } = vitals;
    let limits = Vec::from_iter(vitals.limits.iter().map(|limit| Limit {
        name: text(&limit.name),
        kind: LIMIT_KINDS.iter().take_while(|&&kind| kind != limit.kind).count() as u32,
        value: limit.value,
        usual: limit.default,
        enforced_by: limit.enforced_by.as_ref().map_or(0, &mut text),
    }));
    let unseen = vitals.unseen.iter().map(|it| Unseen { what: text(&it.what), why: text(&it.why) });
    let memory = vitals.memory.map(|it| copy_memory!(it => Memory));
    Vitals {
        page_faults,
        system_ns,
        stalled_ns,
        used_bytes,
        limits,
        unseen: unseen.collect(),
        memory,
        grows_by_garbage: vitals.grows_by_garbage,
    }
}

/// A process of version 1 has none, so nothing says that all of it was watched.
pub fn decode(
    vitals: Option<&Vitals>,
    text: impl Fn(Text) -> Result<Name>,
) -> Result<profile::Vitals> {
    let Some(vitals @ &Vitals { page_faults, system_ns, stalled_ns, used_bytes, .. }) = vitals
    else {
        let unseen = profile::Unseen::new(
            "page faults, stalls, limits and unknown runtimes",
            "The gcprobe that made this recording did not look for them. Record again.",
        );
        return Ok(profile::Vitals { unseen: vec![unseen], ..Default::default() });
    };
    let entries = vitals.limits.len().max(vitals.unseen.len());
    ensure!(entries <= MAX_ENTRIES, "a process has {entries} entries, past the limit");
    let limit = |limit: &Limit| {
        Ok(profile::Limit {
            name: text(limit.name)?,
            kind: *LIMIT_KINDS.get(limit.kind as usize).context("it has an unknown limit")?,
            value: limit.value,
            default: limit.usual,
            enforced_by: (limit.enforced_by != 0).then(|| text(limit.enforced_by)).transpose()?,
        })
    };
    let unseen = |it: &Unseen| Ok(profile::Unseen { what: text(it.what)?, why: text(it.why)? });
    Ok(profile::Vitals {
        page_faults,
        system_ns,
        stalled_ns,
        used_bytes,
        memory: vitals.memory.as_ref().map(|it| copy_memory!(it => profile::Memory)),
        first_memory: None,
        grows_by_garbage: vitals.grows_by_garbage,
        limits: vitals.limits.iter().map(limit).collect::<Result<_>>()?,
        unseen: vitals.unseen.iter().map(unseen).collect::<Result<_>>()?,
    })
}
