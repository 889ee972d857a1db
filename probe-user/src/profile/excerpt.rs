//! Ticks from the middle of a capture, made into a capture of their own.

use std::{hash::Hash, time::Duration};

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{Catalog, FrameId, Header, KeyId, Site, SiteId, Stack, StackId, Thread, Tick};

/// Its times count from its first tick, and it has only the names that its ticks use.
#[derive(Default)]
pub struct Excerpt {
    origin_ns: u64,
    runtimes: usize,
    probes: usize,
    // The old ids, at the indexes that are their new ones.
    frames: IndexSet<FrameId, FxBuildHasher>,
    stacks: IndexSet<StackId, FxBuildHasher>,
    sites: IndexSet<SiteId, FxBuildHasher>,
    keys: IndexSet<KeyId, FxBuildHasher>,
    named_threads: FxHashSet<Thread>,
}

/// Gives the new number, and whether it is handed out for the first time.
fn renumber<Id: Hash + Eq>(known: &mut IndexSet<Id, FxBuildHasher>, id: Id) -> (u32, bool) {
    let (index, is_new) = known.insert_full(id);
    (index as u32, is_new)
}

impl Excerpt {
    pub fn starting_at(origin_ns: u64) -> Self {
        Self { origin_ns, ..Self::default() }
    }

    pub fn header(&self, whole: &Header) -> Header {
        Header { started: whole.started + Duration::from_nanos(self.origin_ns), ..whole.clone() }
    }

    /// `catalog` is the whole capture's.
    pub fn take(&mut self, catalog: &Catalog, mut tick: Tick) -> Tick {
        let mut new = Catalog {
            runtimes: catalog.runtimes[self.runtimes..].into(),
            probes: catalog.probes[self.probes..].into(),
            ..Catalog::default()
        };
        (self.runtimes, self.probes) = (catalog.runtimes.len(), catalog.probes.len());
        (tick.allocations.iter_mut().map(|row| &mut row.site))
            .chain(tick.lookups.iter_mut().map(|row| &mut row.site))
            .chain(tick.live.iter_mut().map(|row| &mut row.site))
            .for_each(|site| *site = self.site(catalog, *site, &mut new));
        (tick.cpu.iter_mut().map(|row| &mut row.stack))
            .chain(tick.collections.iter_mut().filter_map(|row| row.trigger.as_mut()))
            .for_each(|stack| *stack = self.stack(catalog, *stack, &mut new));
        for (key, _) in tick.lookups.iter_mut().flat_map(|row| &mut row.keys) {
            let (number, is_new) = renumber(&mut self.keys, *key);
            new.keys.extend(is_new.then(|| catalog[*key].clone()));
            *key = KeyId(number);
        }
        (tick.allocations.iter_mut().filter_map(|row| Some(&mut row.example.as_mut()?.at_ns)))
            .chain(tick.collections.iter_mut().map(|row| &mut row.start_ns))
            .chain([&mut tick.start_ns])
            .for_each(|at_ns| *at_ns = at_ns.saturating_sub(self.origin_ns));
        for process in &mut tick.processes {
            let pid = process.pid;
            process.new_threads.retain(|&(tid, _)| self.named_threads.insert(Thread { pid, tid }));
        }
        Tick { new_names: new, ..tick }
    }

    fn site(&mut self, catalog: &Catalog, site: SiteId, new: &mut Catalog) -> SiteId {
        let (number, is_new) = renumber(&mut self.sites, site);
        if is_new {
            let stack = self.stack(catalog, catalog[site].stack, new);
            new.sites.push(Site { stack, ..catalog[site].clone() });
        }
        SiteId(number)
    }

    fn stack(&mut self, catalog: &Catalog, stack: StackId, new: &mut Catalog) -> StackId {
        let (number, is_new) = renumber(&mut self.stacks, stack);
        if is_new {
            let frames = catalog[stack].frames.iter().map(|&frame| {
                let (number, is_new) = renumber(&mut self.frames, frame);
                new.frames.extend(is_new.then(|| catalog[frame].clone()));
                FrameId(number)
            });
            let frames = frames.collect();
            new.stacks.push(Stack { frames, truncated: catalog[stack].truncated });
        }
        StackId(number)
    }
}
