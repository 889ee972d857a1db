//! A tick as one list of rows, so that it can be filtered and split in any way before it is summed.

use super::{
    Allocations, Catalog, Collection, CpuTime, Gap, Live, Lookups, Owner, Process, Selection, Tick,
};

#[derive(Clone, Copy)]
pub enum Row<'a> {
    Process(&'a Process),
    Allocations(&'a Allocations),
    Collection(&'a Collection),
    Lookups(&'a Lookups),
    Cpu(&'a CpuTime),
    Live(&'a Live),
    Gap(&'a Gap),
}

impl Tick {
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        (self.processes.iter().map(Row::Process))
            .chain(self.allocations.iter().map(Row::Allocations))
            .chain(self.collections.iter().map(Row::Collection))
            .chain(self.lookups.iter().map(Row::Lookups))
            .chain(self.cpu.iter().map(Row::Cpu))
            .chain(self.live.iter().map(Row::Live))
            .chain(self.gaps.iter().map(Row::Gap))
    }
}

impl Row<'_> {
    pub fn owner(self) -> Owner {
        match self {
            Self::Process(&Process { pid, .. })
            | Self::Live(&Live { pid, .. })
            | Self::Gap(&Gap { pid, .. }) => Owner { pid, tid: None },
            Self::Allocations(&Allocations { thread, .. })
            | Self::Collection(&Collection { thread, .. })
            | Self::Lookups(&Lookups { thread, .. })
            | Self::Cpu(&CpuTime { thread, .. }) => thread.into(),
        }
    }

    /// A collection without a trigger passes no filter on stacks.
    pub fn is_selected(self, catalog: &Catalog, selection: &Selection) -> bool {
        let has_stack = || match self {
            Self::Process(_) | Self::Gap(_) => true,
            Self::Allocations(&Allocations { site, .. })
            | Self::Lookups(&Lookups { site, .. })
            | Self::Live(&Live { site, .. }) => selection.has_stack(catalog, catalog[site].stack),
            Self::Cpu(row) => selection.has_stack(catalog, row.stack),
            Self::Collection(row) => row.trigger.is_some_and(|at| selection.has_stack(catalog, at)),
        };
        selection.has_owner(self.owner()) && (!selection.filters_stacks() || has_stack())
    }
}
