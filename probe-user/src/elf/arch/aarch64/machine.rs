//! The machine as a whole: its files, its breakpoints and its system calls.

pub const NAME: &str = "aarch64";
pub const ELF_MACHINE: u16 = object::elf::EM_AARCH64;
/// Of an address in a program, unless it asks for more.
pub const ADDRESS_BITS: u32 = 48;
/// Whether a thread's own variables lie above its `struct pthread`, rather than below.
pub const THREAD_LOCALS_ARE_ABOVE: bool = true;
pub static KERNEL_PROGRAMS: &[u8] = aya::include_bytes_aligned!("programs.o");

/// A word of code, with `brk` at its start.
pub fn with_breakpoint(word: i64) -> i64 {
    word & !0xffff_ffff | 0xd420_0000
}

/// Code for timing a trap: the kernel emulates the first instruction and steps the second.
#[unsafe(naked)]
pub extern "C" fn trap_sample() {
    std::arch::naked_asm!("adr x9, .", "mov x10, x9", "ret")
}
pub const TRAP_SAMPLE_STEPPED_OFFSET: u64 = 4;

pub fn resuming_at(registers: libc::user_regs_struct, address: u64) -> libc::user_regs_struct {
    libc::user_regs_struct { pc: address, ..registers }
}

/// Of a thread that ptrace has stopped at a system call: where the call is, and whether it has just
/// mapped code from a file.
pub fn system_call(registers: &libc::user_regs_struct) -> (u64, bool) {
    // While the thread is stopped, the kernel has x7 say whether it is on its way out.
    let [result, _, protection, flags, _, _, _, is_leaving, number, ..] = registers.regs;
    let has_mapped_code = (number, is_leaving) == (libc::SYS_mmap as u64, 1)
        && protection & libc::PROT_EXEC as u64 != 0
        && flags & libc::MAP_ANONYMOUS as u64 == 0
        && result as i64 >= 0;
    (registers.pc, has_mapped_code)
}
