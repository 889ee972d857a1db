//! Development tasks, run as `cargo xtask TASK`: one file a task.

mod bench;
mod demo;
mod dist;
mod ebpf;
mod install;
mod packages;
mod screenshot;
mod shell;
mod test;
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
    /// Run the core end-to-end tests on Debian's 6.1 and 6.12 kernels, under QEMU
    Vm(vm::Args),
    /// Measure cost and accuracy, beside bpftrace and heaptrack
    Bench(bench::Args),
    /// Build the static binary and the Debian package
    Dist,
    /// Check that those two, the packaged crates and the last commit each install and work
    Install,
    /// Make docs/top.svg from a real capture
    Screenshot,
    /// Rebuild the committed eBPF object from probe-ebpf
    Ebpf(ebpf::Args),
}

fn main() -> ExitCode {
    let task = Task::parse();
    let outcome = shell::enter_repository().and_then(|()| match task {
        Task::Demo => demo::run(),
        Task::Test(args) => test::run(&args),
        Task::Vm(args) => vm::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Dist => dist::run(),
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
