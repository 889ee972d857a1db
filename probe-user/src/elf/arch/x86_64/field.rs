//! The fields that instructions use.

use gcprobe_ebpf::Register;
use iced_x86::{Mnemonic, OpKind, Register as Operand};

use super::{Instruction, register};
use crate::elf::arch::field::{Access, FieldUse};

impl Instruction {
    pub fn field_use(&self) -> Option<FieldUse> {
        let code = &self.0;
        let access = match (code.mnemonic(), code.op0_kind(), code.try_immediate(1)) {
            (Mnemonic::Mov, OpKind::Memory, Ok(0)) => Access::StoreZero,
            (Mnemonic::Mov, OpKind::Memory, _) => Access::Store,
            (Mnemonic::Mov, ..) if code.op1_kind() == OpKind::Memory => Access::Load,
            (Mnemonic::Inc, OpKind::Memory, _) | (Mnemonic::Add, OpKind::Memory, Ok(1)) => {
                Access::Increment
            }
            (Mnemonic::Add, OpKind::Memory, Err(_)) => Access::Add,
            _ => return None,
        };
        let base = register(code.memory_base()).filter(|&base| base != Register::RSP)?;
        Some(FieldUse {
            access,
            base: (code.memory_index() == Operand::None).then_some(base),
            offset: self.displacement() as i64,
            bytes: code.memory_size().size(),
        })
    }

    /// The constant that it adds to a pointer other than the stack's.
    pub fn pointer_step(&self) -> Option<u64> {
        let pointer = self.0.op0_register();
        let steps = self.0.mnemonic() == Mnemonic::Add && pointer.is_gpr64();
        self.0.try_immediate(1).ok().filter(|_| steps && pointer != Operand::RSP)
    }
}
