//! A census of HotSpot's Java heap: what is reachable, by class and by the root that holds it.

mod classes;
mod collector;
mod handles;
mod marker;
mod marks;
mod metadata;
mod names;
mod objects;
pub mod reachable;
mod roots;
mod threads;
mod untouched;
mod vm;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::ProgressBar;

use self::{
    collector::Collector,
    marker::{Doubts, Marking, Mode, Stop},
    names::JavaNames,
    objects::Objects,
    roots::Roots,
    untouched::WithFiles,
    vm::{Vm, pointer},
};
use super::{
    allocator::Advice,
    census::{Census, HeapTotal, SCHEMA},
    graph::rows,
    images::{Image, Images},
    memory::Memory,
    regions::writable_memory,
};
use crate::{profile::Accuracy, show, target::Process};

const INSTEAD: &str =
    "use `jmap -histo:live`, which stops it. With --partial, only what it has from malloc is read";
const STARTING: &str =
    "HotSpot is still starting, or its tables are in swap; try again in a moment";
/// No machine has more, and the marks need 8 bytes for each 256 KiB.
const MAX_HEAP_BYTES: u64 = 16 << 40;
/// The order of tries while full collections keep coming.
const TRIES: [Mode; 8] = {
    use Mode::*;
    [Careful, Careful, Careful, Regardless, Careful, Regardless, Regardless, Regardless]
};
/// A marking that lost its way is repeated only within this time.
const REPEATING_TIME: Duration = Duration::from_secs(10);
/// After a full collection nearly all that is in use is alive. A marking that went on through full
/// collections is good if it found the first share of that, and worthless below the second.
const GOOD_SHARE: f64 = 0.9;
const LEAST_SHARE: f64 = 0.5;
const NOTABLE_PROMOTED_SHARE: f64 = 0.1;

struct Jvm<'a> {
    vm: Vm<'a>,
    collector: Collector,
    roots: Roots,
    objects: Objects,
}

/// `libjvm.so`, if the process has it.
pub fn library(images: &Images) -> Option<&Image> {
    images.0.iter().find(|it| it.module.runtimes.iter().any(|it| it.runtime.name == "hotspot"))
}

pub fn census(process: &Process, library: &Image, progress: &ProgressBar) -> Result<Census> {
    let pid = process.pid;
    let mut memory = Memory::new(WithFiles::of(process)?);
    memory.progress = Some(progress.clone());
    let read = Jvm::open(library, memory).and_then(|mut jvm| Ok((jvm.best_marking()?, jvm)));
    let ((mut marking, mode), mut jvm) =
        read.map_err(|error| anyhow!("can't read the heap of pid {pid}: {error}"))?;

    let used_bytes = marking.tally.bytes();
    let mut notes = notes(used_bytes, marking.doubts, mode);
    if jvm.objects.memory.has_met_swap && process.anonymous_bytes().is_none_or(|it| it.1 > 0) {
        notes.push(
            "Some of its memory is in swap, and was left there, so objects may be missing.".into(),
        );
    }
    if handles::are_hidden(&jvm.vm) {
        notes.push(
            "Its libjvm.so has no symbols, so what only the JVM itself holds is left out.".into(),
        );
    }
    let heap = &jvm.collector.reserved;
    let uncommitted = writable_memory(process)?.gaps_in(heap.clone());
    let uncommitted_bytes: u64 = uncommitted.iter().map(|gap| gap.end - gap.start).sum();
    let free_bytes = (heap.end - heap.start - uncommitted_bytes).saturating_sub(used_bytes);
    let mut names = JavaNames { objects: &mut jvm.objects, holders: &marking.holders };
    Ok(Census {
        schema: SCHEMA,
        pid,
        // Even at rest, a word on a stack may only look like a reference.
        accuracy: Accuracy::Estimate,
        rss_bytes: process.rss_bytes(),
        used_bytes,
        free_bytes: Some(free_bytes),
        unreachable_bytes: None,
        heaps: vec![HeapTotal {
            name: jvm.collector.name,
            used_bytes,
            free_bytes: Some(free_bytes),
            fragmented_bytes: 0,
            spare_bytes: 0,
            holes: 0,
            advice: Advice { holes: "", spare: "" },
        }],
        types: rows::types(&mut names, &mut marking.tally),
        holders: rows::holders(&mut names, &mut marking.tally, &marking.paths),
        notes,
        command: process.command.clone(),
        changed_bytes: 0,
    })
}

