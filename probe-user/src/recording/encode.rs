//! From the model to protobuf messages.

use std::{
    mem::{discriminant, take},
    time::UNIX_EPOCH,
};

use rustc_hash::FxHashMap;

use super::{
    limits::fitted,
    vitals,
    wire::{self, ACCURACIES, ACTIVITIES, BASES, FRAME_KINDS},
};
use crate::profile::*;

pub fn header(header: &Header) -> wire::Header {
    let since_epoch = header.started.duration_since(UNIX_EPOCH).unwrap_or_default();
    wire::Header {
        target: fitted(&header.target),
        host: header.host.clone(),
        started_unix_ns: since_epoch.as_nanos() as u64,
        budget: header.budget,
        leaks: header.leaks,
        min_size: header.min_size,
    }
}

/// A target can make up commands and thread names without end, so only this many are remembered.
const MOST_PASSING_TEXTS: usize = 4096;

/// Sends each text in the first tick that uses it, and again only if it has been forgotten.
#[derive(Default)]
pub struct Encoder {
    sent: FxHashMap<Name, wire::Text>,
    /// Commands, thread names, and the texts of vitals.
    passing: FxHashMap<Name, wire::Text>,
    text_count: wire::Text,
    unsent: Vec<String>,
}

impl Encoder {
    pub fn tick(&mut self, tick: &Tick) -> wire::Tick {
        if self.passing.len() > MOST_PASSING_TEXTS + tick.processes.len() {
            self.passing.clear();
        }
        let names = &tick.new_names;
        wire::Tick {
            start_ns: tick.start_ns,
            length_ns: tick.length_ns,
            runtimes: each(&names.runtimes, |runtime| self.runtime(runtime)),
            probes: each(&names.probes, |probe| wire::Probe {
                runtime: probe.runtime.0,
                function: self.text(&probe.function),
            }),
            frames: each(&names.frames, |frame| self.frame(frame)),
            stacks: each(&names.stacks, |stack| wire::Stack {
                frames: each(&stack.frames, |frame| frame.0),
                truncated: stack.truncated,
            }),
            sites: each(&names.sites, |site| wire::Site {
                stack: site.stack.0,
                probe: site.probe.0,
                api: self.text(&site.api),
                type_name: self.optional(&site.type_name),
            }),
            keys: each(&names.keys, |key| wire::Key {
                name: self.text(&key.name),
                library: self.optional(&key.library),
            }),
            processes: each(&tick.processes, |process| self.process(process)),
            allocations: Some(allocations(&tick.allocations, tick.start_ns)),
            collections: each(&tick.collections, |row| self.collection(row, tick.start_ns)),
            lookups: each(&tick.lookups, lookups),
            cpu: each(&tick.cpu, |row| self.cpu_time(row)),
            live: each(&tick.live, |row| wire::Live {
                site: row.site.0,
                pid: row.pid,
                bytes: row.bytes,
                blocks: row.blocks,
                peak_bytes: row.peak_bytes,
                short_lived: row.short_lived,
                basis: code(&BASES, &row.basis),
            }),
            gaps: each(&tick.gaps, |gap| wire::Gap {
                pid: gap.pid,
                probe: gap.probe.0,
                collections: gap.collections,
                accuracy: code(&ACCURACIES, &gap.accuracy),
            }),
            lost_events: tick.lost_events,
            overhead_ns: tick.overhead_ns,
            notes: each(&tick.notes, |note| fitted(note)),
            // Last, because the fields above add to it.
            texts: take(&mut self.unsent),
        }
    }

    fn text(&mut self, name: &Name) -> wire::Text {
        let send = || send(name, &mut self.unsent, &mut self.text_count);
        *self.sent.entry(name.clone()).or_insert_with(send)
    }

    fn passing_text(&mut self, name: &Name) -> wire::Text {
        let send = || send(name, &mut self.unsent, &mut self.text_count);
        *self.passing.entry(name.clone()).or_insert_with(send)
    }

    fn optional(&mut self, name: &Option<Name>) -> wire::Text {
        name.as_ref().map_or(0, |name| self.text(name))
    }

    fn runtime(&mut self, Runtime { name, advice, resolves_symbols }: &Runtime) -> wire::Runtime {
        wire::Runtime {
            name: self.text(name),
            thrash: self.text(&advice.thrash),
            explicit_collections: self.text(&advice.explicit_collections),
            allocation: self.text(&advice.allocation),
            large_objects: self.text(&advice.large_objects),
            large_from_bytes: advice.large_from_bytes,
            leak: self.text(&advice.leak),
            long_pauses: self.text(&advice.long_pauses),
            page_faults: self.text(&advice.page_faults),
            fragmentation: self.text(&advice.fragmentation),
            external_memory: self.text(&advice.external_memory),
            resolves_symbols: Some(*resolves_symbols),
        }
    }

