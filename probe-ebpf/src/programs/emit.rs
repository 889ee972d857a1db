//! Copies one hit into a ring.

use aya_ebpf::{
    Global,
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE},
    helpers::{bpf_ktime_get_ns, generated},
    macros::map,
    maps::{LruHashMap, PerCpuArray, PerCpuHashMap, RingBuf},
};
use gcprobe_ebpf::{
    Cookie, Event, Lost, MAX_STACK_BYTES, PAGE_BYTES, PEEKS, Peek, Point, PreviousBlock, Register,
    Registers, Repeats, SourceFrames, TEXT_BYTES, stack_key,
};

use crate::{
    cost, repeats, thread,
    wake::{self, Sleeper},
    walk::{Interpreted, load},
};

// The loader sets the sizes of both rings.
#[map]
static FLOOD: RingBuf = RingBuf::with_byte_size(4096, 0);
#[map]
static RARE: RingBuf = RingBuf::with_byte_size(4096, 0);

/// Where stacks end, by `stack_key`; user space learns it by unwinding.
#[map]
static STACK_ENDS: LruHashMap<u64, u64> = LruHashMap::with_max_entries(16384, 0);

#[map]
static RESULT_ADDRESSES: LruHashMap<u32, u64> = LruHashMap::with_max_entries(4096, 0);

/// By thread, for `Point::COPY_PREVIOUS_BLOCK`.
#[map]
static LAST_BLOCKS: LruHashMap<u32, u64> = LruHashMap::with_max_entries(4096, 0);

/// By `Cookie`, without its window.
#[map]
static LOST: PerCpuHashMap<u64, Lost> = PerCpuHashMap::with_max_entries(2048, 0);

/// Every dropped event, even one that `LOST` has no room for.
#[map]
static LOST_EVENTS: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

/// Under a budget an event is worth more than its outer frames, and a window needs every hit's time.
/// Without one, nothing waits for a hit, so repeats can be counted.
#[unsafe(no_mangle)]
static HAS_BUDGET: Global<u64> = Global::new(0);
const SHORT_STACK_BYTES: usize = 1536;

/// The reader polls, and is woken early only when this much is waiting.
const WAKE_AT_BYTES: u64 = 1 << 20;
const PAGE: usize = PAGE_BYTES as usize;

pub struct Hit<'a> {
    pub cookie: Cookie,
    /// This and the tid are found only for a hit that needs an event.
    pub at_ns: u64,
    pub tid: u32,
    pub size: u64,
    /// For `Event::flags`.
    pub flags: u8,
    /// Its stack is not cut short when the ring is half full.
    pub needs_whole_stack: bool,
    pub point: &'a Point,
    pub registers: &'a Registers,
}

/// What follows an event's head.
struct Tail {
    stack_bytes: usize,
    flags: u8,
    interpreted: Option<Interpreted>,
}

impl Tail {
    const NONE: Self = Self { stack_bytes: 0, flags: 0, interpreted: None };
}

fn now_ns() -> u64 {
    // SAFETY: the helper has no arguments.
    unsafe { bpf_ktime_get_ns() }
}

impl<'a> Hit<'a> {
    #[inline(always)]
    pub fn new(cookie: Cookie, point: &'a Point, registers: &'a Registers) -> Self {
        let [size, count] = [(point.size, 0), (point.count, 1)]
            .map(|(register, otherwise)| registers.get(register).unwrap_or(otherwise));
        let size = requested_bytes(size, count, point.flags);
        Self {
            cookie,
            at_ns: 0,
            tid: 0,
            size,
            flags: 0,
            needs_whole_stack: false,
            point,
            registers,
        }
    }

    #[inline(always)]
    pub fn is_counted(&self) -> bool {
        HAS_BUDGET.load() == 0 && repeats::count(self)
    }

