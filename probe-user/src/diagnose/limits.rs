//! Whether a limit that a process runs under is the cause of its trouble.

use super::usage::Usage;
use crate::{
    profile::{Limit, LimitKind},
    show,
};

/// Collectors want about as much room again as is live, so past this a limit sets their pace.
const FULL_HEAP_SHARE: f64 = 0.55;
const FULL_MEMORY_SHARE: f64 = 0.9;

/// A limit that the process is up against.
#[derive(Clone)]
pub struct Binding {
    limit: Limit,
    used_bytes: Option<u64>,
    rss_bytes: u64,
    /// What the cgroup allows, which raising the limit must not pass.
    ceiling_bytes: Option<u64>,
}

impl Binding {
    /// The one that keeps its collector busy.
    pub fn on_collector(usage: &Usage) -> Option<Self> {
        let vitals = usage.vitals()?;
        let is_full = |limit: &Limit| match vitals.used_bytes {
            // A thread waits for memory only when the heap can't grow.
            _ if vitals.stalled_ns > 0 => true,
            Some(used) => show::ratio(used, limit.value) >= FULL_HEAP_SHARE,
            None => usage.rss_bytes >= limit.value,
        };
        Self::first(usage, |limit| match limit.kind {
            LimitKind::Heap => is_full(limit),
            LimitKind::GrowthPercent | LimitKind::Interval => limit.default > Some(limit.value),
            LimitKind::Memory | LimitKind::OffHeap | LimitKind::Release => false,
        })
    }

    /// The one that takes its pages away.
    pub fn on_pages(usage: &Usage, request_bytes: f64) -> Option<Self> {
        Self::first(usage, |limit| match limit.kind {
            LimitKind::Release => limit.value as f64 <= request_bytes,
            LimitKind::Memory => show::ratio(usage.rss_bytes, limit.value) >= FULL_MEMORY_SHARE,
            _ => false,
        })
    }

    pub fn first(usage: &Usage, binds: impl Fn(&Limit) -> bool) -> Option<Self> {
        let vitals = usage.vitals()?;
        Some(Self {
            limit: vitals.limits.iter().find(|limit| binds(limit))?.clone(),
            used_bytes: vitals.used_bytes,
            rss_bytes: usage.rss_bytes,
            ceiling_bytes: vitals.limit(LimitKind::Memory).map(|limit| limit.value),
        })
    }

    /// Whether what is alive leaves the collector too little room.
    pub fn is_full_heap(&self) -> bool {
        self.limit.kind == LimitKind::Heap
    }

    /// `The cause is a limit: GOMEMLIMIT is 100 MiB, and collections leave 104 MiB in use.`
    pub fn cause(&self) -> String {
        let (limit, bytes) = (&self.limit, |bytes: u64| show::bytes(bytes as f64));
        let detail = match (limit.kind, self.used_bytes, limit.default) {
            (_, _, Some(value)) => {
                format!(", and by default {}", show::limit(&Limit { value, ..limit.clone() }))
            }
            (LimitKind::Heap, Some(used), _) => {
                format!(", and collections leave {} in use", bytes(used))
            }
            (LimitKind::Heap | LimitKind::Memory, ..) => {
                format!(", and the RSS is {}", bytes(self.rss_bytes))
            }
            (LimitKind::OffHeap, ..) => ", and only a collection gives those buffers back".into(),
            _ => String::new(),
        };
        format!("The cause is a limit: {} is {}{detail}.", limit.name, show::limit(limit))
    }

    pub fn advice(&self) -> String {
        let name = &self.limit.name;
        let cure = match (self.limit.kind, self.used_bytes) {
            (LimitKind::Heap, Some(used)) => format!(
                "Keep less alive, or raise {name} to {} or more.",
                show::bytes((used as f64 * 3.0).max(self.limit.value as f64 * 2.0))
            ),
            (LimitKind::Heap | LimitKind::Memory, _) => {
                format!("Keep less alive, or raise {name}.")
            }
            (LimitKind::OffHeap, _) => format!(
                "Reuse or pool the buffers, or raise {name}. Do not disable these collections: \
                 without them the program runs out of memory."
            ),
            _ => format!("Raise {name}, which costs memory."),
        };
        match self.ceiling_bytes.filter(|_| self.limit.kind != LimitKind::Memory) {
            Some(bytes) => format!(
                "{cure} Its cgroup allows {} in all; past that it is killed.",
                show::bytes(bytes as f64)
            ),
            None => cure,
        }
    }
}

/// When growing memory will reach a limit.
pub struct Deadline {
    limit: Limit,
    seconds: f64,
    /// It goes by the rate of live bytes, and not by the one that the finding begins with.
    pub is_by_live_bytes: bool,
}

impl Deadline {
    /// `bytes` is the present level of what limits of that kind bound.
    pub fn of(usage: &Usage, kind: LimitKind, bytes: u64, bytes_per_second: f64) -> Option<Self> {
        /// cgroup v1 gives "no limit" as a number beyond this.
        const LARGEST_BYTES: u64 = 1 << 60;
        let limit = usage.vitals()?.limit(kind).filter(|it| it.value < LARGEST_BYTES)?.clone();
        let seconds = limit.value.saturating_sub(bytes) as f64 / bytes_per_second;
        seconds.is_finite().then_some(Self { limit, seconds, is_by_live_bytes: false })
    }

    /// A leak that is minutes from its limit outranks most that only slows a process.
    pub fn severity(&self) -> f64 {
        if self.seconds < 600.0 { 0.6 } else { 0.2 }
    }

    /// `At that rate it reaches -Xmx (256 MiB) in ~12 min.`
    pub fn tell(&self) -> String {
        let (limit, time) = (&self.limit, show::long_duration(self.seconds));
        let shared = match limit.kind {
            LimitKind::Memory => ", or sooner if other processes share that",
            _ => "",
        };
        let subject = if self.is_by_live_bytes { "What is kept" } else { "At that rate it" };
        format!("{subject} reaches {} ({}) in ~{time}{shared}.", limit.name, show::limit(limit))
    }
}
