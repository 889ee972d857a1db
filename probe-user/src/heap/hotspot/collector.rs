//! When the collector runs, and which parts of the heap stay in place in a young collection.

use std::ops::Range;

use super::vm::{Vm, pointer};
use crate::heap::memory::{ADDRESS_LIMIT, Memory};

/// These move objects while the program runs, or keep them in free lists.
const UNCOVERED: &[(&str, &str)] =
    &[("UseZGC", "ZGC"), ("UseShenandoahGC", "Shenandoah"), ("UseConcMarkSweepGC", "CMS")];
const MAX_REGIONS: u64 = 1 << 20;
/// Bits of a G1 region's tag, which is 0 for a free one.
const YOUNG_TAG: u32 = 2;
const SURVIVOR_TAG: u32 = 3;
const HUMONGOUS_TAG: u32 = 4;

pub struct Collector {
    pub name: &'static str,
    pub reserved: Range<u64>,
    /// The addresses of `_total_collections`, which the count of full ones follows, and of a bool.
    counts: u64,
    is_active: u64,
    parts: Parts,
}

enum Parts {
    /// The addresses of a table's variables, and offsets in each of its regions.
    Regions {
        array: u64,
        count: u64,
        log2: u32,
        top: u64,
        tag: u64,
    },
    /// The addresses of the old space and of the young ones, and offsets in each.
    Generations {
        old: u64,
        young: [u64; 3],
        bottom: u64,
        top: u64,
        end: u64,
    },
    Immobile,
}

/// While it stays the same and is not paused, no object moves.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Clock {
    pub collections: u32,
    pub full_collections: u32,
    pub is_paused: bool,
}

/// The heap between two collections.
#[derive(Default)]
pub struct Spaces {
    /// The old generation; or where G1's regions are, some of which are old.
    old: Range<u64>,
    regions: Vec<Region>,
    region_log2: u32,
    /// In use, by garbage too.
    pub old_bytes: u64,
    pub young_bytes: u64,
    /// The part of that which has survived a collection.
    pub survivor_bytes: u64,
}

#[derive(Clone, Copy, Default)]
struct Region {
    tag: u32,
    used_bytes: u32,
}

/// An old region that a collection has freed.
pub struct Emptied {
    pub addresses: Range<u64>,
    /// Its one object was garbage, since those never move in such a collection.
    pub was_humongous: bool,
}

