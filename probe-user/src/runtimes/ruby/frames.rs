//! Ruby's frames and compiled methods. The offsets that change between releases are read from the
//! code of functions that Ruby exports for profilers. YJIT keeps the same frames as the interpreter.

use std::collections::BTreeSet;

use gcprobe_ebpf::{FrameLayout, Hops, Register};

use super::{
    Misfit,
    allocator::only,
    getter,
    objects::{ARRAY, CONTENTS, Strings, TYPE_MASK, flags_if},
};
use crate::{
    elf::{
        Binary,
        arch::trace::{Origin, Path, Trace},
    },
    runtimes::{
        SourceCode,
        interpreter::{MAX_CODE_BYTES, Remote},
    },
};

/// These are the same in every release since 3.0. A context is a thread's or a fiber's state.
const VM_MAIN_RACTOR: u16 = 32;
const CONTEXT_STACK: u16 = 0;
const CONTEXT_STACK_WORDS: u16 = 8;
const CONTEXT_FRAME: u16 = 16;
/// Where exceptions unwind to, which is on the native stack.
const CONTEXT_TAG: u16 = 24;
const FRAME_POSITION: u16 = 0;
const FRAME_METHOD: u16 = 16;
const BODY_WORDS: u16 = 4;
const BODY_INSTRUCTIONS: u16 = 8;

/// The bits of an object's flags that tell its kind, and those of a compiled method.
const ISEQ: (u64, u64) = (0xf << 12 | TYPE_MASK, 7 << 12 | 0x1a);

/// An entry of a method's lines is a line, a node and the events that begin there.
const LINE_BYTES: usize = 12;
const BEGINS_STATEMENT: u32 = 1;
/// The index of those entries holds 7-bit ranks for the first positions, nine to a word, and then
/// blocks with one bit for each position.
const RANKED_POSITIONS: u64 = 54;
const RANK_WORDS: u64 = 6;
const BLOCK_POSITIONS: u64 = 512;
const BLOCK_WORDS: u64 = 10;
const BLOCK_HEAD_WORDS: u64 = 2;

/// Offsets, each named after its structure.
#[derive(Clone, Copy)]
pub struct Frames {
    strings: Strings,
    ractor_main_thread: u16,
    thread_context: u16,
    context_thread: u16,
    frame_bytes: u16,
    method_body: u16,
    body_path: u16,
    body_label: u16,
    body_lines: u16,
    body_line_count: u16,
    body_line_index: u16,
}

impl Frames {
    pub fn find(binary: &Binary, strings: Strings) -> Result<Self, Misfit> {
        let start = |name| Some(binary.symbols.matching(name).next()?.addresses.start);
        let hop = |path: &Path, index: usize| u16::try_from(*path.hops.get(index)?).ok();
        let second_hop = |name, hops| hop(&getter(binary, name, hops)?, 1);
        let first_load = |name, hops: usize| {
            let loads = Trace::of(binary, start(name)?).loads;
            let mut fields = loads.iter().filter(|(it, _)| it.origin != Origin::File);
            hop(&fields.find(|(it, _)| it.hops.len() == hops)?.0, hops - 1)
        };
        let threads = || {
            let main = second_hop("rb_thread_main", 3).filter(|&main| main >= 8)?;
            let context = first_load("rb_thread_interrupted", 1)?;
            Some((main, context, second_hop("rb_thread_current", 3)?))
        };
        let frame_bytes = || {
            let code = binary.with_tails(binary.body(start("rb_profile_frames")?)?);
            let steps =
                code.iter().flat_map(|it| &it.instructions).flat_map(|it| it.pointer_step());
            Some(only(BTreeSet::from_iter(steps.filter(|step| (40..=128).contains(step))))? as u16)
        };
        let names = || {
            let label = getter(binary, "rb_iseq_label", 2)?;
            Some((hop(&label, 0)?, hop(&label, 1)?, first_load("rb_iseq_path", 2)?))
        };
        let (ractor_main_thread, thread_context, context_thread) =
            threads().ok_or("rb_thread_main and its like do not show where its threads are")?;
        let (method_body, body_label, body_path) =
            names().ok_or("rb_iseq_label and rb_iseq_path do not show where names are")?;
        let [body_lines, body_line_count, body_line_index] = start("rb_iseq_line_no")
            .and_then(|start| line_fields(binary, start, method_body))
            .ok_or("rb_iseq_line_no does not show where lines are")?;
        Ok(Self {
            strings,
            ractor_main_thread,
            thread_context,
            context_thread,
            frame_bytes: frame_bytes().ok_or("rb_profile_frames does not show a frame's size")?,
            method_body,
            body_path,
            body_label,
            body_lines,
            body_line_count,
            body_line_index,
        })
    }

    /// From the variable that points to the virtual machine.
    pub fn layout(&self) -> FrameLayout {
        let running_context = self.ractor_main_thread - 8;
        FrameLayout {
            running_thread: Hops::new([0, VM_MAIN_RACTOR, running_context, self.context_thread]),
            // The threads are in a ring.
            first_thread: Hops::new([0, VM_MAIN_RACTOR, self.ractor_main_thread]),
            next_thread: 0,
            state: Hops::new([self.thread_context]),
            anchor: CONTEXT_TAG,
            frame: Hops::new([CONTEXT_FRAME]),
            caller: 0,
            frame_bytes: self.frame_bytes,
            block: CONTEXT_STACK,
            block_words: CONTEXT_STACK_WORDS,
            code: FRAME_METHOD,
            position: FRAME_POSITION,
            stamp: self.method_body,
            flags: 0,
            root_register: Register::NONE,
            padding: [0; 3],
        }
    }

