//! Go's spans: which object a new one hands out first, and whether the collector has kept that.
//!
//! Each cycle sweeps each span once, and leaves the marks of what survived as its `allocBits`.

use gcprobe_ebpf::Register;

use super::{
    LARGE, REFILL, SECOND, body_of,
    heap::{PAGE_BYTES, cycle_counter, size_class},
};
use crate::{
    elf::{
        Binary,
        arch::{
            Flow, Instruction,
            field::Access,
            trace::{Origin, Path},
        },
    },
    runtimes::{
        Contents, HookHit, Object, ObjectReader, Place, Sight,
        lifetimes::{resident_word, resident_words},
    },
    target::{Pages, Process},
};

const TAKE_SPAN: &str = "runtime.(*mcentral).cacheSpan";
/// How many instructions after that call the span's fields are used.
const NEARBY: usize = 24;

// The offsets in a span that all versions share.
const START: i64 = 24;
const PAGES: i64 = 32;
const FREE_INDEX: i64 = 48;
const IN_USE: u8 = 1;
const MOST_SPAN_WORDS: usize = 16;

/// The offsets in a span that differ between versions.
#[derive(Clone, Copy)]
pub struct Layout {
    /// Since 1.22 `freeindex` and `nelems` have 16 bits each.
    is_narrow: bool,
    /// `sweepgen`. The next word begins with `allocCount`, `spanclass` and `state`.
    generation: i64,
    /// `work.cycles`, in the file's terms.
    cycles: u64,
}

/// A span as a thread takes it.
pub struct NewSpan {
    class: u8,
    pub object_bytes: u64,
    pub free_objects: u64,
    /// `None` if it is beyond the 64 that the span has at hand.
    first_free: Option<u64>,
}

impl Layout {
    /// With an instruction of `refill` at which the new span is the result of the call before.
    pub fn find(binary: &Binary) -> Option<(Self, Instruction)> {
        let take = binary.symbols.matching(TAKE_SPAN).next()?.addresses.start;
        let code = body_of(binary, REFILL)?.instructions;
        let takes = |it: &Instruction| matches!(it.flow(), Flow::Call(to) if binary.resolve(to) == Some(take));
        let after = &code[code.iter().position(takes)? + 1..];
        let after = &after[..after.len().min(NEARBY)];
        let branch = after.iter().position(|it| it.flow() != Flow::Next)?;
        let has_span = after[..branch].iter().all(|it| !it.overwrites(Register::RESULT));

        let mut fields = after.iter().filter_map(Instruction::field_use);
        let generation = fields.find(|it| (it.access, it.bytes) == (Access::Store, 4))?.offset;
        let is_used = |offset: i64| after.iter().any(|it| it.uses_offset(offset as u64));
        let is_narrow = is_used(FREE_INDEX + 2);
        let fits = [88, 96].contains(&generation)
            && is_used(generation + 8)
            && is_narrow != is_used(FREE_INDEX + 8);
        let layout = Self { is_narrow, generation, cycles: cycle_counter(binary)? };
        (fits && has_span && after[branch].is_emulated()).then_some((layout, after[branch]))
    }

    /// `allocCache`. `allocBits` is the next word.
    fn cache(&self) -> i64 {
        FREE_INDEX + if self.is_narrow { 8 } else { 16 }
    }

    /// A large object's span has no use for the cache, so its pages are read instead.
    fn place(&self, instruction: Instruction, is_large: bool) -> Place {
        let fields = [self.generation + 8, FREE_INDEX, if is_large { PAGES } else { self.cache() }];
        let fields = fields.map(|it| Path::at(Origin::Register(Register::RESULT)).field(it));
        let cycles = Path::at(Origin::File).field(self.cycles as i64);
        Place { instruction, values: fields.into_iter().chain([cycles]).collect() }
    }

