//! The command line: one file a command.

mod capture;
mod files;
mod record;
mod report;
mod units;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Names the cause of allocation storms, GC thrash and symbol-lookup storms in a live service
#[derive(Parser)]
#[command(name = "gcprobe", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Record(record::Args),
    Report(report::Args),
}

impl Cli {
    pub fn run(self) -> Result<ExitCode> {
        match self.command {
            Command::Record(args) => args.run(),
            Command::Report(args) => args.run(),
        }
    }
}
