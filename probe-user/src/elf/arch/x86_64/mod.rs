//! x86-64's instructions: what each does, and which may be probed.

#[cfg(test)]
mod exit_tests;
mod field;
mod frames;
mod machine;
mod notes;
pub mod runtimes;
mod trace;
mod variables;

use std::ops::Range;

use gcprobe_ebpf::Register;
use iced_x86::{
    Decoder, DecoderOptions, EncodingKind, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register as Operand,
};

pub use self::{frames::*, machine::*, notes::*, trace::*, variables::*};
use super::{Destination, Field, Flow};

const LOCK: u8 = 0xf0;
pub const LONGEST_INSTRUCTION_BYTES: usize = 15;
/// The lengths of a direct call and of a call through the GOT.
pub const CALL_LENGTHS: [u64; 2] = [5, 6];
/// Room for the `endbr64` that a stub of the PLT may begin with, and its jump.
pub const STUB_BYTES: u64 = 11;

#[derive(Clone, Copy, Debug)]
pub struct Instruction(iced_x86::Instruction, Prefixes);

/// Those that matter to a uprobe. The decoder drops some of them as having no effect.
#[derive(Clone, Copy, Debug)]
struct Prefixes {
    begins_with_lock: bool,
    lock_or_segment: bool,
    operand_size: bool,
}

impl Prefixes {
    fn of(code: &[u8]) -> Self {
        let begins_with_lock = code.starts_with(&[LOCK]);
        let mut found = Self { begins_with_lock, lock_or_segment: false, operand_size: false };
        for byte in code {
            match *byte {
                // ES, CS, SS and DS, which is also `notrack`.
                LOCK | 0x26 | 0x2e | 0x36 | 0x3e => found.lock_or_segment = true,
                0x66 => found.operand_size = true,
                // FS, GS, the address size and the two `rep`s.
                0x64 | 0x65 | 0x67 | 0xf2 | 0xf3 => {}
                _ => break,
            }
        }
        found
    }
}

/// Decodes until the bytes end or stop making sense.
pub fn decode(bytes: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let decoder = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE);
    decoder.into_iter().take_while(|decoded| !decoded.is_invalid()).map(move |decoded| {
        Instruction(decoded, Prefixes::of(&bytes[decoded.ip().wrapping_sub(address) as usize..]))
    })
}

/// The GOT slot that code jumps through, if it is a stub of the PLT.
pub fn stub_slot(bytes: &[u8], address: u64) -> Option<u64> {
    match decode(bytes, address).find(|it| !it.is_landing_pad())?.flow() {
        Flow::Jump(Destination::Slot(slot)) => Some(slot),
        _ => None,
    }
}

/// The places in code that may lead to one of `targets`, or use it: four bytes that could be such an
/// address, relative or absolute.
pub fn mentions(bytes: &[u8], address: u64, targets: &Range<u64>) -> impl Iterator<Item = u64> {
    (address..).zip(bytes.array_windows::<4>()).filter_map(|(here, field)| {
        let value = i64::from(i32::from_le_bytes(*field));
        let relative = here.wrapping_add(4).wrapping_add_signed(value);
        (targets.contains(&relative) || targets.contains(&(value as u64))).then_some(here)
    })
}

/// The bytes of `mov ecx, number`, and the first of a `jmp`.
pub fn jump_with_fourth_argument(number: u32) -> Vec<u8> {
    [&[0xb9][..], &number.to_le_bytes(), &[0xe9]].concat()
}

impl Instruction {
    pub fn address(&self) -> u64 {
        self.0.ip()
    }

    pub fn end(&self) -> u64 {
        self.0.next_ip()
    }

    pub fn flow(&self) -> Flow {
        let direct = Destination::Address(self.0.near_branch_target());
        let indirect = self.memory_address().map_or(Destination::Unknown, Destination::Slot);
        match self.0.flow_control() {
            FlowControl::Call if self.0.is_call_near() => Flow::Call(direct),
            FlowControl::IndirectCall => Flow::Call(indirect),
            FlowControl::UnconditionalBranch => Flow::Jump(direct),
            FlowControl::IndirectBranch => Flow::Jump(indirect),
            FlowControl::ConditionalBranch => Flow::Branch(self.0.near_branch_target()),
            FlowControl::Return => Flow::Return,
            _ => Flow::Next,
        }
    }

