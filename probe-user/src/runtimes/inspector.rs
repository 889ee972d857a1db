//! What only a look into the running process can tell. A runtime may supply one for each process.
//!
//! It is made when the runtime's module is mapped, which may be before the runtime has set itself
//! up. It must validate the layout that it relies on, and otherwise answer nothing and leave a
//! note. It runs beside the rings, so it caches what it reads.

use std::sync::Arc;

use gcprobe_ebpf::{Register, SourceFrame, Walker};

use super::{Batch, Detail, Marker, Module, Seen, SourceCode, Work};
use crate::{
    profile::{Collection, Frame, Name},
    target::Process,
};

/// Given the module and its load bias.
pub type NewInspector = fn(&Arc<Module>, u64) -> Box<dyn Inspector>;

pub trait Inspector: Send {
    /// Names a frame whose code is in no file, and finds its caller.
    fn step(&mut self, _: &Process, _: Activation, _: &mut dyn Unwinding) -> Step {
        Step::NotMine
    }

    /// The frame for a name in the process's perf map, and its work if it is the runtime's own.
    fn mapped_frame(&mut self, _name: &str) -> Option<(Frame, Option<Work>)> {
        None
    }

    /// How the kernel is to copy an interpreter's frames.
    fn walker(&self) -> Option<Walker> {
        None
    }

    /// The function of such a frame, unless it has been freed since.
    fn source_code(&mut self, _: &Process, _: SourceFrame) -> Option<SourceCode> {
        None
    }

    /// Adds to a pause that has ended, and may give an earlier one that no marker showed.
    fn complete(&mut self, _: &mut Collection) -> Option<Collection> {
        None
    }

    /// Adds to what the marker's own `describe` gave.
    fn describe(&mut self, _: &Marker, _: &Seen, _: &mut Detail) {}

    /// Adds to what the refill's own `weigh` gave.
    fn weigh(&mut self, _: &Seen, _: &mut Batch) {}

    /// Where the thread of a refill keeps the address of its next object. Watching that shows the
    /// objects between refills.
    fn top_address(&mut self, _: &Seen) -> Option<u64> {
        None
    }

    /// The class of an object that was seen that way, by its first two words.
    fn type_of(&mut self, _: &Process, _header: [u64; 2]) -> Option<Name> {
        None
    }

    /// The heap bytes allocated since some fixed moment.
    fn allocated_bytes(&mut self, _: &Process) -> Option<u64> {
        None
    }

    /// What a request to one of the runtime's allocation functions adds to `allocated_bytes`.
    fn heap_bytes_of(&self, _size: u64) -> Option<u64> {
        None
    }

    fn heap_bytes(&mut self, _: &Process) -> Option<u64> {
        None
    }

    /// Asked once a tick. A note that is given again is not shown again.
    fn notes(&mut self) -> Vec<String> {
        Vec::new()
    }
}

/// For a version that is not known: it only leaves its note.
pub struct Noting(pub String);

impl Inspector for Noting {
    fn notes(&mut self) -> Vec<String> {
        vec![self.0.clone()]
    }
}

/// One frame of a stack.
#[derive(Clone, Copy, Debug)]
pub struct Activation {
    pub ip: u64,
    /// `ip` is a return address, rather than where the thread was interrupted.
    pub is_return: bool,
    pub sp: u64,
    pub fp: u64,
}

pub enum Step {
    /// It is shown as generated code, and stepped over by its frame pointer.
    NotMine,
    Caller(Activation),
    Stuck,
}

/// A named frame. It holds for the whole capture, so it can be cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameToken(pub u32);

/// The walk that is under way.
pub trait Unwinding {
    /// A word of the stack as it was when the event fired.
    fn word(&mut self, address: u64) -> Option<u64>;
    /// Its value in the innermost frame.
    fn register(&self, register: Register) -> Option<u64>;
    /// `work` is for a frame that is the runtime's own, such as a stub that allocates.
    fn intern(&mut self, frame: Frame, work: Option<Work>) -> FrameToken;
    /// Innermost first.
    fn push(&mut self, frame: FrameToken);
}
