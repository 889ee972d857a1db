//! What the registers hold, as code is read from first to last.
//!
//! No one instruction has room for an address, or can add to memory. So a function's use of a string
//! or a counter shows only in several together.

use std::collections::BTreeMap;

use gcprobe_ebpf::Register;

use super::operation::{Kind, Operation, Purpose, Transfer, ZERO};

/// Branches whose targets have not been reached. Real functions have far fewer.
const MAX_OPEN_BRANCHES: usize = 4096;
/// A call may change this register and all before it.
pub const LAST_SCRATCH: u8 = 18;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Fixed(u64),
    Field(Register, i64),
}

/// What was added to a word between its load and its store.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Growth {
    By(i64),
    ByRegister,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Value {
    #[default]
    Unknown,
    Constant(u64),
    Loaded(Place),
    Grown(Place, Growth),
    /// What a register still holds, without so many of its lowest bits.
    Shifted(Register, u32),
}

/// What the earlier instructions add to the meaning of one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Context {
    /// The number that it makes, compares with or accesses memory at; or the slot that it jumps through.
    pub fixed: Option<u64>,
    /// For a store of what was loaded from the same place, with that place's offset.
    pub growth: Option<(Growth, i64)>,
    /// For an access through a pointer that was loaded from a fixed address: that address.
    pub slot: Option<u64>,
    /// For a comparison of a whole register: the register, and the number that it may be above.
    pub bound: Option<(Register, u64)>,
}

type State = [Value; 31];

#[derive(Default)]
pub struct Values {
    now: State,
    /// At the last branch. Code that no branch before it leads to most likely begins so.
    at_last_branch: State,
    at_targets: BTreeMap<u64, State>,
    falls_through: bool,
}

impl Values {
    /// Call for each instruction in turn.
    pub fn step(&mut self, operation: &Operation, address: u64) -> Context {
        self.arrive(address);
        let (context, results) = self.effect(operation);
        operation.writes.iter().for_each(|register| self.set(register, Value::Unknown));
        results.into_iter().flatten().for_each(|(register, value)| self.set(register, value));
        self.leave(operation.kind, address);
        context
    }

    fn arrive(&mut self, address: u64) {
        match (self.at_targets.remove(&address), self.falls_through) {
            (Some(branched), true) => keep_common(&mut self.now, &branched),
            (Some(branched), false) => self.now = branched,
            (None, false) => self.now = self.at_last_branch,
            (None, true) => {}
        }
    }

    fn leave(&mut self, kind: Kind, address: u64) {
        self.falls_through = !matches!(
            kind,
            Kind::Jump(_)
                | Kind::Halt
                | Kind::Indirect { purpose: Purpose::Jump | Purpose::Return, .. }
        );
        match kind {
            Kind::Call(_) | Kind::Indirect { purpose: Purpose::Call, .. } => {
                self.now[..=LAST_SCRATCH.into()].fill(Value::Unknown)
            }
            Kind::Jump(target) | Kind::Branch { target, .. } => {
                if self.falls_through {
                    self.at_last_branch = self.now;
                }
                if target > address && self.at_targets.len() < MAX_OPEN_BRANCHES {
                    keep_common(self.at_targets.entry(target).or_insert(self.now), &self.now);
                }
            }
            _ => {}
        }
    }

