//! The frames of a program that runs on an interpreter or a JIT compiler.

use std::collections::hash_map::Entry;

use gcprobe_ebpf::{MAX_SOURCE_FRAMES, SourceFrame};
use rustc_hash::FxHashMap;

use super::{Ending, LocationId, Stacks, Walk};
use crate::runtimes::{SourceCode, Work};

/// Past this many entries or lines, what has been read of one process is forgotten.
const MAX_CACHED: usize = 500_000;
const MAX_LINES: usize = 4_000_000;

/// Names the frames that the kernel copied in one process.
#[derive(Default)]
pub struct SourceNames {
    locations: FxHashMap<SourceFrame, Option<LocationId>>,
    /// By address and stamp. `None` for one that was freed before it could be read.
    codes: FxHashMap<(u64, u64), Option<SourceCode>>,
    lines: usize,
}

impl SourceNames {
    /// Puts them where the walk ran out of the native stack, at the interpreter's innermost loop.
    pub fn extend(
        &mut self,
        walk: &mut Walk,
        table: &mut Stacks,
        frames: &[SourceFrame],
        mut read: impl FnMut(SourceFrame) -> Option<SourceCode>,
    ) {
        if self.locations.len() > MAX_CACHED || self.lines > MAX_LINES {
            *self = Self::default();
        }
        walk.locations.pop_if(|last| *last == LocationId::TRUNCATED);
        walk.end_at_compiled_method(table);
        let native = walk.locations.len();
        // A function written in C has a frame without bytecode.
        for &frame in frames.iter().filter(|frame| frame.code != 0 && frame.position != 0) {
            let location = self.locations.entry(frame).or_insert_with(|| {
                let mut read = || read(frame).inspect(|code| self.lines += code.lines.len());
                // A thread may run a copy of the bytecode, and the one that was read is another's.
                let is_copy = |code: &SourceCode| !code.positions.contains(&frame.position);
                let code = match self.codes.entry((frame.code, frame.stamp)) {
                    Entry::Occupied(mut known) if known.get().as_ref().is_some_and(is_copy) => {
                        let code = read().or_else(|| known.get_mut().take());
                        known.insert(code);
                        known.into_mut()
                    }
                    entry => entry.or_insert_with(read),
                };
                match code {
                    // The frame that a thread begins with.
                    Some(code) if code.lines.iter().all(|(_, line)| line.is_none()) => None,
                    _ => Some(match code.as_ref().and_then(|code| code.frame_at(frame.position)) {
                        Some(named) => table.named_location(named, None),
                        None => LocationId::UNREADABLE,
                    }),
                }
            });
            walk.locations.extend(*location);
        }
        if frames.len() == MAX_SOURCE_FRAMES || walk.locations.len() == native {
            walk.locations.push(LocationId::TRUNCATED);
        }
    }
}

impl Walk {
    /// Drops the native frames outside the interpreter's innermost loop, where more were copied. Says
    /// whether the thread can be running the interpreter at all.
    pub fn end_at_loop(&mut self, table: &Stacks, ending: Ending) -> bool {
        let classes = || self.locations.iter().map(|&location| table.location(location).class);
        let last = match classes().position(|class| class.is_loop) {
            None if ending != Ending::Whole => return true,
            // In a stripped binary the loop's cold part has no name.
            None => classes().position(|class| class.work == Some(Work::Interpreting)),
            found => found,
        };
        last.inspect(|last| self.locations.truncate(last + 1)).is_some()
    }

    /// An interpreter's own JIT compiler keeps the interpreter's frames, which name its code. Other
    /// generated code, such as a regular expression's, has the library that made it as a caller.
    fn end_at_compiled_method(&mut self, table: &Stacks) {
        let is_interpreter = |&location: &LocationId| {
            location == LocationId::GENERATED
                || table.location(location).class.work == Some(Work::Interpreting)
        };
        let first = self.locations.iter().position(|&it| it == LocationId::GENERATED);
        if let Some(first) = first.filter(|&at| self.locations[at..].iter().all(is_interpreter)) {
            self.locations.truncate(first);
        }
    }

    /// Where the program has frames of its own, leaves out those of its interpreter, except among
    /// the first `kept`, and those that started it.
    pub fn fold(&mut self, table: &Stacks, kept: usize) {
        let is_interpreter =
            |location| table.location(location).class.work == Some(Work::Interpreting);
        let is_source = |&location: &LocationId| {
            table.location(location).module.is_none()
                && !is_interpreter(location)
                && location != LocationId::TRUNCATED
        };
        if self.locations.iter().any(|&location| is_interpreter(location))
            && let Some(outermost) = self.locations.iter().rposition(is_source)
        {
            let mut places = 0..;
            self.locations.retain(|&location| match places.next().unwrap_or(0) {
                place if place > outermost => location == LocationId::TRUNCATED,
                place => place < kept || !is_interpreter(location),
            });
        }
    }
}
