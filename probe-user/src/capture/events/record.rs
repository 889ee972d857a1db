//! One record of a ring.

use gcprobe_ebpf::{Cookie, Event, PreviousBlock, SourceFrame, SourceFrames, TEXT_BYTES};
use zerocopy::FromBytes;

use crate::{
    capture::{
        points::InstalledProbe,
        tally::{Sample, What},
        traced::CallEdge,
    },
    profile::Thread,
    runtimes::{Edge, Hook, HookHit, Trap},
    target::Process,
};

pub struct Record<'a> {
    pub event: &'a Event,
    pub text: &'a [u8],
    /// All the room for the text, which may hold something else.
    text_room: &'a [u8],
    pub stack: &'a [u8],
    pub source_frames: &'a [SourceFrame],
}

impl<'a> Record<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (event, tail) = Event::ref_from_prefix(bytes).ok()?;
        let text_room = tail.get(..event.text_bytes.into())?;
        let text = text_room.split(|&byte| byte == 0).next()?;
        let stack = tail.get(TEXT_BYTES..).unwrap_or_default().get(..event.stack_bytes as usize)?;
        let source_frames = match usize::from(event.source_frames) {
            0 => &[],
            count => SourceFrames::ref_from_suffix(tail).ok()?.1.get(..count)?,
        };
        Some(Self { event, text, text_room, stack, source_frames })
    }

    pub(super) fn previous_block(&self) -> Option<&PreviousBlock> {
        Some(PreviousBlock::ref_from_prefix(self.text_room).ok()?.0)
    }

    pub(super) fn in_window(&self) -> bool {
        self.event.cookie.window() != Cookie::CONTINUOUS
    }

    pub(super) fn thread(&self) -> Thread {
        Thread { pid: self.event.cookie.pid(), tid: self.event.tid }
    }

    /// The time that the kernel program ran is left out of the call.
    pub(super) fn call_edge(&self, trap: &Trap) -> CallEdge {
        let run_ns = if trap.edge == Edge::Entry { self.event.run_ns } else { 0 };
        let frame = self.event.registers.sp().wrapping_add(trap.stack_depth.unwrap_or(0));
        CallEdge { tid: self.event.tid, at_ns: self.event.at_ns + u64::from(run_ns), frame }
    }

    pub(super) fn hook_hit<'p>(
        &'p self,
        hook: &Hook,
        trap: &Trap,
        process: &'p Process,
    ) -> HookHit<'p> {
        let Event { tid, at_ns, .. } = *self.event;
        let (registers, stack, values) =
            (&self.event.registers, self.stack, trap.values(self.event));
        HookHit { process, tid, at_ns, name: hook.name, values, registers, stack }
    }

    pub(super) fn sample(&self, installed: &InstalledProbe, what: What) -> Sample {
        let (probe, runtime) = (installed.spec.key, installed.runtime);
        Sample { probe, runtime, thread: self.thread(), at_ns: self.event.at_ns, what }
    }
}
