//! One running JVM.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    buffers::Buffers,
    collections::Collector,
    frames::Frames,
    layout::Layout,
    memory::{self, Copied},
};
use crate::{
    profile::Name,
    runtimes::{Activation, Batch, Detail, Inspector, Marker, Module, Seen, Step, Unwinding},
    target::Process,
};

/// How often a JVM that is still starting is looked at.
const RETRY: Duration = Duration::from_millis(10);
/// With more threads, reading all their counters takes too long.
const MAX_THREADS: u64 = 4096;

pub struct Jvm {
    module: Arc<Module>,
    bias: u64,
    collector: Collector,
    buffers: Buffers,
    state: State,
}

enum State {
    Starting {
        retry_at: Instant,
    },
    Ready(Box<Frames>),
    /// With what its tables lack.
    Unknown(String),
}

impl Jvm {
    pub fn inspector(module: &Arc<Module>, bias: u64) -> Box<dyn Inspector> {
        let (collector, retry_at) = (Collector::new(&module.binary), Instant::now());
        Box::new(Self {
            module: module.clone(),
            bias,
            collector,
            buffers: Buffers::default(),
            state: State::Starting { retry_at },
        })
    }

    fn frames(&mut self, process: &Process) -> Option<&mut Frames> {
        if matches!(self.state, State::Starting { retry_at } if retry_at <= Instant::now()) {
            self.state = match Layout::read(process, &self.module.binary, self.bias) {
                Some(Ok(layout)) => State::Ready(Frames::new(layout).into()),
                Some(Err(missing)) => State::Unknown(missing),
                None => State::Starting { retry_at: Instant::now() + RETRY },
            };
        }
        match &mut self.state {
            State::Ready(frames) => Some(frames),
            State::Starting { .. } | State::Unknown(_) => None,
        }
    }
}

impl Inspector for Jvm {
    fn step(&mut self, process: &Process, frame: Activation, walk: &mut dyn Unwinding) -> Step {
        self.frames(process).map_or(Step::NotMine, |frames| frames.step(process, frame, walk))
    }

    fn describe(&mut self, marker: &Marker, seen: &Seen, detail: &mut Detail) {
        detail.update(self.collector.describe(marker, seen, (&self.module.binary, self.bias)));
    }

    fn weigh(&mut self, seen: &Seen, batch: &mut Batch) {
        let thread = Buffers::thread(seen, (&self.module.binary, self.bias));
        let counted = thread.zip(self.frames(seen.process)).and_then(|(thread, frames)| {
            memory::word(seen.process, thread, frames.layout.thread_allocated)
        });
        let class = self.buffers.weigh(seen, (&self.module.binary, self.bias), counted, batch);
        batch.type_name =
            class.and_then(|class| self.frames(seen.process)?.type_name(seen.process, class));
    }

    fn top_address(&mut self, seen: &Seen) -> Option<u64> {
        let thread = Buffers::thread(seen, (&self.module.binary, self.bias))?;
        thread.checked_add(self.frames(seen.process)?.layout.thread_buffer_top)
    }

    /// A class pointer is compressed, unless the JVM was told otherwise.
    fn type_of(&mut self, process: &Process, [_, class]: [u64; 2]) -> Option<Name> {
        let frames = self.frames(process)?;
        let base = process.word(frames.layout.narrow_class_base?)?;
        let shift = memory::size(process, frames.layout.narrow_class_shift?, 0)?;
        let narrow = base.wrapping_add(u64::from(class as u32).checked_shl(shift as u32)?);
        frames.type_name(process, narrow).or_else(|| frames.type_name(process, class))
    }

    fn allocated_bytes(&mut self, process: &Process) -> Option<u64> {
        let layout = &self.frames(process)?.layout;
        (0..3).find_map(|_| allocated_bytes(process, layout))
    }

    fn heap_bytes(&mut self, _: &Process) -> Option<u64> {
        self.collector.heap_bytes
    }

    fn notes(&mut self) -> Vec<String> {
        match &self.state {
            State::Starting { .. } => Vec::new(),
            State::Ready(frames) => {
                frames.notes.iter().copied().chain(self.buffers.note()).map(String::from).collect()
            }
            State::Unknown(missing) => vec![format!(
                "This JVM does not describe {missing}, so Java frames and types are not shown. \
                 HotSpot 17 and 21 are supported."
            )],
        }
    }
}

/// What ThreadMXBean counts, but for the buffers that are still being filled: like the probes, it
/// moves on at a refill. `None` if a thread came or went meanwhile.
fn allocated_bytes(process: &Process, layout: &Layout) -> Option<u64> {
    let state =
        || Some((process.word(layout.threads)?, process.word(layout.exited_threads_bytes?)?));
    let (list, exited) = state()?;
    let count =
        memory::size(process, list, layout.threads_length).filter(|&it| it <= MAX_THREADS)?;
    let threads =
        Copied::read(process, memory::word(process, list, layout.threads_list)?, 8 * count)?;
    let mut living =
        (0..count).map(|at| memory::word(process, threads.word(8 * at)?, layout.thread_allocated));
    let total = living.try_fold(exited, |sum, bytes| sum.checked_add(bytes?))?;
    (state()? == (list, exited)).then_some(total)
}
