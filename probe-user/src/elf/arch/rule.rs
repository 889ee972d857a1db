//! The terms in which a frame is described.

/// How to get from a frame to its caller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// There is no caller: the thread began here.
    Outermost,
    Caller {
        /// The caller's stack pointer.
        cfa: Slot,
        return_address: Slot,
        /// The values of `FRAME_REGISTERS` after the stack pointer.
        saved: [Slot; 2],
        /// The caller was interrupted by a signal, so its address follows no call.
        interrupted: bool,
    },
}

/// A value, in terms of `FRAME_REGISTERS` by index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slot {
    Unchanged,
    /// `register + offset`
    Sum(u8, i32),
    /// `*(register + offset)`
    At(u8, i32),
    /// `*(cfa + offset)`
    AtCfa(i32),
}
