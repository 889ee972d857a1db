//! The machine code and the bytecode that V8 made of a function.
//!
//! A frame's closure is often young, and has moved by the time that it is read. Code and bytecode
//! stay in place until a full collection, so frames are told by those.

use indexmap::IndexSet;

use super::{
    functions::{Function, Scripts},
    inline_allocation::first_write,
    layout::WORD,
    objects::{Memory, Object, pointer},
    positions::{Position, Positions, bytecode_offset},
};
use crate::profile::{Frame, FrameKind};

/// Machine code starts at a multiple of this.
const CODE_ALIGNMENT: u64 = 32;
const SEARCH_STEP_BYTES: u64 = 4096;
/// No function that V8 compiles is longer.
const MAX_SEARCH_BYTES: u64 = 1 << 20;
/// A position of 8 bytes, and the index of the function that is called there.
const INLINING_BYTES: usize = 16;
const MAX_INLINING_DEPTH: usize = 64;
/// In a `SharedFunctionInfo`: its bytecode, or the baseline code or other holder that leads to it.
const FUNCTION_DATA: u64 = WORD;

/// Words of the target that have these values for as long as something that was read still holds.
pub type Witness = [(u64, u64); 2];

fn witness(fields: [(Object, u64); 2]) -> Option<Witness> {
    let [first, second] = fields.map(|(it, offset)| Some((it.address + offset, it.word(offset)?)));
    Some([first?, second?])
}

/// What is at one address of generated code.
pub enum Compiled {
    /// Innermost first.
    Optimised(Vec<Frame>),
    /// The reference to its bytecode, and the offset in that.
    Baseline(u64, Option<u64>),
    /// A regular expression, WebAssembly, or a copy of a builtin.
    Other,
}

impl Compiled {
    pub fn read(
        memory: Memory,
        ip: u64,
        is_return: bool,
        scripts: &mut Scripts,
    ) -> Option<(Self, Witness)> {
        let (address, version) = (ip.checked_sub(is_return.into())?, memory.layout.major_version);
        let layout = &memory.layout.code;
        let Some((instructions, code)) = code_around(memory, address) else {
            // The search is long, so its failure is kept for as long as the code is the same.
            return Some((Self::Other, [(address, memory.process.word(address)?); 2]));
        };
        let witness = witness([(instructions, WORD), (code, layout.data)])?;
        let start = instructions.address + layout.header_bytes;
        let offset = address - start;
        let size = u64::from(code.word(layout.size)? as u32);
        (offset < size).then_some(())?;
        let table = code.field(layout.data + WORD).and_then(Object::byte_array).unwrap_or_default();
        let Some(data) = code.field(layout.data) else { return Some((Self::Other, witness)) };
        let compiled = if code.word(layout.flags)? & layout.kind_mask == layout.baseline_kind {
            let bytecode = data.unwrapped(memory.layout.types.bytecode, 1)?;
            let opcodes = bytecode.counted_bytes(memory.layout.bytecode_data)?;
            let offset = bytecode_offset(&table, &opcodes, &memory.layout.bytecode_sizes, offset);
            Self::Baseline(bytecode.address + 1, offset)
        } else if let Some(function) = data.element(layout.function) {
            let write = (version < 12).then(|| first_write(memory, ip, is_return)).flatten();
            let offset = write.and_then(|write| write.checked_sub(start)).unwrap_or(offset);
            let position = Positions::decode(&table, size, version).unwrap_or_default().at(offset);
            Self::Optimised(inlined_frames(data, function, position, scripts)?)
        } else {
            Self::Other
        };
        Some((compiled, witness))
    }
}

/// Searches back for the header of an `InstructionStream` whose `Code` points to it in turn.
fn code_around(memory: Memory, address: u64) -> Option<(Object, Object)> {
    let (types, layout) = (&memory.layout.types, &memory.layout.code);
    let header_at = |header: u64| {
        let instructions = memory.object(header + 1)?.of_type(types.instructions)?;
        let code = instructions.field(WORD)?.of_type(types.code)?;
        (code.word(layout.start)? == header + layout.header_bytes).then_some((instructions, code))
    };
    let last = (address - address % CODE_ALIGNMENT).checked_sub(layout.header_bytes)?;
    let mut header = last;
    while last - header < MAX_SEARCH_BYTES {
        let page = header - header % SEARCH_STEP_BYTES;
        let bytes = memory.bytes(page, SEARCH_STEP_BYTES)?;
        while header >= page {
            let map = u64::from_ne_bytes(*bytes[(header - page) as usize..].first_chunk()?);
            if let Some(found) = pointer(map).and_then(|_| header_at(header)) {
                return Some(found);
            }
            header = header.checked_sub(CODE_ALIGNMENT)?;
        }
    }
    None
}

