//! One running JVM.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    buffers::Buffers,
    code::Blob,
    collections::Collector,
    counters::OwnCounters,
    frames::Frames,
    layout::Layout,
    memory,
    tables::{Library, Tables},
};
use crate::{
    profile::Name,
    runtimes::{
        Activation, Batch, CounterReader, Counters, Detail, FrameReader, HookHit, Inspector,
        JitUnwinder, Module, NoteSource, PauseReader, RefillReader, Step, TypeReader, Unwinding,
        shared,
    },
    target::Process,
};

/// How often a JVM that is still starting is looked at.
const RETRY: Duration = Duration::from_millis(10);
const NO_FRAMES: &str = "so Java frames are not named";
const REFILLS_ITSELF: &str = "With this collector, JDK 8 lets code that is not yet fully compiled \
    allocate without calling the JVM. Its bytes go to other sites. -XX:-FastTLABRefill shows more.";

pub struct Jvm {
    module: Arc<Module>,
    bias: u64,
    collector: Collector,
    buffers: Buffers,
    retry_at: Instant,
    /// `None` until it has set itself up.
    started: Option<Box<Started>>,
}

struct Started {
    /// For notes: `HotSpot 21.0.9+10`.
    release: String,
    counters: OwnCounters,
    /// Or why they can't be read.
    frames: Result<Frames, String>,
    refills_itself: bool,
}

impl Jvm {
    pub fn inspector(module: &Arc<Module>, bias: u64) -> Inspector {
        let jvm = shared(Self {
            module: module.clone(),
            bias,
            collector: Collector::new(&module.binary),
            buffers: Buffers::default(),
            retry_at: Instant::now(),
            started: None,
        });
        Inspector {
            counters: Some(jvm.clone()),
            heap_bytes_of: None,
            pauses: Some(jvm.clone()),
            refills: Some(jvm.clone()),
            types: Some(jvm.clone()),
            blocks: None,
            objects: None,
            frames: Some(FrameReader::Generated(jvm.clone())),
            notes: Some(jvm),
        }
    }

    fn started<'a>(&'a mut self, process: &'a Process) -> Option<(&'a mut Started, Library<'a>)> {
        let library = Library { process, binary: &self.module.binary, bias: self.bias };
        if self.started.is_none() && self.retry_at <= Instant::now() {
            self.started = Started::read(library).map(Box::new);
            self.retry_at = Instant::now() + RETRY;
        }
        Some((self.started.as_deref_mut()?, library))
    }

    fn frames<'a>(&'a mut self, process: &'a Process) -> Option<&'a mut Frames> {
        self.started(process)?.0.frames.as_mut().ok()
    }
}

impl Started {
    fn read(library: Library) -> Option<Self> {
        let (process, tables) = (library.process, Tables::read(library)?);
        let variable = |name| tables.value(&[&format!("Abstract_VM_Version::{name}")]).ok();
        let release = variable("_s_vm_release").and_then(|at| process.text(process.word(at)?));
        let mut release = format!("HotSpot {}", release.as_deref().unwrap_or("of unknown version"));
        let major = match variable("_vm_major_version") {
            Some(at) => memory::size(process, at, 0).filter(|&major| major > 0)?,
            None => 0,
        };
        // Until JDK 9 HotSpot had numbers of its own, and JDK 8's is 25.
        let is_jdk_8 = major == 25 && tables.has("CodeCache::_heap");
        let version = if is_jdk_8 { 8 } else { major };
        release += if is_jdk_8 { " (JDK 8)" } else { "" };
        let layout = Layout::of(&tables, version)
            .map_err(|missing| format!("does not describe {missing}"))
            .and_then(|layout| validated(process, layout));
        let counters = OwnCounters::of(library, &tables, version);
        Some(Self { release, counters, frames: layout.map(Frames::new), refills_itself: false })
    }
}

/// Looks up one address that is known to be generated code, if the JVM has generated it yet.
/// Each frame that is read later is checked too.
fn validated(process: &Process, layout: Layout) -> Result<Layout, String> {
    let is_stub = |ip| Blob::around(process, &layout, ip).is_some_and(|blob| !blob.is_method());
    let ip = || process.word(layout.call_stub_return).filter(|&ip| ip != 0);
    // The second look tells a misfit from a process that has just ended.
    match ip().is_some_and(|ip| !is_stub(ip)) && ip().is_some() {
        true => Err("keeps its generated code in a way that is not known".into()),
        false => Ok(layout),
    }
}

