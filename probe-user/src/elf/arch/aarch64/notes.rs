//! The operands of USDT notes: `3`, `x19`, `[x19]` or `[sp,112]`.

use gcprobe_ebpf::Register;

use crate::elf::arch::ArgumentPlace;

pub fn argument_place(operand: &str) -> Option<ArgumentPlace<'_>> {
    let number = |text: &str| text.trim_start_matches('#').parse::<i64>().ok();
    let Some(address) = operand.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) else {
        let constant = number(operand).map(ArgumentPlace::Constant);
        return constant.or_else(|| register_named(operand).map(ArgumentPlace::Register));
    };
    let (base, offset) = address.split_once(',').unwrap_or((address, "0"));
    Some(ArgumentPlace::Memory(register_named(base)?, number(offset)?.try_into().ok()?))
}

fn register_named(name: &str) -> Option<Register> {
    match name {
        "sp" => Some(Register::SP),
        _ => name
            .strip_prefix(['x', 'w'])?
            .parse()
            .ok()
            .filter(|&it| it <= Register::LINK.0)
            .map(Register),
    }
}
