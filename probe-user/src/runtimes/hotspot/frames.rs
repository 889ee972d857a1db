//! Steps through the JVM's frames in a copied stack: interpreted, compiled, and stubs.
//!
//! Nothing here needs frame pointers in compiled code, whose frames have a size on record.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use gcprobe_ebpf::Register;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    code::{Blob, Scope},
    inline_allocation,
    layout::Layout,
    memory,
    methods::{self, Method},
    shape::Shape,
};
use crate::{
    profile::{Frame, FrameKind, Name},
    runtimes::{Activation, FrameToken, Step, Unwinding, Work},
    target::Process,
};

/// Classes get unloaded and code gets replaced, so what was read is trusted only this long.
const TRUSTED: Duration = Duration::from_millis(100);
const MAX_PLACES: usize = 100_000;
const UNREADABLE: &str = "(unreadable Java frame)";
/// If this many frames can't be read before one can, the layout is to blame.
const MANY_FAILURES: u64 = 10;
/// The frame's bytecode pointer is brought up to date from it only for a call.
const BYTECODE_REGISTER: Register = crate::elf::arch::runtimes::HOTSPOT_BYTECODE;
/// A stub that sets up a frame pointer keeps no more than this below it.
const MAX_STUB_FRAME_BYTES: u64 = 1024;

pub struct Frames {
    pub layout: Layout,
    pub notes: FxHashSet<&'static str>,
    /// By address, and whether that is a return address.
    places: FxHashMap<(u64, bool), (Instant, Arc<Place>)>,
    read_at: Instant,
    methods: FxHashMap<u64, Option<Arc<Method>>>,
    /// By method and bytecode address.
    interpreted: FxHashMap<(u64, u64), Option<FrameToken>>,
    types: FxHashMap<u64, Option<Name>>,
    /// Only a frame that has made a call, and so is whole, counts as a failure.
    interpreted_reads: Reads,
    compiled_reads: Reads,
}

#[derive(Default)]
struct Reads {
    failures: u64,
    /// One was read down to its place in the bytecode, which a wrong layout would not allow.
    has_fitted: bool,
}

impl Reads {
    fn all_fail(&self) -> bool {
        !self.has_fitted && self.failures >= MANY_FAILURES
    }
}

/// What is known of one address of code.
struct Place {
    frames: Vec<FrameToken>,
    shape: Shape,
    /// It is known to follow a call.
    is_call: bool,
    /// The compiled method's address and id.
    compilation: Option<(u64, u64)>,
}

