//! Development tasks, run as `cargo xtask TASK`: one file a task.

mod architecture;
mod bench;
mod cross;
mod debian;
mod demo;
mod dist;
mod ebpf;
mod install;
mod packages;
mod screenshot;
mod shell;
mod soak;
mod systemd;
mod test;
mod versions;
mod vm;
mod workloads;

use std::process::ExitCode;

use clap::Parser;

/// Development tasks for gcprobe
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Start a misbehaving service and open the TUI on it
    Demo,
    /// Run the unit tests, and the end-to-end tests as root
    Test(test::Args),
    /// Install every runtime version in the manual's table, and test each
    Versions(versions::Args),
    /// Run the core end-to-end tests on Debian's 5.10, 6.1 and 6.12 kernels for both architectures, under QEMU
    Vm(vm::Args),
    /// Install the Debian package under a real systemd on those kernels, and test its unit
    Systemd(vm::Kernels),
    /// Attach, stop, kill and exec at random, and check that the target is unharmed
    Soak(soak::Args),
    /// Measure cost and accuracy, beside bpftrace and heaptrack
    Bench(bench::Args),
    /// Lint and build for the other architecture
    Cross,
    /// Build the static binary and the Debian package, for x86-64 and aarch64
    Dist(dist::Args),
    /// Check that those two, the packaged crates and the last commit each install and work
    Install,
    /// Make docs/top.svg from a real capture
    Screenshot,
    /// Rebuild the committed eBPF objects from probe-ebpf
    Ebpf(ebpf::Args),
}

fn main() -> ExitCode {
    let task = Task::parse();
    let outcome = shell::enter_repository().and_then(|()| match task {
        Task::Demo => demo::run(),
        Task::Test(args) => test::run(&args),
        Task::Versions(args) => versions::run(&args),
        Task::Vm(args) => vm::run(&args),
        Task::Systemd(kernels) => systemd::run(&kernels),
        Task::Soak(args) => soak::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Cross => cross::run(),
        Task::Dist(args) => dist::run(&args),
        Task::Install => install::run(),
        Task::Screenshot => screenshot::run(),
        Task::Ebpf(args) => ebpf::run(&args),
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}