impl<'a> Jvm<'a> {
    fn open(library: &'a Image, mut memory: Memory) -> Result<Self> {
        let lacks = |what| anyhow!("this version of HotSpot does not describe {what}; {INSTEAD}");
        let vm = Vm::read(library, &mut memory).context(STARTING)?;
        vm.flag("UseSerialGC").map_err(lacks)?;
        if let Some(name) = Collector::uncovered(&vm, &mut memory) {
            bail!(
                "it has HotSpot with {name}, and gcprobe reads only G1, Parallel, Serial and Epsilon; {INSTEAD}"
            );
        }
        let heap = vm.tables.value(&["Universe::_collectedHeap"]).map_err(lacks)?;
        let heap = pointer(&mut memory, heap).context(STARTING)?;
        let collector = Collector::of(&vm, &mut memory, heap).map_err(lacks)?;
        let reserved = collector.reserved.clone();
        let objects = Objects::of(&vm, memory, reserved.clone()).map_err(lacks)?;
        ensure!(objects.classes.metadata.object_class != 0, STARTING);
        ensure!(
            (1..MAX_HEAP_BYTES).contains(&(reserved.end - reserved.start)),
            "this version of HotSpot keeps its heap in a way that is not known; {INSTEAD}"
        );
        Ok(Self { roots: Roots::of(&vm).map_err(lacks)?, vm, collector, objects })
    }

    fn mark(&mut self, mode: Mode) -> Result<Result<Marking, Stop>> {
        let Self { vm, collector, roots, objects } = self;
        objects.memory.announce("reading classes");
        objects.memory.refresh();
        let mut all = roots.list(vm, objects).with_context(|| {
            format!(
                "this version of HotSpot lays out its classes in a way that is not known; {INSTEAD}"
            )
        })?;
        all.extend(roots.threads.roots(objects, collector));
        objects.memory.announce("marking");
        Ok(marker::mark(objects, (collector, &roots.threads), all, mode))
    }

    /// The first that is sound, or else the one that found most.
    fn best_marking(&mut self) -> Result<(Marking, Mode)> {
        let (began, mut best) = (Instant::now(), None::<(Marking, Mode)>);
        let (mut stop, mut markings) = (None, 0);
        for mode in TRIES {
            let is_pointless = match mode {
                Mode::Careful => stop == Some(Stop::LongPause),
                Mode::Regardless => stop.is_none() || matches!(best, Some((_, Mode::Careful))),
            };
            if is_pointless {
                continue;
            }
            match self.mark(mode)? {
                Ok(marking) => {
                    let (bytes, doubts) = (marking.tally.bytes(), marking.doubts);
                    let is_sound = match mode {
                        Mode::Careful => doubts.lost_to_moves == 0,
                        Mode::Regardless => {
                            show::ratio(bytes, doubts.least_used_bytes) >= GOOD_SHARE
                        }
                    };
                    if is_sound {
                        return Ok((marking, mode));
                    }
                    markings += 1;
                    if best.as_ref().is_none_or(|(best, _)| best.tally.bytes() < bytes) {
                        best = Some((marking, mode));
                    }
                }
                Err(reason) => stop = Some(reason),
            }
            log::debug!(
                "heap: {markings} markings lost their way, and the last to stop had {stop:?}"
            );
            if best.is_some() && began.elapsed() > REPEATING_TIME {
                break;
            }
        }
        let is_of_use = |(marking, mode): &(Marking, Mode)| {
            let share = show::ratio(marking.tally.bytes(), marking.doubts.least_used_bytes);
            *mode == Mode::Careful || share >= LEAST_SHARE
        };
        best.filter(is_of_use).with_context(|| {
            format!("full collections moved most of its objects during each reading; try again, or {INSTEAD}")
        })
    }
}

fn notes(used_bytes: u64, doubts: Doubts, mode: Mode) -> Vec<String> {
    let mut notes = vec![
        "Only objects that are reachable count as in use, and garbage counts as free. \
         --partial shows what it has from malloc."
            .to_owned(),
    ];
    let collections = show::counted(doubts.collections.into(), "collection");
    notes.push(match mode {
        Mode::Regardless => format!(
            "It was in full collections during each reading, so objects may be missing or under the \
             wrong holder. {} of what it had in use was found.",
            show::percent(show::ratio(used_bytes, doubts.least_used_bytes).min(1.0))
        ),
        Mode::Careful if doubts.collections == 0 => {
            "It was not stopped for the reading, so the figures are estimates (~).".into()
        }
        Mode::Careful => {
            format!("Objects moved in {collections} during the reading, so the figures are estimates (~).")
        }
    });
    if doubts.is_in_pieces {
        notes.push(
            "Its young objects could not all be read between two collections, so their part is rough.".into(),
        );
    }
    if show::ratio(doubts.promoted_bytes, used_bytes) >= NOTABLE_PROMOTED_SHARE {
        notes.push(format!(
            "{} grew old during the reading. Where that replaced other objects, both may be counted.",
            show::bytes(doubts.promoted_bytes as f64)
        ));
    }
    if doubts.lost > 0 {
        notes.push(format!(
            "{} could not be followed, so objects may be missing.",
            show::counted(doubts.lost, "reference")
        ));
    }
    notes
}
