//! Functions as instructions. A probe in the middle of an instruction corrupts the target, so
//! every probe address comes from a [`Body`], and a body exists only where decoding from a known
//! function start ends exactly at the function's end and every branch lands on an instruction.

use std::{collections::BTreeSet, ops::Range};

use gcprobe_ebpf::Register;

use super::{
    Binary,
    arch::{self, Destination, Flow, Instruction, Term},
};

const MAX_FUNCTION_BYTES: u64 = 1 << 20;
/// How many functions and cold parts are followed through jumps.
const MAX_BODIES: usize = 12;
/// How many instructions are looked at for a cheap one.
const MAX_PROLOGUE: usize = 32;

pub struct Body {
    pub addresses: Range<u64>,
    pub instructions: Vec<Instruction>,
}

#[derive(Clone, Copy)]
pub struct Callee<'a> {
    pub name: &'a str,
    /// `None` for a function that the loader binds.
    pub start: Option<u64>,
}

impl Body {
    /// The cheapest instruction that runs exactly once a call while `arguments` still hold,
    /// and how far the stack has grown there since the call. If none may be probed, it
    /// is the first, whose `refusal` says why.
    pub fn entry(&self, arguments: &[Register]) -> (Instruction, u64) {
        let (mut depth, code) = (0, &self.instructions[self.stack_check(arguments)..]);
        let mut stepped = None;
        for instruction in code.iter().take(MAX_PROLOGUE) {
            if self.is_rejoined(instruction) {
                break;
            }
            if instruction.refusal().is_none() {
                if instruction.is_emulated() {
                    return (*instruction, depth);
                }
                stepped.get_or_insert((*instruction, depth));
            }
            match instruction.stack_growth_keeping(arguments) {
                Some(growth) if instruction.flow() == Flow::Next => depth += growth,
                _ => break,
            }
        }
        stepped.unwrap_or((code[0], 0))
    }

    /// The same for the first branch, if it will do. Emulating a push writes to the stack, which
    /// makes its trap a tenth dearer.
    pub fn entry_branch(&self, arguments: &[Register]) -> Option<(Instruction, u64)> {
        let (mut depth, code) = (0, &self.instructions[self.stack_check(arguments)..]);
        for instruction in code.iter().take(MAX_PROLOGUE).take_while(|it| !self.is_rejoined(it)) {
            if instruction.flow() != Flow::Next {
                let will_do = instruction.is_emulated() && instruction.refusal().is_none();
                return will_do.then_some((*instruction, depth));
            }
            let spare = arch::SPARE_FRAME_REGISTER;
            if !instruction.moves_to(spare) || arguments.contains(&spare) {
                depth += instruction.stack_growth_keeping(arguments)?;
            }
        }
        None
    }

    /// An emulated instruction that runs just after this one, and only then, while `registers` still hold.
    pub fn emulated_after(
        &self,
        first: Instruction,
        registers: &[Register],
    ) -> Option<Instruction> {
        let code = &self.instructions
            [self.instructions.partition_point(|it| it.end() <= first.address())..];
        let runs_on = |[before, it]: &&[Instruction; 2]| {
            before.flow() == Flow::Next
                && before.stack_growth_keeping(registers) == Some(0)
                && !self.is_rejoined(it)
        };
        let mut straight =
            code.array_windows().take(MAX_PROLOGUE).take_while(runs_on).map(|[_, it]| *it);
        straight.find(|it| it.is_emulated() && it.refusal().is_none())
    }

    fn is_rejoined(&self, instruction: &Instruction) -> bool {
        instruction.address() != self.addresses.start
            && self.branch_targets().any(|target| target == instruction.address())
    }

    /// How many instructions at the start check for room on a stack that can grow. When there is
    /// none, they branch to code that makes some and begins the call again.
    fn stack_check(&self, arguments: &[Register]) -> usize {
        let again = Flow::Jump(Destination::Address(self.addresses.start));
        let restarts = |target| {
            let code = self.instructions.iter().skip_while(|it| it.address() != target);
            let mut flows = code.map(Instruction::flow).filter(|&flow| flow != Flow::Next);
            matches!(flows.next(), Some(Flow::Call(_))) && flows.next() == Some(again)
        };
        let mut length = 0;
        for (count, instruction) in (1..).zip(&self.instructions) {
            match instruction.flow() {
                Flow::Branch(target) if restarts(target) => length = count,
                Flow::Next if instruction.stack_growth_keeping(arguments) == Some(0) => {}
                _ => break,
            }
        }
        length.min(self.instructions.len() - 1)
    }

