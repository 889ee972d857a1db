//! gcprobe: a GC and allocation tracer for live Linux services.

#[cfg(feature = "bench")]
mod bench;
mod cli;
mod diagnose;
mod feed;
mod owner;
mod profile;
mod recording;
mod report;
mod show;
mod source;
mod tui;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    cli::Cli::parse().run().unwrap_or_else(|error| {
        eprintln!("gcprobe: {}", show::text(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}
