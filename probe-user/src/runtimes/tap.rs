//! Points that stand alone, at a USDT note or at a function, and the numbers that are read there.

use gcprobe_ebpf::{Event, PEEKS, Peek, Point, Register};

use super::{Edge, Located, Marker, Probe, Role, Trap, locate::Locator};
use crate::elf::{
    usdt::{Location, Usdt},
    x86::Instruction,
};

pub const MAX_VALUES: usize = 6;

/// Where to stop, and what to read.
#[derive(Clone, Copy, Debug)]
pub struct Tap {
    /// `provider:name`. It is preferred to the function.
    pub usdt: Option<&'static str>,
    pub function: Option<(&'static str, Edge)>,
    /// At most `MAX_VALUES`, and at most `PEEKS` of them in memory.
    pub values: &'static [Value],
    pub with_stack: bool,
}

/// A number that is read while the thread is stopped.
#[derive(Clone, Copy, Debug)]
pub enum Value {
    /// The note's, or else the C function's, counting from 0. The upper bytes of a function's
    /// narrow argument are arbitrary.
    Argument(usize),
    Register(Register),
    /// Start with the register; then for each offset, at most three, add it and load.
    Behind(Register, &'static [i32]),
    /// The same from the address of a symbol, so that `&[0]` gives the variable itself.
    Variable(&'static str, &'static [i32]),
}

impl Tap {
    const NOWHERE: Self = Self { usdt: None, function: None, values: &[], with_stack: false };

    pub const fn usdt(name: &'static str) -> Self {
        Self { usdt: Some(name), ..Self::NOWHERE }
    }

    pub const fn entry(function: &'static str) -> Self {
        Self::NOWHERE.or_entry(function)
    }

    pub const fn or_entry(self, function: &'static str) -> Self {
        Self { function: Some((function, Edge::Entry)), ..self }
    }

    /// Each `ret`, where only `Register::RESULT` and variables mean anything.
    pub const fn or_exits(self, function: &'static str) -> Self {
        Self { function: Some((function, Edge::Exit)), ..self }
    }

    pub const fn reading(self, values: &'static [Value]) -> Self {
        Self { values, ..self }
    }

    pub const fn with_stack(self) -> Self {
        Self { with_stack: true, ..self }
    }
}

/// A [`Value`] as it arrives in an event.
#[derive(Clone, Copy)]
pub struct Operand {
    source: Source,
    /// Negative for a signed number.
    bytes: i8,
}

#[derive(Clone, Copy)]
enum Source {
    Constant(u64),
    Register(Register),
    Peek(usize),
}

impl Trap {
    /// In the order of `Tap::values`, and then zeros.
    pub fn values(&self, event: &Event) -> [u64; MAX_VALUES] {
        let value = |operand: &Operand| {
            let word = match operand.source {
                Source::Constant(word) => word,
                Source::Register(register) => event.registers.get(register).unwrap_or(0),
                Source::Peek(index) => event.peeks[index],
            };
            let unused = 64 - 8 * operand.bytes.unsigned_abs();
            match operand.bytes < 0 {
                true => ((word << unused) as i64 >> unused) as u64,
                false => word << unused >> unused,
            }
        };
        std::array::from_fn(|index| self.operands.get(index).map_or(0, value))
    }
}

impl Locator<'_> {
    /// `None` for the roles that are given by a function alone.
    pub(super) fn locate_taps(&self, probe: Probe) -> Option<Vec<Located>> {
        let taps: Vec<(Tap, Option<&'static Marker>)> = match probe.role {
            Role::Refill(refill) => vec![(refill.tap.with_stack(), None)],
            Role::Pauses(pauses) => pauses.markers.iter().map(|m| (m.tap, Some(m))).collect(),
            _ => return None,
        };
        let (mut traps, mut first) = (Vec::new(), None);
        for (tap, marker) in taps {
            match self.at_notes(tap).or_else(|| self.at_function(tap)) {
                Some((found, address, method)) => {
                    first.get_or_insert((address, method));
                    let flags = if marker.is_some() { Point::RARE } else { 0 };
                    traps.extend(found.into_iter().map(|trap| {
                        let point = Point { flags: trap.point.flags | flags, ..trap.point };
                        Trap { marker, point, ..trap }
                    }));
                }
                None if marker.is_none_or(Marker::is_essential) => return Some(Vec::new()),
                None => {}
            }
        }
        // Ends go in first, so that no pause is seen to begin whose end can't be seen.
        traps.sort_by_key(|trap| trap.marker.is_some_and(Marker::begins));
        let located = first.map(|(address, method)| {
            let (runtime, extent) = (self.runtime, Vec::new());
            Located { runtime, probe, address, method, traps, extent }
        });
        Some(located.into_iter().collect())
    }