    /// The fixed address that it loads, or loads from.
    pub fn data_address(&self) -> Option<u64> {
        let immediate = (0..self.0.op_count()).find_map(|index| self.0.try_immediate(index).ok());
        self.memory_address().or(immediate)
    }

    /// The constant part of its memory operand.
    fn displacement(&self) -> u64 {
        self.0.memory_displacement64()
    }

    /// Whether it adds that constant to a register, to make an address.
    pub fn uses_offset(&self, offset: u64) -> bool {
        self.displacement() == offset
    }

    pub fn uses_field(&self, (pointer, offset): Field) -> bool {
        self.field_of(pointer) == Some(offset)
    }

    fn memory_address(&self) -> Option<u64> {
        self.0.is_ip_rel_memory_operand().then(|| self.0.ip_rel_memory_address())
    }

    fn is_landing_pad(&self) -> bool {
        self.0.mnemonic() == Mnemonic::Endbr64
    }

    pub fn is_nop(&self) -> bool {
        self.0.mnemonic() == Mnemonic::Nop
    }

    pub fn is_halt(&self) -> bool {
        matches!(self.0.mnemonic(), Mnemonic::Hlt | Mnemonic::Ud2)
    }

    /// Whether a branch may lead to an address within it. glibc jumps over `lock` prefixes.
    pub fn can_be_entered_at(&self, address: u64) -> bool {
        address == self.address() || (address == self.address() + 1 && self.1.begins_with_lock)
    }

    fn is_locked_add(&self) -> bool {
        self.0.has_lock_prefix() && self.0.mnemonic() == Mnemonic::Xadd
    }

    pub fn is_exchange(&self) -> bool {
        self.0.mnemonic() == Mnemonic::Xchg && self.0.op0_kind() == OpKind::Memory
    }

    /// Where it saves that register, from the stack pointer after it.
    pub fn saves(&self, saved: Register) -> Option<i32> {
        let is_push = self.0.mnemonic() == Mnemonic::Push;
        (is_push && register(self.0.op0_register()) == Some(saved)).then_some(0)
    }

    pub fn moves_to(&self, target: Register) -> bool {
        self.0.mnemonic() == Mnemonic::Mov && register(self.0.op0_register()) == Some(target)
    }

    /// The register whose whole word it moves to `target`.
    pub fn copied_to(&self, target: Register) -> Option<Register> {
        self.moved_word(self.0.op1_register()).filter(|_| self.moves_to(target))
    }

    pub fn sets_frame_pointer(&self) -> bool {
        (self.0.mnemonic(), self.0.op0_register(), self.0.op1_register())
            == (Mnemonic::Mov, Operand::RBP, Operand::RSP)
    }

    /// The whole register that it compares with that number.
    pub fn compares_with(&self, number: u64) -> Option<Register> {
        let is_it = self.0.mnemonic() == Mnemonic::Cmp && self.0.try_immediate(1).ok()? == number;
        register(self.0.op0_register()).filter(|_| is_it && self.0.op0_register().is_gpr64())
    }

    /// Where a branch goes after a comparison has found an unsigned number to be greater.
    pub fn successor_if_above(&self) -> Option<u64> {
        match self.0.mnemonic() {
            Mnemonic::Ja => Some(self.0.near_branch_target()),
            Mnemonic::Jbe => Some(self.end()),
            _ => None,
        }
    }

    /// Whether it goes on to the next instruction with the flags and that register as they were.
    pub fn keeps(&self, kept: Register) -> bool {
        let is_plain = self.flow() == Flow::Next && self.0.rflags_modified() == 0;
        is_plain && register(self.0.op0_register()) != Some(kept)
    }

    /// The register that holds the address to which it moves a value.
    pub fn writes_through(&self) -> Option<Register> {
        let is_store = (self.0.mnemonic(), self.0.op0_kind()) == (Mnemonic::Mov, OpKind::Memory);
        register(self.0.memory_base()).filter(|_| is_store)
    }

    /// How much of a register it reads or writes, if any.
    pub fn bytes_used_of(&self, wanted: Register) -> Option<usize> {
        let is_it = |operand: &Operand| register(*operand) == Some(wanted);
        let is_in_address = [self.0.memory_base(), self.0.memory_index()].iter().any(is_it);
        let mut operands = (0..self.0.op_count()).map(|index| self.0.op_register(index));
        match self.0.mnemonic() {
            Mnemonic::Lea if is_in_address => Some(self.0.op0_register().size()),
            _ if is_in_address => Some(size_of::<u64>()),
            _ => operands.rfind(is_it).map(Operand::size),
        }
    }