    fn frame(&mut self, frame: &Frame) -> wire::Frame {
        wire::Frame {
            function: self.text(&frame.function),
            file: self.optional(&frame.file),
            line: frame.line,
            module: self.optional(&frame.module),
            inlined: frame.inlined,
            first_line: frame.first_line,
            kind: code(&FRAME_KINDS, &frame.kind),
        }
    }

    fn process(&mut self, process: &Process) -> wire::Process {
        wire::Process {
            pid: process.pid,
            command: self.passing_text(&process.command),
            uid: process.uid,
            root: process.root.as_ref().map(|root| {
                let (id, path) = (self.passing_text(&root.id), self.passing_text(&root.path));
                wire::Root { id, path, start_time: root.start_time }.into()
            }),
            runtimes: each(&process.runtimes, |runtime| runtime.0),
            cpu_ns: process.cpu_ns,
            rss_bytes: process.rss_bytes,
            heap_bytes: process.heap_bytes,
            new_tids: each(&process.new_threads, |&(tid, _)| tid),
            new_thread_names: each(&process.new_threads, |(_, name)| self.passing_text(name)),
            vitals: Some(vitals::encode(&process.vitals, |name| self.passing_text(name)).into()),
        }
    }

    fn collection(&mut self, row: &Collection, tick_start_ns: u64) -> wire::Collection {
        wire::Collection {
            runtime: row.runtime.0,
            pid: row.thread.pid,
            tid: row.thread.tid,
            start_offset_ns: offset(row.start_ns, tick_start_ns),
            pause_ns: row.pause_ns,
            count: row.count,
            accuracy: code(&ACCURACIES, &row.accuracy),
            kind: self.optional(&row.kind),
            cause: self.optional(&row.cause),
            explicit: row.explicit,
            phase_names: each(&row.phases, |phase| self.text(&phase.name)),
            phase_durations_ns: each(&row.phases, |phase| phase.duration_ns),
            trigger: row.trigger.map(|stack| stack.0),
            allocated_since_last: row.allocated_since_last,
            heap_bytes: row.heap_bytes,
            used_bytes: row.used_bytes,
            freed_objects: row.freed_objects,
        }
    }

    fn cpu_time(&mut self, row: &CpuTime) -> wire::CpuTime {
        wire::CpuTime {
            stack: row.stack.0,
            pid: row.thread.pid,
            tid: row.thread.tid,
            activity: code(&ACTIVITIES, &row.activity),
            phase: match &row.activity {
                Activity::Collector(phase) => self.optional(phase),
                _ => 0,
            },
            time_ns: row.time_ns,
        }
    }
}

fn send(name: &Name, unsent: &mut Vec<String>, text_count: &mut wire::Text) -> wire::Text {
    unsent.push(fitted(name));
    *text_count = text_count.saturating_add(1);
    *text_count
}

fn allocations(rows: &[Allocations], tick_start_ns: u64) -> wire::Allocations {
    let sizes = rows.iter().flat_map(|row| {
        row.sizes.pairs().iter().map(|&(size, count)| (size, wire::swap_usual(count, row.calls)))
    });
    let (sizes, size_counts) = sizes.unzip();
    let examples = || rows.iter().filter_map(|row| row.example);
    wire::Allocations {
        sites: each(rows, |row| row.site.0),
        pids: each(rows, |row| row.thread.pid),
        tids: each(rows, |row| row.thread.tid),
        calls: each(rows, |row| row.calls),
        extra_bytes: each(rows, |row| offset(row.bytes, wire::usual_bytes(row.calls, row.example))),
        rounded: each(rows, |row| row.rounded),
        accuracies: each(rows, |row| code(&ACCURACIES, &row.accuracy)),
        size_lengths: each(rows, |row| row.sizes.pairs().len() as u32),
        sizes,
        size_counts,
        has_example: each(rows, |row| row.example.is_some()),
        example_offsets_ns: examples().map(|call| offset(call.at_ns, tick_start_ns)).collect(),
        example_bytes: examples().map(|call| call.bytes).collect(),
    }
}

fn lookups(row: &Lookups) -> wire::Lookups {
    let (latencies_ns, latency_counts) = row.latencies_ns.pairs().iter().copied().unzip();
    let (keys, key_counts) = row.keys.iter().map(|&(key, count)| (key.0, count)).unzip();
    wire::Lookups {
        site: row.site.0,
        pid: row.thread.pid,
        tid: row.thread.tid,
        calls: row.calls,
        total_ns: row.total_ns,
        accuracy: code(&ACCURACIES, &row.accuracy),
        latencies_ns,
        latency_counts,
        keys,
        key_counts,
        more_keys: row.more_keys,
    }
}

fn each<T, U>(items: &[T], convert: impl FnMut(&T) -> U) -> Vec<U> {
    items.iter().map(convert).collect()
}

fn code<T>(codes: &[T], value: &T) -> u32 {
    let index = codes.iter().position(|known| discriminant(known) == discriminant(value));
    index.expect("every variant has a code") as u32
}

fn offset(value: u64, base: u64) -> i64 {
    value.wrapping_sub(base).cast_signed()
}