    pub fn branch_targets(&self) -> impl Iterator<Item = u64> {
        self.instructions.iter().filter_map(|instruction| match instruction.flow() {
            Flow::Branch(target) | Flow::Jump(Destination::Address(target)) => Some(target),
            _ => None,
        })
    }

    pub fn returns(&self) -> impl Iterator<Item = Instruction> {
        self.instructions.iter().copied().filter(|instruction| instruction.flow() == Flow::Return)
    }
}

impl Binary {
    /// The function around an address, by its unwind entry or else by its own symbol.
    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        let symbol = || {
            self.symbols.covering(address).filter(|symbol| symbol.is_code && !symbol.is_separate)
        };
        self.frames.function(address).or_else(|| Some(symbol()?.addresses))
    }

    /// `None` unless a function starts at `start` and decodes cleanly.
    pub fn body(&self, start: u64) -> Option<Body> {
        self.decode(self.function(start).filter(|function| function.start == start)?)
    }

    pub(super) fn decode(&self, addresses: Range<u64>) -> Option<Body> {
        let start = addresses.start;
        self.code_offset(start).filter(|_| addresses.end - start <= MAX_FUNCTION_BYTES)?;
        let instructions: Vec<_> = arch::decode(&self.bytes(addresses.clone())?, start).collect();
        let body = Body { addresses, instructions };
        let starts_instruction = |target: u64| {
            let index = body.instructions.partition_point(|it| it.end() <= target);
            !body.addresses.contains(&target)
                || body.instructions.get(index).is_some_and(|it| it.can_be_entered_at(target))
        };
        let is_whole = body.instructions.last()?.end() == body.addresses.end;
        (is_whole && body.branch_targets().all(starts_instruction)).then_some(body)
    }

    /// A function with its cold parts and the functions that it ends in by tail jumps.
    pub fn with_tails(&self, first: Body) -> Vec<Body> {
        let mut bodies = vec![first];
        let mut next = 0;
        while let Some(body) = bodies.get(next) {
            let targets: Vec<u64> = (body.instructions.iter())
                .filter_map(|instruction| match instruction.flow() {
                    Flow::Branch(target) => Some(Destination::Address(target)),
                    Flow::Jump(destination) => Some(destination),
                    _ => None,
                })
                .filter(|to| !matches!(to, Destination::Address(at) if body.addresses.contains(at)))
                .filter(|&to| !self.returns_first_argument(to))
                .filter_map(|destination| self.resolve(destination))
                .collect();
            for target in targets {
                let is_new = !bodies.iter().any(|body| body.addresses.contains(&target));
                if is_new && bodies.len() < MAX_BODIES {
                    bodies.extend(match self.function(target) {
                        Some(function) => self.body(function.start),
                        None => self.bare_body(target),
                    });
                }
            }
            next += 1;
        }
        bodies
    }

    /// The function that this one jumps to, when it does nothing else but arrange the arguments.
    pub fn forwards_to(&self, function: u64) -> Option<u64> {
        let mut flows = self.body(function)?.instructions.into_iter().map(|it| it.flow());
        match flows.find(|&flow| flow != Flow::Next)? {
            Flow::Jump(destination) => self.resolve(destination).filter(|&to| to != function),
            _ => None,
        }
    }

    /// The functions of this file that a body calls or jumps to, once for each time.
    pub fn callees<'a>(&'a self, body: &'a Body) -> impl Iterator<Item = u64> + 'a {
        (body.instructions.iter())
            .filter_map(|instruction| match instruction.flow() {
                Flow::Call(destination) | Flow::Jump(destination) => self.resolve(destination),
                _ => None,
            })
            .filter(|target| !body.addresses.contains(target))
    }

    /// Where the call before `return_address` went, if it was a direct one.
    pub fn callee(&self, return_address: u64) -> Option<Callee<'_>> {
        arch::CALL_LENGTHS.into_iter().find_map(|length| {
            let start = return_address.checked_sub(length)?;
            let call = arch::decode(&self.bytes(start..return_address)?, start).next()?;
            match call.flow() {
                Flow::Call(destination) if call.end() == return_address => {
                    self.callee_at(destination)
                }
                _ => None,
            }
        })
    }

    pub fn follows_indirect_call(&self, address: u64) -> bool {
        let function = self.function(address.wrapping_sub(1));
        function.and_then(|function| self.body(function.start)).is_some_and(|body| {
            let is_it = |call: &Instruction| call.end() == address;
            let call = body.instructions.into_iter().find(is_it);
            call.is_some_and(|call| {
                matches!(call.flow(), Flow::Call(Destination::Slot(_) | Destination::Unknown))
            })
        })
    }

    /// The jumps by which a function passes its call on, each with its own address.
    pub fn tail_calls(&self, function: u64) -> Vec<(u64, Callee<'_>)> {
        let Some(body) = self.body(function) else { return Vec::new() };
        (body.instructions.iter())
            .filter_map(|instruction| match instruction.flow() {
                Flow::Jump(to) => Some((instruction.address(), self.callee_at(to)?)),
                _ => None,
            })
            .filter(|(_, callee)| callee.start != Some(function))
            .collect()
    }

    /// Where a body ends in one of the string functions that return their first argument, as
    /// `calloc` does in `memset`. Their own `ret`s are too hot to probe, and chosen at load time.
    pub fn exits_returning_first_argument<'a>(
        &'a self,
        body: &'a Body,
    ) -> impl Iterator<Item = Instruction> + 'a {
        body.instructions.iter().copied().filter(|instruction| match instruction.flow() {
            Flow::Jump(to) if !matches!(to, Destination::Address(at) if body.addresses.contains(&at)) => {
                self.returns_first_argument(to)
            }
            _ => false,
        })
    }

    fn returns_first_argument(&self, function: Destination) -> bool {
        self.callee_at(function)
            .is_some_and(|it| ["memset", "memcpy", "memmove"].contains(&it.name))
    }

    fn callee_at(&self, destination: Destination) -> Option<Callee<'_>> {
        if let Some(name) = self.import_name(destination) {
            return Some(Callee { name, start: None });
        }
        let start = self.resolve(destination)?;
        let symbol =
            self.symbols.covering(start).filter(|symbol| symbol.addresses.start == start)?;
        Some(Callee { name: symbol.name, start: Some(start) })
    }

    /// The variables whose sum a trivial getter returns.
    pub fn getter(&self, name: &str) -> Option<Vec<Term>> {
        let body = self.body(self.symbols.matching(name).next()?.addresses.start)?;
        arch::read_getter(&body.instructions, |slot| self.variable_behind(slot))
    }

    /// The variables of that many bytes that code counts up.
    pub fn incremented_variables(&self, code: &[Instruction], bytes: usize) -> BTreeSet<u64> {
        arch::incremented_variables(code, bytes, |slot| self.variable_behind(slot))
    }

    /// The address in this file that a GOT slot will hold; `None` for any other address.
    pub fn variable_behind(&self, slot: u64) -> Option<u64> {
        let is_named = self.symbols.import_at(slot).is_some();
        if is_named {
            self.resolve(Destination::Slot(slot))
        } else {
            self.own_slots.get(&slot).copied()
        }
    }

    /// Where a call or jump leads in this file, looking through the PLT and the GOT.
    pub fn resolve(&self, destination: Destination) -> Option<u64> {
        match (self.import_name(destination), destination) {
            (Some(name), _) => {
                let symbol = self.symbols.matching(name).find(|symbol| !symbol.is_resolver)?;
                Some(symbol.addresses.start)
            }
            (None, Destination::Address(address)) => Some(address),
            (None, _) => None,
        }
    }

    fn import_name(&self, destination: Destination) -> Option<&str> {
        match destination {
            Destination::Slot(slot) => self.symbols.import_at(slot),
            Destination::Address(stub) => {
                let bytes = self.bytes_from(stub, arch::STUB_BYTES)?;
                self.symbols.import_at(arch::stub_slot(&bytes, stub)?)
            }
            Destination::Unknown => None,
        }
    }
}