/// `data` is the code's deoptimisation data, which says what was inlined where.
fn inlined_frames(
    data: Object,
    outermost: Object,
    mut position: Position,
    scripts: &mut Scripts,
) -> Option<Vec<Frame>> {
    let layout = data.memory.layout;
    let outermost = outermost.unwrapped(layout.types.shared, 1)?;
    let inlinings = data.element(layout.code.inlinings).and_then(Object::byte_array);
    let inlinings = inlinings.as_ref().map_or(&[][..], |it| it.as_chunks::<INLINING_BYTES>().0);
    // Its function, and where that is called.
    let mut inlined = |entry: &[u8; INLINING_BYTES]| {
        let (call, callee) = entry.split_first_chunk()?;
        // A function that is inlined into itself has no index.
        let callee = match u64::try_from(i32::from_ne_bytes(*callee.first_chunk()?)) {
            Ok(index) => data.element(layout.code.literals)?.element(index)?,
            Err(_) => outermost,
        };
        Some((Function::read(callee, scripts)?, Position::from_bits(u64::from_ne_bytes(*call))))
    };
    let (mut frames, mut candidates) = (Vec::new(), Vec::new());
    if position == Position::default() {
        let functions = inlinings.iter().take(MAX_INLINING_DEPTH).filter_map(&mut inlined);
        candidates.extend(functions.map(|(function, _)| function.frame_at(None)));
    }
    while let Some(index) = position.inlining {
        (frames.len() < MAX_INLINING_DEPTH).then_some(())?;
        let (function, call) = inlined(inlinings.get(index)?)?;
        frames.push(Frame { inlined: true, ..function.frame_at(position.offset) });
        position = call;
    }
    let outermost = Function::read(outermost, scripts)?.frame_at(position.offset);
    frames.extend(one_of(candidates).filter(|_| outermost.kind != FrameKind::Program));
    frames.push(outermost);
    Some(frames)
}

/// Maglev records no positions. Where it has inlined the program's functions into a library's, this
/// frame stands for whichever it is, or the program would be missing from the stack.
fn one_of(mut inlined: Vec<Frame>) -> Option<Frame> {
    const NAMED: usize = 3;
    inlined.retain(|frame| frame.kind == FrameKind::Program);
    let names = IndexSet::<_>::from_iter(inlined.iter().map(|frame| &*frame.function));
    let more = (names.len() > NAMED).then_some("another");
    let function = Vec::from_iter(names.into_iter().take(NAMED).chain(more)).join(" or ").into();
    Some(Frame { function, inlined: true, ..inlined.into_iter().next()? })
}

pub struct Bytecode {
    function: Function,
    pub length: u64,
    /// Empty until V8 has had a use for them.
    positions: Positions,
}

impl Bytecode {
    /// Bytecode does not say whose it is. `shared` is a guess, which holds if it has this bytecode.
    pub fn read(
        bytecode: Object,
        shared: Object,
        scripts: &mut Scripts,
    ) -> Option<(Self, Witness)> {
        let layout = bytecode.memory.layout;
        let holder = shared.of_type(layout.types.shared)?.field(FUNCTION_DATA)?;
        let holder = match holder.of_type(layout.types.code) {
            Some(baseline) => baseline.field(layout.code.data)?,
            None => holder,
        };
        (holder.unwrapped(layout.types.bytecode, 1)?.address == bytecode.address).then_some(())?;
        let witness = witness([(shared, FUNCTION_DATA), (bytecode, layout.bytecode_positions)])?;
        let table = bytecode.field(layout.bytecode_positions).and_then(Object::byte_array);
        let length = bytecode.number(layout.array_length)?.into();
        let positions = table
            .and_then(|it| Positions::decode(&it, length, layout.major_version))
            .unwrap_or_default();
        Some((Self { function: Function::read(shared, scripts)?, length, positions }, witness))
    }

    pub fn frame_at(&self, offset: Option<u64>) -> Frame {
        self.function.frame_at(offset.and_then(|offset| self.positions.at(offset).offset))
    }
}
