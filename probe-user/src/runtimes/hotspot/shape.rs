//! How far it is from a frame of generated code to its caller's.

use super::{code::Blob, memory::Copied};
use crate::{
    elf::arch::runtimes::{HOTSPOT_POLL_BYTES, left_in_hotspot_epilogue},
    target::Process,
};

#[derive(Clone, Copy)]
pub enum Shape {
    Interpreted,
    /// The stub through which C++ calls Java.
    Entry,
    /// The bytes up to the caller's stack pointer.
    Sized(u64),
    /// The true address is this far above the stack pointer.
    Deoptimised(u64),
    /// It was interrupted with no frame, or only a part of one.
    Unsettled,
    Unknown,
}

impl Shape {
    pub fn of(process: &Process, blob: &Blob, ip: u64, is_return: bool) -> Self {
        match (blob.frame_bytes(), is_return) {
            (Some(bytes), true) => {
                blob.original_ip_offset(ip).map_or(Self::Sized(bytes), Self::Deoptimised)
            }
            (None, true) => Self::Unknown,
            (Some(bytes), false) if blob.is_method() && !blob.is_in_prologue(ip) => {
                let code = Copied::read(process, ip, HOTSPOT_POLL_BYTES);
                Self::Sized(
                    code.and_then(|code| left_in_hotspot_epilogue(&code.0)).unwrap_or(bytes),
                )
            }
            (_, false) => Self::Unsettled,
        }
    }
}