    #[inline(always)]
    pub fn send(mut self) {
        (self.at_ns, self.tid) = (now_ns(), thread::current().tid);
        wake::if_due(Sleeper::Governor, &cost::CHARGES);
        wake::if_due(Sleeper::Reader, &FLOOD);
        let is_filtered = self.size < self.point.min_size;
        let mut run_ns = None;
        if !is_filtered || self.cookie.window() != Cookie::CONTINUOUS {
            let bare = Tail { flags: Event::FILTERED, ..Tail::NONE };
            if !self.must_give_way() {
                run_ns = self.send_with(&if is_filtered { bare } else { self.tail() });
            }
            if run_ns.is_none() && !is_filtered {
                self.count_lost();
            }
        }
        let run_ns = run_ns.unwrap_or_else(|| now_ns() - self.at_ns);
        cost::charge(self.cookie, u64::from(self.point.trap_ns) + run_ns);
    }

    #[inline(always)]
    fn register(&self, register: Register, otherwise: u64) -> u64 {
        self.registers.get(register).unwrap_or(otherwise)
    }

    #[inline(always)]
    fn has_text(&self) -> bool {
        // SAFETY: it comes from a reference. Reading it anew spares the verifier a branch to remember.
        unsafe { (&raw const self.point.text).read_volatile() != Register::NONE }
    }

    #[inline(always)]
    fn tail(&self) -> Tail {
        if self.point.flags & Point::COPY_STACK == 0 {
            return Tail::NONE;
        }
        let (sp, most) = (self.registers.sp(), u64::from(MAX_STACK_BYTES));
        if let Some(interpreted) = Interpreted::find(self.cookie.pid(), self.registers) {
            let stack_bytes = interpreted.native_bytes as usize;
            return Tail { stack_bytes, interpreted: Some(interpreted), ..Tail::NONE };
        }
        // SAFETY: the value is a plain word, copied at once.
        let end = unsafe { STACK_ENDS.get(stack_key(self.cookie.pid(), sp)) }.copied();
        let (stack_bytes, flags) = match end {
            Some(end) if end > sp => ((end - sp).min(most) as usize, 0),
            _ => (most as usize, Event::BLIND_COPY),
        };
        if stack_bytes > SHORT_STACK_BYTES && !self.needs_whole_stack && self.must_cut_short() {
            return Tail { stack_bytes: SHORT_STACK_BYTES, flags: Event::CUT_SHORT, ..Tail::NONE };
        }
        Tail { stack_bytes, flags, ..Tail::NONE }
    }

