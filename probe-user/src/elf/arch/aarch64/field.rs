//! The fields that instructions use.

use gcprobe_ebpf::Register;

use super::{
    Instruction,
    operation::{Kind, Transfer, ZERO, is_general},
    values::Growth,
};
use crate::elf::arch::{
    Field,
    field::{Access, FieldUse},
};

impl Instruction {
    pub(super) fn transfer(&self) -> Option<Transfer> {
        if let Kind::Transfer(transfer) = self.operation.kind { Some(transfer) } else { None }
    }

    /// Whether it adds that constant to a register, to make an address.
    pub fn uses_offset(&self, offset: u64) -> bool {
        match self.operation.kind {
            Kind::Transfer(transfer) => transfer.parts().any(|(_, own)| own as u64 == offset),
            kind => matches!(kind, Kind::AddConstant { amount, .. } if amount as u64 == offset),
        }
    }

    pub fn uses_field(&self, (pointer, offset): Field) -> bool {
        self.field_of(pointer).is_some() && self.uses_offset(offset)
    }

    /// The offset from `pointer` of the memory that it uses.
    pub fn field_of(&self, pointer: Register) -> Option<u64> {
        Some(self.transfer().filter(|it| it.base == pointer)?.offset? as u64)
    }

    /// The register that holds the address to which it moves a value.
    pub fn writes_through(&self) -> Option<Register> {
        Some(self.transfer().filter(|it| !it.is_load)?.base)
    }

    /// The register and the field of a load of a whole word.
    pub fn load(&self) -> Option<(Register, Field)> {
        self.moved_word(true)
    }

    /// The same for a store.
    pub fn store(&self) -> Option<(Register, Field)> {
        self.moved_word(false)
    }

    fn moved_word(&self, is_load: bool) -> Option<(Register, Field)> {
        let it = self.transfer().filter(|it| it.is_load == is_load && it.bytes == 8)?;
        is_general(it.first).then_some((it.first, (it.base, it.offset? as u64)))
    }

    /// The 32-bit field that it stores with 1 added.
    pub fn incremented_field(&self) -> Option<Field> {
        let (it, (growth, offset)) = self.transfer().zip(self.context.growth)?;
        (it.bytes == 4 && growth == Growth::By(1)).then_some((it.base, offset as u64))
    }

    /// A field that is loaded, added to and stored again grows at its store.
    pub fn field_use(&self) -> Option<FieldUse> {
        let it = self.transfer().filter(|it| it.base != Register::SP)?;
        let access = match self.context.growth {
            _ if it.is_load => Access::Load,
            Some((Growth::By(1), _)) => Access::Increment,
            Some((Growth::ByRegister, _)) => Access::Add,
            _ if it.first == ZERO => Access::StoreZero,
            _ => Access::Store,
        };
        let offset = self.context.growth.map(|(_, offset)| offset).or(it.offset);
        let base = offset.map(|_| it.base);
        Some(FieldUse { access, base, offset: offset.unwrap_or(0), bytes: it.bytes.into() })
    }

    /// The constant that it adds to a pointer other than the stack's.
    pub fn pointer_step(&self) -> Option<u64> {
        let (pointer, amount) = self.self_addition()?;
        amount.try_into().ok().filter(|_| pointer != Register::SP)
    }

    /// The register that it adds a constant to, in place.
    pub(super) fn self_addition(&self) -> Option<(Register, i64)> {
        match self.operation.kind {
            Kind::AddConstant { to, from, amount, is_wide: true } if to == from => {
                Some((to, amount))
            }
            Kind::Transfer(Transfer { base, step, .. }) if step != 0 => Some((base, step)),
            _ => None,
        }
    }
}
