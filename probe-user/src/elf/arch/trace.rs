//! Follows values through a stretch of code without running it. That shows where a function finds
//! the fields that it uses, which is how a binary without debug information describes its structures.

use gcprobe_ebpf::Register;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    CALL_BYTES, Destination, Flow, Instruction, LONGEST_INSTRUCTION_BYTES, TracedWord, decode,
};
use crate::elf::Binary;

const MAX_STEPS: usize = 300;
pub(super) const WORD: i64 = 8;

/// A value: start at `origin`, for each hop add it and load, and then add `offset`.
#[derive(Clone, Debug, PartialEq)]
pub struct Path {
    pub origin: Origin,
    pub hops: Vec<i64>,
    pub offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// What it held where the trace began.
    Register(Register),
    /// Where the file is loaded.
    File,
    Zero,
    /// The result of that step of the trace.
    Unknown(usize),
}

impl Path {
    pub fn at(origin: Origin) -> Self {
        Self { origin, hops: Vec::new(), offset: 0 }
    }

    pub fn plus(self, offset: i64) -> Self {
        Self { offset: self.offset.wrapping_add(offset), ..self }
    }

    /// The word at that offset from this address.
    pub fn field(mut self, offset: i64) -> Self {
        self.hops.push(std::mem::take(&mut self.offset).wrapping_add(offset));
        self
    }

    pub fn value(&self, origin: u64, load: impl Fn(u64) -> Option<u64>) -> Option<u64> {
        let end = self.hops.iter().try_fold(origin, |at, &hop| load(at.wrapping_add_signed(hop)));
        Some(end?.wrapping_add_signed(self.offset))
    }

    pub fn is_on_stack(&self) -> bool {
        self.origin == Origin::Register(Register::SP) && self.hops.is_empty()
    }
}

/// One way through a function, up to its `ret`. A branch is taken only when it comes round again,
/// since compilers put the usual case first. Calls are stepped over, except those of plain getters.
#[derive(Default)]
pub struct Trace {
    /// Each value that was moved from memory, with its size in bytes.
    pub loads: Vec<(Path, usize)>,
    /// Each word that was moved to memory, after its address.
    pub stores: Vec<(Path, Path)>,
    pub has_returned: bool,
    pub(super) words: FxHashMap<TracedWord, Path>,
    steps: usize,
}

impl Trace {
    pub fn of(binary: &Binary, start: u64) -> Self {
        let mut trace = Self::default();
        trace.has_returned = trace.run(binary, start).is_some();
        trace
    }

    fn run(&mut self, binary: &Binary, mut address: u64) -> Option<()> {
        let mut branches = FxHashSet::default();
        while self.steps < MAX_STEPS {
            self.steps += 1;
            let bytes = binary.bytes_from(address, LONGEST_INSTRUCTION_BYTES as u64)?;
            let instruction = decode(&bytes, address).next().filter(|it| !it.is_halt())?;
            address = instruction.end();
            match instruction.flow() {
                Flow::Return => return Some(()),
                Flow::Jump(destination) => address = binary.resolve(destination)?,
                Flow::Branch(target) if !branches.insert(address) => address = target,
                Flow::Branch(_) => {}
                Flow::Call(destination) => self.call(binary, destination)?,
                Flow::Next => self.step(binary, &instruction),
            }
        }
        None
    }

    fn call(&mut self, binary: &Binary, destination: Destination) -> Option<()> {
        let is_getter = |&start: &u64| {
            let is_plain = |it: &Instruction| matches!(it.flow(), Flow::Next | Flow::Return);
            binary.body(start).is_some_and(|body| body.instructions.iter().all(is_plain))
        };
        if let Some(getter) = binary.resolve(destination).filter(is_getter) {
            self.move_stack(-i64::from(CALL_BYTES));
            self.run(binary, getter)?;
            self.move_stack(CALL_BYTES.into());
            return Some(());
        }
        self.forget_scratch();
        Some(())
    }

    pub(super) fn load(&mut self, address: Path) -> Path {
        let spill = self.stores.iter().rfind(|(to, _)| to.is_on_stack() && *to == address);
        let value = spill.map_or_else(|| address.field(0), |(_, value)| value.clone());
        self.loads.push((value.clone(), WORD as usize));
        value
    }

    pub(super) fn unknown(&self) -> Path {
        Path::at(Origin::Unknown(self.steps))
    }
}