    /// All the notes of that name, or none: a part of them would miscount.
    fn at_notes(&self, tap: Tap) -> Option<(Vec<Trap>, u64, String)> {
        let name = tap.usdt?;
        let notes: Vec<_> = self.binary.usdt.iter().filter(|usdt| usdt.name == name).collect();
        let trap = |usdt: &&Usdt| {
            let semaphore_offset = match usdt.semaphore {
                Some(address) => self.binary.file_offset(address)?,
                None => 0,
            };
            let trap = self.tap(tap, self.binary.nop_of(usdt)?, Some(usdt))?;
            Some(Trap { semaphore_offset, ..trap })
        };
        let traps = notes.iter().map(trap).collect::<Option<_>>()?;
        Some((traps, notes.first()?.address, format!("USDT note {name}")))
    }

    fn at_function(&self, tap: Tap) -> Option<(Vec<Trap>, u64, String)> {
        let (function, edge) = tap.function?;
        let starts = self.recovered.starts(self.binary, function);
        let kept: Vec<Register> = (tap.values.iter())
            .filter_map(|value| match *value {
                Value::Argument(index) => Register::ARGUMENTS.get(index).copied(),
                Value::Register(register) | Value::Behind(register, _) => Some(register),
                Value::Variable(..) => None,
            })
            .collect();
        let mut traps = Vec::new();
        for &start in &starts {
            let body = self.binary.body(start)?;
            let places = match edge {
                Edge::Entry => vec![body.entry(&kept)],
                Edge::Exit => (self.binary.with_tails(body).iter())
                    .flat_map(|body| body.returns().map(|exit| (exit, 0)))
                    .collect(),
            };
            for (instruction, depth) in places {
                let trap = self.tap(tap, instruction, None)?;
                traps.push(Trap { edge, stack_depth: Some(depth), ..trap });
            }
        }
        let &start = starts.first().filter(|_| !traps.is_empty())?;
        Some((traps, start, self.recovered.method(start)))
    }

    fn tap(&self, tap: Tap, instruction: Instruction, usdt: Option<&Usdt>) -> Option<Trap> {
        let flags = if tap.with_stack { Point::COPY_STACK } else { 0 };
        let (mut point, mut used) = (Point { flags, ..Point::EMPTY }, 0);
        let mut peek = |base, start: i32, steps: &[i32]| {
            let mut peek = Peek { base, depth: steps.len() as u8, ..Peek::NONE };
            peek.offsets.get_mut(..steps.len())?.copy_from_slice(steps);
            peek.offsets[0] = peek.offsets[0].checked_add(start).filter(|_| used < PEEKS)?;
            point.peeks[used] = peek;
            used += 1;
            Some(Source::Peek(used - 1))
        };
        // Relative to the trap, so that it holds wherever the binary is loaded.
        let distance = |symbol| {
            let address = self.binary.symbols.matching(symbol).next()?.addresses.start;
            i32::try_from(address.wrapping_sub(instruction.address()) as i64).ok()
        };
        let mut operands = Vec::new();
        for value in tap.values {
            let mut bytes = 8;
            let source = match (*value, usdt) {
                (Value::Argument(index), Some(usdt)) => {
                    let argument = usdt.argument(index)?;
                    bytes = argument.bytes;
                    match argument.location {
                        Location::Constant(number) => Source::Constant(number as u64),
                        Location::Register(register) => Source::Register(register),
                        Location::Memory(base, offset) => peek(base, 0, &[offset])?,
                        Location::Variable(name, at) => {
                            peek(Register::RIP, distance(name)?, &[at])?
                        }
                    }
                }
                (Value::Argument(index), None) => {
                    Source::Register(*Register::ARGUMENTS.get(index)?)
                }
                (Value::Register(register), _) => Source::Register(register),
                (Value::Behind(base, steps), _) => peek(base, 0, steps)?,
                (Value::Variable(name, steps), _) => peek(Register::RIP, distance(name)?, steps)?,
            };
            operands.push(Operand { source, bytes });
        }
        Some(Trap { operands, ..Trap::at(self.binary, instruction, point)? })
    }
}
