//! Has one process's sampled objects followed while they are young.

use std::sync::{Arc, mpsc};

use super::{
    MemoryMeter,
    nursery::{Nursery, Subject},
};
use crate::{
    capture::{
        tally::{Fate, Fingerprint, Pool, Rows, SampledBlock, Young},
        traced::ProcessReader,
    },
    profile::{RuntimeId, SECOND_NS, SiteId},
    runtimes::{HookHit, Object, ObjectReader},
    target::Process,
};

/// If objects have not explained the growth by then, it may be of the program's own mappings.
const OBJECTS_FIRST_NS: u64 = 20 * SECOND_NS;

#[derive(Default)]
pub struct Objects {
    /// There is none until the process has grown.
    nursery: Option<Nursery>,
    subject: Option<(Arc<Subject>, mpsc::Receiver<Fate>)>,
}

/// Where and when an object was made.
pub struct Birth<'a> {
    pub process: &'a Process,
    reader: &'a Arc<dyn ObjectReader>,
    site: SiteId,
    at_ns: u64,
}

/// Of the first of a process's runtimes that has one. The objects of any other are not followed.
pub fn object_reader(reader: &ProcessReader) -> Option<&Arc<dyn ObjectReader>> {
    reader.inspectors().find_map(|inspector| inspector.objects.as_ref())
}

impl<'a> Birth<'a> {
    /// `None` if that runtime's objects are not followed.
    pub fn of(
        process: &'a ProcessReader,
        runtime: RuntimeId,
        site: SiteId,
        at_ns: u64,
    ) -> Option<Self> {
        let reader = process.inspector(runtime)?.objects.as_ref()?;
        let is_followed = Arc::ptr_eq(reader, object_reader(process)?) && site != Rows::BACKING;
        is_followed.then_some(Self { process: &process.process, reader, site, at_ns })
    }

    fn block(&self, object: Object) -> SampledBlock {
        SampledBlock {
            site: self.site,
            pool: Pool::Objects,
            address: object.place,
            size: object.bytes,
            born_ns: self.at_ns,
            object: Some(object),
            ..SampledBlock::default()
        }
    }
}

impl MemoryMeter {
    /// Heaps grow in steps that can be far apart, so the first step is reason enough.
    pub fn follow_objects_once_grown(&mut self, nursery: &Nursery) {
        if self.trends.iter().any(|trend| trend.has_risen()) {
            self.objects.nursery.get_or_insert_with(|| nursery.clone());
        }
    }

    /// Python's small objects get few windows, and probes for blocks would take a third of those.
    pub fn needs_windows_for_objects(&self, reader: &ProcessReader, now_ns: u64) -> bool {
        object_reader(reader).is_some_and(|it| it.telling_collections() == 0)
            && self.growth.is_beside_malloc()
            && (self.survivors.has_kept_objects()
                || self.growth.watched_ns(now_ns) < OBJECTS_FIRST_NS)
    }

    pub fn follows_objects(&self) -> bool {
        self.objects.nursery.is_some()
    }

    pub fn sample_refill(&mut self, birth: &Birth, hit: &HookHit) {
        if let Some(object) = birth.reader.at_refill(hit) {
            self.admit(birth, Young::new(birth.block(object), None));
        }
    }

    /// `words` are the kernel's copy of the block's start.
    pub fn sample_block(&mut self, birth: &Birth, (address, bytes): (u64, u64), words: &[u64]) {
        let Some((object, contents)) = birth.reader.in_block(address, bytes, words) else { return };
        let block = birth.block(object);
        let first = contents.map(|it| Fingerprint::of(&it.words, address, bytes));
        first.into_iter().for_each(|first| self.survivors.glimpsed_object(&block, first));
        self.admit(birth, Young::new(block, Some(first)));
    }

    fn admit(&mut self, birth: &Birth, young: Young) {
        let is_growing = self.is_growing(birth.at_ns);
        let Some(nursery) = &self.objects.nursery else { return };
        let (subject, _) = self.objects.subject.get_or_insert_with(|| {
            let (fates, receiver) = mpsc::channel();
            let (process, reader) = (birth.process.clone(), birth.reader.clone());
            (Arc::new(Subject { process, reader, fates }), receiver)
        });
        nursery.admit(subject, young, is_growing);
    }

    pub(super) fn take_fates(&mut self) {
        let Some((subject, fates)) = &self.objects.subject else { return };
        let is_rough = subject.reader.telling_collections() == 0;
        fates.try_iter().for_each(|fate| self.survivors.settle_young(fate, is_rough));
    }
}
