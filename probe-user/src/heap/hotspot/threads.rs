//! Java threads, and the words on their stacks.

use std::time::Duration;

use super::{
    collector::Collector,
    handles::Chain,
    objects::Objects,
    roots::{Holder, Rank, Root, Site},
    vm::{HandleField, Vm, pointer},
};
use crate::heap::memory::Memory;

const MAX_THREADS: usize = 1 << 16;
const MAX_STACK_BYTES: u64 = 64 << 20;
/// In all, for the names that a pause is in the way of. Without its name a thread goes by its id.
const NAME_WAITS: u32 = 200;
const NAME_WAIT: Duration = Duration::from_millis(1);

/// Offsets in bytes in a `JavaThread`, unless they say otherwise.
pub struct Threads {
    /// The address of the variable with the list.
    variable: u64,
    list: List,
    object: HandleField,
    stack_base: u64,
    stack_bytes: u64,
    last_java_sp: u64,
    state: u64,
    /// The state of one that runs Java code.
    in_java: u32,
    local_handles: u64,
    chain: Chain,
    os_thread: u64,
    os_thread_id: u64,
}

enum List {
    Array { length: u64, data: u64 },
    Linked { next: u64 },
}

impl Threads {
    pub fn of(vm: &Vm) -> Result<Self, String> {
        let at = |field| {
            vm.tables.offset(&[&format!("JavaThread::{field}"), &format!("Thread::{field}")])
        };
        let (variable, list) = match vm.tables.value(&["ThreadsSMRSupport::_java_thread_list"]) {
            Ok(variable) => {
                let (length, data) =
                    (vm.at("ThreadsList::_length")?, vm.at("ThreadsList::_threads")?);
                (variable, List::Array { length, data })
            }
            Err(_) => {
                (vm.tables.value(&["Threads::_thread_list"])?, List::Linked { next: at("_next")? })
            }
        };
        Ok(Self {
            variable,
            list,
            object: vm.handle(&["JavaThread::_threadObj"])?,
            stack_base: at("_stack_base")?,
            stack_bytes: at("_stack_size")?,
            last_java_sp: at("_anchor")? + vm.at("JavaFrameAnchor::_last_Java_sp")?,
            state: at("_thread_state")?,
            in_java: vm.tables.value(&["_thread_in_Java"])? as u32,
            local_handles: at("_active_handles")?,
            chain: Chain::of(vm)?,
            os_thread: at("_osthread")?,
            os_thread_id: vm.at("OSThread::_thread_id")?,
        })
    }

    /// For each, its `Thread` with its thread-local variables, and its stack.
    pub fn roots(&self, objects: &mut Objects, collector: &Collector) -> Vec<Root> {
        let (mut roots, mut waits) = (Vec::new(), 0);
        // The list is freed when a thread starts or ends.
        objects.memory.refresh();
        for thread in self.all(&mut objects.memory).unwrap_or_default() {
            let Some(handle) = self.object.of(&mut objects.memory, thread) else { continue };
            let name = name(objects, collector, handle, &mut waits);
            let name = name.unwrap_or_else(|| {
                let os_thread = pointer(&mut objects.memory, thread + self.os_thread);
                os_thread.map_or(0, |it| objects.memory.u32(it + self.os_thread_id)).to_string()
            });
            for (what, rank, site) in [
                ("thread", Rank::Thread, Site::Barrier(handle)),
                ("stack of thread", Rank::Stack, Site::Stack(thread)),
            ] {
                let holder = Holder::Named(format!("{what} {name}"));
                roots.push(Root { rank, holder, sites: vec![site] });
            }
        }
        roots
    }

    fn all(&self, memory: &mut Memory) -> Option<Vec<u64>> {
        let start = pointer(memory, self.variable)?;
        Some(match self.list {
            List::Array { length, data } => {
                let (count, array) = (memory.u32(start + length), pointer(memory, start + data)?);
                let places = (array..).step_by(8).take(MAX_THREADS.min(count as usize));
                places.filter_map(|place| pointer(memory, place)).collect()
            }
            List::Linked { next } => {
                let after = |&thread: &u64| pointer(memory, thread + next);
                std::iter::successors(Some(start), after).take(MAX_THREADS).collect()
            }
        })
    }

    /// What its Java frames and local handles may refer to. A thread that runs Java code does not
    /// say where its stack ends, so what earlier calls left there is taken too.
    pub fn guesses(&self, objects: &mut Objects, thread: u64) -> Vec<u64> {
        let memory = &mut objects.memory;
        memory.refresh_page(thread + self.last_java_sp);
        let Some(base) = pointer(memory, thread + self.stack_base) else { return Vec::new() };
        let limit =
            base.saturating_sub(memory.word(thread + self.stack_bytes).min(MAX_STACK_BYTES));
        let top = match memory.word(thread + self.last_java_sp) {
            0 if memory.u32(thread + self.state) != self.in_java => base,
            top => top.max(limit),
        };
        let mut words = Vec::new();
        memory.scan(top..base, |_, page| words.extend(page.iter().filter(|&&word| word != 0)));
        if let Some(first) = pointer(memory, thread + self.local_handles) {
            words.extend(self.chain.handles(memory, first).into_iter().map(|it| memory.word(it)));
        }
        words.into_iter().flat_map(|word| objects.guesses(word)).collect()
    }
}

/// Only if nothing moved meanwhile, since any other string could then have been read in its place.
fn name(
    objects: &mut Objects,
    collector: &Collector,
    handle: u64,
    waits: &mut u32,
) -> Option<String> {
    loop {
        let before = collector.clock(&mut objects.memory);
        if !before.is_paused {
            objects.memory.refresh();
            let name = objects.thread_name(handle);
            if collector.clock(&mut objects.memory) == before {
                return name;
            }
        }
        (*waits < NAME_WAITS).then_some(())?;
        *waits += 1;
        std::thread::sleep(NAME_WAIT);
    }
}