impl Collector {
    pub fn uncovered(vm: &Vm, memory: &mut Memory) -> Option<&'static str> {
        UNCOVERED.iter().find(|(flag, _)| vm.is_on(memory, flag)).map(|&(_, name)| name)
    }

    /// An error names what the tables lack.
    pub fn of(vm: &Vm, memory: &mut Memory, heap: u64) -> Result<Self, String> {
        let region = heap + vm.at("CollectedHeap::_reserved")?;
        let start = memory.word(region + vm.at("MemRegion::_start")?) % ADDRESS_LIMIT;
        let words = memory.word(region + vm.at("MemRegion::_word_size")?) % (ADDRESS_LIMIT / 8);
        let (name, parts) = if vm.is_on(memory, "UseG1GC") {
            ("HotSpot (G1)", regions(vm, memory, heap)?)
        } else if vm.is_on(memory, "UseParallelGC") {
            ("HotSpot (Parallel)", parallel(vm, memory, heap)?)
        } else if vm.is_on(memory, "UseEpsilonGC") {
            ("HotSpot (Epsilon)", Parts::Immobile)
        } else {
            // JDK 8 sets no option when it falls back on this one.
            ("HotSpot (Serial)", serial(vm, memory, heap)?)
        };
        let is_active = ["CollectedHeap::_is_stw_gc_active", "CollectedHeap::_is_gc_active"];
        Ok(Self {
            name,
            reserved: start..start + 8 * words,
            counts: heap + vm.at("CollectedHeap::_total_collections")?,
            is_active: heap + vm.tables.offset(&is_active)?,
            parts,
        })
    }

    pub fn clock(&self, memory: &mut Memory) -> Clock {
        let mut int = |at: u64| (memory.current_word(at) >> (at % 8 * 8)) as u32;
        Clock {
            is_paused: int(self.is_active) as u8 != 0,
            collections: int(self.counts),
            full_collections: int(self.counts + 4),
        }
    }

    pub fn spaces(&self, memory: &mut Memory) -> Spaces {
        match self.parts {
            Parts::Regions { array, count, log2, top, tag } => {
                let (array, count) = (pointer(memory, array), memory.word(count).min(MAX_REGIONS));
                let region = |index| {
                    let region = pointer(memory, array? + 8 * index)?;
                    let bottom = self.reserved.start + (index << log2);
                    let used_bytes =
                        memory.word(region + top).saturating_sub(bottom).min(1 << log2);
                    Some(Region { tag: memory.u32(region + tag), used_bytes: used_bytes as u32 })
                };
                let regions = Vec::from_iter((0..count).map(region).map(Option::unwrap_or_default));
                let bytes = |test: fn(Region) -> bool| {
                    regions.iter().filter(|&&it| test(it)).map(|it| u64::from(it.used_bytes)).sum()
                };
                Spaces {
                    old: self.reserved.clone(),
                    old_bytes: bytes(Region::is_old),
                    young_bytes: bytes(|it| it.tag & YOUNG_TAG != 0),
                    survivor_bytes: bytes(|it| it.tag == SURVIVOR_TAG),
                    regions,
                    region_log2: log2,
                }
            }
            Parts::Generations { old, young, bottom, top, end } => {
                let mut up_to = |space: u64, limit: u64| {
                    let [bottom, limit] = [bottom, limit].map(|offset| memory.word(space + offset));
                    bottom.max(self.reserved.start)..limit.min(self.reserved.end)
                };
                let bytes = |range: Range<u64>| range.end.saturating_sub(range.start);
                let [eden, from, to] = young.map(|space| bytes(up_to(space, top)));
                Spaces {
                    old: up_to(old, end),
                    old_bytes: bytes(up_to(old, top)),
                    young_bytes: eden + from + to,
                    survivor_bytes: from + to,
                    ..Spaces::default()
                }
            }
            Parts::Immobile => Spaces::all_old(self.reserved.clone()),
        }
    }
}

impl Region {
    #[inline]
    fn is_old(self) -> bool {
        self.tag != 0 && self.tag & YOUNG_TAG == 0
    }
}

impl Spaces {
    pub fn all_old(heap: Range<u64>) -> Self {
        Self { old: heap, ..Self::default() }
    }

    #[inline]
    pub fn is_old(&self, address: u64) -> bool {
        let region = || self.regions.get(((address - self.old.start) >> self.region_log2) as usize);
        self.old.contains(&address)
            && (self.regions.is_empty() || region().is_some_and(|it| it.is_old()))
    }

    /// In order. G1 frees old regions in mixed collections, and humongous ones that are garbage in any.
    pub fn emptied_since(&self, earlier: &Self) -> Vec<Emptied> {
        let pairs = (0_u64..).zip(earlier.regions.iter().zip(&self.regions));
        let emptied = pairs.filter(|(_, (then, now))| {
            then.is_old() && (now.tag != then.tag || now.used_bytes < then.used_bytes)
        });
        let start = |index: u64| self.old.start + (index << self.region_log2);
        Vec::from_iter(emptied.map(|(index, (then, _))| Emptied {
            addresses: start(index)..start(index + 1),
            was_humongous: then.tag & HUMONGOUS_TAG != 0,
        }))
    }
}

