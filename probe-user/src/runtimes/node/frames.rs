//! Steps through V8's frames in a copied stack. All are linked by frame pointers. One of a stub has
//! its type below that pointer; one of JavaScript has its context and its closure.

use rustc_hash::FxHashMap;

use super::{
    cache::Cache,
    code::{Bytecode, Compiled},
    functions::{Function, Scripts},
    inline_allocation::{BYTECODE_OFFSET, spilled_offset},
    layout::{Layout, WORD},
    objects::{Memory, pointer, small_integer},
};
use crate::{
    profile::{Frame, FrameKind},
    runtimes::{Activation, FrameToken, JitUnwinder, Step, Unwinding},
    target::Process,
};

const UNREADABLE: &str = "(unreadable JavaScript frame)";
/// A frame's type is stored doubled, and there are few.
const MAX_TYPE_WORD: u64 = 128;
/// How much a builtin without a frame may have pushed.
const SEARCHED_WORDS: u64 = 24;
/// A feedback vector has its function among its first fields.
const VECTOR_FIELDS: u64 = 4;
const MAX_SPILLS: usize = 100_000;
/// So many frames tell whether the layout fits.
const CONVINCING_FRAMES: u64 = 200;

pub struct Frames {
    layout: Layout,
    scripts: Scripts,
    /// By the address of an instruction.
    places: Cache<Place>,
    /// By the reference to it, with the frames at its offsets.
    bytecodes: Cache<(Bytecode, FxHashMap<Option<u64>, FrameToken>)>,
    /// By the address of a closure. `None` for a function that has a script.
    builtins: Cache<Option<FrameToken>>,
    /// The frame that the step before left, if it was a stub's, as that of a bytecode's handler is.
    last_stub: Option<Activation>,
    /// By a handler's return address.
    spills: FxHashMap<u64, Option<i64>>,
    named_frames: u64,
    unreadable_frames: u64,
}

#[derive(Clone)]
enum Place {
    Optimised(Vec<FrameToken>),
    Baseline(u64, Option<u64>),
    Other,
}

impl JitUnwinder for Frames {
    fn step(&mut self, process: &Process, frame: Activation, walk: &mut dyn Unwinding) -> Step {
        let stub = self.last_stub.take().filter(|it| it.fp.wrapping_add(2 * WORD) == frame.sp);
        if frame.fp < frame.sp || !frame.fp.is_multiple_of(WORD) {
            return Step::NotMine;
        }
        let place = self.place(process, frame, walk);
        let tokens = match place {
            Some(Place::Optimised(tokens)) => Some(tokens),
            Some(Place::Baseline(bytecode, offset)) => self
                .unoptimised(process, frame, (bytecode, [offset, None]), walk)
                .map(|it| vec![it]),
            Some(Place::Other) | None => return self.step_in_builtin(process, frame, stub, walk),
        };
        self.leave(frame, tokens, walk)
    }
}

