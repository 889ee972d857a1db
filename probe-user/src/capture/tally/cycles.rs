//! The loops that a process allocates in, as its watched runs of allocations show them.
//!
//! A runtime ends its buffers after a fixed number of bytes. A loop that makes the same objects in
//! the same order falls into step with that, and one of its sites then takes every refill. Where a
//! run of consecutive objects repeats itself, a refill is shared out over the whole cycle instead.
//! A refill is what has a run watched, so those that came before it are shared out afterwards.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    capture::warden::ProbeKey,
    profile::{Name, SiteId, StackId},
    stacks::StackKey,
};

/// The allocations in one run. It shows cycles of up to half as many.
pub const RUN_LENGTH: usize = 66;
/// A larger step of the top is a change of buffer.
const LARGEST_OBJECT_BYTES: u64 = 1 << 20;
const TRUSTED_NS: u64 = 10_000_000_000;
const MAX_STACKS: usize = 4096;
/// Between runs. It doubles from the first to the second while they show no cycle.
const SHORTEST_WAIT_NS: u64 = 50_000_000;
const LONGEST_WAIT_NS: u64 = 1_000_000_000;

/// One move of a thread's allocation pointer.
pub struct Bump {
    pub stack: StackId,
    pub stack_key: StackKey,
    pub top: u64,
    /// Of the object before this one, whose header has been written by now.
    pub previous_type: Option<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub stack: StackId,
    pub stack_key: StackKey,
    pub bytes: u64,
    pub type_name: Option<Name>,
}

#[derive(Default)]
pub struct Cycles {
    run: Vec<Bump>,
    began_ns: u64,
    fruitless_runs: u32,
    /// Each with the time at which it was seen.
    by_stack: FxHashMap<StackKey, (Arc<[Object]>, u64)>,
    /// The sites that refills went to whole, each with its probe and its latest object.
    unshared: FxHashMap<SiteId, (ProbeKey, Object)>,
}

/// A site that has had refills to itself, and the cycle that its object has turned out to be in.
pub struct Unshared {
    pub site: SiteId,
    pub object_bytes: u64,
    pub probe: ProbeKey,
    pub cycle: Arc<[Object]>,
}

impl Cycles {
    /// One turn of the loop that an object is part of. One of another size is an exception to
    /// its loop, as a rare large one is, and stands for its own kind.
    pub fn around(&self, object: &Object, at_ns: u64) -> Option<Arc<[Object]>> {
        let is_like = |it: &Object| (it.stack_key, it.bytes) == (object.stack_key, object.bytes);
        self.last_seen(object.stack_key, at_ns).filter(|cycle| cycle.iter().any(is_like)).cloned()
    }

    fn last_seen(&self, stack: StackKey, at_ns: u64) -> Option<&Arc<[Object]>> {
        let (cycle, seen_ns) = self.by_stack.get(&stack)?;
        (at_ns < seen_ns + TRUSTED_NS).then_some(cycle)
    }

    /// A refill went to this site alone, as no cycle was known around its object.
    pub fn note_unshared(&mut self, site: SiteId, probe: ProbeKey, object: &Object) {
        if self.unshared.len() > MAX_STACKS {
            self.unshared.clear();
        }
        self.unshared.insert(site, (probe, object.clone()));
    }

    /// Takes those whose cycle is known by now.
    pub fn take_unshared(&mut self, at_ns: u64) -> Vec<Unshared> {
        let known = self.unshared.iter().filter_map(|(&site, &(probe, ref object))| {
            Some(Unshared {
                site,
                object_bytes: object.bytes,
                probe,
                cycle: self.around(object, at_ns)?,
            })
        });
        let known = Vec::from_iter(known);
        known.iter().for_each(|it| _ = self.unshared.remove(&it.site));
        known
    }

    /// Whether a refill from this stack is reason to watch another run.
    pub fn is_run_due(&self, stack: StackKey, at_ns: u64) -> bool {
        let wait_ns = match self.last_seen(stack, at_ns) {
            Some(_) => LONGEST_WAIT_NS,
            None => (SHORTEST_WAIT_NS << self.fruitless_runs.min(8)).min(LONGEST_WAIT_NS),
        };
        at_ns >= self.began_ns + wait_ns
    }

