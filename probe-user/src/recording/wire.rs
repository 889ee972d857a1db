//! The protobuf messages of format versions 1 and 2. Tags and codes are for ever: only add to them.

use prost::Message;

use crate::profile::{Accuracy, Activity, Basis, Call, FrameKind};

/// A place in the `texts` of all ticks so far, counted from 1. 0 is no text.
pub type Text = u32;

// A value's code is its index.
pub const ACCURACIES: [Accuracy; 3] = [Accuracy::Exact, Accuracy::Estimate, Accuracy::AtLeast];
pub const BASES: [Basis; 3] = [Basis::Frees, Basis::Samples, Basis::Unknown];
pub const ACTIVITIES: [Activity; 4] =
    [Activity::Program, Activity::Allocator, Activity::Collector(None), Activity::Lookup];
pub const FRAME_KINDS: [FrameKind; 6] = [
    FrameKind::Program,
    FrameKind::Wrapper,
    FrameKind::Allocator,
    FrameKind::Collector,
    FrameKind::Loader,
    FrameKind::Library,
];

/// Turns a count into its `size_counts` form, and back.
pub fn swap_usual(count: u64, calls: u64) -> u64 {
    match count {
        0 => calls,
        _ if count == calls => 0,
        _ => count,
    }
}

/// What `extra_bytes` is added to.
pub fn usual_bytes(calls: u64, example: Option<Call>) -> u64 {
    example.map_or(0, |call| calls.wrapping_mul(call.bytes))
}

#[derive(Message)]
pub struct Header {
    #[prost(string, tag = "1")]
    pub target: String,
    #[prost(string, tag = "2")]
    pub host: String,
    #[prost(uint64, tag = "3")]
    pub started_unix_ns: u64,
    #[prost(double, optional, tag = "4")]
    pub budget: Option<f64>,
    #[prost(bool, tag = "5")]
    pub leaks: bool,
    #[prost(uint64, tag = "6")]
    pub min_size: u64,
}

#[derive(Message)]
pub struct Tick {
    #[prost(uint64, tag = "1")]
    pub start_ns: u64,
    #[prost(uint64, tag = "2")]
    pub length_ns: u64,
    #[prost(string, repeated, tag = "3")]
    pub texts: Vec<String>,
    #[prost(message, repeated, tag = "4")]
    pub runtimes: Vec<Runtime>,
    #[prost(message, repeated, tag = "5")]
    pub probes: Vec<Probe>,
    #[prost(message, repeated, tag = "6")]
    pub frames: Vec<Frame>,
    #[prost(message, repeated, tag = "7")]
    pub stacks: Vec<Stack>,
    #[prost(message, repeated, tag = "8")]
    pub sites: Vec<Site>,
    #[prost(message, repeated, tag = "9")]
    pub keys: Vec<Key>,
    #[prost(message, repeated, tag = "10")]
    pub processes: Vec<Process>,
    #[prost(message, optional, tag = "11")]
    pub allocations: Option<Allocations>,
    #[prost(message, repeated, tag = "12")]
    pub collections: Vec<Collection>,
    #[prost(message, repeated, tag = "13")]
    pub lookups: Vec<Lookups>,
    #[prost(message, repeated, tag = "14")]
    pub cpu: Vec<CpuTime>,
    #[prost(message, repeated, tag = "15")]
    pub live: Vec<Live>,
    #[prost(message, repeated, tag = "16")]
    pub gaps: Vec<Gap>,
    #[prost(uint64, tag = "17")]
    pub lost_events: u64,
    #[prost(uint64, tag = "18")]
    pub overhead_ns: u64,
    #[prost(string, repeated, tag = "19")]
    pub notes: Vec<String>,
}