impl Frames {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            scripts: Scripts::default(),
            places: Cache::default(),
            bytecodes: Cache::default(),
            builtins: Cache::default(),
            last_stub: None,
            spills: FxHashMap::default(),
            named_frames: 0,
            unreadable_frames: 0,
        }
    }

    /// After a full collection.
    pub fn doubt(&mut self) {
        self.places.doubt();
        self.bytecodes.doubt();
        self.builtins.doubt();
    }

    pub fn are_mostly_unreadable(&self) -> bool {
        self.unreadable_frames > self.named_frames.max(CONVINCING_FRAMES)
    }

    /// The interpreter is a builtin too. Many have no frame of their own, and run in their caller's.
    fn step_in_builtin(
        &mut self,
        process: &Process,
        frame: Activation,
        callee: Option<Activation>,
        walk: &mut dyn Unwinding,
    ) -> Step {
        let slots = self.layout.slots;
        let Some(context) = slot(frame, slots.context_or_type, walk) else { return Step::NotMine };
        if context < MAX_TYPE_WORD && context.is_multiple_of(2) && context != 0 {
            self.last_stub = Some(frame);
            return if context / 2 == slots.wasm { Step::NotMine } else { caller(frame, walk) };
        }
        let closure = slot(frame, slots.function, walk).and_then(pointer);
        let Some(closure) = closure.filter(|_| pointer(context).is_some()) else {
            return Step::NotMine;
        };
        let token = self
            .interpreted(process, frame, callee, walk)
            .or_else(|| self.builtin(process, closure, walk));
        if token.is_none()
            && let Some(compiled) = self.compiled_caller(process, frame, walk)
        {
            return Step::Caller(compiled);
        }
        self.leave(frame, token.map(|token| vec![token]), walk)
    }

    fn leave(
        &mut self,
        frame: Activation,
        tokens: Option<Vec<FrameToken>>,
        walk: &mut dyn Unwinding,
    ) -> Step {
        match tokens {
            Some(tokens) => {
                self.named_frames += 1;
                tokens.into_iter().for_each(|token| walk.push(token));
            }
            // It was interrupted while its frame was being set up or taken down.
            None if !frame.is_return => {}
            None => {
                self.unreadable_frames += 1;
                // Its caller must not get the blame.
                let (function, kind) = (UNREADABLE.into(), FrameKind::Program);
                let token = walk.intern(Frame { function, kind, ..Frame::default() }, None);
                walk.push(token);
            }
        }
        caller(frame, walk)
    }

    fn place(
        &mut self,
        process: &Process,
        Activation { ip, is_return, .. }: Activation,
        walk: &mut dyn Unwinding,
    ) -> Option<Place> {
        let address = ip.wrapping_sub(is_return.into());
        walk.is_generated(address).then_some(())?;
        let memory = Memory { process, layout: &self.layout };
        let read = || {
            let (compiled, witness) = Compiled::read(memory, ip, is_return, &mut self.scripts)?;
            let place = match compiled {
                Compiled::Optimised(frames) => {
                    Place::Optimised(frames.into_iter().map(|it| walk.intern(it, None)).collect())
                }
                Compiled::Baseline(bytecode, offset) => Place::Baseline(bytecode, offset),
                Compiled::Other => Place::Other,
            };
            Some((place, witness))
        };
        self.places.get(process, address, read).cloned()
    }

    /// For a builtin without a frame: the compiled function whose frame it runs in.
    fn compiled_caller(
        &mut self,
        process: &Process,
        frame: Activation,
        walk: &mut dyn Unwinding,
    ) -> Option<Activation> {
        let slots = (0..SEARCHED_WORDS).map(|index| frame.sp.saturating_add(index * WORD));
        slots.take_while(|&slot| slot < frame.fp).find_map(|slot| {
            let ip = walk.word(slot)?;
            let caller = Activation { ip, is_return: true, sp: slot + WORD, fp: frame.fp };
            (!matches!(self.place(process, caller, walk)?, Place::Other)).then_some(caller)
        })
    }

    fn interpreted(
        &mut self,
        process: &Process,
        frame: Activation,
        callee: Option<Activation>,
        walk: &mut dyn Unwinding,
    ) -> Option<FrameToken> {
        let bytecode = slot(frame, self.layout.slots.bytecode, walk)?;
        let saved = small_integer(slot(frame, self.layout.slots.bytecode_offset, walk)?)?;
        let handler = if frame.is_return { callee } else { Some(frame) };
        let running = handler.and_then(|handler| self.running_offset(process, handler, walk));
        // They count from the reference, which is one more than the address.
        let offsets = [running, u64::try_from(saved).ok()]
            .map(|offset| offset?.checked_add(1)?.checked_sub(self.layout.bytecode_data));
        self.unoptimised(process, frame, (bytecode, offsets), walk)
    }

    /// The offset that a bytecode's handler has, which may be ahead of the one in the frame.
    fn running_offset(
        &mut self,
        process: &Process,
        handler: Activation,
        walk: &mut dyn Unwinding,
    ) -> Option<u64> {
        if !handler.is_return {
            return walk.register(BYTECODE_OFFSET);
        }
        if self.spills.len() > MAX_SPILLS {
            self.spills.clear();
        }
        let memory = Memory { process, layout: &self.layout };
        let spill =
            self.spills.entry(handler.ip).or_insert_with(|| spilled_offset(memory, handler.ip));
        slot(handler, (*spill)?, walk)
    }

    /// The first offset that is within the bytecode counts.
    fn unoptimised(
        &mut self,
        process: &Process,
        frame: Activation,
        (bytecode, offsets): (u64, [Option<u64>; 2]),
        walk: &mut dyn Unwinding,
    ) -> Option<FrameToken> {
        let (layout, slots) = (&self.layout, self.layout.slots);
        let memory = Memory { process, layout };
        let read = || {
            let bytecode = memory.object(bytecode)?.of_type(layout.types.bytecode)?;
            // A closure that has moved keeps its fields for a while, though not its map.
            let closure = slot(frame, slots.function, walk).and_then(pointer);
            let own = closure.and_then(|it| memory.object(process.word(it + layout.shared)?));
            // The feedback vector is old, and in one of these slots once the function is warm.
            let vectors = [slots.bytecode_offset, slots.bytecode_offset - WORD as i64];
            let by_vector = vectors.into_iter().filter_map(|offset| {
                let vector = memory.object(slot(frame, offset, walk)?)?;
                vector.unwrapped(layout.types.shared, VECTOR_FIELDS)
            });
            let read = |shared| Bytecode::read(bytecode, shared, &mut self.scripts);
            let (bytecode, witness) = own.into_iter().chain(by_vector).find_map(read)?;
            Some(((bytecode, FxHashMap::default()), witness))
        };
        let (bytecode, tokens) = self.bytecodes.get(process, bytecode, read)?;
        let offset = offsets.into_iter().flatten().find(|&offset| offset < bytecode.length);
        Some(*tokens.entry(offset).or_insert_with(|| walk.intern(bytecode.frame_at(offset), None)))
    }

    /// A closure alone can't vouch for a function of the program, since it may be a later one.
    fn builtin(
        &mut self,
        process: &Process,
        closure: u64,
        walk: &mut dyn Unwinding,
    ) -> Option<FrameToken> {
        let memory = Memory { process, layout: &self.layout };
        let field = closure + self.layout.shared;
        let read = || {
            let function = memory.object(closure + 1)?;
            memory.layout.types.functions.contains(&function.instance_type).then_some(())?;
            let witness = [(closure, function.word(0)?), (field, process.word(field)?)];
            let function = Function::read(memory.object(witness[1].1)?, &mut self.scripts)?;
            let token = function.is_built_in().then(|| walk.intern(function.frame_at(None), None));
            Some((token, witness))
        };
        *self.builtins.get(process, closure, read)?
    }
}

fn slot(frame: Activation, offset: i64, walk: &mut dyn Unwinding) -> Option<u64> {
    walk.word(frame.fp.checked_add_signed(offset).filter(|&slot| slot >= frame.sp)?)
}

fn caller(frame: Activation, walk: &mut dyn Unwinding) -> Step {
    frame.by_frame_pointer(walk).map_or(Step::Stuck, Step::Caller)
}