    #[inline(always)]
    fn ring(&self) -> &'static RingBuf {
        if self.point.flags & Point::RARE != 0 { &RARE } else { &FLOOD }
    }

    #[inline(always)]
    fn must_cut_short(&self) -> bool {
        let query = |what: u32| self.ring().query(what.into());
        HAS_BUDGET.load() != 0 && query(BPF_RB_AVAIL_DATA) > query(BPF_RB_RING_SIZE) / 2
    }

    /// A call that is dropped still counts in the totals, and a refill does not. So in a flood the
    /// last quarter of the ring is not for calls.
    #[inline(always)]
    fn must_give_way(&self) -> bool {
        let query = |what: u32| FLOOD.query(what.into());
        HAS_BUDGET.load() == 0
            && self.point.flags & Point::ALLOCATES != 0
            && query(BPF_RB_AVAIL_DATA) > query(BPF_RB_RING_SIZE) / 4 * 3
    }

    /// Gives how long the program has run, or `None` if the ring is full. A record's size must be
    /// a constant, so there is a choice of a few.
    #[inline(always)]
    fn send_with(&self, tail: &Tail) -> Option<u64> {
        // Source frames share a room of one page with the stack, and take the spare page of more.
        let shared_bytes = if tail.interpreted.is_some() { size_of::<SourceFrames>() } else { 0 };
        match tail.stack_bytes + shared_bytes {
            0 if tail.flags & Event::FILTERED != 0 || !self.has_text() => self.send_in::<0>(tail),
            0..=512 => self.send_in::<512>(tail),
            513..=1536 => self.send_in::<1536>(tail),
            1537..=4096 => self.send_in::<4096>(tail),
            4097..=8192 => self.send_in::<8192>(tail),
            8193..=16384 => self.send_in::<16384>(tail),
            _ => self.send_in::<{ MAX_STACK_BYTES as usize }>(tail),
        }
    }

    #[inline(always)]
    fn send_in<const STACK_ROOM: usize>(&self, tail: &Tail) -> Option<u64> {
        // The verifier can't see that the pages of a long copy add up, and wants one to spare.
        let tail_room = match STACK_ROOM {
            0 => 0,
            1..=PAGE => TEXT_BYTES + STACK_ROOM,
            _ => TEXT_BYTES + STACK_ROOM + PAGE,
        };
        let record_bytes = size_of::<Event>() + tail_room;
        let ring = self.ring();
        let waiting = ring.query(BPF_RB_AVAIL_DATA.into());
        let mut record = ring.reserve_bytes(record_bytes, 0)?;
        let start = record.as_mut_ptr();
        // SAFETY: the record is aligned to 8, and has room for a head, the text and the stack.
        // The verifier checks every write against that.
        let run_ns = unsafe {
            let event = &mut *start.cast::<Event>();
            self.fill(event, tail);
            if STACK_ROOM > 0 {
                let text = start.add(size_of::<Event>());
                if self.has_text() {
                    event.text_bytes = TEXT_BYTES as u16;
                    self.copy_text(text);
                }
                let stack = text.add(TEXT_BYTES);
                copy_stack::<STACK_ROOM>(stack, self.registers.sp(), tail.stack_bytes);
            }
            if STACK_ROOM >= PAGE
                && let Some(interpreted) = &tail.interpreted
            {
                let frames = start.add(record_bytes - size_of::<SourceFrames>());
                event.source_frames = interpreted.walk(&mut *frames.cast());
            }
            event.run_ns = (now_ns() - self.at_ns) as u32;
            event.run_ns
        };
        // A blind copy is costly, and they go on until the reader has seen one.
        let wakes = tail.flags & Event::BLIND_COPY != 0
            || waiting / WAKE_AT_BYTES != (waiting + record_bytes as u64 + 8) / WAKE_AT_BYTES;
        record.submit(BPF_RB_NO_WAKEUP.into());
        if wakes {
            wake::soon(Sleeper::Reader);
        }
        Some(run_ns.into())
    }

    /// # Safety
    /// `to` is aligned to 8, and has room for `TEXT_BYTES`.
    #[inline(always)]
    unsafe fn copy_text(&self, to: *mut u8) {
        let address = self.register(self.point.text, 0);
        // SAFETY: the kernel checks both reads, and a `PreviousBlock` is smaller than the room.
        unsafe {
            if self.point.flags & Point::COPY_PREVIOUS_BLOCK == 0 {
                generated::bpf_probe_read_user_str(to.cast(), TEXT_BYTES as u32, address as _);
                return;
            }
            let block = &mut *to.cast::<PreviousBlock>();
            let (previous, size) = (swap_last_block(self.tid, address), size_of_val(&block.words));
            block.address = previous;
            generated::bpf_probe_read_user(
                (&raw mut block.words).cast(),
                size as u32,
                previous as _,
            );
        }
    }

    #[inline(always)]
    fn fill(&self, event: &mut Event, tail: &Tail) {
        event.cookie = self.cookie;
        event.at_ns = self.at_ns;
        event.size = self.size;
        event.repeats =
            if HAS_BUDGET.load() == 0 { repeats::describe(self) } else { Repeats::default() };
        event.tid = self.tid;
        event.stack_bytes = tail.stack_bytes as u32;
        event.text_bytes = 0;
        event.flags = self.flags | tail.flags;
        event.source_frames = 0;
        for index in 0..self.registers.0.len() {
            event.registers.0[index] = self.registers.0[index];
        }
        for index in 0..PEEKS {
            event.peeks[index] = peek(&self.point.peeks[index], self.registers);
        }
        if self.point.flags & Point::KEEP_RESULT_ADDRESS != 0 {
            // A failure shows as a null result at the exit.
            let _ = RESULT_ADDRESSES.insert(self.tid, self.register(Register::ARGUMENTS[0], 0), 0);
        }
        if self.point.flags & Point::LOAD_RESULT != 0 {
            // SAFETY: the value is a plain word, copied at once.
            event.peeks[0] = unsafe { RESULT_ADDRESSES.get(self.tid) }.map_or(0, |&at| load(at));
        }
    }

    #[inline(always)]
    fn count_lost(&self) {
        let bytes = self.size;
        let key = Cookie::new(self.cookie.pid(), self.cookie.point(), Cookie::CONTINUOUS).0;
        // SAFETY: both values belong to this CPU.
        unsafe {
            if let Some(events) = LOST_EVENTS.get_ptr_mut(0) {
                *events += 1;
            }
            match LOST.get_ptr_mut(key) {
                Some(lost) => {
                    *lost = Lost { events: (*lost).events + 1, bytes: (*lost).bytes + bytes }
                }
                None => _ = LOST.insert(key, Lost { events: 1, bytes }, 0),
            }
        }
    }
}

