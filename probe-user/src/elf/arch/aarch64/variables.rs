//! The variables and fields that code reads or counts up.

use std::collections::BTreeSet;

use gcprobe_ebpf::Register;
use rustc_hash::FxHashMap;

use super::{
    Instruction,
    operation::{Kind, Purpose},
    values::Growth,
};
use crate::elf::arch::Term;

/// What a register holds within a getter.
#[derive(Clone)]
enum Held {
    Address(u64),
    Sum(Vec<Term>),
}

/// Reads a getter such as `return totals.old + totals.new` as a sum of variables. `slot` gives
/// the address that a GOT slot will hold, and `None` for any other address.
pub fn read_getter(code: &[Instruction], slot: impl Fn(u64) -> Option<u64>) -> Option<Vec<Term>> {
    let mut held = FxHashMap::<u8, Held>::default();
    for instruction in code {
        let address_in = |register: Register| match held.get(&register.0)? {
            &Held::Address(address) => Some(address),
            Held::Sum(_) => None,
        };
        let sum_in = |register: Register| match held.get(&register.0)? {
            Held::Sum(terms) => Some(terms.iter().copied()),
            Held::Address(_) => None,
        };
        let results = match instruction.operation.kind {
            Kind::Hint | Kind::Nop => Vec::new(),
            Kind::Indirect { purpose: Purpose::Return, .. } => {
                return Some(sum_in(Register::RESULT)?.collect());
            }
            Kind::Address { to, address, .. } => vec![(to, Held::Address(address))],
            Kind::AddConstant { to, from, amount, is_wide: true } => {
                vec![(to, Held::Address(address_in(from)?.wrapping_add_signed(amount)))]
            }
            Kind::Transfer(load) if load.is_load && (load.bytes, load.step) == (8, 0) => {
                let base = load.offset.and(address_in(load.base))?;
                let word = |address| {
                    slot(address)
                        .map_or(Held::Sum(vec![Term { address, subtracted: false }]), Held::Address)
                };
                load.parts()
                    .map(|(to, offset)| (to, word(base.wrapping_add_signed(offset))))
                    .collect()
            }
            Kind::AddRegister { to, from, other, subtracts, is_wide: true } => {
                let signed = |it: Term| Term { subtracted: it.subtracted != subtracts, ..it };
                let terms = sum_in(from)?.chain(sum_in(other)?.map(signed));
                // A sum that is added to itself again and again would double each time.
                vec![(
                    to,
                    Held::Sum(
                        Some(terms.collect()).filter(|all: &Vec<_>| all.len() <= code.len())?,
                    ),
                )]
            }
            _ => return None,
        };
        held.extend(results.into_iter().map(|(register, value)| (register.0, value)));
    }
    None
}

/// The variables of that many bytes that code counts up: atomically, or by loading one, adding 1 and
/// storing it again. `slot` is as for `read_getter`.
pub fn incremented_variables(
    code: &[Instruction],
    bytes: usize,
    slot: impl Fn(u64) -> Option<u64>,
) -> BTreeSet<u64> {
    let variable = |it: &Instruction| match (it.operation.kind, it.context.growth) {
        (Kind::Atomic { adds: true, bytes: own, .. }, _) if usize::from(own) == bytes => {
            it.data_address()
        }
        (Kind::Transfer(store), Some((Growth::By(1), offset)))
            if usize::from(store.bytes) == bytes =>
        {
            let fixed_base =
                it.data_address().zip(store.offset).map(|(at, by)| at.wrapping_sub(by as u64));
            Some(fixed_base.or_else(|| slot(it.context.slot?))?.wrapping_add_signed(offset))
        }
        _ => None,
    };
    code.iter().filter_map(variable).collect()
}

/// The offsets of the fields of that many bytes that code adds `amount` to.
pub fn grown_fields(code: &[Instruction], amount: u64, bytes: usize) -> BTreeSet<u64> {
    let field = |it: &Instruction| {
        let (field, (growth, _)) = it.field_use().zip(it.context.growth)?;
        (field.bytes == bytes && growth == Growth::By(amount as i64)).then_some(field.offset as u64)
    };
    code.iter().filter_map(field).collect()
}

/// The variables that code adds to atomically.
pub fn atomic_sums(code: &[Instruction]) -> BTreeSet<u64> {
    let additions =
        code.iter().filter(|it| matches!(it.operation.kind, Kind::Atomic { adds: true, .. }));
    additions.filter_map(Instruction::data_address).collect()
}
