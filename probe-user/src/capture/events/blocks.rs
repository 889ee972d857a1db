//! The calls that hand out and give back sampled blocks.

use gcprobe_ebpf::Register;

use super::{Events, Record};
use crate::{
    capture::{
        memory::{Birth, MappingCall, object_reader},
        points::{InstalledProbe, Points},
        tally::{Pool, SampledBlock},
        traced::Traced,
    },
    kernel::Maps,
    profile::{Accuracy, SiteId, StackId},
    runtimes::{Allocation, Block, BlockCall, Edge, Path, Role, Trap, Work},
};

/// A call reaches its inner layers, and a call in a window its end, well within this.
const LONGEST_CALL_NS: u64 = 2_000_000;
/// An allocator that maps memory for itself is among this many frames.
const ALLOCATOR_DEPTH: usize = 6;
/// Results from here on are error codes.
const FIRST_ERROR: u64 = -4095_i64 as u64;

/// An allocation that has not returned yet.
#[derive(Clone, Copy)]
pub struct BlockRequest {
    /// Without its address.
    block: SampledBlock,
    stack: StackId,
    /// Where its return address is.
    frame: u64,
    layer: u8,
    in_window: bool,
}

impl Events {
    pub(super) fn block_call(
        &mut self,
        record: &Record,
        (installed, trap): (&InstalledProbe, &Trap),
        call: BlockCall,
        (traced, points, maps): (&mut Traced, &Points, &mut Maps),
    ) {
        let event = record.event;
        if trap.edge == Edge::Exit {
            return self.block_returned(record, (installed, trap), call, traced);
        }
        let register = |register| event.registers.get(register).unwrap_or(0);
        let [first, second, protection, flags, ..] = Register::ARGUMENTS.map(register);
        let survivors = &mut traced.memory.survivors;
        let mut old_block = 0;
        match call {
            BlockCall::Free(block)
            | BlockCall::Allocate(Allocation { block: Block::Replacing(block), .. }) => {
                old_block = register(block);
                survivors.freed_block(old_block, record.in_window())
            }
            BlockCall::Munmap | BlockCall::Mremap => {
                survivors.freed(first..first.saturating_add(second))
            }
            BlockCall::Allocate(_) | BlockCall::Mmap | BlockCall::Brk | BlockCall::Object => {}
        }
        if event.stack_bytes == 0 {
            return;
        }
        self.unwind(record, trap.stack_depth, traced, maps);
        // Folding leaves out an interpreter's frames, and it maps its heap by itself.
        let is_programs_own = self.is_programs_own_call();
        if object_reader(&traced.reader).is_some() && self.is_for_a_heap(installed) {
            return;
        }
        self.walk.fold(&self.stacks, 1);
        let caller = self.caller(points, 1);
        let (mut address, mut size, mut layer) = (0, event.size, 0);
        let is_wanted = match call {
            BlockCall::Allocate(allocation) => {
                let is_this_call = |outer: BlockRequest| {
                    outer.stack == caller.stack
                        && outer.layer < allocation.layer
                        && event.at_ns.saturating_sub(outer.block.born_ns) < LONGEST_CALL_NS
                };
                layer = allocation.layer;
                !traced.thread(event.tid).block_request.is_some_and(is_this_call)
                    && !caller.is_backing(installed)
                    && (caller.through.is_none() || allocation.path != Path::Entry)
            }
            BlockCall::Mmap => {
                takes_memory(protection, flags)
                    && is_programs_own
                    && !self.is_called_from(installed)
            }
            BlockCall::Mremap => is_programs_own && !self.is_called_from(installed),
            BlockCall::Brk => {
                address = traced.memory.move_break(first).unwrap_or(first);
                traced.memory.survivors.freed(first..address);
                size = first.saturating_sub(address);
                is_programs_own
            }
            BlockCall::Object => {
                let site = self.site(installed, caller.stack);
                return sample_object(record, (installed, trap), site, traced);
            }
            BlockCall::Free(_) | BlockCall::Munmap => false,
        };
        let is_lingering = !record.in_window() && !traced.memory.is_armed(installed.spec.key);
        if !is_wanted || is_lingering || size < self.min_size.max(1) {
            return;
        }
        let runtime = installed.located.runtime;
        let pool = match call {
            BlockCall::Allocate(_) if runtime.collects() => Pool::Collected,
            BlockCall::Allocate(_) => Pool::Malloc,
            _ => Pool::Mapped,
        };
        let site = self.site(caller.through.unwrap_or(installed), caller.stack);
        let (born_ns, is_chunk) = (event.at_ns, pool == Pool::Malloc && runtime.has_chunks());
        let block = SampledBlock {
            site,
            pool,
            address,
            size,
            born_ns,
            is_chunk,
            is_resized: old_block != 0,
            object: None,
        };
        if matches!(call, BlockCall::Brk) {
            return self.sampled(record, installed, block, traced);
        }
        let (frame, in_window) = (record.call_edge(trap).frame, record.in_window());
        let request = BlockRequest { block, stack: caller.stack, frame, layer, in_window };
        traced.thread(event.tid).block_request = Some(request);
    }

