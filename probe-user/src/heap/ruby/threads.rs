//! Ruby's threads. A mutex or a condition points to the one that last used it, and a thread to everything.

use crate::heap::{
    language::{BlockAt, Roots, Variable},
    memory::Memory,
};

/// In a `Thread` object: its `rb_thread_t`.
const STRUCTURE: u64 = 32;
/// That points to its execution context within this many words.
const CONTEXT_WORDS: usize = 16;
const MAX_STACK_WORDS: u64 = 1 << 27;

pub fn add(memory: &mut Memory, threads: &[u64], block_at: &BlockAt, roots: &mut Roots) {
    let mut stacks = Variable { name: "stacks of Ruby's threads".into(), ..Variable::default() };
    for &object in threads {
        let thread = memory.word(object + STRUCTURE);
        roots.hubs.push(thread);
        for context in memory.words::<CONTEXT_WORDS>(thread) {
            // Values grow up from the stack's start, and frames down from its end.
            let [start, words, frame] = memory.words(context);
            let end = start.saturating_add(8 * words.min(MAX_STACK_WORDS));
            let top = memory.word(frame.wrapping_add(8));
            if block_at(context).is_some()
                && start != 0
                && (start..=frame).contains(&top)
                && frame < end
            {
                roots.hubs.extend([context, start]);
                stacks.ranges.extend([start..top, frame..end]);
            }
        }
    }
    roots.locals.push(stacks);
}