    pub fn begin_run(&mut self, at_ns: u64) {
        self.conclude(at_ns);
        self.began_ns = at_ns;
        self.fruitless_runs = self.fruitless_runs.saturating_add(1);
    }

    /// Says whether it has ended the run.
    pub fn add(&mut self, bump: Bump, at_ns: u64) -> bool {
        self.run.push(bump);
        let is_last = self.run.len() == RUN_LENGTH;
        if is_last {
            self.conclude(at_ns);
        }
        is_last
    }

    fn conclude(&mut self, at_ns: u64) {
        let run = std::mem::take(&mut self.run);
        let objects = Vec::from_iter(run.array_windows().map(|[before, this, next]| Object {
            stack: this.stack,
            stack_key: this.stack_key,
            bytes: this.top.wrapping_sub(before.top),
            type_name: next.previous_type.clone(),
        }));
        if self.by_stack.len() > MAX_STACKS {
            self.by_stack.clear();
        }
        objects.iter().for_each(|object| _ = self.by_stack.remove(&object.stack_key));
        if let Some(cycle) = cycle_in(&objects).map(Arc::<[Object]>::from) {
            self.by_stack
                .extend(cycle.iter().map(|object| (object.stack_key, (cycle.clone(), at_ns))));
            self.fruitless_runs = 0;
        }
    }
}

/// The shortest sequence that comes at least twice in a row, and so fills half of a whole run.
fn cycle_in(objects: &[Object]) -> Option<&[Object]> {
    let is_real = |object: &Object| (1..=LARGEST_OBJECT_BYTES).contains(&object.bytes);
    (1..=objects.len() / 2).find_map(|period| {
        let repeats = |stretch: &&[Object]| {
            stretch[period..].iter().zip(*stretch).all(|(later, one)| later == one && is_real(one))
        };
        Some(&objects.windows((2 * period).max(RUN_LENGTH / 2)).find(repeats)?[..period])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives a run of objects, each a stack and a size. A size of 0 is a change of buffer.
    fn watch(cycles: &mut Cycles, objects: impl Iterator<Item = (u32, u64)>) {
        let mut top = 1 << 32;
        cycles.begin_run(0);
        for (stack, bytes) in objects.take(RUN_LENGTH) {
            top += if bytes == 0 { 1 << 30 } else { bytes };
            let Object { stack, stack_key, .. } = object(stack, bytes);
            cycles.add(Bump { stack, stack_key, top, previous_type: None }, 0);
        }
    }

    fn object(stack: u32, bytes: u64) -> Object {
        Object { stack: StackId(stack), stack_key: StackKey(stack.into()), bytes, type_name: None }
    }

    fn sizes_around(cycles: &Cycles, stack: u32, bytes: u64) -> Option<Vec<u64>> {
        let mut sizes =
            Vec::from_iter(cycles.around(&object(stack, bytes), 0)?.iter().map(|it| it.bytes));
        sizes.sort_unstable();
        Some(sizes)
    }

    #[test]
    fn a_loop_is_found_across_a_change_of_buffer_and_dropped_once_the_work_varies() {
        let mut cycles = Cycles::default();
        let turns = || [(1, 512), (2, 128), (2, 128), (3, 256)].into_iter().cycle();
        watch(&mut cycles, turns().take(10).chain([(2, 0)]).chain(turns()));
        assert_eq!(sizes_around(&cycles, 3, 256), Some(vec![128, 128, 256, 512]));
        assert_eq!((sizes_around(&cycles, 4, 256), sizes_around(&cycles, 3, 9000)), (None, None));
        assert_eq!(cycles.around(&object(1, 512), TRUSTED_NS), None);

        let mut random = fastrand::Rng::with_seed(1);
        watch(&mut cycles, std::iter::repeat_with(|| (random.u32(1..=3), 64)));
        assert_eq!(sizes_around(&cycles, 3, 256), None);
    }
}
