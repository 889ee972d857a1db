//! The layouts that gcprobe and its kernel programs share.
//!
//! The kernel only copies and counts. A [`Point`] tells it what to copy; what the copy means is
//! decided in user space, so the programs know no runtime.
#![no_std]

pub mod arch;
mod repeats;
mod walker;

pub use arch::PATH_REGISTERS;
pub use repeats::*;
pub use walker::*;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub const MAX_POINTS: u32 = 8192;
pub const MAX_STACK_BYTES: u32 = 64 << 10;
pub const TEXT_BYTES: usize = 256;
pub const PEEKS: usize = 4;
/// The smallest page of any machine. A larger one is treated as several of these.
pub const PAGE_BYTES: u64 = 4096;

/// The probe time, on average, that one [`Charge`] stands for.
pub const CHARGE_NS: u32 = 25_000;
/// The probe time on one CPU that wakes the governor. Each waking may take the target off its CPU,
/// which would distort a window.
pub const WAKE_NS: u32 = 800_000;

/// An index into the registers that the kernel saves for a thread. [`arch`] names them.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Register(pub u8);

impl Register {
    pub const NONE: Self = Self(u8::MAX);
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Registers(pub [u64; arch::REGISTERS]);

impl Default for Registers {
    fn default() -> Self {
        Self([0; arch::REGISTERS])
    }
}

impl Registers {
    pub fn get(&self, register: Register) -> Option<u64> {
        self.0.get(usize::from(register.0)).copied()
    }

    pub fn ip(&self) -> u64 {
        self.0[Register::IP.0 as usize]
    }

    pub fn sp(&self) -> u64 {
        self.0[Register::SP.0 as usize]
    }
}

/// Says which point fired, in which process, and through which arming of it.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
pub struct Cookie(pub u64);

impl Cookie {
    /// The pid of a link that processes share. Its events have the pid of the one that was hit.
    pub const ANY_PID: u32 = 0;
    /// The window of a probe that stays armed.
    pub const CONTINUOUS: u16 = 0;
    /// The point of a CPU sample.
    pub const CPU_SAMPLE: u16 = u16::MAX;
    /// The point of a write to a watched allocation pointer. [`Register::TOP`] has that pointer, and
    /// [`Register::PREVIOUS_OBJECT`] the address of the object before the one being made.
    pub const BUMP: u16 = u16::MAX - 1;

    pub const fn new(pid: u32, point: u16, window: u16) -> Self {
        Self((pid as u64) << 32 | (window as u64) << 16 | point as u64)
    }

    pub const fn pid(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub const fn window(self) -> u16 {
        (self.0 >> 16) as u16
    }

    pub const fn point(self) -> u16 {
        self.0 as u16
    }
}

/// A word of the target's memory, read while the probe fires: start at `base`, then `depth`
/// times add an offset and load.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable)]
pub struct Peek {
    pub offsets: [i32; 3],
    pub base: Register,
    pub depth: u8,
    pub padding: [u8; 2],
}

impl Peek {
    pub const NONE: Self =
        Self { offsets: [0; 3], base: Register::NONE, depth: 0, padding: [0; 2] };

    pub const fn word_at(base: Register, offset: i32) -> Self {
        Self { offsets: [offset, 0, 0], base, depth: 1, padding: [0; 2] }
    }
}

/// What to do when one instruction is hit.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
pub struct Point {
    /// A hit whose size is smaller makes no event.
    pub min_size: u64,
    /// What a hit costs outside the program.
    pub trap_ns: u32,
    pub flags: u8,
    /// The size is `size * count`; either may be `Register::NONE`.
    pub size: Register,
    pub count: Register,
    /// Holds the address of a C string to copy.
    pub text: Register,
    pub peeks: [Peek; PEEKS],
}

impl Point {
    pub const COPY_STACK: u8 = 1;
    /// Use the ring that a flood of allocations can't fill.
    pub const RARE: u8 = 2;
    /// The first argument is where the call will store its result: keep it for `LOAD_RESULT`.
    pub const KEEP_RESULT_ADDRESS: u8 = 4;
    /// Put that stored result in the first peek.
    pub const LOAD_RESULT: u8 = 8;
    /// Only the lower 32 bits of the size count.
    pub const NARROW_SIZE: u8 = 16;
    /// `text` holds the address of a new block, and a [`PreviousBlock`] takes the place of the text.
    pub const COPY_PREVIOUS_BLOCK: u8 = 32;
    /// The entry of an allocation function, whose [`Repeats`] can be counted.
    pub const ALLOCATES: u8 = 64;
    /// After it, the same address may mean other code.
    pub const LOADS_CODE: u8 = 128;

    pub const EMPTY: Self = Self {
        min_size: 0,
        trap_ns: 0,
        flags: 0,
        size: Register::NONE,
        count: Register::NONE,
        text: Register::NONE,
        peeks: [Peek::NONE; PEEKS],
    };
}

/// The head of a ring record. Unless it stands alone, [`TEXT_BYTES`] of room for text follow, then
/// `stack_bytes` from the stack pointer up. A record with `source_frames` ends in [`SourceFrames`].
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Event {
    pub cookie: Cookie,
    /// CLOCK_MONOTONIC when the program began.
    pub at_ns: u64,
    pub size: u64,
    pub tid: u32,
    /// How long the program ran.
    pub run_ns: u32,
    pub stack_bytes: u32,
    pub text_bytes: u16,
    pub flags: u8,
    /// With any, the stack was copied only as far as the interpreter's innermost loop.
    pub source_frames: u8,
    pub repeats: Repeats,
    pub peeks: [u64; PEEKS],
    pub registers: Registers,
}

impl Event {
    /// Too small to report, and sent only because a window must know all the time that it cost.
    pub const FILTERED: u8 = 1;
    /// The stack's end was not known, so as much as possible was copied.
    pub const BLIND_COPY: u8 = 2;
    /// The ring was half full, so only the innermost frames were copied.
    pub const CUT_SHORT: u8 = 4;
    /// A CPU sample that found the thread in a system call, a fault or a trap.
    pub const IN_KERNEL: u8 = 8;
}

/// The start of the block that a thread was given before this one, and has filled in since.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct PreviousBlock {
    pub address: u64,
    pub words: [u64; 6],
}

/// Probe time on one CPU, laid on the hit that took it over the mark. A probe's share of the
/// charges follows its share of the cost.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
pub struct Charge {
    pub cookie: Cookie,
    pub cost_ns: u64,
}

/// Events of one point in one process that found their ring full.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
pub struct Lost {
    pub events: u64,
    pub bytes: u64,
}

/// The key under which the end of the stack that `sp` is in gets remembered. It goes by page,
/// not by thread, so that coroutines have ends of their own.
pub const fn stack_key(pid: u32, sp: u64) -> u64 {
    // Pids have 22 bits, and user addresses at most 48 unless a program asks for more.
    (pid as u64) << 42 ^ (sp / PAGE_BYTES)
}
