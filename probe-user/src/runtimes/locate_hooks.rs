//! Turns hooks into the instructions to trap in one binary.

use gcprobe_ebpf::{PEEKS, Peek, Point, Register};

use super::{
    Edge, Hook, Located, Marker, Place, Probe, Role, Runtime, Signal, Trap, Value,
    recover::Recovered,
    trap::{Operand, Source},
};
use crate::elf::{
    Binary,
    arch::{ArgumentPlace, Instruction, trace::Origin},
    usdt::Usdt,
};

pub(super) struct HookLocator<'a> {
    pub binary: &'a Binary,
    pub recovered: &'a Recovered,
}

impl HookLocator<'_> {
    /// `None` if an essential hook is missing, or if the probe's role has no hooks.
    pub fn locate(&self, runtime: &'static Runtime, probe: Probe) -> Option<Located> {
        let hooks: Vec<(Hook, Option<&'static Marker>)> = match probe.role {
            Role::Refill(hook) => vec![(hook.with_stack(), None)],
            Role::Pauses(pauses) => pauses.markers.iter().map(|m| (m.hook, Some(m))).collect(),
            _ => return None,
        };
        let (mut traps, mut first) = (Vec::new(), None);
        for (hook, marker) in hooks {
            let found = self.at_notes(hook).or_else(|| self.at_function(hook));
            match found.or_else(|| self.at_places(hook)) {
                Some((found, address, method)) => {
                    first.get_or_insert((address, method));
                    let flags = if marker.is_some() { Point::RARE } else { 0 };
                    traps.extend(found.into_iter().map(|trap| {
                        let point = Point { flags: trap.point.flags | flags, ..trap.point };
                        Trap { marker, point, ..trap }
                    }));
                }
                None if marker.is_none_or(|marker| marker.is_essential) => return None,
                None => {}
            }
        }
        // Ends go in first, so that no pause is seen to begin whose end can't be seen.
        traps.sort_by_key(|trap| {
            matches!(trap.marker, Some(Marker { signal: Signal::Begin(_), .. }))
        });
        let (address, method) = first?;
        Some(Located { runtime, probe, address, method, traps, refusal: None, extent: Vec::new() })
    }

    /// Why a function that is there can't be followed to its end, if that keeps a probe out.
    pub fn refusal(&self, probe: Probe) -> Option<String> {
        let Role::Pauses(pauses) = probe.role else { return None };
        let functions = pauses.markers.iter().filter_map(|marker| marker.hook.function);
        functions.filter(|&(_, edge)| edge == Edge::Exit).find_map(|(function, _)| {
            let starts = self.recovered.starts(self.binary, function).into_iter();
            let bodies = starts.filter_map(|start| self.binary.body(start));
            let mut bodies = bodies.flat_map(|body| self.binary.with_tails(body));
            let what = bodies.find_map(|body| body.returns().find_map(|exit| exit.refusal()))?;
            Some(format!(
                "{function} in {} can't be probed: it ends with {what}",
                self.binary.file_name()
            ))
        })
    }

    /// All the notes of that name, or none: a part of them would miscount.
    fn at_notes(&self, hook: Hook) -> Option<(Vec<Trap>, u64, String)> {
        let name = hook.usdt?;
        let notes: Vec<_> = self.binary.usdt.iter().filter(|usdt| usdt.name == name).collect();
        let trap = |usdt: &&Usdt| {
            let semaphore_offset = match usdt.semaphore {
                Some(address) => self.binary.file_offset(address)?,
                None => 0,
            };
            let trap = self.trap(hook, self.binary.nop_of(usdt)?, Some(usdt))?;
            Some(Trap { semaphore_offset, ..trap })
        };
        let traps = notes.iter().map(trap).collect::<Option<_>>()?;
        Some((traps, notes.first()?.address, format!("USDT note {name}")))
    }

    fn at_function(&self, hook: Hook) -> Option<(Vec<Trap>, u64, String)> {
        let (function, edge) = hook.function?;
        let starts = self.recovered.starts(self.binary, function);
        let kept: Vec<Register> = (hook.values.iter())
            .filter_map(|value| match *value {
                Value::Argument(index) => Register::ARGUMENTS.get(index).copied(),
                Value::Register(register) | Value::Behind(register, _) => Some(register),
                Value::Outcome => (edge == Edge::Exit).then_some(Register::RESULT),
                Value::Field(..) | Value::Getter(_) => None,
            })
            .collect();
        let mut traps = Vec::new();
        for &start in &starts {
            let body = self.binary.body(start)?;
            let places = match edge {
                Edge::Entry => vec![body.entry(&kept)],
                // Before the epilogue, the caller's registers are not yet back for unwinding.
                Edge::Exit if hook.with_stack => return None,
                Edge::Exit => self.binary.exits(&self.binary.with_tails(body), &kept),
            };
            for (instruction, depth) in places {
                let trap = self.trap(hook, instruction, None)?;
                traps.push(Trap { edge, stack_depth: Some(depth), ..trap });
            }
        }
        let &start = starts.first().filter(|_| !traps.is_empty())?;
        Some((traps, start, self.recovered.method(start)))
    }

    fn at_places(&self, hook: Hook) -> Option<(Vec<Trap>, u64, String)> {
        let (does, find) = hook.found?;
        let places = find(self.binary).ok()?;
        let traps = places.iter().map(|place| self.trap_at(hook, place)).collect::<Option<_>>()?;
        let start = self.binary.function(places.first()?.instruction.address())?.start;
        Some((traps, start, format!("the code that {does}")))
    }

    fn trap_at(&self, hook: Hook, Place { instruction, values }: &Place) -> Option<Trap> {
        let mut trap = self.trap(hook, *instruction, None)?;
        for (index, path) in values.iter().enumerate() {
            let (base, mut start) = match path.origin {
                Origin::Register(register) => (register, 0),
                Origin::File => (Register::IP, instruction.address() as i64),
                Origin::Zero | Origin::Unknown(_) => return None,
            };
            let peek = trap.point.peeks.get_mut(index)?;
            *peek = Peek { base, depth: path.hops.len() as u8, ..Peek::NONE };
            for (step, hop) in path.hops.iter().enumerate() {
                let offset = hop.wrapping_sub(std::mem::take(&mut start));
                *peek.offsets.get_mut(step)? = offset.try_into().ok()?;
            }
            trap.operands.push(Operand { source: Source::Peeks(vec![(index, false)]), bytes: 8 });
        }
        Some(trap)
    }

    fn trap(&self, hook: Hook, instruction: Instruction, usdt: Option<&Usdt>) -> Option<Trap> {
        let flags = if hook.with_stack { Point::COPY_STACK } else { 0 };
        let (mut point, mut used) = (Point { flags, ..Point::EMPTY }, 0);
        let mut peek = |base, start: i32, steps: &[i32]| {
            let mut peek = Peek { base, depth: steps.len() as u8, ..Peek::NONE };
            peek.offsets.get_mut(..steps.len())?.copy_from_slice(steps);
            peek.offsets[0] = peek.offsets[0].checked_add(start).filter(|_| used < PEEKS)?;
            point.peeks[used] = peek;
            used += 1;
            Some(used - 1)
        };
        let one = |index| Source::Peeks(vec![(index, false)]);
        // Relative to the trap, so that it holds wherever the binary is loaded.
        let distance = |to: u64| i32::try_from(to.wrapping_sub(instruction.address()) as i64).ok();
        let symbol = |name| distance(self.binary.symbols.matching(name).next()?.addresses.start);
        let mut operands = Vec::new();
        for value in hook.values {
            let mut bytes = 8;
            let value = match (*value, usdt) {
                (Value::Outcome, Some(_)) => Value::Argument(0),
                (value, _) => value,
            };
            let source = match (value, usdt) {
                (Value::Outcome, _) => Source::Register(Register::RESULT),
                (Value::Argument(index), Some(usdt)) => {
                    let argument = usdt.argument(index)?;
                    bytes = argument.bytes;
                    match argument.place {
                        ArgumentPlace::Constant(number) => Source::Constant(number as u64),
                        ArgumentPlace::Register(register) => Source::Register(register),
                        ArgumentPlace::Memory(base, offset) => one(peek(base, 0, &[offset])?),
                        ArgumentPlace::Variable(name, at) => {
                            one(peek(Register::IP, symbol(name)?, &[at])?)
                        }
                    }
                }
                (Value::Argument(index), None) => {
                    Source::Register(*Register::ARGUMENTS.get(index)?)
                }
                (Value::Register(register), _) => Source::Register(register),
                (Value::Behind(base, steps), _) => one(peek(base, 0, steps)?),
                (Value::Field(name, steps), _) => match symbol(name).zip(steps(self.binary)) {
                    Some((start, steps)) => one(peek(Register::IP, start, &steps)?),
                    None => Source::Constant(0),
                },
                (Value::Getter(name), _) => {
                    let terms = self.binary.getter(name).unwrap_or_default().into_iter();
                    let peeks = terms.map(|term| {
                        Some((peek(Register::IP, distance(term.address)?, &[0])?, term.subtracted))
                    });
                    Source::Peeks(peeks.collect::<Option<_>>().unwrap_or_default())
                }
            };
            operands.push(Operand { source, bytes });
        }
        Some(Trap { operands, ..Trap::at(self.binary, instruction, point)? })
    }
}
