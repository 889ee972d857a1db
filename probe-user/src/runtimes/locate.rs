//! Turns a runtime's probes into the instructions to trap in one binary.
//!
//! A function's end is seen at its `ret`s, never by a return probe: that replaces the return
//! address, which breaks `dlsym`, `dlopen`, exceptions and runtimes that walk their own stacks.

use std::ops::Range;

use gcprobe_ebpf::{PEEKS, Peek, Point, Register};

use super::{
    Block, Key, Marker, Path, Phase, Probe, Role, Runtime, Variables, Wanted, recover::Recovered,
    tap::Operand,
};
use crate::elf::{
    Binary, Body,
    x86::{Flow, Instruction, Term},
};

/// Of one function: more than any library has.
const MAX_VERSIONS: usize = 64;

/// A probe in one binary. Its traps are armed together.
pub struct Located {
    pub runtime: &'static Runtime,
    pub probe: Probe,
    pub address: u64,
    /// How the function was found, in words.
    pub method: String,
    pub traps: Vec<Trap>,
    /// Its code, with the functions that it jumps on to. Empty for a probe made of `Tap`s.
    pub extent: Vec<Range<u64>>,
}

pub struct Trap {
    pub edge: Edge,
    /// Set in one of a collection's phases.
    pub phase: Option<&'static Phase>,
    pub file_offset: u64,
    pub is_emulated: bool,
    /// From the stack pointer up to the return address. Unknown in the middle of a function.
    pub stack_depth: Option<u64>,
    pub point: Point,
    /// Of a USDT semaphore in the file; 0 for none.
    pub semaphore_offset: u64,
    pub marker: Option<&'static Marker>,
    pub(super) operands: Vec<Operand>,
}