    fn block_returned(
        &mut self,
        record: &Record,
        (installed, trap): (&InstalledProbe, &Trap),
        call: BlockCall,
        traced: &mut Traced,
    ) {
        let (event, frame) = (record.event, record.call_edge(trap).frame);
        let has_failed = matches!(call, BlockCall::Allocate(it) if it.block == Block::Stored)
            && event.registers.get(Register::RESULT).is_some_and(|code| code as u32 != 0);
        let address =
            Some(event.peeks[0]).filter(|it| !has_failed && (1..FIRST_ERROR).contains(it));
        if let Some(previous) = record.previous_block().filter(|it| Some(it.address) != address) {
            traced.memory.survivors.glimpsed(previous.address, &previous.words);
        }
        let request = traced.thread(event.tid).block_request.take_if(|it| it.frame <= frame);
        let request = request.filter(|it| {
            let is_fresh = event.at_ns.saturating_sub(it.block.born_ns) < LONGEST_CALL_NS;
            it.frame == frame && (is_fresh || !(it.in_window || record.in_window()))
        });
        if let Some((request, address)) = request.zip(address) {
            self.sampled(record, installed, SampledBlock { address, ..request.block }, traced);
        }
    }

    fn sampled(
        &mut self,
        record: &Record,
        installed: &InstalledProbe,
        block: SampledBlock,
        traced: &mut Traced,
    ) {
        traced.memory.survivors.sample(block, record.in_window());
        // No other probe counts these calls.
        if block.pool == Pool::Mapped {
            let (SampledBlock { site, size: bytes, born_ns: at_ns, .. }, thread) =
                (block, record.thread());
            let call = MappingCall { probe: installed.spec.key, at_ns, site, thread, bytes };
            traced.memory.missed_mappings.add(call, record.in_window());
            if !record.in_window() {
                self.rows.add_allocations(site, thread, (1, bytes), Accuracy::Estimate);
            }
        }
    }

    /// Whether the stack just walked has no caller outside the probe's shared library. A stripped
    /// C library's malloc has no names to tell it by.
    fn is_called_from(&self, installed: &InstalledProbe) -> bool {
        let is_inside = |&caller| {
            self.stacks.location(caller).module == Some(installed.module.id)
                && !installed.module.binary.is_program
        };
        self.walk.locations.get(1).is_none_or(is_inside)
    }

    /// Whether the stack just walked is of another runtime's allocator or collector, which takes
    /// memory for its own books. The line that happens to need a new page does not keep that.
    fn is_for_a_heap(&self, installed: &InstalledProbe) -> bool {
        let callers = self.walk.locations.iter().skip(1).take(ALLOCATOR_DEPTH);
        callers.map(|&location| self.stacks.location(location)).any(|caller| {
            caller.module != Some(installed.module.id)
                && matches!(caller.class.work, Some(Work::Allocating | Work::Collecting(_)))
        })
    }

    /// Whether the stack just walked maps memory for the program, and not for a runtime to hand out.
    fn is_programs_own_call(&self) -> bool {
        let callers = self.walk.locations.iter().skip(1).take(ALLOCATOR_DEPTH);
        let classes = callers.map(|&location| self.stacks.location(location).class);
        classes.enumerate().all(|(depth, class)| match class.work {
            _ if class.is_pool => false,
            None | Some(Work::Wrapping) => true,
            Some(Work::Hosting | Work::Interpreting) => depth > 0,
            Some(_) => false,
        })
    }
}

/// The object that a refill is for.
pub(super) fn sample_object(
    record: &Record,
    (installed, trap): (&InstalledProbe, &Trap),
    site: SiteId,
    Traced { reader, memory, .. }: &mut Traced,
) {
    if let Role::Refill(hook) = installed.located.probe.role
        && memory.follows_objects()
        && let Some(birth) = Birth::of(reader, installed.runtime, site, record.event.at_ns)
    {
        memory.sample_refill(&birth, &record.hook_hit(hook, trap, birth.process));
    }
}

/// Reservations, files and stacks are left out, and so are parts of what was reserved before.
fn takes_memory(protection: u64, flags: u64) -> bool {
    let (protection, flags) = (protection as i32, flags as i32);
    protection & libc::PROT_WRITE != 0
        && flags & libc::MAP_ANONYMOUS != 0
        && flags & (libc::MAP_FIXED | libc::MAP_STACK) == 0
}