    /// The offset from `pointer` of the memory that it uses.
    pub fn field_of(&self, pointer: Register) -> Option<u64> {
        (register(self.0.memory_base()) == Some(pointer)).then(|| self.0.memory_displacement64())
    }

    /// The register and the field of a `mov` of a whole word from memory.
    pub fn load(&self) -> Option<(Register, Field)> {
        Some((self.moved_word(self.0.op0_register())?, self.field()?))
    }

    /// The same for a `mov` to memory.
    pub fn store(&self) -> Option<(Register, Field)> {
        Some((self.moved_word(self.0.op1_register())?, self.field()?))
    }

    fn moved_word(&self, operand: Operand) -> Option<Register> {
        register(operand).filter(|_| self.0.mnemonic() == Mnemonic::Mov && operand.is_gpr64())
    }

    /// The 32-bit field that it adds 1 to.
    pub fn incremented_field(&self) -> Option<Field> {
        let adds_one = self.0.mnemonic() == Mnemonic::Inc
            || (self.0.mnemonic() == Mnemonic::Add
                && self.0.try_immediate(1).is_ok_and(|n| n == 1));
        self.field().filter(|_| adds_one && self.0.memory_size().size() == 4)
    }

    fn field(&self) -> Option<Field> {
        let base =
            register(self.0.memory_base()).filter(|_| self.0.memory_index() == Operand::None);
        Some((base?, self.0.memory_displacement64()))
    }

    pub fn overwrites(&self, kept: Register) -> bool {
        InstructionInfoFactory::new().info(&self.0).used_registers().iter().any(|used| {
            !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                && register(used.register()) == Some(kept)
        })
    }

    /// How far it moves the stack pointer down, or `None` when that depends on other values.
    pub fn stack_growth(&self) -> Option<i32> {
        let amount = || i32::try_from(self.0.try_immediate(1).ok()? as i64).ok();
        match (self.0.mnemonic(), self.0.op0_register()) {
            (Mnemonic::Push | Mnemonic::Pop, _) => Some(-self.0.stack_pointer_increment()),
            (Mnemonic::Sub, Operand::RSP) => amount(),
            (Mnemonic::Add, Operand::RSP) => amount()?.checked_neg(),
            (Mnemonic::Leave, _) | (_, Operand::RSP) => None,
            _ => Some(0),
        }
    }

    /// Why no uprobe may be put on it, if none may. See the kernel's arch/x86/kernel/uprobes.c.
    pub fn refusal(&self) -> Option<&'static str> {
        use Mnemonic::*;
        let (code, prefixes) = (&self.0, self.1);
        let is_system = code.is_privileged()
            || matches!(code.mnemonic(), Syscall | Sysenter | Xbegin | Iret | Iretd | Iretq)
            || matches!(code.flow_control(), FlowControl::Interrupt | FlowControl::Exception)
            || code.op0_register() == Operand::SS;
        // The kernel takes `66 90` for a jump of 16 bits too, before Linux 6.2.
        let is_narrow_jump = prefixes.operand_size
            && (self.flow() != Flow::Next || (self.is_nop() && code.op_count() == 0));
        if matches!(self.flow(), Flow::Call(_)) {
            Some("a call, which the kernel would make without the shadow stack")
        } else if prefixes.lock_or_segment || is_narrow_jump {
            Some("an instruction with a prefix that the kernel's uprobes refuse")
        } else if code.encoding() != EncodingKind::Legacy {
            // It reads their opcodes as plain ones: `vzeroupper` as a branch, which it then skips.
            Some("a vector instruction, which the kernel's uprobes misread")
        } else {
            is_system.then_some("a system instruction, which the kernel's uprobes can't step")
        }
    }

    /// Whether the kernel emulates it. Any other is single-stepped, at a second trap.
    pub fn is_emulated(&self) -> bool {
        let code = &self.0;
        let is_push = code.mnemonic() == Mnemonic::Push && code.op0_register().is_gpr64();
        let is_short_nop = code.mnemonic() == Mnemonic::Nop && code.len() == 1;
        is_push || is_short_nop || code.is_jmp_short_or_near() || code.is_jcc_short_or_near()
    }

    /// How far it moves the stack pointer down, or `None` when it changes one of `registers`,
    /// the frame pointer, or the stack pointer in some other way.
    pub fn stack_growth_keeping(&self, registers: &[Register]) -> Option<u64> {
        if self.0.mnemonic() == Mnemonic::Sub && self.0.op0_register() == Operand::RSP {
            return self.0.try_immediate(1).ok().filter(|&bytes| bytes < 1 << 20);
        }
        if self.0.mnemonic() == Mnemonic::Push {
            return u64::try_from(-self.0.stack_pointer_increment()).ok();
        }
        let kept = |register: Register| {
            registers.contains(&register) || FRAME_REGISTERS.iter().any(|&(_, r)| r == register)
        };
        let mut factory = InstructionInfoFactory::new();
        let clobbers = factory.info(&self.0).used_registers().iter().any(|used| {
            !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                && register(used.register()).is_some_and(kept)
        });
        (!clobbers).then_some(0)
    }

    /// How far it moves the stack pointer up, if it is a step of an epilogue that leaves `registers` be.
    pub fn stack_release_keeping(&self, registers: &[Register]) -> Option<u64> {
        let operand = self.0.op0_register();
        match self.0.mnemonic() {
            Mnemonic::Add if operand == Operand::RSP => {
                self.0.try_immediate(1).ok().filter(|&bytes| bytes < 1 << 20)
            }
            Mnemonic::Pop if operand.is_gpr64() && operand != Operand::RSP => {
                (!register(operand).is_some_and(|it| registers.contains(&it))).then_some(8)
            }
            _ => None,
        }
    }
}

