//! What each instruction does to the values of a trace.

use gcprobe_ebpf::Register;
use iced_x86::{InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register as Operand};

use super::{Instruction, register};
use crate::elf::{
    Binary,
    arch::{
        Destination,
        trace::{Origin, Path, Trace, WORD},
    },
};

/// The registers that a called function must leave as they were.
pub const PRESERVED: [Register; 7] = {
    use gcprobe_ebpf::Register as R;
    [R::RSP, R::RBP, R::RBX, R::R12, R::R13, R::R14, R::R15]
};

/// A vector register has two words.
pub type TracedWord = (Operand, usize);

impl Trace {
    /// What a register holds at the end.
    pub fn register(&self, wanted: Register) -> Path {
        let operand = Operand::values().find(|&it| it.is_gpr64() && register(it) == Some(wanted));
        self.word(operand.unwrap_or(Operand::None), 0)
    }

    /// The return address and the caller's stack pointer, once it has returned.
    pub fn caller(&self) -> [Path; 2] {
        let sp = self.register(Register::SP);
        [sp.clone().field(0), sp.plus(WORD)]
    }

    pub(in crate::elf::arch) fn forget_scratch(&mut self) {
        let is_lost = |&it: &Operand| register(it).is_none_or(|it| !PRESERVED.contains(&it));
        let operands = Operand::values().filter(|it| it.is_gpr64() || it.is_xmm());
        operands.filter(is_lost).for_each(|operand| self.forget(operand));
    }

    pub(in crate::elf::arch) fn step(&mut self, binary: &Binary, instruction: &Instruction) {
        use Mnemonic::*;
        let code = &instruction.0;
        let (first, second) = (code.op0_register(), code.op1_register());
        let words = match code.op0_kind() {
            OpKind::Memory => code.memory_size().size(),
            _ => first.size(),
        } / WORD as usize;
        let amount = code.try_immediate(1).map(|amount| amount as i64);
        let read = |trace: &mut Self, operand, word| trace.read(binary, instruction, operand, word);
        match (code.mnemonic(), amount) {
            (Mov | Movq | Movups | Movaps | Movdqu | Movdqa, _) if words > 0 => {
                for word in 0..if code.mnemonic() == Movq { 1 } else { words.min(2) } {
                    let value = read(self, 1, word);
                    match code.op0_kind() {
                        OpKind::Memory => {
                            let address = self.address(instruction).plus(WORD * word as i64);
                            self.stores.push((address, value));
                        }
                        _ => self.set(first, word, value),
                    }
                }
            }
            (Mov, Err(_)) if code.op1_kind() == OpKind::Memory => {
                self.loads.push((self.address(instruction).field(0), first.size()));
                self.forget(first);
            }
            (Punpcklqdq | Movhps | Pinsrq, _) if first.is_xmm() => {
                let value = read(self, 1, 0);
                self.set(first, 1, value);
            }
            (Xor, _) if first == second && first.size() >= 4 => {
                self.set(first, 0, Path::at(Origin::Zero));
            }
            (Lea, _) if first.is_gpr64() => self.set(first, 0, self.address(instruction)),
            (Add, Ok(amount)) if first.is_gpr64() => {
                self.set(first, 0, self.word(first, 0).plus(amount));
            }
            (Sub, Ok(amount)) if first.is_gpr64() => {
                self.set(first, 0, self.word(first, 0).plus(amount.wrapping_neg()));
            }
            (Push, _) => {
                let value = read(self, 0, 0);
                self.move_stack(-WORD);
                self.stores.push((self.word(Operand::RSP, 0), value));
            }
            (Pop, _) => self.pop(first),
            (Leave, _) => {
                self.set(Operand::RSP, 0, self.word(Operand::RBP, 0));
                self.pop(Operand::RBP);
            }
            _ => {
                let mut factory = InstructionInfoFactory::new();
                let used = factory.info(code).used_registers().iter();
                used.filter(|it| !matches!(it.access(), OpAccess::Read | OpAccess::CondRead))
                    .for_each(|it| self.forget(it.register()));
            }
        }
    }

    fn read(&mut self, binary: &Binary, of: &Instruction, operand: u32, word: usize) -> Path {
        match (of.0.op_kind(operand), of.0.try_immediate(operand)) {
            (OpKind::Register, _) => self.word(of.0.op_register(operand), word),
            (_, Ok(constant)) => Path::at(Origin::Zero).plus(constant as i64),
            _ => match of.memory_address().and_then(|at| binary.resolve(Destination::Slot(at))) {
                Some(variable) => Path::at(Origin::File).plus(variable as i64),
                None => self.load(self.address(of).plus(WORD * word as i64)),
            },
        }
    }

    fn address(&self, instruction: &Instruction) -> Path {
        let code = &instruction.0;
        let base = match (code.memory_base(), code.memory_index(), code.segment_prefix()) {
            (Operand::RIP | Operand::None, Operand::None, Operand::None) => Path::at(Origin::File),
            (base, Operand::None, Operand::None) => self.word(base, 0),
            _ => self.unknown(),
        };
        base.plus(instruction.displacement() as i64)
    }

    fn pop(&mut self, to: Operand) {
        let value = self.load(self.word(Operand::RSP, 0));
        self.move_stack(WORD);
        self.set(to, 0, value);
    }

    pub(in crate::elf::arch) fn move_stack(&mut self, bytes: i64) {
        self.set(Operand::RSP, 0, self.word(Operand::RSP, 0).plus(bytes));
    }

    fn word(&self, operand: Operand, word: usize) -> Path {
        let at_start = || register(operand).map(|it| Path::at(Origin::Register(it)));
        let known = self.words.get(&(operand.full_register(), word)).cloned();
        known.or_else(at_start).unwrap_or_else(|| self.unknown())
    }

    fn set(&mut self, operand: Operand, word: usize, value: Path) {
        self.words.insert((operand.full_register(), word), value);
    }

    fn forget(&mut self, operand: Operand) {
        (0..2).for_each(|word| self.set(operand, word, self.unknown()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[unsafe(naked)]
    #[unsafe(no_mangle)]
    extern "C" fn sample_for_tracing() {
        std::arch::naked_asm!(
            "push rbx",
            "mov rbx, [rdi + 16]",
            "sub rsp, 16",
            "mov [rsp + 8], rsi",
            "test rbx, rbx",
            "je 2f",
            "call rdx",
            "movq xmm0, rbx",
            "movhps xmm0, [rsp + 8]",
            "movups [rax], xmm0",
            "mov rax, [rbx + 80]",
            "2:",
            "add rsp, 16",
            "pop rbx",
            "ret",
        )
    }

    #[test]
    fn values_are_followed_through_calls_the_stack_and_vector_registers() {
        std::hint::black_box(sample_for_tracing as extern "C" fn());
        let (binary, start) = super::super::own_function("sample_for_tracing");
        let trace = Trace::of(&binary, start);
        let argument = |register| Path::at(Origin::Register(register));
        assert!(trace.has_returned);
        assert_eq!(trace.register(Register::RAX), argument(Register::RDI).field(16).field(80));
        assert_eq!(PRESERVED.map(|it| trace.register(it)), PRESERVED.map(argument));
        let (address, value) = trace.stores.last().unwrap();
        assert_eq!((address.offset, value), (8, &argument(Register::RSI)));
    }
}
