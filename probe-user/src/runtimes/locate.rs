//! Turns a runtime's probes into the instructions to trap in one binary.
//!
//! A function's end is seen at its `ret`s, never by a return probe: that replaces the return
//! address, which breaks `dlsym`, `dlopen`, exceptions and runtimes that walk their own stacks.

use gcprobe_ebpf::{PEEKS, Peek, Point, Register};

use super::{
    Allocation, Block, Edge, Inside, Key, Located, Path, Probe, ProbeOptions, Role, Runtime, Trap,
    locate_hooks::HookLocator, recover::Recovered,
};
use crate::elf::{
    Binary, Body, Rule, Slot,
    arch::{CALL_BYTES, Flow, Instruction},
};

/// Of one function: more than any library has.
const MAX_VERSIONS: usize = 64;

pub(super) struct Locator<'a> {
    pub binary: &'a Binary,
    pub recovered: &'a Recovered,
    pub runtime: &'static Runtime,

    pub wanted: &'a ProbeOptions,
}

impl Locator<'_> {
    /// One for each version of the function.
    pub fn locate(&self, probe: Probe) -> Vec<Located> {
        let starts = |function| self.recovered.starts(self.binary, function);
        if probe.unless.is_some_and(|other| !starts(other).is_empty()) {
            return Vec::new();
        }
        if matches!(probe.role, Role::Pauses(_) | Role::Refill(_)) {
            let hooks = HookLocator { binary: self.binary, recovered: self.recovered };
            return hooks.locate(self.runtime, probe).into_iter().collect();
        }
        if let Role::Inlined(allocator) = probe.role {
            return self.locate_copies(probe, allocator);
        }
        let versions = match probe.inside.and_then(|inside| inside.saying) {
            Some(text) => {
                let strings = self.binary.find_text(text).into_iter().take(MAX_VERSIONS);
                strings.flat_map(|string| self.binary.users_of(&string)).collect()
            }
            None => starts(probe.function),
        };
        let bodies = versions.into_iter().take(MAX_VERSIONS).filter_map(|it| self.binary.body(it));
        if let (Some(inside), Role::Allocation(allocation)) = (probe.inside, probe.role) {
            return bodies
                .filter_map(|it| self.locate_inside(probe, allocation, inside, it))
                .collect();
        }
        let bodies = bodies.filter(|body| !self.is_left_to_stand_in(probe, body));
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
        self.locate_keeping(probe, body, &arguments(probe.role))
    }

    /// At its entry trap, `arguments` still hold the caller's values.
    pub fn locate_keeping(&self, probe: Probe, body: Body, arguments: &[Register]) -> Located {
        let address = body.addresses.start;
        let bodies = self.binary.with_tails(body);
        let body = &bodies[0];
        let seeks_branch =
            self.wanted.prefers_branches && matches!(probe.role, Role::Allocation(_));
        let branch = seeks_branch.then(|| body.entry_branch(arguments)).flatten();
        let (entry, stack_depth) = branch.unwrap_or_else(|| body.entry(arguments));
        let (traps, refusal) = self.traps(probe, (entry, Some(stack_depth)), &bodies);
        let extent = bodies.into_iter().map(|body| body.addresses).collect();
        let method = self.recovered.method(address);
        Located { runtime: self.runtime, probe, address, method, traps, refusal, extent }
    }

    fn locate_inside(
        &self,
        probe: Probe,
        allocation: Allocation,
        inside: Inside,
        body: Body,
    ) -> Option<Located> {
        let bodies =
            if inside.saying.is_some() { vec![body] } else { self.binary.with_tails(body) };
        let (instruction, size) =
            bodies.iter().find_map(|it| inside.landmark.find(self.binary, it))?;
        let address = instruction.address();
        // A block is followed only where its request can be paired with the function's end.
        let stack_depth = match self.binary.frames.rule(address) {
            Some(Rule::Caller { cfa: Slot::Sum(0, bytes @ CALL_BYTES..), .. }) => {
                Some((bytes - CALL_BYTES) as u64)
            }
            _ => None,
        };
        let block = stack_depth.map_or(Block::Unfollowed, |_| allocation.block);
        let role = Role::Allocation(Allocation { size, block, ..allocation });
        let probe = Probe { role, ..probe };
        let (traps, refusal) = self.traps(probe, (instruction, stack_depth), &bodies);
        // The rest of a slow path's function is also run for other requests.
        let own = bodies.into_iter().filter(|_| allocation.path == Path::Entry);
        let (extent, method) = (own.map(|it| it.addresses).collect(), inside.landmark.method());
        Some(Located { runtime: self.runtime, probe, address, method, traps, refusal, extent })
    }

    /// All, or none and the reason: a call whose end is not seen would be mistimed, or its block lost.
    fn traps(
        &self,
        probe: Probe,
        (entry, stack_depth): (Instruction, Option<u64>),
        bodies: &[Body],
    ) -> (Vec<Trap>, Option<String>) {
        let exits = (bodies.iter())
            .flat_map(|body| body.returns().chain(self.binary.exits_returning_first_argument(body)))
            .map(|exit| (Edge::Exit, exit, Some(0)));
        let mut traps = Vec::new();
        // Exits go in first, so that no call is seen to begin whose end can't be seen.
        for (edge, instruction, stack_depth) in exits.chain([(Edge::Entry, entry, stack_depth)]) {
            let (point, verb) = match edge {
                Edge::Entry => (self.entry_point(probe.role), "begins"),
                Edge::Exit => (self.exit_point(probe.role, instruction), "ends"),
            };
            let Some(point) = point else { continue };
            if let Some(what) = instruction.refusal() {
                let (function, file) = (probe.function, self.binary.file_name());
                let why = format!("{function} in {file} can't be probed: it {verb} with {what}");
                return (Vec::new(), Some(why));
            }
            let trap = Trap::at(self.binary, instruction, point);
            traps.extend(trap.map(|trap| Trap { edge, stack_depth, ..trap }));
        }
        (traps, None)
    }

    fn entry_point(&self, role: Role) -> Option<Point> {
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
            Role::Lookup(Key::Library(text) | Key::Symbol { name: text, .. }) => {
                Point { text, ..with_stack }
            }
            Role::Lookup(_) => with_stack,
            Role::Stall => Point::EMPTY,
            Role::Pauses(_) | Role::Refill(_) | Role::Inlined(_) => return None,
        })
    }

    fn exit_point(&self, role: Role, exit: Instruction) -> Option<Point> {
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
            Role::Free(_) | Role::Pauses(_) | Role::Refill(_) | Role::Inlined(_) => None,
            Role::Lookup(_) | Role::Stall => Some(Point::EMPTY),
        }
    }

    fn follows(&self, block: Block) -> bool {
        self.wanted.frees && !matches!(block, Block::Unfollowed | Block::Sampled)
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
        Role::Pauses(_) | Role::Refill(_) | Role::Stall | Role::Lookup(Key::None) => Vec::new(),
        Role::Inlined(_) => Vec::new(),
    }
}
