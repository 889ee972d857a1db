//! The tables by which the kernel counts calls like one that user space has already seen.
//!
//! A stack is decided by a few of its words, and which comes next depends on those before. So known
//! calls form a tree. A [`PathKey`] is a hash of the way to one of its nodes, whose value says how
//! to go on:
//!
//! | node | value | next key takes in |
//! |---|---|---|
//! | the root, for one thread, point and stack pointer | how many bytes of stack to copy | that number |
//! | a step | an index into [`RepeatingThread::words`] | that word |
//! | the end of the stack | [`PathKey::END`] | the [`request`] |
//! | a leaf | the index of its [`RepeatCounter`] | |

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Register, Registers};

/// A node overwrites any other in its place, which only makes that one's calls events again.
pub const PATH_NODES: u32 = 1 << 19;
pub const REPEAT_COUNTERS: u32 = 1 << 16;
pub const REPEATING_THREADS: u32 = 512;
pub const MAX_PATH_STEPS: usize = 128;
pub const PATH_WORDS: usize = 2048;

#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
pub struct PathKey(pub u64);

impl PathKey {
    pub const NONE: Self = Self(0);
    const VALUE_BITS: u32 = 20;
    pub const END: u32 = (1 << Self::VALUE_BITS) - 1;

    pub const fn then(self, word: u64) -> Self {
        let product = (self.0 ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self(product ^ product >> 32)
    }

    pub const fn node_index(self) -> u32 {
        (self.0 >> (64 - PATH_NODES.ilog2())) as u32
    }

    /// One word, so that it is written all at once: the rest of the key, and the value.
    pub const fn node(self, value: u32) -> u64 {
        self.0 << Self::VALUE_BITS | value as u64
    }

    /// `None` if the node is another key's.
    pub const fn value_in(self, node: u64) -> Option<u32> {
        let value = node as u32 & Self::END;
        if self.node(value) == node { Some(value) } else { None }
    }
}

/// All that tells calls with one stack apart: the size, and whether a `realloc` has an old block.
pub fn request(size: u64, registers: &Registers) -> u64 {
    size.rotate_left(1) ^ u64::from(registers.get(Register::ARGUMENTS[0]) == Some(0))
}

/// Only one thread counts here. It fills a cache line, so that threads don't slow each other.
#[repr(C)]
pub struct RepeatCounter {
    /// Of its leaf, while it is in use.
    pub key: PathKey,
    pub calls: u64,
    /// A number for the stack outside the allocator, or one of the two below.
    pub caller: u64,
    pub padding: [u64; 5],
}

impl RepeatCounter {
    pub const UNKNOWN_CALLER: u64 = 0;
    /// Another allocation function is on the stack, and has been counted for this call.
    pub const NESTED: u64 = u64::MAX;
}

/// A thread whose calls are counted. It begins as zeros.
#[repr(C)]
pub struct RepeatingThread {
    /// The cookie of its last allocation, and that one's [`RepeatCounter::caller`].
    pub last_cookie: u64,
    pub last_caller: u64,
    /// Since its last event.
    pub last_counted: PathKey,
    /// [`PATH_REGISTERS`](crate::PATH_REGISTERS), and then the stack.
    pub words: [u64; PATH_WORDS],
}

/// What an event says about repeats.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
pub struct Repeats {
    /// Where the kernel looks for a call like this.
    pub root: PathKey,
    /// The thread's last call, if that was counted and so had no event.
    pub last_counted: PathKey,
}
