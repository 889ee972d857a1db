//! Puts an event's stack together: native frames, a JIT's, and an interpreter's.

use gcprobe_ebpf::{Event, MAX_STACK_BYTES, PAGE_BYTES};

use super::{Events, Record};
use crate::{
    capture::traced::{Subject, Traced},
    kernel::Maps,
    profile::Frame,
    runtimes::{Activation, Step, Unwinding},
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
        let Traced { subject, space, perf_map, interpreter, .. } = traced;
        let registers = &record.event.registers;
        let snapshot = Snapshot { registers, stack: record.stack, stack_depth };
        let ending = self.walk.unwind(&mut self.stacks, space, &snapshot, |frame, walk| {
            match subject.step(frame, walk) {
                Step::NotMine => mapped_step(perf_map, subject, record.event.at_ns, frame, walk),
                step => step,
            }
        });
        if !record.source_frames.is_empty() {
            if let Some((runtime, names)) = interpreter {
                names.extend(&mut self.walk, &mut self.stacks, record.source_frames, |frame| {
                    subject.inspect(*runtime, |it| it.source_code(&subject.process, frame))?
                });
            }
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
    subject: &Subject,
    at_ns: u64,
    frame: Activation,
    walk: &mut dyn Unwinding,
) -> Step {
    let address = frame.ip.wrapping_sub(frame.is_return.into());
    let Some(entry) = perf_map.entry(&subject.process, address, at_ns) else {
        return Step::NotMine;
    };
    let token = *entry.token.get_or_insert_with(|| {
        let mut inspectors = subject.inspectors.values();
        let (named, work) = (inspectors.find_map(|it| it.borrow_mut().mapped_frame(&entry.name)))
            .unwrap_or_else(|| {
                (Frame { function: (*entry.name).into(), ..Frame::default() }, None)
            });
        walk.intern(named, work)
    });
    walk.push(token);
    match (walk.word(frame.fp), walk.word(frame.fp.wrapping_add(8))) {
        (Some(fp), Some(ip)) => {
            Step::Caller(Activation { ip, is_return: true, sp: frame.fp.wrapping_add(16), fp })
        }
        _ => Step::Stuck,
    }
}