    /// `None` unless the hit's values describe a span in use.
    pub fn span_at(&self, hit: &HookHit) -> Option<NewSpan> {
        let [counts, indices, cache, ..] = hit.values;
        let [.., class, state] = (counts as u32).to_le_bytes();
        (state == IN_USE).then_some(())?;
        if class >> 1 == 0 {
            let object_bytes = cache.checked_mul(PAGE_BYTES)?;
            return Some(NewSpan { class, object_bytes, free_objects: 1, first_free: Some(0) });
        }
        let (object_bytes, most) = size_class(class)?;
        let objects = if self.is_narrow { indices >> 16 & 0xffff } else { most }.min(most);
        let first = (indices & 0xffff) + u64::from(cache.trailing_zeros());
        Some(NewSpan {
            class,
            object_bytes,
            free_objects: objects.checked_sub(counts & 0xffff)?,
            first_free: (cache != 0 && first < objects).then_some(first),
        })
    }
}

/// Where `refill` has its new span. In code of another shape only its argument, the class, is read.
pub fn refills(binary: &Binary) -> Result<Vec<Place>, &'static str> {
    if let Some((layout, instruction)) = Layout::find(binary) {
        return Ok(vec![layout.place(instruction, false)]);
    }
    let (instruction, _) =
        body_of(binary, REFILL).ok_or("it has no mcache.refill")?.entry(&[SECOND]);
    Ok(vec![Place { instruction, values: vec![Path::at(Origin::Register(SECOND))] }])
}

/// Where a large object's span is returned.
pub fn large_spans(binary: &Binary) -> Result<Vec<Place>, &'static str> {
    let ((layout, _), body) =
        Layout::find(binary).zip(body_of(binary, LARGE)).ok_or("its spans have another layout")?;
    Ok(body.returns().map(|instruction| layout.place(instruction, true)).collect())
}

pub struct Spans {
    pub layout: Layout,
    pub bias: u64,
}

impl Spans {
    fn judge(&self, object: &Object, cycles: u64, pages: &Pages) -> Option<Sight> {
        let layout = &self.layout;
        let span = &mut [0; MOST_SPAN_WORDS][..layout.generation as usize / 8 + 2];
        resident_words(pages, object.place, span)?;
        let field = |offset: i64| span[offset as usize / 8];
        let [.., class, state] = (field(layout.generation + 8) as u32).to_le_bytes();
        let gone = |is_first| Some(Sight::Judged { contents: None, is_first });
        if state != IN_USE {
            return gone(cycles <= object.collections + self.telling_collections());
        }
        // It is twice the number of the cycle that swept it, and 3 more once a thread has taken it.
        let generation = field(layout.generation) & u64::from(u32::MAX);
        let swept_in = generation.saturating_sub(3 * (generation % 2)) / 2;
        // An object that is made while a cycle marks survives that one.
        let is_first = swept_in.checked_sub(object.collections + 1)? == 0;
        if u64::from(class) != object.kind {
            return gone(is_first);
        }
        let marks = field(layout.cache() + 8).wrapping_add(object.index / 64 * 8);
        if resident_word(pages, marks)? >> (object.index % 64) & 1 == 0 {
            return gone(is_first);
        }
        let address = field(START).wrapping_add(object.index * object.bytes);
        // An object without pointers need never have been touched.
        let untouched = Contents { address, words: Default::default() };
        let contents = Contents::read(pages, address, object.bytes).or(Some(untouched));
        Some(Sight::Judged { contents, is_first })
    }
}

impl ObjectReader for Spans {
    fn at_refill(&self, hit: &HookHit) -> Option<Object> {
        let span = self.layout.span_at(hit)?;
        Some(Object {
            place: hit.registers.get(Register::RESULT)?,
            index: span.first_free?,
            kind: span.class.into(),
            bytes: span.object_bytes,
            collections: hit.values[3] & u64::from(u32::MAX),
            ..Object::default()
        })
    }

    /// A sweep's marks stay while the next cycle is marking.
    fn telling_collections(&self) -> u64 {
        2
    }

    fn collections(&self, process: &Process) -> Option<u64> {
        Some(process.word(self.layout.cycles.wrapping_add(self.bias))? & u64::from(u32::MAX))
    }

    fn look(&self, object: &Object, cycles: u64, pages: &Pages) -> Sight {
        self.judge(object, cycles, pages).unwrap_or(Sight::Unknown)
    }
}
