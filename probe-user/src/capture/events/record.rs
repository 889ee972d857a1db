//! One record of a ring.

use gcprobe_ebpf::{Cookie, Event, SourceFrame, SourceFrames, TEXT_BYTES};
use zerocopy::FromBytes;

use crate::{
    capture::{
        points::Known,
        tally::{Opening, Sample, What},
    },
    profile::Thread,
    runtimes::{Edge, Trap},
};

pub struct Record<'a> {
    pub event: &'a Event,
    pub text: &'a [u8],
    pub stack: &'a [u8],
    pub source_frames: &'a [SourceFrame],
}

impl<'a> Record<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (event, tail) = Event::ref_from_prefix(bytes).ok()?;
        let text = tail.get(..event.text_bytes.into())?.split(|&byte| byte == 0).next()?;
        let stack = tail.get(TEXT_BYTES..).unwrap_or_default().get(..event.stack_bytes as usize)?;
        let source_frames = match usize::from(event.source_frames) {
            0 => &[],
            count => SourceFrames::ref_from_suffix(tail).ok()?.1.get(..count)?,
        };
        Some(Self { event, text, stack, source_frames })
    }

    pub(super) fn in_window(&self) -> bool {
        self.event.cookie.window() != Cookie::CONTINUOUS
    }

    pub(super) fn thread(&self) -> Thread {
        Thread { pid: self.event.cookie.pid(), tid: self.event.tid }
    }

    /// A call begins once our program has run, and ends before that.
    pub(super) fn opening(&self, trap: &Trap) -> Opening {
        let run_ns = if trap.edge == Edge::Entry { self.event.run_ns } else { 0 };
        let frame = self.event.registers.sp().wrapping_add(trap.stack_depth.unwrap_or(0));
        Opening { tid: self.event.tid, at_ns: self.event.at_ns + u64::from(run_ns), frame }
    }

    pub(super) fn sample(&self, known: &Known, what: What) -> Sample {
        let (probe, runtime) = (known.spec.key, known.runtime);
        Sample { probe, runtime, thread: self.thread(), at_ns: self.event.at_ns, what }
    }
}
