//! The machine as a whole: its files, its breakpoints and its system calls.

pub const NAME: &str = "x86-64";
pub const ELF_MACHINE: u16 = object::elf::EM_X86_64;
/// Of an address in a program, unless it asks for more.
pub const ADDRESS_BITS: u32 = 47;
/// Whether a thread's own variables lie above its `struct pthread`, rather than below.
pub const THREAD_LOCALS_ARE_ABOVE: bool = false;
pub static KERNEL_PROGRAMS: &[u8] = aya::include_bytes_aligned!("programs.o");

/// A word of code, with `int3` at its start.
pub fn with_breakpoint(word: i64) -> i64 {
    word & !0xff | 0xcc
}

/// Code for timing a trap: the kernel emulates the first instruction and steps the last.
#[unsafe(naked)]
pub extern "C" fn trap_sample() {
    std::arch::naked_asm!("push rbx", "pop rbx", "ret")
}
pub const TRAP_SAMPLE_STEPPED_OFFSET: u64 = 2;

pub fn resuming_at(registers: libc::user_regs_struct, address: u64) -> libc::user_regs_struct {
    libc::user_regs_struct { rip: address, ..registers }
}

/// Of a thread that ptrace has stopped at a system call: where the call is, and whether it has just
/// mapped code from a file.
pub fn system_call(registers: &libc::user_regs_struct) -> (u64, bool) {
    let has_mapped_code = registers.orig_rax == libc::SYS_mmap as u64
        && registers.rdx & libc::PROT_EXEC as u64 != 0
        && registers.r10 & libc::MAP_ANONYMOUS as u64 == 0
        // On the way in, the result is -ENOSYS.
        && registers.rax as i64 >= 0;
    (registers.rip, has_mapped_code)
}
