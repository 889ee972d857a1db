//! The operands of USDT notes, in AT&T's syntax.

use gcprobe_ebpf::Register;
use iced_x86::Register as Operand;

use super::register;
use crate::elf::arch::ArgumentPlace;

pub fn argument_place(operand: &str) -> Option<ArgumentPlace<'_>> {
    if let Some(constant) = operand.strip_prefix('$') {
        return constant.parse().ok().map(ArgumentPlace::Constant);
    }
    let Some((offset, base)) = operand.strip_suffix(')').and_then(|rest| rest.split_once('('))
    else {
        return register_named(operand).map(ArgumentPlace::Register);
    };
    if base != "%rip" {
        let offset = if offset.is_empty() { 0 } else { offset.parse().ok()? };
        return Some(ArgumentPlace::Memory(register_named(base)?, offset));
    }
    let (left, right) = offset.split_once('+').unwrap_or((offset, "0"));
    let variable = |name, offset: &str| Some(ArgumentPlace::Variable(name, offset.parse().ok()?));
    variable(left, right).or_else(|| variable(right, left))
}

/// The register that an assembler's name, such as `%edi`, is the low part of.
fn register_named(name: &str) -> Option<Register> {
    let name = name.strip_prefix('%')?.to_uppercase();
    // The decoder spells `r8b` as `R8L`.
    let name = name.strip_suffix('B').map_or(name.clone(), |number| format!("{number}L"));
    let is_it = |operand: &Operand| operand.is_gpr() && format!("{operand:?}") == name;
    Operand::values().find(is_it).filter(|_| !name.ends_with('H')).and_then(register)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::elf::usdt::Usdt;

    #[test]
    fn arguments_are_read_in_each_form_that_compilers_write() {
        let arguments = "-4@112(%rsp) 1@%dil 8@$-3 8@(%r12) 4@8+totals(%rip) 2@%r9w \
                         8@(%rax,%rbx,8) 1@%ah 0@%rax";
        let note = [&[0; 24], &b"vm\0start\0"[..], arguments.as_bytes()].concat();
        let usdt = Usdt::parse(&note, None).unwrap();
        assert_eq!((usdt.name.as_str(), usdt.semaphore), ("vm:start", None));
        let read: Vec<_> =
            (0..10).filter_map(|at| usdt.argument(at)).map(|a| (a.bytes, a.place)).collect();
        let expected = [
            (-4, ArgumentPlace::Memory(Register::RSP, 112)),
            (1, ArgumentPlace::Register(Register::RDI)),
            (8, ArgumentPlace::Constant(-3)),
            (8, ArgumentPlace::Memory(Register::R12, 0)),
            (4, ArgumentPlace::Variable("totals", 8)),
            (2, ArgumentPlace::Register(Register::R9)),
        ];
        assert_eq!(read, expected);
    }
}