#[derive(Message)]
pub struct Runtime {
    #[prost(uint32, tag = "1")]
    pub name: Text,
    #[prost(uint32, tag = "2")]
    pub thrash: Text,
    #[prost(uint32, tag = "3")]
    pub explicit_collections: Text,
    #[prost(uint32, tag = "4")]
    pub allocation: Text,
    #[prost(uint32, tag = "5")]
    pub large_objects: Text,
    #[prost(uint32, tag = "6")]
    pub leak: Text,
    #[prost(uint64, tag = "7")]
    pub large_from_bytes: u64,
    /// Absent from the earliest recordings.
    #[prost(bool, optional, tag = "8")]
    pub resolves_symbols: Option<bool>,
    #[prost(uint32, tag = "9")]
    pub long_pauses: Text,
    #[prost(uint32, tag = "10")]
    pub page_faults: Text,
    #[prost(uint32, tag = "11")]
    pub fragmentation: Text,
    #[prost(uint32, tag = "12")]
    pub external_memory: Text,
}

#[derive(Message)]
pub struct Probe {
    #[prost(uint32, tag = "1")]
    pub runtime: u32,
    #[prost(uint32, tag = "2")]
    pub function: Text,
}

#[derive(Message)]
pub struct Frame {
    #[prost(uint32, tag = "1")]
    pub function: Text,
    #[prost(uint32, tag = "2")]
    pub file: Text,
    #[prost(uint32, optional, tag = "3")]
    pub line: Option<u32>,
    #[prost(uint32, tag = "4")]
    pub module: Text,
    #[prost(bool, tag = "5")]
    pub inlined: bool,
    #[prost(uint32, tag = "6")]
    pub kind: u32,
    #[prost(uint32, optional, tag = "7")]
    pub first_line: Option<u32>,
}

#[derive(Message)]
pub struct Stack {
    #[prost(uint32, repeated, tag = "1")]
    pub frames: Vec<u32>,
    #[prost(bool, tag = "2")]
    pub truncated: bool,
}

#[derive(Message)]
pub struct Site {
    #[prost(uint32, tag = "1")]
    pub stack: u32,
    #[prost(uint32, tag = "2")]
    pub probe: u32,
    #[prost(uint32, tag = "3")]
    pub api: Text,
    #[prost(uint32, tag = "4")]
    pub type_name: Text,
}

#[derive(Message)]
pub struct Key {
    #[prost(uint32, tag = "1")]
    pub name: Text,
    #[prost(uint32, tag = "2")]
    pub library: Text,
}

#[derive(Message)]
pub struct Process {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub command: Text,
    #[prost(uint32, tag = "3")]
    pub uid: u32,
    #[prost(uint32, repeated, tag = "4")]
    pub runtimes: Vec<u32>,
    #[prost(uint64, tag = "5")]
    pub cpu_ns: u64,
    #[prost(uint64, tag = "6")]
    pub rss_bytes: u64,
    #[prost(uint64, optional, tag = "7")]
    pub heap_bytes: Option<u64>,
    #[prost(uint32, repeated, tag = "8")]
    pub new_tids: Vec<u32>,
    #[prost(uint32, repeated, tag = "9")]
    pub new_thread_names: Vec<Text>,
    #[prost(message, optional, boxed, tag = "10")]
    pub vitals: Option<Box<super::vitals::Vitals>>,
    #[prost(message, optional, boxed, tag = "11")]
    pub root: Option<Box<Root>>,
}

#[derive(Message)]
pub struct Root {
    #[prost(uint32, tag = "1")]
    pub id: Text,
    #[prost(uint32, tag = "2")]
    pub path: Text,
    #[prost(uint64, tag = "3")]
    pub start_time: u64,
}