    /// Whether the main thread of a Ruby that has started is as the layout says.
    pub fn fit(&self, vm: Remote) -> bool {
        let fits = || {
            let thread = vm.follow(VM_MAIN_RACTOR)?.follow(self.ractor_main_thread)?;
            let context = thread.follow(self.thread_context)?;
            let stack_bytes = context.word(CONTEXT_STACK_WORDS)?.checked_mul(8)?;
            let below = context.word(CONTEXT_FRAME)?.checked_sub(context.word(CONTEXT_STACK)?)?;
            let is_whole = stack_bytes.checked_sub(below)?.is_multiple_of(self.frame_bytes.into());
            Some(is_whole && context.word(self.context_thread)? == thread.1)
        };
        fits() == Some(true)
    }

    pub fn method(&self, iseq: Remote, stamp: u64) -> Option<SourceCode> {
        iseq.word(0).filter(|flags| flags & ISEQ.0 == ISEQ.1)?;
        let body = iseq.follow(self.method_body).filter(|body| body.1 == stamp)?;
        let (start, words) =
            (body.word(BODY_INSTRUCTIONS)?, u64::from(body.half_word(BODY_WORDS)?));
        let after = start.checked_add(8 * words + 8).filter(|_| 8 * words <= MAX_CODE_BYTES)?;
        let string = |object| self.strings.read(object);
        let path = body.follow(self.body_path)?;
        let file = match flags_if(path, ARRAY) {
            // The path as it was given, and then the absolute one or nil.
            Some(_) => {
                string(path.follow(CONTENTS + 8)?).or_else(|| string(path.follow(CONTENTS)?))
            }
            None => string(path),
        };
        // YJIT stores a frame's position only before a call, so a CPU sample may find an old one.
        let lines = self.lines(body, start, words).unwrap_or_default();
        Some(SourceCode {
            function: string(body.follow(self.body_label)?)?,
            file: file?,
            positions: 0..=u64::MAX,
            lines: [(0, None)].into_iter().chain(lines).chain([(after, None)]).collect(),
        })
    }

    fn lines(&self, body: Remote, start: u64, words: u64) -> Option<Vec<(u64, Option<u32>)>> {
        let count = u64::from(body.half_word(self.body_line_count)?);
        let entries = body.follow(self.body_lines)?;
        let entries = entries.bytes(0, count * LINE_BYTES as u64, MAX_CODE_BYTES)?;
        let firsts = match count {
            0 | 1 => vec![0],
            _ => first_words(body.follow(self.body_line_index)?, words)?,
        };
        let lines =
            entries.as_chunks::<LINE_BYTES>().0.iter().zip(&firsts).map(|(entry, &first)| {
                let [line, _, events]: [u32; 3] = zerocopy::transmute!(*entry);
                // A frame points past an instruction that calls, but at one that only makes a literal.
                // Where a statement begins, no call can have ended.
                let from =
                    start + 8 * first + u64::from(first > 0 && events & BEGINS_STATEMENT == 0);
                (from, Some(line).filter(|&line| line as i32 > 0))
            });
        Some(lines.collect())
    }
}

/// The three fields of a method's body by which a line is looked up: a table, its 32-bit length,
/// and its index.
fn line_fields(binary: &Binary, line_no: u64, method_body: u16) -> Option<[u16; 3]> {
    let body = binary.body(line_no)?;
    [line_no].into_iter().chain(binary.callees(&body).take(4)).find_map(|start| {
        let loads = Trace::of(binary, start).loads.into_iter();
        let fields = loads.filter_map(|(path, bytes)| {
            let hops = path.hops.strip_prefix(&[method_body.into()]).unwrap_or(&path.hops);
            let &[offset] = hops else { return None };
            let is_of_body = path.origin == Origin::Register(Register::ARGUMENTS[0]);
            Some((u16::try_from(offset).ok().filter(|_| is_of_body)?, bytes))
        });
        match Vec::from_iter(BTreeSet::from_iter(fields))[..] {
            [(lines, 8), (count, 4), (index, 8)] => Some([lines, count, index]),
            _ => None,
        }
    })
}

/// The word of the method at which each entry of its lines begins.
fn first_words(index: Remote, words: u64) -> Option<Vec<u64>> {
    let length = match words.checked_sub(RANKED_POSITIONS) {
        Some(rest) => RANK_WORDS + rest.div_ceil(BLOCK_POSITIONS) * BLOCK_WORDS,
        None => words.div_ceil(9),
    };
    let index = index.bytes(0, 8 * length, MAX_CODE_BYTES)?;
    let word = |at: u64| u64::from_le_bytes(index.as_chunks().0[at as usize]);
    let rank = |position: u64| word(position / 9) >> (position % 9 * 7) & 0x7f;
    let begins_entry = |&position: &u64| match position.checked_sub(RANKED_POSITIONS) {
        None => rank(position) > position.checked_sub(1).map_or(0, rank),
        Some(bit) => {
            let bits = RANK_WORDS + bit / BLOCK_POSITIONS * BLOCK_WORDS + BLOCK_HEAD_WORDS;
            word(bits + bit % BLOCK_POSITIONS / 64) >> (bit % 64) & 1 != 0
        }
    };
    Some((0..words).filter(begins_entry).collect())
}
