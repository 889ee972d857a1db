//! The registers of the machine that gcprobe is built for, and what its C calling convention keeps
//! in them. The kernel programs are built once for each machine.

#[cfg(any(target_arch = "aarch64", bpf_target_arch = "aarch64"))]
mod aarch64;
#[cfg(any(target_arch = "x86_64", bpf_target_arch = "x86_64"))]
mod x86_64;

#[cfg(any(target_arch = "aarch64", bpf_target_arch = "aarch64"))]
pub use aarch64::*;
#[cfg(any(target_arch = "x86_64", bpf_target_arch = "x86_64"))]
pub use x86_64::*;

#[cfg(not(any(target_arch = "aarch64", target_arch = "x86_64", target_arch = "bpf")))]
compile_error!("gcprobe runs only on x86-64 and aarch64");