impl JitUnwinder for Jvm {
    fn step(&mut self, process: &Process, frame: Activation, walk: &mut dyn Unwinding) -> Step {
        self.frames(process).map_or(Step::NotMine, |frames| frames.step(process, frame, walk))
    }
}

impl PauseReader for Jvm {
    fn used_bytes(&self) -> Option<u64> {
        self.collector.used_bytes
    }

    fn describe(&mut self, hit: &HookHit) -> Detail {
        self.collector.describe(hit, (&self.module.binary, self.bias))
    }
}

impl RefillReader for Jvm {
    fn weigh(&mut self, hit: &HookHit) -> Option<Batch> {
        let process = hit.process;
        let request = self.buffers.request(hit, (&self.module.binary, self.bias))?;
        let counted = (self.started(process))
            .and_then(|(started, _)| started.counters.bytes_of_thread(process, request.thread));
        let mut batch = self.buffers.weigh(hit.tid, &request, counted);
        if let Some(frames) = self.frames(process) {
            batch.type_name = frames.type_name(process, request.class);
            batch.top_address = request.thread.checked_add(frames.layout.thread_buffer_top);
        }
        Some(batch)
    }

    fn copying_heap(&mut self, process: &Process) -> Option<super::CopyingHeap> {
        let module = self.module.clone();
        let (started, library) = self.started(process)?;
        super::CopyingHeap::of(module, library, &started.counters)
    }
}

impl TypeReader for Jvm {
    /// A class pointer is compressed, unless the JVM was told otherwise.
    fn type_of(&mut self, process: &Process, [mark, class]: [u64; 2]) -> Option<Name> {
        let (started, library) = self.started(process)?;
        let frames = started.frames.as_mut().ok()?;
        let class = match library.is_on("UseCompactObjectHeaders") {
            true => mark.checked_shr(frames.layout.mark_class_shift? as u32)?,
            false => class,
        };
        let base = process.word(frames.layout.narrow_class_base?)?;
        let shift = memory::size(process, frames.layout.narrow_class_shift?, 0)?;
        let narrow = base.wrapping_add(u64::from(class as u32).checked_shl(shift as u32)?);
        frames.type_name(process, narrow).or_else(|| frames.type_name(process, class))
    }
}

impl CounterReader for Jvm {
    fn counters(&mut self, process: &Process) -> Counters {
        let heap_bytes = self.collector.heap_bytes;
        if self.started.is_none() {
            let library = Library { process, binary: &self.module.binary, bias: self.bias };
            let version = library.value("_ZN19Abstract_VM_Version17_vm_major_versionE");
            if version.is_some_and(|word| word as u32 == 0) {
                let zero = Some(0);
                return Counters { allocated_bytes: zero, collections: zero, ..<_>::default() };
            }
            self.retry_at = Instant::now();
        }
        let Some((started, library)) = self.started(process) else { return Counters::default() };
        // These heaps have one space for new objects, which generated code can take from.
        started.refills_itself = library.is_on("FastTLABRefill")
            && matches!(
                started.counters.heap_class(&library),
                Some("_ZTV16GenCollectedHeap" | "_ZTV20ParallelScavengeHeap")
            );
        Counters {
            allocated_bytes: (0..3).find_map(|_| started.counters.allocated_bytes(process)),
            collections: started.counters.collections(library),
            pause_ns: None,
            heap_bytes,
        }
    }
}

impl NoteSource for Jvm {
    fn unsupported(&self) -> Option<String> {
        let Started { release, frames, .. } = self.started.as_deref()?;
        let frames = match frames {
            Ok(frames) => frames.misfit(),
            Err(reason) => Some(reason.as_str()),
        };
        let frames = frames.map(|reason| format!("{reason}, {NO_FRAMES}"));
        let others = [self.buffers.misfit(), self.collector.misfit()].map(|it| it.map(Into::into));
        let reasons = Vec::from_iter([frames].into_iter().chain(others).flatten());
        (!reasons.is_empty()).then(|| format!("{release} {}.", reasons.join("; and it ")))
    }

    fn notes(&self) -> Vec<String> {
        let Some(started) = &self.started else { return Vec::new() };
        let of_frames = started.frames.iter().flat_map(|frames| frames.notes.iter().copied());
        let others = [self.buffers.note(), started.refills_itself.then_some(REFILLS_ITSELF)];
        let notes = of_frames.chain(others.into_iter().flatten()).map(String::from);
        notes.chain(self.unsupported()).collect()
    }
}
