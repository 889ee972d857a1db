//! What only a look into the running process can tell. A runtime supplies the parts that it has.
//!
//! An inspector is made when the runtime's module is mapped, which may be before the runtime has
//! set itself up. A part whose layout can't be validated is left out, with a note. The parts run on
//! the thread that drains the rings, so they cache what they read.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use gcprobe_ebpf::{Register, SourceFrame, Walker};

use super::{Detail, HookHit, Module, SourceCode, Work};
use crate::{
    profile::{Frame, Name},
    target::Process,
};

/// Given the module and its load bias.
pub type NewInspector = fn(&Arc<Module>, u64) -> Inspector;

/// One object may serve as several parts.
pub type Shared<T> = Rc<RefCell<T>>;

pub fn shared<T>(part: T) -> Shared<T> {
    Rc::new(RefCell::new(part))
}

/// One runtime in one process.
#[derive(Default)]
pub struct Inspector {
    pub counters: Option<Shared<dyn CounterReader>>,
    /// What a request to one of its allocation functions adds to `Counters::allocated_bytes`.
    pub heap_bytes_of: Option<fn(u64) -> u64>,
    pub pauses: Option<Shared<dyn PauseReader>>,
    pub refills: Option<Shared<dyn RefillReader>>,
    pub types: Option<Shared<dyn TypeReader>>,
    pub blocks: Option<Shared<dyn BlockReader>>,
    pub objects: Option<Arc<dyn super::ObjectReader>>,
    pub frames: Option<FrameReader>,
    pub notes: Option<Shared<dyn NoteSource>>,
}

impl Inspector {
    /// For a version whose structures are not known. It reads nothing, and says why.
    pub fn unsupported(note: String) -> Self {
        Self { notes: Some(shared(Unsupported(note))), ..Self::default() }
    }

    pub fn with_note(note: String) -> Self {
        Self { notes: Some(shared(vec![note])), ..Self::default() }
    }
}

/// A runtime's own figures for one process. Each is `None` where the runtime keeps none, and 0
/// until it has started. All but `heap_bytes` are running totals since some fixed moment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counters {
    pub allocated_bytes: Option<u64>,
    /// Of what its markers count as collections. One that is under way may or may not be included.
    pub collections: Option<u64>,
    pub pause_ns: Option<u64>,
    pub heap_bytes: Option<u64>,
}

pub trait CounterReader {
    fn counters(&mut self, process: &Process) -> Counters;
}

pub trait PauseReader {
    /// What it adds to the marker's own `describe`.
    fn describe(&mut self, hit: &HookHit) -> Detail;

    /// What the latest collection left, for a collector that tells this outside its pauses.
    fn used_bytes(&self) -> Option<u64> {
        None
    }
}

pub trait RefillReader {
    /// `None` for a hit that is no allocation.
    fn weigh(&mut self, hit: &HookHit) -> Option<Batch>;

    /// Where its collector tells what became of the object at `Batch::object_address`.
    fn copying_heap(&mut self, _: &Process) -> Option<super::hotspot::CopyingHeap> {
        None
    }
}

/// What one refill stands for.
#[derive(Default)]
pub struct Batch {
    pub bytes: u64,
    /// The size of the request that ran into the slow path.
    pub object_bytes: u64,
    /// Where that object is, in a heap whose objects move.
    pub object_address: Option<u64>,
    pub type_name: Option<Name>,
    /// Set where the probes on the runtime's allocation functions see these bytes too. The batch
    /// then counts only where those probes missed it.
    pub overlap: Option<Overlap>,
    /// Where the thread keeps the address of its next object. A watchpoint on that shows the
    /// objects between refills.
    pub top_address: Option<u64>,
    /// `Counters::allocated_bytes` leaves these bytes out.
    pub is_beside_counter: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Overlap {
    OneCall,
    ManyCalls,
}

pub trait TypeReader {
    /// The class of an object, by its first two words.
    fn type_of(&mut self, process: &Process, header: [u64; 2]) -> Option<Name>;
}

pub trait BlockReader {
    /// The class of the object in a block of that size, by the block's first words.
    fn type_in(&mut self, process: &Process, words: &[u64], block_bytes: u64) -> Option<Name>;
}

/// How the frames of the program's own language are found.
pub enum FrameReader {
    /// The runtime describes the code that it generates.
    Generated(Shared<dyn JitUnwinder>),
    /// Generated code has frame pointers, and names in a perf map.
    PerfMap(Shared<dyn PerfMapNames>),
    /// The kernel copies an interpreter's frames, as the `Walker` says.
    Interpreted(Walker, Box<ReadSourceCode>),
    /// The kernel copies the return addresses of the stack that the thread has left for its own.
    Suspended(Walker),
}

impl FrameReader {
    /// Whether a stack without generated code has none of its frames.
    pub fn unwinds_native_stack(&self) -> bool {
        matches!(self, Self::Generated(_) | Self::PerfMap(_))
    }
}

/// The function of a copied frame, unless it has been freed since.
pub type ReadSourceCode = dyn Fn(&Process, SourceFrame) -> Option<SourceCode>;

pub trait JitUnwinder {
    /// Names a frame and finds its caller. Its code is in no file, or is an interpreter's own and
    /// has no unwind entry.
    fn step(&mut self, process: &Process, frame: Activation, walk: &mut dyn Unwinding) -> Step;
}

pub trait PerfMapNames {
    /// The frame for a name in the map, and its work if it is the runtime's own.
    fn frame(&mut self, name: &str) -> (Frame, Option<Work>);
}

pub trait NoteSource {
    /// Asked once a tick. A note that is given again is not shown again.
    fn notes(&self) -> Vec<String>;

    /// The note, if any, that says that this version can't be fully watched.
    fn unsupported(&self) -> Option<String> {
        None
    }
}

struct Unsupported(String);

impl NoteSource for Unsupported {
    fn notes(&self) -> Vec<String> {
        vec![self.0.clone()]
    }

    fn unsupported(&self) -> Option<String> {
        Some(self.0.clone())
    }
}

impl NoteSource for Vec<String> {
    fn notes(&self) -> Vec<String> {
        self.clone()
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

impl Activation {
    /// Its caller, if it keeps a frame pointer.
    pub fn by_frame_pointer(self, walk: &mut dyn Unwinding) -> Option<Self> {
        let (fp, ip) = (walk.word(self.fp)?, walk.word(self.fp.wrapping_add(8))?);
        Some(Self { ip, is_return: true, sp: self.fp.wrapping_add(16), fp })
    }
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
    /// Whether there is code at an address that is in no file.
    fn is_generated(&self, address: u64) -> bool;
    /// `work` is for a frame that is the runtime's own, such as a stub that allocates.
    fn intern(&mut self, frame: Frame, work: Option<Work>) -> FrameToken;
    /// Innermost first.
    fn push(&mut self, frame: FrameToken);
}