/// Exported, so that the verifier checks it once and follows only one way on from it.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn requested_bytes(size: u64, count: u64, point_flags: u8) -> u64 {
    let size = if point_flags & Point::NARROW_SIZE != 0 { size as u32 as u64 } else { size };
    // A product that overflows is a request that the allocator refuses.
    let overflows = (size >> 32 != 0 && count >> 20 != 0) || (count >> 32 != 0 && size >> 20 != 0);
    if overflows { 0 } else { size.wrapping_mul(count) }
}

/// Gives the thread's block before this one, or 0. Exported, so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn swap_last_block(tid: u32, block: u64) -> u64 {
    match LAST_BLOCKS.get_ptr_mut(tid) {
        // SAFETY: the value is a plain word, and belongs to this thread.
        Some(last) => unsafe { last.replace(block) },
        None => {
            // A failure shows as a block without a type.
            let _ = LAST_BLOCKS.insert(tid, block, 0);
            0
        }
    }
}

/// A function of its own, so that the verifier's work on its branches is not multiplied.
#[inline(never)]
fn peek(peek: &Peek, registers: &Registers) -> u64 {
    let Some(mut value) = registers.get(peek.base) else { return 0 };
    for step in 0..peek.offsets.len() {
        if step < usize::from(peek.depth) {
            value = load(value.wrapping_add_signed(peek.offsets[step].into()));
        }
    }
    value
}

/// Copies page by page: a page that was never touched can't be read, and must not end the copy.
/// It arrives as zeros.
///
/// # Safety
/// `to` has room for `ROOM` bytes, and for a page more when `ROOM` is over a page.
#[inline(always)]
unsafe fn copy_stack<const ROOM: usize>(to: *mut u8, sp: u64, bytes: usize) {
    let copy = |offset: usize, length: usize| {
        // SAFETY: both callers keep `offset + length` within the room.
        unsafe {
            let from = (sp + offset as u64) as *const _;
            generated::bpf_probe_read_user(to.add(offset).cast(), length as u32, from);
        }
    };
    // Hidden from the optimiser, which would drop the bounds that the verifier needs.
    let bytes = core::hint::black_box(bytes);
    if ROOM <= PAGE {
        return copy(0, bytes.min(ROOM));
    }
    let first = core::hint::black_box(PAGE - (sp % PAGE_BYTES) as usize).min(PAGE);
    copy(0, first);
    for page in 0..ROOM / PAGE {
        let offset = first + page * PAGE;
        if offset >= bytes {
            break;
        }
        copy(offset, PAGE);
    }
}
