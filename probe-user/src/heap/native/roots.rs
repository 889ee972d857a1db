//! Where pointers into the heap may be kept outside it.

use std::ops::Range;

use super::threads::Thread;
use crate::{
    elf::{arch::THREAD_LOCALS_ARE_ABOVE, demangle},
    heap::{
        images::{Image, Images},
        language::Variable,
        memory::PAGE,
        regions::Ranges,
    },
};

/// A function that calls no other may use this much below the stack pointer.
const RED_ZONE: u64 = 128;
/// A thread's own variables lie beside its descriptor, and are taken to end within this.
const THREAD_LOCAL_BYTES: u64 = 16 << 10;

/// A block that several roots reach counts for the first rank, and within it for the nearest root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Rank {
    /// A language's variables by name, and then what its runtime keeps.
    Global,
    Local,
    Runtime,
    Program,
    Library,
    Thread,
    Uncollectable,
    Anonymous,
    /// What a thread's earlier calls left behind.
    Stale,
    /// Blocks that were allocated, freed or written to during the reading.
    Moving,
    /// What a collector has yet to free.
    Garbage,
}

impl Rank {
    pub const ALL: [Self; 11] = [
        Self::Global,
        Self::Local,
        Self::Runtime,
        Self::Program,
        Self::Library,
        Self::Thread,
        Self::Uncollectable,
        Self::Anonymous,
        Self::Stale,
        Self::Moving,
        Self::Garbage,
    ];

    /// For the holder of all in this rank that has no name of its own.
    pub fn name(self) -> String {
        let name = match self {
            Self::Global => "other globals",
            Self::Local => "other locals",
            Self::Runtime => "the runtime",
            Self::Garbage => "garbage",
            Self::Program => "other variables",
            Self::Library => "other variables of libraries",
            Self::Thread => "other threads",
            Self::Uncollectable => "uncollectable objects",
            Self::Anonymous => "anonymous memory",
            Self::Stale => "registers, or stale words on a stack",
            Self::Moving => "blocks that changed during the reading",
        };
        format!("({name})")
    }
}

pub struct Root<'a> {
    pub rank: Rank,
    pub name: Name<'a>,
    pub ranges: Vec<Range<u64>>,
    pub registers: Vec<u64>,
    pub has_path: bool,
    /// The collector does not look at it.
    pub is_opaque: bool,
}

pub enum Name<'a> {
    Fixed(String),
    /// Each of its variables is a holder.
    Variables(&'a Image),
}

impl<'a> Root<'a> {
    pub fn new(rank: Rank, name: Name<'a>, ranges: Vec<Range<u64>>) -> Self {
        Self { rank, name, ranges, registers: Vec::new(), has_path: true, is_opaque: false }
    }

    pub fn of(rank: Rank, Variable { name, pointers, ranges }: Variable) -> Self {
        Self { registers: pointers, ..Self::new(rank, Name::Fixed(name), ranges) }
    }

    pub fn forget_name(&mut self) {
        self.name = Name::Fixed(self.rank.name());
    }

    pub fn of_epoll(data: Vec<u64>) -> Self {
        let name = Name::Fixed("(data of epoll events)".into());
        Self { registers: data, ..Self::new(Rank::Anonymous, name, Vec::new()) }
    }
}

/// The name of the variable at an address, and where it ends if it has a symbol.
pub fn variable_at(image: &Image, address: u64) -> (String, Option<u64>) {
    let (binary, own) = (&image.module.binary, address.wrapping_sub(image.bias));
    let Some(symbol) = binary.symbols.covering(own).filter(|it| it.addresses.contains(&own)) else {
        return (format!("{}+{own:#x}", binary.file_name()), None);
    };
    let name = demangle(symbol.name);
    let name = if binary.is_program { name } else { format!("{name} ({})", binary.file_name()) };
    (name, Some(symbol.addresses.end.wrapping_add(image.bias)))
}

/// All private, writable memory that is no allocator's `own`, each part under the best name for it.
pub fn roots<'a>(
    images: &'a Images,
    threads: &[Thread],
    mappings: &[Range<u64>],
    own: &Ranges,
) -> Vec<Root<'a>> {
    let mut roots = Vec::new();
    for image in &images.0 {
        let rank = if image.module.binary.is_program { Rank::Program } else { Rank::Library };
        roots.push(Root::new(rank, Name::Variables(image), image.variables.without(own).to_vec()));
    }
    let mapping_around = |address: u64| {
        let place = mappings.partition_point(|it| it.end <= address);
        mappings.get(place).filter(|it| it.start <= address).cloned()
    };
    let mut stale = Vec::new();
    for thread in threads {
        let descriptor = thread.descriptor.and_then(|at| Some((at, mapping_around(at)?)));
        // Any other thread has its descriptor and its own variables at the top of its stack.
        let around_descriptor = descriptor.map(|(at, mapping)| {
            let below =
                if thread.main_stack.is_some() { at.saturating_sub(THREAD_LOCAL_BYTES) } else { 0 };
            let above = if THREAD_LOCALS_ARE_ABOVE { THREAD_LOCAL_BYTES } else { PAGE / 2 };
            mapping.start.max(below)..mapping.end.min((at + above).next_multiple_of(PAGE))
        });
        let (stack, locals) = match thread.main_stack {
            Some(end) => (mapping_around(end), around_descriptor),
            None => (around_descriptor, None),
        };
        let mut stack = stack.unwrap_or_default();
        if let Some(pointer) = thread.stack_pointer.filter(|it| stack.contains(it)) {
            let top = pointer.saturating_sub(RED_ZONE).max(stack.start);
            stale.extend(own.gaps_in(stack.start..top));
            stack.start = top;
        }
        let ranges = [stack].into_iter().chain(locals).flat_map(|it| own.gaps_in(it)).collect();
        let name = Name::Fixed(format!("stack of thread {} ({})", thread.id, thread.name));
        roots.push(Root {
            registers: thread.registers.clone(),
            ..Root::new(Rank::Thread, name, ranges)
        });
    }
    roots.push(Root::new(Rank::Stale, Name::Fixed(Rank::Stale.name()), stale));

    let named = roots.iter().flat_map(|root| &root.ranges).chain(own.iter()).cloned().collect();
    let rest = Ranges::from_iter(mappings.iter().cloned()).without(&named);
    roots.push(Root::new(Rank::Anonymous, Name::Fixed(Rank::Anonymous.name()), rest.to_vec()));
    roots
}
