//! What single instructions show of the structures that they work on.

use gcprobe_ebpf::Register;

/// What an instruction does to the field of a structure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Load,
    Store,
    StoreZero,
    Increment,
    /// Adds a register to it.
    Add,
}

/// A field that is not on the stack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FieldUse {
    pub access: Access,
    /// `None` for an element of an array.
    pub base: Option<Register>,
    pub offset: i64,
    pub bytes: usize,
}
