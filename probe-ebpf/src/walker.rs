//! The table by which the kernel copies an interpreter's frames. They are not on the native
//! stack, and would be gone by the time user space could read them.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Register;

pub const MAX_SOURCE_FRAMES: usize = 128;
/// How many of an interpreter's threads are searched for one that is not the running one.
pub const MAX_SEARCHED_THREADS: usize = 64;

pub type SourceFrames = [SourceFrame; MAX_SOURCE_FRAMES];

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct SourceFrame {
    /// The address of the function's description.
    pub code: u64,
    /// A word of that description, which tells it from a later one at the same address.
    pub stamp: u64,
    /// The address of the instruction that it has reached.
    pub position: u64,
}

/// A way from one structure to another: `count` times add an offset and load.
#[repr(C)]
#[derive(Clone, Copy, Debug, IntoBytes, Immutable)]
pub struct Hops {
    pub offsets: [u16; 4],
    pub count: u16,
}

impl Hops {
    pub const fn new<const COUNT: usize>(path: [u16; COUNT]) -> Self {
        let mut offsets = [0; 4];
        offsets.split_at_mut(COUNT).0.copy_from_slice(&path);
        Self { offsets, count: COUNT as u16 }
    }
}

/// Where one version of an interpreter keeps its frames. Plain numbers are offsets.
#[repr(C)]
#[derive(Clone, Copy, Debug, IntoBytes, Immutable)]
pub struct FrameLayout {
    /// From the root to the thread that holds the interpreter's lock, and to the list of all.
    pub running_thread: Hops,
    pub first_thread: Hops,
    pub next_thread: u16,
    /// From a thread to its state of execution.
    pub state: Hops,
    /// In a state: an address in the native frame of its innermost loop. That shows which thread
    /// is the current one, even after a fork or in another pid namespace.
    pub anchor: u16,
    /// From a state to its innermost frame.
    pub frame: Hops,
    /// In a frame, where frames are linked: its caller.
    pub caller: u16,
    /// The size of a frame where they are an array instead, and otherwise 0.
    pub frame_bytes: u16,
    /// In a state: the start of the block that such an array ends, and its length in words.
    pub block: u16,
    pub block_words: u16,
    /// In a frame.
    pub code: u16,
    pub position: u16,
    /// In a function's description.
    pub stamp: u16,
    pub flags: u16,
    /// Stands in for the root, in code that keeps its thread at hand. No list is then searched.
    pub root_register: Register,
    pub padding: [u8; 3],
}

impl FrameLayout {
    /// The anchor is the thread's `pthread_t`, which lies at the top of its stack. The main thread's
    /// does not, and that thread is taken to be the last in the list. Where the innermost loop is
    /// must then be found by unwinding.
    pub const ANCHOR_IS_STACK_TOP: u16 = 1;
    /// A position is a 32-bit index that starts at -1. It arrives with `INDEX_BIAS` added, since
    /// position 0 means a function without bytecode.
    pub const POSITION_IS_INDEX: u16 = 2;
    pub const INDEX_BIAS: u32 = 2;
}

/// The interpreter of one process.
#[repr(C)]
#[derive(Clone, Copy, Debug, IntoBytes, Immutable)]
pub struct Walker {
    pub root: u64,
    pub layout: FrameLayout,
}
