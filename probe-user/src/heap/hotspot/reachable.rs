//! What a capture must know of a Java heap to tell live old objects from garbage.

use std::sync::Arc;

use super::{Jvm, collector::Collector, marker::Mode, untouched::WithFiles};
use crate::{
    heap::{images::Image, memory::Memory},
    runtimes::Module,
    target::Process,
};

pub struct Reachable {
    pub bytes: u64,
    /// Those of the old objects that were asked about which nothing leads to.
    pub garbage: Vec<u64>,
}

/// `libjvm.so` and its load bias.
type Library = (Arc<Module>, u64);

fn with_jvm<T>(
    process: &Process,
    (module, bias): Library,
    read: impl FnOnce(Jvm) -> Option<T>,
) -> Option<T> {
    let library = Image { module, bias, variables: Default::default(), addresses: 0..0 };
    read(Jvm::open(&library, Memory::new(WithFiles::of(process).ok()?)).ok()?)
}

impl Reachable {
    /// Marks the heap once. `None` if it can't be read, or a collection made the marking lose its way.
    pub fn of(process: &Process, library: Library, mut old_objects: Vec<u64>) -> Option<Self> {
        with_jvm(process, library, |mut jvm| {
            let mut marking = jvm.mark(Mode::Careful).ok()?.ok()?;
            let spaces = jvm.collector.spaces(&mut jvm.objects.memory);
            old_objects.retain(|&it| !spaces.is_old(it) || marking.marks.insert(it));
            let is_sound = marking.doubts.lost_to_moves == 0 && !jvm.objects.memory.has_met_swap;
            is_sound.then(|| Self { bytes: marking.tally.bytes(), garbage: old_objects })
        })
    }
}

/// The parts of a heap that young collections leave in place.
pub struct OldSpace {
    collector: Collector,
    memory: Memory,
}

impl OldSpace {
    pub fn of(process: &Process, library: Library) -> Option<Self> {
        with_jvm(process, library, |jvm| {
            Some(Self { collector: jvm.collector, memory: jvm.objects.memory })
        })
    }

    /// Tells whether an address is in one of them now, and not in a region that has been freed.
    pub fn read(&mut self) -> impl Fn(u64) -> bool + use<> {
        self.memory.refresh();
        let spaces = self.collector.spaces(&mut self.memory);
        move |address| spaces.is_old(address)
    }
}
