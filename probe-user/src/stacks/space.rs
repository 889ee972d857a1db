//! The code of one process, by address.

use std::{ops::Range, sync::Arc};

use crate::{
    runtimes::{Code, Examination, Module},
    target::Mapping,
};

#[derive(Clone, Default)]
pub struct AddressSpace {
    /// Sorted and disjoint.
    regions: Vec<Region>,
}

#[derive(Clone)]
pub struct Region {
    addresses: Range<u64>,
    /// With its load bias. `None` for code that was generated at run time, or can't be read.
    pub module: Option<(Arc<Module>, u64)>,
    /// Set until its file has been examined.
    pub pending: Option<(Arc<Examination>, Mapping)>,
}

impl AddressSpace {
    /// Replaces whatever was there, which is also how an unloaded library gets forgotten.
    pub fn map(&mut self, mapping: &Mapping, code: &Code) {
        let new = &mapping.addresses;
        let bias = |module: &Module| module.binary.load_bias(new, mapping.file_offset);
        let (module, pending) = match code {
            Code::Examined(Ok(Some(module))) => (bias(module).map(|it| (module.clone(), it)), None),
            Code::Examined(_) => (None, None),
            Code::Pending(examination) => (None, Some((examination.clone(), mapping.clone()))),
        };
        let first = self.regions.partition_point(|region| region.addresses.end <= new.start);
        let after = self.regions.partition_point(|region| region.addresses.start < new.end);
        let overlapped = &self.regions[first..after];
        let below = (overlapped.first())
            .map(|old| Region { addresses: old.addresses.start..new.start, ..old.clone() });
        let above = (overlapped.last())
            .map(|old| Region { addresses: new.end..old.addresses.end, ..old.clone() });
        let pieces = [below, Some(Region { addresses: new.clone(), module, pending }), above];
        let pieces = pieces.into_iter().flatten().filter(|piece| !piece.addresses.is_empty());
        self.regions.splice(first..after, pieces);
    }

    pub fn region(&self, address: u64) -> Option<&Region> {
        let index = self.regions.partition_point(|region| region.addresses.end <= address);
        self.regions.get(index).filter(|region| region.addresses.start <= address)
    }

    /// The module that has code at an address, and the address in that file's terms.
    pub fn locate(&self, address: u64) -> Option<(&Arc<Module>, u64)> {
        let (module, bias) = self.region(address)?.module.as_ref()?;
        Some((module, address.wrapping_sub(*bias)))
    }

    /// The parts of files that were mapped while still being examined.
    pub fn pending(&self) -> impl Iterator<Item = (Mapping, &Examination)> {
        self.regions.iter().filter_map(|region| {
            let (examination, whole) = region.pending.as_ref()?;
            let (addresses, file_offset) =
                (region.addresses.clone(), whole.file_offset_of(region.addresses.start));
            Some((Mapping { addresses, file_offset, ..whole.clone() }, &**examination))
        })
    }

    /// Each with its load bias.
    pub fn modules(&self) -> impl Iterator<Item = &(Arc<Module>, u64)> {
        self.regions.iter().filter_map(|region| region.module.as_ref())
    }
}
