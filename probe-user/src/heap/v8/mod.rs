//! Node's heap, as far as V8's `v8dbg_` constants describe it: what the program's variables lead to.

mod objects;
mod roots;
mod scopes;

use anyhow::{Result, anyhow, ensure};
use rustc_hash::FxHashMap;

use self::{
    objects::{Objects, WORD, strong},
    roots::Roots,
};
use super::{
    census::{Census, HeapTotal, SCHEMA},
    graph::{
        ClassId,
        gray::{Entry, Gray, Slice, Work},
        paths::{NodeId, Paths, Step},
        rows::{self, Names},
        tally::Tally,
    },
    images::{Image, Images},
    memory::{Memory, PAGE},
    regions::writable_memory,
};
use crate::{profile::Accuracy, runtimes::node::HeapLayout, show, target::Process};

const INSTEAD: &str = "use a heap snapshot, or --partial for what it has from malloc";
/// An array is read in pieces of this size, so that its elements don't all wait at once.
const SLICE_BYTES: u64 = 16 << 10;

struct Marker<'a> {
    objects: Objects<'a>,
    roots: Roots,
    /// A bit for each word, by page.
    marks: FxHashMap<u64, [u64; PAGE as usize / 512]>,
    gray: Gray,
    paths: Paths<()>,
    tally: Tally,
    /// References to what had moved or gone, or found no room.
    lost: u64,
}

/// The file that has V8, if the process has one.
pub fn library(images: &Images) -> Option<&Image> {
    images.0.iter().find(|it| it.module.runtimes.iter().any(|it| it.runtime.name == "node"))
}

pub fn census(process: &Process, library: &Image, memory: &mut Memory) -> Result<Census> {
    let refusal = format!("can't read the heap of pid {}", process.pid);
    let layout = HeapLayout::read(&library.module)
        .map_err(|reason| anyhow!("{refusal}: it has Node, but {reason}; {INSTEAD}"))?;
    let mut objects = Objects::new(memory, &layout);
    let roots = Roots::find(&mut objects, &writable_memory(process)?);
    ensure!(
        roots.all.iter().any(|root| root.context.is_some()),
        "{refusal}: it has Node, but no variables are where its v8dbg_ constants say; {INSTEAD}"
    );
    let (marks, gray, paths, tally) = Default::default();
    let mut marker = Marker { objects, roots, marks, gray, paths, tally, lost: 0 };
    marker.mark_all();

    let (used_bytes, mut tally) = (marker.tally.bytes(), std::mem::take(&mut marker.tally));
    let (notes, paths) = (marker.notes(), std::mem::take(&mut marker.paths));
    Ok(Census {
        schema: SCHEMA,
        pid: process.pid,
        accuracy: Accuracy::Estimate,
        rss_bytes: process.rss_bytes(),
        used_bytes,
        free_bytes: None,
        unreachable_bytes: None,
        heaps: vec![HeapTotal::collected("V8", used_bytes, None)],
        types: rows::types(&mut marker, &mut tally),
        holders: rows::holders(&mut marker, &mut tally, &paths),
        notes,
        command: process.command.clone(),
        changed_bytes: 0,
    })
}

impl Marker<'_> {
    /// Says whether it was unmarked.
    fn mark(&mut self, address: u64) -> bool {
        let word =
            &mut self.marks.entry(address / PAGE).or_default()[(address % PAGE / 512) as usize];
        let bit = 1 << (address / WORD % 64);
        std::mem::replace(word, *word | bit) & bit == 0
    }

    fn reach(&mut self, word: u64, step: Step, may_be_near: bool) {
        if let Some(address) = strong(word).filter(|&it| self.objects.memory.is_resident(it))
            && self.mark(address)
        {
            self.lost += u64::from(!self.gray.push(Entry { address, step }, may_be_near));
        }
    }

    fn mark_all(&mut self) {
        self.objects.memory.announce("marking");
        self.objects.memory.refresh();
        self.gray.restart_breadth_first();
        let roots = Vec::from_iter(self.roots.all.iter().map(|root| (root.slot, root.context)));
        // Or the first closure to be reached would hold all the variables of its module.
        roots.iter().filter_map(|it| it.1).for_each(|context| _ = self.mark(context));
        for (slot, _) in roots {
            let (word, holder) = (self.objects.memory.word(slot), self.paths.add_holder(()));
            self.reach(word, Step::root(holder), true);
        }
        while let Some(work) = self.gray.pop() {
            match work {
                Work::Object(entry) => self.count(entry),
                Work::Slice(slice) => self.follow(slice, false),
            }
        }
    }

    fn count(&mut self, Entry { address, step }: Entry) {
        let Some(array) = self.objects.after_moving(address) else { return self.lost += 1 };
        let is_new = array == address || self.mark(array);
        let Some(object) = self.objects.read(array).filter(|_| is_new) else { return };
        let place = self.paths.enter(step, object.class, object.bytes);
        self.tally.count(object.class, place.node, object.bytes);
        let (end, step) = (object.references_end, place.step(Step::UNNAMED));
        self.follow(Slice { array, start: WORD, end, step }, end <= SLICE_BYTES);
    }

    fn follow(&mut self, slice: Slice, may_be_near: bool) {
        let end = slice.end.min(slice.start + SLICE_BYTES);
        if end < slice.end {
            self.gray.push_slice(Slice { start: end, ..slice });
        }
        for offset in (slice.start..end).step_by(WORD as usize) {
            let word = self.objects.memory.word(slice.array + offset);
            self.reach(word, slice.step, may_be_near);
        }
    }

    fn notes(&self) -> Vec<String> {
        let scope = "This is what global and captured variables lead to, with the contents of \
            buffers. Code is left out, and what only stacks or native handles hold. --partial shows \
            what it has from malloc.";
        let lost = (self.lost > 0).then(|| {
            format!(
                "{} could not be followed, as when a collection has moved an object, so what only \
                 they lead to is missing.",
                show::counted(self.lost, "reference")
            )
        });
        let swap = (self.objects.memory.has_met_swap)
            .then(|| "Some of its memory is in swap, and was left there.".into());
        [Some(scope.into()), lost, swap].into_iter().flatten().collect()
    }
}

impl Names for Marker<'_> {
    fn class(&mut self, class: ClassId) -> String {
        self.objects.classes[class as usize].clone()
    }

    fn holder(&mut self, holder: NodeId) -> String {
        self.roots.name(&mut self.objects, holder as usize)
    }

    /// A property's name may be the program's data.
    fn field(&mut self, _: ClassId, _: u32) -> Option<String> {
        None
    }
}