/// The bulk of a recording, so it is kept in columns, which compress better than rows.
#[derive(Message)]
pub struct Allocations {
    #[prost(uint32, repeated, tag = "1")]
    pub sites: Vec<u32>,
    #[prost(uint32, repeated, tag = "2")]
    pub pids: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    pub tids: Vec<u32>,
    #[prost(uint64, repeated, tag = "4")]
    pub calls: Vec<u64>,
    /// `bytes` less `calls` times the example's size, which is 0 at a site of one size.
    #[prost(sint64, repeated, tag = "5")]
    pub extra_bytes: Vec<i64>,
    #[prost(bool, repeated, tag = "6")]
    pub rounded: Vec<bool>,
    #[prost(uint32, repeated, tag = "7")]
    pub accuracies: Vec<u32>,
    #[prost(uint32, repeated, tag = "8")]
    pub size_lengths: Vec<u32>,
    #[prost(uint64, repeated, tag = "9")]
    pub sizes: Vec<u64>,
    /// 0 stands for the row's `calls`, and `calls` for 0.
    #[prost(uint64, repeated, tag = "10")]
    pub size_counts: Vec<u64>,
    #[prost(bool, repeated, tag = "11")]
    pub has_example: Vec<bool>,
    #[prost(sint64, repeated, tag = "12")]
    pub example_offsets_ns: Vec<i64>,
    #[prost(uint64, repeated, tag = "13")]
    pub example_bytes: Vec<u64>,
}

#[derive(Message)]
pub struct Collection {
    #[prost(uint32, tag = "1")]
    pub runtime: u32,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(uint32, tag = "3")]
    pub tid: u32,
    #[prost(sint64, tag = "4")]
    pub start_offset_ns: i64,
    #[prost(uint64, tag = "5")]
    pub pause_ns: u64,
    #[prost(uint64, tag = "6")]
    pub count: u64,
    #[prost(uint32, tag = "7")]
    pub accuracy: u32,
    #[prost(uint32, tag = "8")]
    pub kind: Text,
    #[prost(uint32, tag = "9")]
    pub cause: Text,
    #[prost(bool, tag = "10")]
    pub explicit: bool,
    #[prost(uint32, repeated, tag = "11")]
    pub phase_names: Vec<Text>,
    #[prost(uint64, repeated, tag = "12")]
    pub phase_durations_ns: Vec<u64>,
    #[prost(uint32, optional, tag = "13")]
    pub trigger: Option<u32>,
    #[prost(uint64, optional, tag = "14")]
    pub allocated_since_last: Option<u64>,
    #[prost(uint64, optional, tag = "15")]
    pub heap_bytes: Option<u64>,
    #[prost(uint64, optional, tag = "16")]
    pub used_bytes: Option<u64>,
    #[prost(uint64, optional, tag = "17")]
    pub freed_objects: Option<u64>,
}

#[derive(Message)]
pub struct Lookups {
    #[prost(uint32, tag = "1")]
    pub site: u32,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(uint32, tag = "3")]
    pub tid: u32,
    #[prost(uint64, tag = "4")]
    pub calls: u64,
    #[prost(uint64, tag = "5")]
    pub total_ns: u64,
    #[prost(uint32, tag = "6")]
    pub accuracy: u32,
    #[prost(uint64, repeated, tag = "7")]
    pub latencies_ns: Vec<u64>,
    #[prost(uint64, repeated, tag = "8")]
    pub latency_counts: Vec<u64>,
    #[prost(uint32, repeated, tag = "9")]
    pub keys: Vec<u32>,
    #[prost(uint64, repeated, tag = "10")]
    pub key_counts: Vec<u64>,
    #[prost(bool, tag = "11")]
    pub more_keys: bool,
}

#[derive(Message)]
pub struct CpuTime {
    #[prost(uint32, tag = "1")]
    pub stack: u32,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(uint32, tag = "3")]
    pub tid: u32,
    #[prost(uint32, tag = "4")]
    pub activity: u32,
    #[prost(uint32, tag = "5")]
    pub phase: Text,
    #[prost(uint64, tag = "6")]
    pub time_ns: u64,
}

#[derive(Message)]
pub struct Live {
    #[prost(uint32, tag = "1")]
    pub site: u32,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
    #[prost(uint64, tag = "4")]
    pub blocks: u64,
    #[prost(uint64, tag = "5")]
    pub peak_bytes: u64,
    #[prost(uint64, tag = "6")]
    pub short_lived: u64,
    #[prost(uint32, tag = "7")]
    pub basis: u32,
}

#[derive(Message)]
pub struct Gap {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub probe: u32,
    #[prost(bool, tag = "3")]
    pub collections: bool,
    #[prost(uint32, tag = "4")]
    pub accuracy: u32,
}
