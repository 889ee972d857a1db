//! gcprobe: a GC and allocation tracer for live Linux services.

#[cfg(feature = "bench")]
mod bench;
mod capture;
mod cli;
mod diagnose;
mod elf;
mod feed;
mod heap;
mod kernel;
mod owner;
mod profile;
mod recording;
mod report;
mod runtimes;
mod serve;
mod show;
mod source;
mod stacks;
mod stdio;
mod target;
mod tui;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    // The loader's own debug lines run to thousands.
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("GCPROBE_LOG", "off"))
        .filter_module("aya_obj", log::LevelFilter::Off)
        .filter_module("aya::", log::LevelFilter::Off)
        .init();
    cli::Cli::parse().run().unwrap_or_else(|error| {
        stdio::say(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}