    /// With the registers whose new values are known.
    fn effect(&self, operation: &Operation) -> (Context, [Option<(Register, Value)>; 2]) {
        let shown = |fixed| Context { fixed, ..Context::default() };
        let makes = |to, value: Value| (shown(value.constant()), [Some((to, value)), None]);
        match operation.kind {
            Kind::Address { to, address, is_page: true } => {
                (shown(None), [Some((to, Value::Constant(address))), None])
            }
            Kind::Address { to, address: value, .. } | Kind::Constant { to, value } => {
                makes(to, Value::Constant(value))
            }
            Kind::Insert { to, bits, shift } => {
                let whole = self.constant(to).map(|old| old & !(0xffff << shift) | bits << shift);
                makes(to, whole.map_or(Value::Unknown, Value::Constant))
            }
            Kind::Copy { to, from, .. } => (shown(None), [Some((to, self.get(from))), None]),
            Kind::ShiftRight { to, from, bits } if to != from => {
                makes(to, Value::Shifted(from, bits))
            }
            Kind::AddConstant { to: ZERO, from, amount, is_wide } => {
                (self.comparison(from, Some(amount.wrapping_neg() as u64), is_wide), [None; 2])
            }
            Kind::AddRegister { to: ZERO, from, other, subtracts: true, is_wide } => {
                (self.comparison(from, self.constant(other), is_wide), [None; 2])
            }
            Kind::AddConstant { to, from, amount, .. } => makes(to, self.get(from).plus(amount)),
            Kind::AddRegister { to, from, other, subtracts: false, .. } => {
                makes(to, Value::sum(self.get(from), self.get(other)))
            }
            Kind::AddProduct { to, from } => makes(to, Value::sum(self.get(from), Value::Unknown)),
            Kind::Transfer(transfer) => self.transfer(&transfer),
            Kind::Literal { address, .. } => (shown(Some(address)), [None; 2]),
            Kind::Atomic { base, .. } => (shown(self.constant(base)), [None; 2]),
            Kind::Indirect { through, .. } => (shown(self.slot(through)), [None; 2]),
            Kind::Other { constant } => (shown(constant), [None; 2]),
            _ => Default::default(),
        }
    }

    fn comparison(&self, register: Register, fixed: Option<u64>, is_wide: bool) -> Context {
        let bound = |number: u64| match self.get(register) {
            Value::Shifted(whole, bits) => (whole, number << bits | !(u64::MAX << bits)),
            _ => (register, number),
        };
        Context { fixed, bound: fixed.filter(|_| is_wide).map(bound), ..Context::default() }
    }

    fn transfer(&self, transfer: &Transfer) -> (Context, [Option<(Register, Value)>; 2]) {
        let address = |offset| Some(self.constant(transfer.base)?.wrapping_add_signed(offset));
        let place =
            |offset| address(offset).map_or(Place::Field(transfer.base, offset), Place::Fixed);
        let growth = |(register, offset)| match self.get(register) {
            Value::Grown(from, growth) if !transfer.is_load && from == place(offset) => {
                Some((growth, offset))
            }
            _ => None,
        };
        let (fixed, growth) =
            (transfer.offset.and_then(address), transfer.parts().find_map(growth));
        let context = Context { fixed, growth, slot: self.slot(transfer.base), bound: None };
        let loads = transfer.parts().filter(|_| transfer.is_load);
        let mut loads = loads.map(|(register, offset)| (register, Value::Loaded(place(offset))));
        (context, [loads.next(), loads.next()])
    }

    fn get(&self, register: Register) -> Value {
        match register {
            ZERO => Value::Constant(0),
            _ => self.now.get(usize::from(register.0)).copied().unwrap_or_default(),
        }
    }

    fn constant(&self, register: Register) -> Option<u64> {
        self.get(register).constant()
    }

    fn slot(&self, register: Register) -> Option<u64> {
        if let Value::Loaded(Place::Fixed(slot)) = self.get(register) { Some(slot) } else { None }
    }

    fn set(&mut self, register: Register, value: Value) {
        for held in self
            .now
            .iter_mut()
            .filter(|it| matches!(it, Value::Shifted(from, _) if *from == register))
        {
            *held = Value::Unknown;
        }
        if let Some(held) = self.now.get_mut(usize::from(register.0)) {
            *held = value;
        }
    }
}

impl Value {
    fn constant(self) -> Option<u64> {
        if let Self::Constant(number) = self { Some(number) } else { None }
    }

    fn plus(self, amount: i64) -> Self {
        match self {
            Self::Constant(number) => Self::Constant(number.wrapping_add_signed(amount)),
            Self::Loaded(place) => Self::Grown(place, Growth::By(amount)),
            _ => Self::Unknown,
        }
    }

    fn sum(one: Self, other: Self) -> Self {
        match (one, other) {
            (_, Self::Constant(amount)) => one.plus(amount as i64),
            (Self::Loaded(place) | Self::Grown(place, _), _) | (_, Self::Loaded(place)) => {
                Self::Grown(place, Growth::ByRegister)
            }
            _ => Self::Unknown,
        }
    }
}

fn keep_common(state: &mut State, other: &State) {
    for (value, other) in state.iter_mut().zip(other) {
        if value != other {
            *value = Value::Unknown;
        }
    }
}
