//! Puts an event's stack together: native frames, a JIT's, and an interpreter's.

use gcprobe_ebpf::{Event, MAX_STACK_BYTES, PAGE_BYTES};

use super::{Events, Record};
use crate::{
    capture::traced::{ProcessReader, Traced},
    kernel::Maps,
    profile::Frame,
    runtimes::{Activation, FrameReader, Step, Unwinding},
    stacks::{Ending, PerfMap, Snapshot},
};

/// Copied beyond what a walk needed when it got stuck, as another may get further.
const STACK_SLACK_BYTES: u64 = 4 * PAGE_BYTES;

impl Events {
    /// Also tells the kernel how much of this stack to copy from now on.
    pub(super) fn unwind(
        &mut self,
        record: &Record,
        stack_depth: Option<u64>,
        traced: &mut Traced,
        maps: &mut Maps,
    ) {
        let Traced { reader, space, perf_map, source_names, .. } = traced;
        let registers = &record.event.registers;
        let snapshot = Snapshot { registers, stack: record.stack, stack_depth };
        let ending = self.walk.unwind(&mut self.stacks, space, &snapshot, |frame, walk| {
            let step = |frames: &FrameReader| match frames {
                FrameReader::Generated(jit) => jit.borrow_mut().step(&reader.process, frame, walk),
                _ => Step::NotMine,
            };
            let step = reader.frame_readers().map(step).find(|it| !matches!(it, Step::NotMine));
            step.unwrap_or_else(|| mapped_step(perf_map, reader, record.event.at_ns, frame, walk))
        });
        let last = reader.frame_readers().next_back();
        if !record.source_frames.is_empty() && matches!(last, Some(FrameReader::Suspended(_))) {
            return self.walk.resume(&mut self.stacks, space, record.source_frames);
        }
        if !record.source_frames.is_empty() && self.walk.end_at_loop(&self.stacks, ending) {
            // The kernel copies the frames of the interpreter that was mapped last.
            let read = reader.frame_readers().rev().find_map(|frames| match frames {
                FrameReader::Interpreted(_, read) if reader.is_alive() => Some(read),
                _ => None,
            });
            source_names.extend(&mut self.walk, &mut self.stacks, record.source_frames, |frame| {
                read?(&reader.process, frame)
            });
            return;
        }
        if record.event.flags & Event::CUT_SHORT != 0 {
            return;
        }
        let was_blind = record.event.flags & Event::BLIND_COPY != 0;
        let end = match ending {
            Ending::Whole if was_blind => self.walk.reached,
            Ending::Stuck | Ending::OutOfBytes if was_blind => {
                self.walk.reached.saturating_add(STACK_SLACK_BYTES)
            }
            // The end that we gave was wrong, so have it found again.
            Ending::OutOfBytes if record.event.stack_bytes < MAX_STACK_BYTES => 0,
            _ => return,
        };
        let is_too_deep = was_blind && ending == Ending::OutOfBytes;
        let end = if is_too_deep { u64::MAX } else { end };
        maps.set_stack_end(record.event.cookie.pid(), registers.sp(), end);
    }
}

/// Names generated code by the process's perf map, and finds its caller by its frame pointer.
fn mapped_step(
    perf_map: &mut PerfMap,
    reader: &ProcessReader,
    at_ns: u64,
    frame: Activation,
    walk: &mut dyn Unwinding,
) -> Step {
    let address = frame.ip.wrapping_sub(frame.is_return.into());
    let Some(entry) = perf_map.entry(&reader.process, address, at_ns) else {
        return Step::NotMine;
    };
    let token = *entry.token.get_or_insert_with(|| {
        let named = reader.frame_readers().find_map(|frames| match frames {
            FrameReader::PerfMap(names) => Some(names.borrow_mut().frame(&entry.name)),
            _ => None,
        });
        let plain = || (Frame { function: (*entry.name).into(), ..Frame::default() }, None);
        let (named, work) = named.unwrap_or_else(plain);
        walk.intern(named, work)
    });
    walk.push(token);
    frame.by_frame_pointer(walk).map_or(Step::Stuck, Step::Caller)
}
