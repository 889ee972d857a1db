//! From protobuf messages, which may hold anything, to the model.

use std::{
    iter::zip,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use prost::Message;

use super::{
    limits::{Limits, check_rows},
    vitals,
    wire::{self, ACCURACIES, ACTIVITIES, BASES, FRAME_KINDS},
};
use crate::profile::*;

pub fn header(bytes: &[u8], limits: &mut Limits) -> Result<Header> {
    let header = wire::Header::decode(bytes)?;
    [&header.target, &header.host].into_iter().try_for_each(|text| limits.check_text(text))?;
    Ok(Header {
        target: header.target,
        host: header.host,
        started: UNIX_EPOCH + Duration::from_nanos(header.started_unix_ns),
        budget: header.budget,
        leaks: header.leaks,
        min_size: header.min_size,
    })
}

#[derive(Default)]
pub struct Decoder {
    texts: Vec<Name>,
}

impl Decoder {
    pub fn tick(&mut self, bytes: &[u8], limits: &mut Limits) -> Result<Tick> {
        let tick = wire::Tick::decode(bytes)?;
        tick.texts.iter().chain(&tick.notes).try_for_each(|text| limits.check_text(text))?;
        self.texts.extend(tick.texts.iter().map(|text| Name::from(&**text)));
        Ok(Tick {
            start_ns: tick.start_ns,
            length_ns: tick.length_ns,
            new_names: self.names(&tick)?,
            processes: each(&tick.processes, |process| self.process(process))?,
            allocations: allocations(tick.allocations.unwrap_or_default(), tick.start_ns)?,
            collections: each(&tick.collections, |row| self.collection(row, tick.start_ns))?,
            lookups: each(&tick.lookups, lookups)?,
            cpu: each(&tick.cpu, |row| self.cpu_time(row))?,
            live: each(&tick.live, live)?,
            gaps: each(&tick.gaps, gap)?,
            lost_events: tick.lost_events,
            overhead_ns: tick.overhead_ns,
            notes: tick.notes,
        })
    }

    fn text(&self, text: wire::Text) -> Result<Name> {
        let name = text.checked_sub(1).and_then(|index| self.texts.get(index as usize));
        name.cloned().context("it refers to a text that was never given")
    }

    fn optional(&self, text: wire::Text) -> Result<Option<Name>> {
        (text != 0).then(|| self.text(text)).transpose()
    }

    fn names(&self, tick: &wire::Tick) -> Result<Catalog> {
        let stack = |stack: &wire::Stack| Stack {
            frames: stack.frames.iter().copied().map(FrameId).collect(),
            truncated: stack.truncated,
        };
        Ok(Catalog {
            runtimes: each(&tick.runtimes, |runtime| self.runtime(runtime))?,
            probes: each(&tick.probes, |probe| {
                Ok(Probe {
                    runtime: RuntimeId(probe.runtime),
                    function: self.text(probe.function)?,
                })
            })?,
            frames: each(&tick.frames, |frame| self.frame(frame))?,
            stacks: tick.stacks.iter().map(stack).collect(),
            sites: each(&tick.sites, |site| self.site(site))?,
            keys: each(&tick.keys, |key| {
                Ok(Key { name: self.text(key.name)?, library: self.optional(key.library)? })
            })?,
        })
    }

    fn runtime(&self, runtime: &wire::Runtime) -> Result<Runtime> {
        let advice = Advice {
            thrash: self.text(runtime.thrash)?,
            explicit_collections: self.text(runtime.explicit_collections)?,
            allocation: self.text(runtime.allocation)?,
            large_objects: self.text(runtime.large_objects)?,
            large_from_bytes: runtime.large_from_bytes,
            leak: self.text(runtime.leak)?,
            long_pauses: self.optional(runtime.long_pauses)?.unwrap_or_default(),
            page_faults: self.optional(runtime.page_faults)?.unwrap_or_default(),
            fragmentation: self.optional(runtime.fragmentation)?.unwrap_or_default(),
            external_memory: self.optional(runtime.external_memory)?.unwrap_or_default(),
        };
        let name = self.text(runtime.name)?;
        // Writers that lacked the field had one such runtime, always of this name.
        let resolves_symbols = runtime.resolves_symbols.unwrap_or(&*name == "loader");
        Ok(Runtime { name, advice, resolves_symbols })
    }

    fn frame(&self, frame: &wire::Frame) -> Result<Frame> {
        Ok(Frame {
            function: self.text(frame.function)?,
            file: self.optional(frame.file)?,
            line: frame.line,
            module: self.optional(frame.module)?,
            inlined: frame.inlined,
            first_line: frame.first_line,
            kind: coded(&FRAME_KINDS, frame.kind)?,
        })
    }

    fn site(&self, site: &wire::Site) -> Result<Site> {
        Ok(Site {
            stack: StackId(site.stack),
            probe: ProbeId(site.probe),
            api: self.text(site.api)?,
            type_name: self.optional(site.type_name)?,
        })
    }

    fn process(&self, process: &wire::Process) -> Result<Process> {
        let root = |root: &wire::Root| -> Result<_> {
            let (id, path) = (self.text(root.id)?, self.text(root.path)?);
            Ok(Root { id, path, pid: process.pid, start_time: root.start_time }.into())
        };
        Ok(Process {
            root: process.root.as_deref().map(root).transpose()?,
            pid: process.pid,
            command: self.text(process.command)?,
            uid: process.uid,
            runtimes: process.runtimes.iter().copied().map(RuntimeId).collect(),
            cpu_ns: process.cpu_ns,
            rss_bytes: process.rss_bytes,
            heap_bytes: process.heap_bytes,
            vitals: vitals::decode(process.vitals.as_deref(), |text| self.text(text))?,
            new_threads: pairs(&process.new_tids, &process.new_thread_names)?
                .map(|(tid, name)| Ok((tid, self.text(name)?)))
                .collect::<Result<_>>()?,
        })
    }

    fn collection(&self, row: &wire::Collection, tick_start_ns: u64) -> Result<Collection> {
        Ok(Collection {
            runtime: RuntimeId(row.runtime),
            thread: Thread { pid: row.pid, tid: row.tid },
            start_ns: tick_start_ns.wrapping_add_signed(row.start_offset_ns),
            pause_ns: row.pause_ns,
            count: row.count,
            accuracy: coded(&ACCURACIES, row.accuracy)?,
            kind: self.optional(row.kind)?,
            cause: self.optional(row.cause)?,
            explicit: row.explicit,
            phases: pairs(&row.phase_names, &row.phase_durations_ns)?
                .map(|(name, duration_ns)| Ok(Phase { name: self.text(name)?, duration_ns }))
                .collect::<Result<_>>()?,
            trigger: row.trigger.map(StackId),
            allocated_since_last: row.allocated_since_last,
            heap_bytes: row.heap_bytes,
            used_bytes: row.used_bytes,
            freed_objects: row.freed_objects,
        })
    }

    fn cpu_time(&self, row: &wire::CpuTime) -> Result<CpuTime> {
        Ok(CpuTime {
            stack: StackId(row.stack),
            thread: Thread { pid: row.pid, tid: row.tid },
            activity: match coded(&ACTIVITIES, row.activity)? {
                Activity::Collector(_) => Activity::Collector(self.optional(row.phase)?),
                other => other,
            },
            time_ns: row.time_ns,
        })
    }
}

fn allocations(columns: wire::Allocations, tick_start_ns: u64) -> Result<Vec<Allocations>> {
    let rows = columns.sites.len();
    check_rows(rows)?;
    let lengths = [
        columns.pids.len(),
        columns.tids.len(),
        columns.calls.len(),
        columns.extra_bytes.len(),
        columns.rounded.len(),
        columns.accuracies.len(),
        columns.size_lengths.len(),
        columns.has_example.len(),
    ];
    ensure!(lengths.iter().all(|&length| length == rows), UNEVEN);
    let mut sizes = pairs(&columns.sizes, &columns.size_counts)?;
    let mut examples = pairs(&columns.example_offsets_ns, &columns.example_bytes)?
        .map(|(offset, bytes)| Call { at_ns: tick_start_ns.wrapping_add_signed(offset), bytes });
    let row = |at: usize| {
        let size_length = columns.size_lengths[at] as usize;
        ensure!(size_length <= sizes.len(), UNEVEN);
        let calls = columns.calls[at];
        let example =
            columns.has_example[at].then(|| examples.next().context(UNEVEN)).transpose()?;
        let sizes = sizes.by_ref().take(size_length);
        Ok(Allocations {
            site: SiteId(columns.sites[at]),
            thread: Thread { pid: columns.pids[at], tid: columns.tids[at] },
            calls,
            bytes: wire::usual_bytes(calls, example).wrapping_add_signed(columns.extra_bytes[at]),
            rounded: columns.rounded[at],
            accuracy: coded(&ACCURACIES, columns.accuracies[at])?,
            sizes: sizes.map(|(size, count)| (size, wire::swap_usual(count, calls))).collect(),
            example,
        })
    };
    (0..rows).map(row).collect()
}

fn lookups(row: &wire::Lookups) -> Result<Lookups> {
    Ok(Lookups {
        site: SiteId(row.site),
        thread: Thread { pid: row.pid, tid: row.tid },
        calls: row.calls,
        total_ns: row.total_ns,
        accuracy: coded(&ACCURACIES, row.accuracy)?,
        latencies_ns: pairs(&row.latencies_ns, &row.latency_counts)?.collect(),
        keys: pairs(&row.keys, &row.key_counts)?.map(|(key, count)| (KeyId(key), count)).collect(),
        more_keys: row.more_keys,
    })
}

fn live(row: &wire::Live) -> Result<Live> {
    let &wire::Live { site, pid, bytes, blocks, peak_bytes, short_lived, basis } = row;
    let basis = coded(&BASES, basis)?;
    Ok(Live { site: SiteId(site), pid, bytes, blocks, peak_bytes, short_lived, basis })
}

fn gap(&wire::Gap { pid, probe, collections, accuracy }: &wire::Gap) -> Result<Gap> {
    Ok(Gap { pid, probe: ProbeId(probe), collections, accuracy: coded(&ACCURACIES, accuracy)? })
}

const UNEVEN: &str = "its columns differ in length";

fn pairs<A: Copy, B: Copy>(a: &[A], b: &[B]) -> Result<impl ExactSizeIterator<Item = (A, B)>> {
    ensure!(a.len() == b.len(), UNEVEN);
    Ok(zip(a.iter().copied(), b.iter().copied()))
}

fn each<T, U>(items: &[T], convert: impl FnMut(&T) -> Result<U>) -> Result<Vec<U>> {
    items.iter().map(convert).collect()
}

fn coded<T: Clone>(codes: &[T], code: u32) -> Result<T> {
    codes.get(code as usize).cloned().with_context(|| format!("it has the unknown code {code}"))
}
