//! What the kernel tells of a thread without stopping it.

use crate::target::Process;

pub struct Thread {
    pub id: u32,
    pub name: String,
    pub is_running: bool,
    /// An address in the main thread's stack, for that thread.
    pub main_stack: Option<u64>,
    /// An address in its `struct pthread`.
    pub descriptor: Option<u64>,
    /// These are known only while it waits, and the registers are only those of a system call.
    pub stack_pointer: Option<u64>,
    pub registers: Vec<u64>,
}

pub fn threads_of(process: &Process) -> Vec<Thread> {
    let mut process = process.clone();
    process.recount_threads();
    let thread = |&id: &u32| {
        let call = process.proc_file(&format!("task/{id}/syscall")).unwrap_or_default();
        let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let mut registers =
            Vec::from_iter(String::from_utf8_lossy(&call).split_whitespace().filter_map(hex));
        // The line ends with the stack pointer and the instruction pointer.
        let stack_pointer = registers.pop().and(registers.pop());
        Thread {
            id,
            name: process.thread_name(id).unwrap_or_default(),
            is_running: call.starts_with(b"running"),
            main_stack: (id == process.pid).then(|| process.main_stack_end()).flatten(),
            descriptor: process.vouch(robust_list(id)),
            stack_pointer,
            registers,
        }
    };
    process.threads.iter().map(thread).collect()
}

/// glibc registers this list for each thread, and keeps its head in the thread's descriptor.
fn robust_list(thread: u32) -> Option<u64> {
    let (mut head, mut length) = (0_u64, 0_usize);
    // SAFETY: the call writes one word to each of the two variables, which outlive it.
    let result =
        unsafe { libc::syscall(libc::SYS_get_robust_list, thread, &raw mut head, &raw mut length) };
    (result == 0 && head != 0).then_some(head)
}
