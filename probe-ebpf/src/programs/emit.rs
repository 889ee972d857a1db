//! Copies one hit into a ring.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    helpers::{bpf_ktime_get_ns, generated},
    macros::map,
    maps::{LruHashMap, PerCpuArray, PerCpuHashMap, RingBuf},
};
use gcprobe_ebpf::{
    Cookie, Event, Lost, MAX_STACK_BYTES, PAGE_BYTES, PEEKS, Peek, Point, Register, Registers,
    SourceFrames, TEXT_BYTES, stack_key,
};

use crate::{
    cost,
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

/// By `Cookie`, without its window.
#[map]
static LOST: PerCpuHashMap<u64, Lost> = PerCpuHashMap::with_max_entries(2048, 0);

/// Every dropped event, even one that `LOST` has no room for.
#[map]
static LOST_EVENTS: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

/// The reader polls, and is woken early only when this much is waiting.
const WAKE_AT_BYTES: u64 = 1 << 20;
const PAGE: usize = PAGE_BYTES as usize;

pub struct Hit<'a> {
    pub cookie: Cookie,
    pub at_ns: u64,
    pub tid: u32,
    pub point: &'a Point,
    pub registers: &'a Registers,
}

/// What follows an event's head.
struct Tail {
    text_bytes: usize,
    stack_bytes: usize,
    flags: u8,
    interpreted: Option<Interpreted>,
}

impl Tail {
    const NONE: Self = Self { text_bytes: 0, stack_bytes: 0, flags: 0, interpreted: None };
}

fn now_ns() -> u64 {
    // SAFETY: the helper has no arguments.
    unsafe { bpf_ktime_get_ns() }
}

impl Hit<'_> {
    #[inline(always)]
    pub fn handle(&self) {
        let (size, count) = (self.register(self.point.size, 0), self.register(self.point.count, 1));
        let size =
            if self.point.flags & Point::NARROW_SIZE != 0 { size as u32 as u64 } else { size };
        // A product that overflows is a request that the allocator refuses.
        let overflows =
            (size >> 32 != 0 && count >> 20 != 0) || (count >> 32 != 0 && size >> 20 != 0);
        let size = if overflows { 0 } else { size.wrapping_mul(count) };
        let is_filtered = size < self.point.min_size;
        if !is_filtered || self.cookie.window() != Cookie::CONTINUOUS {
            let bare = Tail { flags: Event::FILTERED, ..Tail::NONE };
            let tail = if is_filtered { bare } else { self.tail() };
            if !self.send(size, &tail) && !is_filtered {
                self.count_lost(size);
            }
        }
        cost::charge(self.cookie, u64::from(self.point.trap_ns) + now_ns() - self.at_ns);
    }

    #[inline(always)]
    fn register(&self, register: Register, otherwise: u64) -> u64 {
        self.registers.get(register).unwrap_or(otherwise)
    }

    #[inline(always)]
    fn tail(&self) -> Tail {
        let text_bytes = if self.point.text == Register::NONE { 0 } else { TEXT_BYTES };
        let text = Tail { text_bytes, ..Tail::NONE };
        if self.point.flags & Point::COPY_STACK == 0 {
            return text;
        }
        let (sp, most) = (self.registers.sp(), u64::from(MAX_STACK_BYTES));
        if let Some(interpreted) = Interpreted::find(self.cookie.pid(), sp) {
            let stack_bytes = interpreted.native_bytes as usize;
            return Tail { stack_bytes, interpreted: Some(interpreted), ..text };
        }
        // SAFETY: the value is a plain word, copied at once.
        match unsafe { STACK_ENDS.get(stack_key(self.cookie.pid(), sp)) }.copied() {
            Some(end) if end > sp => Tail { stack_bytes: (end - sp).min(most) as usize, ..text },
            _ => Tail { stack_bytes: most as usize, flags: Event::BLIND_COPY, ..text },
        }
    }

    /// A record's size must be a constant, so there is a choice of a few.
    #[inline(always)]
    fn send(&self, size: u64, tail: &Tail) -> bool {
        // Source frames share a room of one page with the stack, and take the spare page of more.
        let shared_bytes = if tail.interpreted.is_some() { size_of::<SourceFrames>() } else { 0 };
        match tail.stack_bytes + shared_bytes {
            0 if tail.text_bytes == 0 => self.send_in::<0>(size, tail),
            0..=512 => self.send_in::<512>(size, tail),
            513..=1536 => self.send_in::<1536>(size, tail),
            1537..=4096 => self.send_in::<4096>(size, tail),
            4097..=8192 => self.send_in::<8192>(size, tail),
            8193..=16384 => self.send_in::<16384>(size, tail),
            _ => self.send_in::<{ MAX_STACK_BYTES as usize }>(size, tail),
        }
    }

    #[inline(always)]
    fn send_in<const STACK_ROOM: usize>(&self, size: u64, tail: &Tail) -> bool {
        // The verifier can't see that the pages of a long copy add up, and wants one to spare.
        let tail_room = match STACK_ROOM {
            0 => 0,
            1..=PAGE => TEXT_BYTES + STACK_ROOM,
            _ => TEXT_BYTES + STACK_ROOM + PAGE,
        };
        let record_bytes = size_of::<Event>() + tail_room;
        let ring = if self.point.flags & Point::RARE != 0 { &RARE } else { &FLOOD };
        let waiting = ring.query(BPF_RB_AVAIL_DATA.into());
        let Some(mut record) = ring.reserve_bytes(record_bytes, 0) else { return false };
        let start = record.as_mut_ptr();
        // SAFETY: the record is aligned to 8, and has room for a head, the text and the stack.
        // The verifier checks every write against that.
        unsafe {
            let event = &mut *start.cast::<Event>();
            self.fill(event, size, tail);
            if STACK_ROOM > 0 {
                let text = start.add(size_of::<Event>());
                if tail.text_bytes > 0 {
                    let address = self.register(self.point.text, 0) as *const _;
                    generated::bpf_probe_read_user_str(text.cast(), TEXT_BYTES as u32, address);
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
        }
        // A blind copy is costly, and they go on until the reader has seen one.
        let wakes = tail.flags & Event::BLIND_COPY != 0
            || waiting / WAKE_AT_BYTES != (waiting + record_bytes as u64 + 8) / WAKE_AT_BYTES;
        record.submit(if wakes { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into());
        true
    }

    #[inline(always)]
    fn fill(&self, event: &mut Event, size: u64, tail: &Tail) {
        event.cookie = self.cookie;
        event.at_ns = self.at_ns;
        event.size = size;
        event.tid = self.tid;
        event.stack_bytes = tail.stack_bytes as u32;
        event.text_bytes = tail.text_bytes as u16;
        event.flags = tail.flags;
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
    fn count_lost(&self, bytes: u64) {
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
