//! All that gcprobe knows about x86-64 instructions.

use gcprobe_ebpf::Register;
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register as Operand,
};

/// The registers that unwinding follows: the stack pointer, the frame pointer, and the one in
/// which the loader's trampolines keep their frame.
pub const FRAME_REGISTERS: [(gimli::Register, Register); 3] = [
    (gimli::X86_64::RSP, Register::RSP),
    (gimli::X86_64::RBP, Register::RBP),
    (gimli::X86_64::RBX, Register::RBX),
];

pub const BREAKPOINT: u8 = 0xcc;
pub const LOCK: u8 = 0xf0;
/// The lengths of a direct call and of a call through the GOT.
pub const CALL_LENGTHS: [u64; 2] = [5, 6];

#[derive(Clone, Copy, Debug)]
pub struct Instruction(iced_x86::Instruction);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Next,
    Call(Destination),
    Jump(Destination),
    Branch(u64),
    Return,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Destination {
    Address(u64),
    /// Whatever is stored at this address.
    Slot(u64),
    Unknown,
}

/// Decodes until the bytes end or stop making sense.
pub fn decode(bytes: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let decoder = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE);
    decoder.into_iter().take_while(|decoded| !decoded.is_invalid()).map(Instruction)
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
    pub fn displacement(&self) -> u64 {
        self.0.memory_displacement64()
    }

    fn memory_address(&self) -> Option<u64> {
        self.0.is_ip_rel_memory_operand().then(|| self.0.ip_rel_memory_address())
    }

    pub fn is_landing_pad(&self) -> bool {
        self.0.mnemonic() == Mnemonic::Endbr64
    }

    pub fn is_nop(&self) -> bool {
        self.0.mnemonic() == Mnemonic::Nop
    }

    pub fn is_halt(&self) -> bool {
        matches!(self.0.mnemonic(), Mnemonic::Hlt | Mnemonic::Ud2)
    }

    pub fn is_locked_add(&self) -> bool {
        self.0.has_lock_prefix() && self.0.mnemonic() == Mnemonic::Xadd
    }

    pub fn pushes(&self, pushed: Register) -> bool {
        self.0.mnemonic() == Mnemonic::Push && register(self.0.op0_register()) == Some(pushed)
    }

    pub fn sets_frame_pointer(&self) -> bool {
        (self.0.mnemonic(), self.0.op0_register(), self.0.op1_register())
            == (Mnemonic::Mov, Operand::RBP, Operand::RSP)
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

    /// Whether the kernel emulates it. Any other is single-stepped, at a second trap.
    pub fn is_emulated(&self) -> bool {
        let code = &self.0;
        let is_push = code.mnemonic() == Mnemonic::Push && code.op0_register().is_gpr64();
        let is_short_nop = code.mnemonic() == Mnemonic::Nop && code.len() == 1;
        is_push
            || is_short_nop
            || code.is_call_near()
            || code.is_jmp_short_or_near()
            || code.is_jcc_short_or_near()
    }

    /// How far it moves the stack pointer down, or `None` when it changes one of `registers`,
    /// the frame pointer, or the stack pointer in some other way.
    pub fn stack_growth_keeping(&self, registers: &[Register]) -> Option<u64> {
        if self.0.mnemonic() == Mnemonic::Sub && self.0.op0_register() == Operand::RSP {
            return self.0.try_immediate(1).ok().filter(|&bytes| bytes < 1 << 20);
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

/// The register that an assembler's name, such as `%edi`, is the low part of.
pub fn register_named(name: &str) -> Option<Register> {
    let name = name.strip_prefix('%')?.to_uppercase();
    // The decoder spells `r8b` as `R8L`.
    let name = name.strip_suffix('B').map_or(name.clone(), |number| format!("{number}L"));
    let is_it = |operand: &Operand| operand.is_gpr() && format!("{operand:?}") == name;
    Operand::values().find(is_it).filter(|_| !name.ends_with('H')).and_then(register)
}

/// A variable that a getter adds to its result, or subtracts from it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Term {
    pub address: u64,
    pub subtracted: bool,
}

/// Reads a getter such as `return totals.old + totals.new` as a sum of variables. `slot` gives
/// the address that a GOT slot will hold, and `None` for any other address.
pub fn read_getter(code: &[Instruction], slot: impl Fn(u64) -> Option<u64>) -> Option<Vec<Term>> {
    let mut pointer = None;
    let mut terms = Vec::new();
    for instruction in code {
        let decoded = &instruction.0;
        let through_pointer = pointer
            .filter(|&(register, _)| register == decoded.memory_base())
            .map(|(_, base): (_, u64)| base.wrapping_add(decoded.memory_displacement64()));
        let address = instruction.memory_address().or(through_pointer);
        let loads = decoded.op1_kind() == OpKind::Memory && decoded.memory_index() == Operand::None;
        let to_result = loads && decoded.op0_register() == Operand::RAX;
        match (decoded.mnemonic(), address.and_then(&slot)) {
            (Mnemonic::Endbr64, _) => {}
            (Mnemonic::Ret, _) => return (!terms.is_empty()).then_some(terms),
            (Mnemonic::Lea, _) => pointer = Some((decoded.op0_register(), address?)),
            (Mnemonic::Mov, Some(target)) if loads => {
                pointer = Some((decoded.op0_register(), target))
            }
            (Mnemonic::Mov, None) if to_result => {
                terms = vec![Term { address: address?, subtracted: false }]
            }
            (mnemonic @ (Mnemonic::Add | Mnemonic::Sub), None) if to_result => {
                terms.push(Term { address: address?, subtracted: mnemonic == Mnemonic::Sub });
            }
            _ => return None,
        }
    }
    None
}

/// Code for timing a trap: the kernel emulates the first instruction and steps the last.
#[unsafe(naked)]
pub extern "C" fn trap_sample() {
    std::arch::naked_asm!("push rbx", "pop rbx", "ret")
}
pub const TRAP_SAMPLE_STEPPED_OFFSET: u64 = 2;

pub fn resuming_at(registers: libc::user_regs_struct, address: u64) -> libc::user_regs_struct {
    libc::user_regs_struct { rip: address, ..registers }
}