impl Frames {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            notes: FxHashSet::default(),
            places: FxHashMap::default(),
            read_at: Instant::now(),
            methods: FxHashMap::default(),
            interpreted: FxHashMap::default(),
            types: FxHashMap::default(),
            interpreted_reads: Reads::default(),
            compiled_reads: Reads::default(),
        }
    }

    /// What the frames that were read say against the layout.
    pub fn misfit(&self) -> Option<&'static str> {
        if self.compiled_reads.all_fail() {
            return Some("describes its compiled methods in a way that is not known");
        }
        let reason = "lays out its interpreter's frames in a way that is not known";
        self.interpreted_reads.all_fail().then_some(reason)
    }

    fn forget_old(&mut self) {
        if self.read_at.elapsed() > TRUSTED {
            self.read_at = Instant::now();
            self.methods.clear();
            self.interpreted.clear();
            self.types.clear();
        }
    }

    pub fn type_name(&mut self, process: &Process, class: u64) -> Option<Name> {
        self.forget_old();
        let read = || methods::type_name(process, &self.layout, class);
        self.types.entry(class).or_insert_with(read).clone()
    }

    pub fn step(&mut self, process: &Process, frame: Activation, walk: &mut dyn Unwinding) -> Step {
        self.forget_old();
        self.caller(process, frame, walk).map_or(Step::Stuck, Step::Caller)
    }

    fn caller(
        &mut self,
        process: &Process,
        frame: Activation,
        walk: &mut dyn Unwinding,
    ) -> Option<Activation> {
        let mut place = self.place(process, frame.ip, frame.is_return, walk);
        if let Shape::Deoptimised(offset) = place.shape {
            let ip = walk.word(frame.sp.checked_add(offset)?)?;
            place = self.place(process, ip, true, walk);
        }
        place.frames.iter().for_each(|&token| walk.push(token));
        match place.shape {
            Shape::Interpreted => self.interpreted(process, frame, walk),
            Shape::Entry => returning(frame, frame.fp.checked_add(16)?, walk),
            Shape::Sized(bytes) => returning(frame, frame.sp.checked_add(bytes)?, walk),
            Shape::Unsettled => self.unsettled(process, frame, walk),
            Shape::Deoptimised(_) | Shape::Unknown => None,
        }
    }

    fn interpreted(
        &mut self,
        process: &Process,
        frame: Activation,
        walk: &mut dyn Unwinding,
    ) -> Option<Activation> {
        let mut slot = |words: i64| walk.word(frame.fp.checked_add_signed(8 * words)?);
        let method = slot(self.layout.method_slot);
        let bytecode = slot(self.layout.bytecode_slot);
        let sp = slot(self.layout.sender_sp_slot);
        let running = walk.register(BYTECODE_REGISTER).filter(|_| !frame.is_return);
        let token = method.zip(bytecode).and_then(|(method, saved)| {
            let mut is_own =
                |at: &u64| self.method(process, method).is_some_and(|it| it.bytecode.contains(at));
            let running = running.filter(&mut is_own);
            let is_current = frame.is_return || running.is_some();
            self.interpreted_frame(process, (method, running.unwrap_or(saved)), is_current, walk)
        });
        let Some(token) = token else {
            self.interpreted_reads.failures += u64::from(frame.is_return);
            let unreadable = unreadable(walk);
            walk.push(unreadable);
            return None;
        };
        token.into_iter().for_each(|token| walk.push(token));
        // The interpreter extends its caller's frame, and keeps where that really ended.
        Some(Activation { sp: sp?, ..returning(frame, frame.fp.checked_add(16)?, walk)? })
    }

    /// `Some(None)` for a frame that is left out.
    fn interpreted_frame(
        &mut self,
        process: &Process,
        (address, bytecode): (u64, u64),
        is_current: bool,
        walk: &mut dyn Unwinding,
    ) -> Option<Option<FrameToken>> {
        if let Some(&token) = self.interpreted.get(&(address, bytecode)).filter(|_| is_current) {
            return Some(token);
        }
        let method = self.method(process, address)?;
        let is_native = method.bytecode.is_empty();
        (is_native || method.bytecode.contains(&bytecode)).then_some(())?;
        self.interpreted_reads.has_fitted |= !is_native;
        let index = (is_current && !is_native).then(|| (bytecode - method.bytecode.start) as u32);
        let frame = method.frame(index.and_then(|index| method.line(index)), false);
        let token = frame.map(|frame| walk.intern(frame, None));
        if is_current {
            self.interpreted.insert((address, bytecode), token);
        }
        Some(token)
    }

    /// Takes a word for the return address only if it is known to follow a call.
    fn unsettled(
        &mut self,
        process: &Process,
        frame: Activation,
        walk: &mut dyn Unwinding,
    ) -> Option<Activation> {
        let stub_frame = frame.fp.wrapping_sub(frame.sp);
        for bytes in [8, 16] {
            let caller = returning(frame, frame.sp.checked_add(bytes)?, walk)?;
            if self.place(process, caller.ip, true, walk).is_call {
                return Some(caller);
            }
        }
        // Calls of stubs that can't stop for a collection are not on record.
        (stub_frame <= MAX_STUB_FRAME_BYTES).then_some(())?;
        let caller = returning(frame, frame.fp.checked_add(16)?, walk)?;
        let place = self.place(process, caller.ip, true, walk);
        (place.compilation.is_some() && !place.is_call).then_some(caller)
    }

    fn method(&mut self, process: &Process, address: u64) -> Option<Arc<Method>> {
        let read = || Method::read(process, &self.layout, address).map(Arc::new);
        let method = self.methods.entry(address).or_insert_with(read).clone()?;
        self.notes.extend(method.shown.as_ref().and_then(|shown| shown.note));
        Some(method)
    }

    fn place(
        &mut self,
        process: &Process,
        ip: u64,
        is_return: bool,
        walk: &mut dyn Unwinding,
    ) -> Arc<Place> {
        if let Some((checked_at, place)) = self.places.get_mut(&(ip, is_return)) {
            let is_current = *checked_at == self.read_at
                || match (place.compilation, place.shape) {
                    (Some((blob, id)), _) => {
                        memory::size(process, blob, self.layout.nmethod_id) == Some(id)
                    }
                    (None, shape) => matches!(shape, Shape::Interpreted | Shape::Entry),
                };
            if is_current {
                *checked_at = self.read_at;
                return place.clone();
            }
        }
        if self.places.len() >= MAX_PLACES {
            self.places.clear();
        }
        let place = Arc::new(self.read_place(process, ip, is_return, walk).unwrap_or_else(|| {
            let frames = vec![unreadable(walk)];
            Place { frames, shape: Shape::Unknown, is_call: false, compilation: None }
        }));
        self.places.insert((ip, is_return), (self.read_at, place.clone()));
        place
    }

    fn read_place(
        &mut self,
        process: &Process,
        ip: u64,
        is_return: bool,
        walk: &mut dyn Unwinding,
    ) -> Option<Place> {
        let plain = |shape, frames| Place { frames, shape, is_call: true, compilation: None };
        if is_return && process.word(self.layout.call_stub_return) == Some(ip) {
            return Some(plain(Shape::Entry, Vec::new()));
        }
        let blob = Blob::around(process, &self.layout, ip)?;
        if blob.name == "Interpreter" {
            return Some(plain(Shape::Interpreted, Vec::new()));
        }
        let shape = Shape::of(process, &blob, ip, is_return);
        let Some(id) = blob.id() else {
            let frame = Frame { function: format!("({})", blob.name).into(), ..own_frame() };
            let frames = vec![walk.intern(frame, Some(Work::Hosting))];
            return Some(Place { is_call: false, ..plain(shape, frames) });
        };
        let slow_path =
            (!is_return).then(|| inline_allocation::slow_path_of(process, &self.layout, ip));
        let recorded = slow_path.flatten().and_then(|call| blob.scopes(call, true));
        let scopes = match recorded {
            Some((scopes, true)) => Some((scopes, false)),
            _ => blob.scopes(ip, is_return),
        };
        let compilation = Some((blob.address, id));
        let place = scopes.and_then(|(scopes, is_call)| {
            let frames = self.compiled_frames(process, &scopes, walk)?;
            let is_call = is_call || matches!(shape, Shape::Deoptimised(_));
            Some(Place { frames, shape, is_call, compilation })
        });
        self.compiled_reads.failures += u64::from(is_return && place.is_none());
        place
    }

    fn compiled_frames(
        &mut self,
        process: &Process,
        scopes: &[Scope],
        walk: &mut dyn Unwinding,
    ) -> Option<Vec<FrameToken>> {
        let mut frames = Vec::new();
        for (depth, scope) in (1..).zip(scopes) {
            let method = self.method(process, scope.method)?;
            self.compiled_reads.has_fitted |= scope.index.is_some();
            let line = scope.index.and_then(|index| method.line(index));
            frames.extend(method.frame(line, depth < scopes.len()).map(|it| walk.intern(it, None)));
        }
        Some(frames)
    }
}

/// The caller, given its stack pointer. Below that are the return address and its frame pointer.
fn returning(frame: Activation, sp: u64, walk: &mut dyn Unwinding) -> Option<Activation> {
    let has_saved_fp = sp.checked_sub(frame.sp)? > 8;
    let fp = if has_saved_fp { walk.word(sp.checked_sub(16)?)? } else { frame.fp };
    Some(Activation { ip: walk.word(sp.checked_sub(8)?)?, is_return: true, sp, fp })
}

fn own_frame() -> Frame {
    Frame { module: Some("[java]".into()), kind: FrameKind::Wrapper, ..Frame::default() }
}

/// It takes the blame, which must not pass to a caller that may be innocent.
fn unreadable(walk: &mut dyn Unwinding) -> FrameToken {
    walk.intern(
        Frame { function: UNREADABLE.into(), kind: FrameKind::Program, ..own_frame() },
        None,
    )
}
