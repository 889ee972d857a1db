//! Marks what is reachable in a heap whose collector runs meanwhile.
//!
//! Old objects stay in place for long, so each is marked and counted once. Young ones move in every
//! collection, so they are reached only from *slots*: roots, and fields of old objects, which the
//! collector keeps up to date. A *pass* reads the young objects behind all slots. A collection ends it,
//! and the next pass counts them anew; the old objects that it led to stay marked.

mod collections;
mod passes;
mod scan;

use self::collections::Watch;
use super::{
    collector::{Collector, Spaces},
    marks::Marks,
    objects::Objects,
    roots::{Holder, Rank, Root, Site},
    threads::Threads,
};
use crate::heap::graph::{
    gray::{Entry, Gray},
    paths::{Paths, Step},
    tally::Tally,
};

/// There is room for this many slots, and one more for each `BYTES_A_SLOT` of the heap.
const MIN_SLOTS: u64 = 1 << 20;
const BYTES_A_SLOT: u64 = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// It waits out pauses, and ends at a full collection.
    Careful,
    /// For a heap that is compacted all the time. It takes every object to stay where it is.
    Regardless,
}

/// Why a careful marking ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    Compacted,
    LongPause,
}

#[derive(Clone, Copy, Default)]
pub struct Doubts {
    pub collections: u32,
    /// References that led to no object, or that there was no room or time to follow.
    pub lost: u64,
    /// Those of them that another marking may well follow.
    pub lost_to_moves: u64,
    /// No pass fitted between two collections.
    pub is_in_pieces: bool,
    /// By how much the old generation grew.
    pub promoted_bytes: u64,
    /// The least that the heap was seen to have in use, garbage included.
    pub least_used_bytes: u64,
}

pub struct Marking {
    /// Of the old objects.
    pub marks: Marks,
    pub tally: Tally,
    pub paths: Paths<Rank>,
    /// The first nodes are these.
    pub holders: Vec<Holder>,
    pub doubts: Doubts,
}

#[derive(Clone, Copy)]
struct Slot {
    site: Site,
    step: Step,
}

#[derive(Clone, Copy, PartialEq)]
enum Age {
    Old,
    Young,
}

struct Generation {
    marks: Marks,
    gray: Gray,
    tally: Tally,
}

struct Marker<'a> {
    objects: &'a mut Objects,
    threads: &'a Threads,
    watch: Watch<'a>,
    spaces: Spaces,
    paths: Paths<Rank>,
    old: Generation,
    young: Generation,
    slots: [Vec<Slot>; Rank::COUNT],
    /// By rank, the old objects that were still to be read when a collection came.
    deferred: [Vec<Gray>; Rank::COUNT],
    room_for_slots: u64,
    /// What was read from young objects and slots counts once no collection is known to have begun:
    /// the old objects that they lead to, and the slots that are then done, by rank and index.
    unconfirmed: Vec<Entry>,
    unconfirmed_slots: Vec<(usize, usize)>,
    old_objects: u64,
    /// References to young objects that led to none.
    lost_in_pass: u64,
    doubts: Doubts,
}

pub fn mark(
    objects: &mut Objects,
    (collector, threads): (&Collector, &Threads),
    roots: Vec<Root>,
    mode: Mode,
) -> Result<Marking, Stop> {
    let generation = || Generation {
        marks: Marks::new(&collector.reserved),
        gray: Gray::default(),
        tally: Tally::default(),
    };
    let mut marker = Marker {
        watch: Watch::new(collector, &mut objects.memory, mode),
        objects,
        threads,
        spaces: Spaces::default(),
        paths: Paths::default(),
        old: generation(),
        young: generation(),
        slots: Default::default(),
        deferred: Default::default(),
        room_for_slots: 0,
        unconfirmed: Vec::new(),
        unconfirmed_slots: Vec::new(),
        old_objects: 0,
        lost_in_pass: 0,
        doubts: Doubts { least_used_bytes: u64::MAX, ..Doubts::default() },
    };
    marker.catch_up()?;
    marker.room_for_slots = MIN_SLOTS + marker.spaces.old_bytes / BYTES_A_SLOT;
    let holders = Vec::from_iter(roots.into_iter().map(|Root { rank, holder, sites }| {
        let step = Step::root(marker.paths.add_holder(rank));
        marker.slots[rank as usize].extend(sites.into_iter().map(|site| Slot { site, step }));
        holder
    }));
    marker.run()?;
    let Marker { old, paths, doubts, .. } = marker;
    Ok(Marking { marks: old.marks, tally: old.tally, paths, holders, doubts })
}