impl Trap {
    pub(super) fn at(binary: &Binary, instruction: Instruction, point: Point) -> Option<Self> {
        Some(Self {
            edge: Edge::Entry,
            phase: None,
            file_offset: binary.code_offset(instruction.address())?,
            is_emulated: instruction.is_emulated(),
            stack_depth: None,
            point,
            semaphore_offset: 0,
            marker: None,
            operands: Vec::new(),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edge {
    Entry,
    Exit,
}

pub(super) struct Locator<'a> {
    pub binary: &'a Binary,
    pub recovered: &'a Recovered,
    pub runtime: &'static Runtime,
    pub variables: Option<&'a Variables>,
    pub wanted: &'a Wanted,
}

impl Locator<'_> {
    /// One for each version of the function.
    pub fn locate(&self, probe: Probe) -> Vec<Located> {
        let starts = |function| self.recovered.starts(self.binary, function);
        let is_redundant = probe.unless.is_some_and(|other| !starts(other).is_empty());
        if let Some(located) = self.locate_taps(probe) {
            return if is_redundant { Vec::new() } else { located };
        }
        let versions = starts(probe.function).into_iter().take(MAX_VERSIONS);
        let bodies = versions.filter_map(|start| self.binary.body(start));
        let bodies = bodies.filter(|body| !is_redundant && !self.is_left_to_stand_in(probe, body));
        bodies.map(|body| self.locate_in(probe, body)).collect()
    }

    /// Whether it jumps to a stand-in in another library, where alone its end can be seen.
    fn is_left_to_stand_in(&self, probe: Probe, body: &Body) -> bool {
        let is_stand_in = |name| {
            let mut others = self.runtime.probes.iter();
            others.any(|other| other.function == name && other.unless.is_some())
        };
        let jumps = || self.binary.tail_calls(body.addresses.start).into_iter();
        matches!(probe.role, Role::Lookup(_))
            && jumps().any(|(_, callee)| callee.start.is_none() && is_stand_in(callee.name))
    }

    pub fn locate_in(&self, probe: Probe, body: Body) -> Located {
        let address = body.addresses.start;
        let bodies = self.binary.with_tails(body);
        let mut traps = self.traps(probe.role, &bodies, None);
        if let Role::Collection(phases) = probe.role {
            for phase in phases {
                let starts = self.recovered.starts(self.binary, phase.function);
                for body in starts.into_iter().filter_map(|start| self.binary.body(start)) {
                    traps.extend(self.traps(
                        probe.role,
                        &self.binary.with_tails(body),
                        Some(phase),
                    ));
                }
            }
        }
        // Exits go in first, so that no call is seen to begin whose end can't be seen.
        traps.sort_by_key(|trap| trap.edge == Edge::Entry);
        let extent = bodies.into_iter().map(|body| body.addresses).collect();
        let method = self.recovered.method(address);
        Located { runtime: self.runtime, probe, address, method, traps, extent }
    }

    fn traps(&self, role: Role, bodies: &[Body], phase: Option<&'static Phase>) -> Vec<Trap> {
        let trap = |edge, instruction: Instruction, stack_depth| {
            let point = match edge {
                Edge::Entry => self.entry_point(role, instruction.address(), phase),
                Edge::Exit => self.exit_point(role, instruction, phase),
            }?;
            let stack_depth = Some(stack_depth);
            Some(Trap { edge, phase, stack_depth, ..Trap::at(self.binary, instruction, point)? })
        };
        let (entry, stack_depth) = bodies[0].entry(&arguments(role));
        let exits = (bodies.iter())
            .flat_map(|body| body.returns().chain(self.binary.exits_returning_first_argument(body)))
            .filter_map(|exit| trap(Edge::Exit, exit, 0));
        trap(Edge::Entry, entry, stack_depth).into_iter().chain(exits).collect()
    }

    fn entry_point(&self, role: Role, address: u64, phase: Option<&Phase>) -> Option<Point> {
        let with_stack = Point { flags: Point::COPY_STACK, ..Point::EMPTY };
        Some(match role {
            Role::Allocation(allocation) => {
                let follows = self.follows(allocation.block);
                let min_size = match (allocation.path, allocation.block) {
                    (Path::Rounded { from_bytes }, _) => self.wanted.min_size.max(from_bytes),
                    // Even a small request lets go of the old block.
                    (_, Block::Replacing(_)) if follows => 0,
                    _ => self.wanted.min_size,
                };
                let keeps = follows && allocation.block == Block::Stored;
                let flags = with_stack.flags
                    | if keeps { Point::KEEP_RESULT_ADDRESS } else { 0 }
                    | if allocation.is_narrow { Point::NARROW_SIZE } else { 0 };
                Point {
                    min_size,
                    flags,
                    size: allocation.size,
                    count: allocation.count,
                    ..with_stack
                }
            }
            Role::Free(_) => self.wanted.frees.then_some(Point::EMPTY)?,
            Role::Collection(_) if phase.is_some() => Point { flags: Point::RARE, ..Point::EMPTY },
            Role::Collection(_) => {
                let peeks = peeks(address, self.variables.iter().flat_map(|v| &v.allocated));
                Point { flags: Point::COPY_STACK | Point::RARE, peeks, ..Point::EMPTY }
            }
            Role::Lookup(Key::Library(text) | Key::Symbol { name: text, .. }) => {
                Point { text, ..with_stack }
            }
            Role::Lookup(_) => with_stack,
            Role::Pauses(_) | Role::Refill(_) => return None,
        })
    }

    fn exit_point(&self, role: Role, exit: Instruction, phase: Option<&Phase>) -> Option<Point> {
        match role {
            Role::Allocation(allocation) => {
                let flags = if allocation.block == Block::Stored { Point::LOAD_RESULT } else { 0 };
                let base = if exit.flow() == Flow::Return {
                    Register::RESULT
                } else {
                    Register::ARGUMENTS[0]
                };
                let mut peeks = [Peek::NONE; PEEKS];
                peeks[0] = Peek { base, ..Peek::NONE };
                self.follows(allocation.block).then_some(Point { flags, peeks, ..Point::EMPTY })
            }
            Role::Free(_) | Role::Pauses(_) | Role::Refill(_) => None,
            Role::Collection(_) => {
                let variables = self.variables.iter().filter(|_| phase.is_none());
                let peeks =
                    peeks(exit.address(), variables.flat_map(|v| v.heap.iter().chain(&v.free)));
                Some(Point { flags: Point::RARE, peeks, ..Point::EMPTY })
            }
            Role::Lookup(_) => Some(Point::EMPTY),
        }
    }

    fn follows(&self, block: Block) -> bool {
        self.wanted.frees && block != Block::Unfollowed
    }
}

/// The registers that must still hold the caller's values when the entry trap fires.
fn arguments(role: Role) -> Vec<Register> {
    match role {
        Role::Allocation(allocation) => {
            vec![allocation.size, allocation.count, Register::ARGUMENTS[0]]
        }
        Role::Free(register) | Role::Lookup(Key::Address(register) | Key::Library(register)) => {
            vec![register]
        }
        Role::Lookup(Key::Symbol { handle, name }) => vec![handle, name],
        Role::Collection(_) | Role::Pauses(_) | Role::Refill(_) | Role::Lookup(Key::None) => {
            Vec::new()
        }
    }
}

/// Relative to the trap, so that they hold wherever the binary is loaded.
fn peeks<'a>(trap_address: u64, terms: impl Iterator<Item = &'a Term>) -> [Peek; PEEKS] {
    let mut peeks = [Peek::NONE; PEEKS];
    for (peek, term) in peeks.iter_mut().zip(terms) {
        *peek = Peek::word_at(Register::RIP, term.address.wrapping_sub(trap_address) as i32);
    }
    peeks
}
