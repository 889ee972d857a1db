//! The frames of a program that runs on an interpreter or a JIT compiler.

use gcprobe_ebpf::{MAX_SOURCE_FRAMES, SourceFrame};
use rustc_hash::FxHashMap;

use super::{SpotId, Stacks, Walk};
use crate::runtimes::{SourceCode, Work};

/// Past this many entries or lines, what has been read of one process is forgotten.
const MAX_CACHED: usize = 500_000;
const MAX_LINES: usize = 4_000_000;

/// Names the frames that the kernel copied in one process.
#[derive(Default)]
pub struct SourceNames {
    spots: FxHashMap<SourceFrame, Option<SpotId>>,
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
        if self.spots.len() > MAX_CACHED || self.lines > MAX_LINES {
            *self = Self::default();
        }
        walk.spots.pop_if(|last| *last == SpotId::TRUNCATED);
        let native = walk.spots.len();
        // A function written in C has a frame without bytecode.
        for &frame in frames.iter().filter(|frame| frame.code != 0 && frame.position != 0) {
            let spot = self.spots.entry(frame).or_insert_with(|| {
                let code = self
                    .codes
                    .entry((frame.code, frame.stamp))
                    .or_insert_with(|| read(frame).inspect(|code| self.lines += code.lines.len()));
                match code {
                    // The frame that a thread begins with.
                    Some(code) if code.lines.iter().all(|(_, line)| line.is_none()) => None,
                    _ => Some(match code.as_ref().and_then(|code| code.frame_at(frame.position)) {
                        Some(named) => table.named_spot(named, None),
                        None => SpotId::UNREADABLE,
                    }),
                }
            });
            walk.spots.extend(*spot);
        }
        if frames.len() == MAX_SOURCE_FRAMES || walk.spots.len() == native {
            walk.spots.push(SpotId::TRUNCATED);
        }
    }
}

impl Walk {
    /// Where the program has frames of its own, leaves out those of its interpreter, except among
    /// the first `kept`, and those that started it.
    pub fn fold(&mut self, table: &Stacks, kept: usize) {
        let is_interpreter = |spot| table.spot(spot).class.work == Some(Work::Interpreting);
        let is_source = |&spot: &SpotId| {
            table.spot(spot).module.is_none() && !is_interpreter(spot) && spot != SpotId::TRUNCATED
        };
        if self.spots.iter().any(|&spot| is_interpreter(spot))
            && let Some(outermost) = self.spots.iter().rposition(is_source)
        {
            let mut places = 0..;
            self.spots.retain(|&spot| match places.next().unwrap_or(0) {
                place if place > outermost => spot == SpotId::TRUNCATED,
                place => place < kept || !is_interpreter(spot),
            });
        }
    }
}
