//! Development tasks, run as `cargo xtask TASK`: one file a task.

mod ebpf;
mod shell;

use std::process::ExitCode;

use clap::Parser;

/// Development tasks for gcprobe
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the committed eBPF object from probe-ebpf
    Ebpf(ebpf::Args),
}

fn main() -> ExitCode {
    let task = Task::parse();
    let outcome = shell::enter_repository().and_then(|()| match task {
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