fn regions(vm: &Vm, memory: &mut Memory, heap: u64) -> Result<Parts, String> {
    // Several classes got a prefix in JDK 23.
    let either = |name: &str| vm.tables.value(&[&format!("G1{name}"), name]);
    let offset = |name: &str| vm.tables.offset(&[&format!("G1{name}"), name]);
    let table = heap + vm.at("G1CollectedHeap::_hrm")? + offset("HeapRegionManager::_regions")?;
    let array = table + vm.at("G1HeapRegionTable::_base")?;
    let count = table + vm.at("G1HeapRegionTable::_length")?;
    let top = offset("HeapRegion::_top").or_else(|missing| {
        let older = ["G1ContiguousSpace::_top", "G1OffsetTableContigSpace::_top"];
        vm.tables.offset(&older).or(Err(missing))
    })?;
    let tag = match offset("HeapRegion::_type") {
        Ok(of_type) => of_type + offset("HeapRegionType::_tag")?,
        Err(missing) => unlisted_tag(memory, array, count, offset("HeapRegion")?).ok_or(missing)?,
    };
    let log2 = memory.word(either("HeapRegion::GrainBytes")?).trailing_zeros().min(31);
    Ok(Parts::Regions { array, count, log2, top, tag })
}

/// In JDK 8 a region's tag comes 8 bytes after its index, which is found by its value.
fn unlisted_tag(memory: &mut Memory, array: u64, count: u64, region_bytes: u64) -> Option<u64> {
    let (array, count) = (pointer(memory, array)?, memory.word(count).min(MAX_REGIONS));
    let region = |index| Some((index, pointer(memory, array + 8 * index)?));
    let regions = Vec::from_iter((0..count).filter_map(region).take(64));
    let is_index = |offset: &u64| {
        regions.iter().all(|&(index, region)| u64::from(memory.u32(region + offset)) == index)
    };
    (0..region_bytes).step_by(4).find(is_index).filter(|_| regions.len() > 1).map(|it| it + 8)
}

/// What a field points to. The field may be a static one.
fn follow(vm: &Vm, memory: &mut Memory, owner: u64, names: &[&str]) -> Result<u64, String> {
    let field = vm.tables.offset(names).map(|at| owner + at).or_else(|_| vm.tables.value(names))?;
    pointer(memory, field).ok_or_else(|| names[0].into())
}

fn parallel(vm: &Vm, memory: &mut Memory, heap: u64) -> Result<Parts, String> {
    let old = follow(vm, memory, heap, &["ParallelScavengeHeap::_old_gen"])?;
    let young = follow(vm, memory, heap, &["ParallelScavengeHeap::_young_gen"])?;
    Ok(Parts::Generations {
        old: follow(vm, memory, old, &["PSOldGen::_object_space"])?,
        young: young_spaces(vm, memory, young, "PSYoungGen")?,
        bottom: vm.tables.offset(&["MutableSpace::_bottom", "ImmutableSpace::_bottom"])?,
        top: vm.at("MutableSpace::_top")?,
        end: vm.tables.offset(&["MutableSpace::_end", "ImmutableSpace::_end"])?,
    })
}

fn serial(vm: &Vm, memory: &mut Memory, heap: u64) -> Result<Parts, String> {
    // JDK 8 has an array of the two.
    let array = "GenCollectedHeap::_gens";
    let young = ["SerialHeap::_young_gen", "GenCollectedHeap::_young_gen", array];
    let young = follow(vm, memory, heap, &young)?;
    let old = ["SerialHeap::_old_gen", "GenCollectedHeap::_old_gen", array];
    let old = follow(vm, memory, if vm.tables.has(array) { heap + 8 } else { heap }, &old)?;
    let space = ["TenuredGeneration::_the_space", "OneContigSpaceCardGeneration::_the_space"];
    Ok(Parts::Generations {
        old: follow(vm, memory, old, &space)?,
        young: young_spaces(vm, memory, young, "DefNewGeneration")?,
        bottom: vm.tables.offset(&["ContiguousSpace::_bottom", "Space::_bottom"])?,
        top: vm.at("ContiguousSpace::_top")?,
        end: vm.tables.offset(&["ContiguousSpace::_end", "Space::_end"])?,
    })
}

fn young_spaces(vm: &Vm, memory: &mut Memory, young: u64, class: &str) -> Result<[u64; 3], String> {
    let mut space = |name| follow(vm, memory, young, &[&format!("{class}::_{name}_space")]);
    Ok([space("eden")?, space("from")?, space("to")?])
}
