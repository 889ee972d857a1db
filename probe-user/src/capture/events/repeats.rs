//! Without a budget, the kernel counts the calls that repeat one which came as an event.
//!
//! All counters stop when a tick ends. So each tick has an event for each of its calls, and
//! nothing that was learned from one can grow stale.

use std::mem::{replace, take};

use gcprobe_ebpf::{
    PathKey, Peek, REPEAT_COUNTERS, REPEATING_THREADS, Register, RepeatCounter, request,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Caller, Events, Record};
use crate::{
    capture::{
        points::InstalledProbe,
        tally::Sample,
        traced::{LastAllocation, Traced},
    },
    kernel::RepeatTables,
    runtimes::{self, Allocation, Block, FrameReader, Trap},
    stacks::{Path, Snapshot},
};

/// Each tick takes one half of the counters, so that the other can be read once more.
const COUNTERS_A_TICK: usize = REPEAT_COUNTERS as usize / 2;
const MAX_AFTERMATHS: usize = 4 * COUNTERS_A_TICK;
/// What the kernel program takes to count a call, as a share of the trap around it.
const COUNTING_SHARE: f64 = 0.15;

#[derive(Default)]
pub struct Repeats {
    counting: FxHashMap<PathKey, Leaf>,
    /// Those of the tick before, to which a hit that was under way may have added.
    stopped: FxHashMap<PathKey, Leaf>,
    first_counter: usize,
    /// Those that the kernel knows, and those of them that this tick has a leaf for.
    threads: FxHashSet<u32>,
    busy_threads: FxHashSet<u32>,
    /// A thread's last allocation after each leaf's call. The older of the two is the first to go.
    aftermaths: [FxHashMap<PathKey, LastAllocation>; 2],
    path: Path,
}

struct Leaf {
    counter: u32,
    booked_calls: u64,
    pid: u32,
    trap_ns: u32,
    sample: Option<Sample>,
}

/// Calls that the kernel counted.
pub struct Repeated {
    pub pid: u32,
    pub calls: u64,
    pub cost_ns: u64,
    /// Each was like this one. `None` if an outer function's probe answers for them.
    pub sample: Option<Sample>,
}

impl Events {
    /// Has the kernel count the like of an allocation, if their meaning can only be the same.
    /// `sample` is what it counted as, if that owed nothing to the call before.
    pub(super) fn expect_repeats(
        &mut self,
        record: &Record,
        (installed, trap, trap_ns): (&InstalledProbe, &Trap, u32),
        (allocation, caller, sample): (Allocation, &Caller, Option<Sample>),
        traced: &mut Traced,
        tables: &mut RepeatTables,
    ) -> Option<()> {
        let (event, repeats) = (record.event, &mut self.repeats);
        let is_nested = caller.through.is_some_and(|outer| {
            outer.runtime == installed.runtime && traced.estimator.sees_every_call(outer.spec.key)
        });
        let is_told_by_request = event.size != 0
            && installed.located.traps.len() == 1
            && trap.point.peeks.iter().all(|peek| *peek == Peek::NONE)
            && !matches!(allocation.block, Block::Replacing(old) if old != Register::ARGUMENTS[0]);
        let is_repeatable = (is_nested || sample.is_some())
            && is_told_by_request
            && allocation.path == runtimes::Path::Entry
            && repeats.counting.len() < COUNTERS_A_TICK
            // An interpreter's frames are not on the native stack.
            && record.source_frames.is_empty()
            && traced.reader.frame_readers().all(FrameReader::unwinds_native_stack);
        let aftermath = traced.thread(event.tid).last_allocation.filter(|_| is_repeatable)?;
        let (registers, stack_depth) = (&event.registers, trap.stack_depth);
        let snapshot = Snapshot { registers, stack: record.stack, stack_depth };
        repeats.path.retrace(&self.walk, &self.stacks, &snapshot)?;
        repeats.add_thread(event.tid, tables)?;

        let stack_bytes = repeats.path.stack_bytes();
        let steps = repeats.path.steps.iter().map(|&(index, word)| (index as u32, word));
        let way = [(stack_bytes as u32, stack_bytes as u64)].into_iter().chain(steps);
        let way = way.chain([(PathKey::END, request(event.size, registers))]);
        let key = way.fold(event.repeats.root, |key, (value, word)| {
            tables.set_node(key, value);
            key.then(word)
        });
        let counter = (repeats.first_counter + repeats.counting.len()) as u32;
        let leaf = repeats.counting.entry(key).or_insert_with(|| {
            let own_caller = RepeatCounter::UNKNOWN_CALLER + 1 + u64::from(caller.stack.0);
            let caller = if is_nested { RepeatCounter::NESTED } else { own_caller };
            tables.start_counter(counter, key, caller);
            Leaf { counter, booked_calls: 0, pid: event.cookie.pid(), trap_ns, sample }
        });
        tables.set_node(key, leaf.counter);
        if repeats.aftermaths[0].len() >= MAX_AFTERMATHS {
            repeats.aftermaths[1] = take(&mut repeats.aftermaths[0]);
        }
        repeats.aftermaths[0].insert(key, aftermath);
        Some(())
    }
}

impl Repeats {
    /// An event may be the inner layer of a call that was only counted.
    pub(super) fn catch_up(&self, record: &Record, traced: &mut Traced) {
        let (event, key) = (record.event, record.event.repeats.last_counted);
        if key != PathKey::NONE {
            let aftermath = self.aftermaths.iter().find_map(|known| known.get(&key));
            traced.thread(event.tid).last_allocation =
                aftermath.map(|&last| LastAllocation { at_ns: event.at_ns, ..last });
        }
    }

    fn add_thread(&mut self, tid: u32, tables: &mut RepeatTables) -> Option<()> {
        if !self.threads.contains(&tid) {
            let has_room = self.threads.len() < REPEATING_THREADS as usize;
            (has_room && tables.add_thread(tid)).then(|| self.threads.insert(tid))?;
        }
        self.busy_threads.insert(tid);
        Some(())
    }

    /// Ends a tick, and gives what was counted since the last.
    pub fn cut(&mut self, tables: &mut RepeatTables) -> Vec<Repeated> {
        self.counting.values().for_each(|leaf| tables.stop_counter(leaf.counter));
        let unbooked = |leaf: &mut Leaf| {
            let total = tables.calls(leaf.counter);
            let calls = total.saturating_sub(replace(&mut leaf.booked_calls, total));
            let cost_ns = (calls as f64 * f64::from(leaf.trap_ns) * (1.0 + COUNTING_SHARE)) as u64;
            (calls > 0).then(|| Repeated {
                pid: leaf.pid,
                calls,
                cost_ns,
                sample: leaf.sample.clone(),
            })
        };
        let leaves = self.counting.values_mut().chain(self.stopped.values_mut());
        let repeated = leaves.filter_map(unbooked).collect();
        self.stopped = take(&mut self.counting);
        self.first_counter = COUNTERS_A_TICK - self.first_counter;
        let busy_threads = take(&mut self.busy_threads);
        let idle = self.threads.extract_if(|tid| !busy_threads.contains(tid));
        idle.for_each(|tid| tables.remove_thread(tid));
        repeated
    }
}