fn register(operand: Operand) -> Option<Register> {
    Some(match operand.full_register() {
        Operand::RAX => Register::RAX,
        Operand::RBX => Register::RBX,
        Operand::RCX => Register::RCX,
        Operand::RDX => Register::RDX,
        Operand::RSI => Register::RSI,
        Operand::RDI => Register::RDI,
        Operand::RBP => Register::RBP,
        Operand::RSP => Register::RSP,
        Operand::R8 => Register::R8,
        Operand::R9 => Register::R9,
        Operand::R10 => Register::R10,
        Operand::R11 => Register::R11,
        Operand::R12 => Register::R12,
        Operand::R13 => Register::R13,
        Operand::R14 => Register::R14,
        Operand::R15 => Register::R15,
        _ => return None,
    })
}

/// The test program's own binary, and where one of its functions starts.
#[cfg(test)]
fn own_function(name: &str) -> (crate::elf::Binary, u64) {
    let path = std::env::current_exe().unwrap();
    let binary = crate::elf::Binary::read(std::fs::File::open(&path).unwrap(), &path).unwrap();
    let start = binary.symbols.matching(name).next().unwrap().addresses.start;
    (binary, start)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::elf::Body;

    #[test]
    fn an_entry_is_probed_only_where_the_kernel_does_it_right() {
        let cases: [(&str, &[u8], _); 10] = [
            ("endbr64; push", b"\xf3\x0f\x1e\xfa\x53", Some((4, 0))),
            ("sub rsp; call", b"\x48\x83\xec\x08\xe8\0\0\0\0\xc3", Some((0, 0))),
            ("cs push; mov rbp", b"\x2e\x55\x48\x89\xe5\xc3", Some((2, 8))),
            ("lock inc; ret", b"\xf0\xff\x06\xc3", Some((3, 0))),
            ("vzeroupper; ret", b"\xc5\xf8\x77\xc3", Some((3, 0))),
            ("66 nop; ret", b"\x66\x90\xc3", Some((2, 0))),
            ("call", b"\xe8\0\0\0\0\xc3", None),
            ("call rax", b"\xff\xd0\xc3", None),
            ("notrack jmp rax", b"\x3e\xff\xe0", None),
            ("66 jmp", b"\x66\xeb\x00\xc3", None),
        ];
        for (name, code, expected) in cases {
            let instructions = decode(code, 0).collect();
            let body = Body { addresses: 0..code.len() as u64, instructions };
            let (entry, depth) = body.entry(&Register::ARGUMENTS[..1]);
            let chosen = entry.refusal().is_none().then_some((entry.address(), depth));
            assert_eq!(chosen, expected, "{name}");
        }
    }
}
