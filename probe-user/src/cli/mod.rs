//! The command line: one file a command.

mod annotate;
mod blame;
mod capture;
mod diff;
mod doctor;
mod files;
mod heap;
mod manual;
mod probes;
mod record;
mod report;
mod serve;
mod signals;
mod top;
mod units;
mod view;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::capture::warden;

/// Names the cause of allocation storms, GC thrash and symbol-lookup storms in a live service
#[derive(Parser)]
#[command(name = "gcprobe", version)]
#[command(after_help = "Examples:
  sudo gcprobe top /usr/bin/the-service
  sudo gcprobe record --pid 4100 --duration 30s -o storm.gcprobe
  gcprobe report storm.gcprobe
  sudo gcprobe serve --unit web --incidents /var/lib/gcprobe

Figures marked ~ are estimates, and those marked ≥ lower bounds. All others are exact.")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Top(top::Args),
    Record(record::Args),
    Serve(serve::Args),
    Heap(heap::Args),
    View(view::Args),
    Report(report::Args),
    Annotate(annotate::Args),
    Diff(diff::Args),
    Probes(probes::Args),
    Doctor(doctor::Args),
    Completions(manual::CompletionsArgs),
    #[command(hide = true)]
    Man(manual::ManArgs),
    /// The process that owns a capture's probes
    #[command(hide = true)]
    Warden(warden::WardenArgs),
    #[cfg(feature = "bench")]
    #[command(subcommand, hide = true)]
    Bench(crate::bench::Benchmark),
}

impl Cli {
    pub fn run(self) -> Result<ExitCode> {
        match self.command {
            Command::Top(args) => args.run(),
            Command::Record(args) => args.run(),
            Command::Serve(args) => args.run(),
            Command::Heap(args) => args.run(),
            Command::View(args) => args.run(),
            Command::Report(args) => args.run(),
            Command::Annotate(args) => args.run(),
            Command::Diff(args) => args.run(),
            Command::Probes(args) => args.run(),
            Command::Doctor(args) => args.run(),
            Command::Completions(args) => args.run(Self::command()),
            Command::Man(args) => args.run(Self::command()),
            Command::Warden(args) => warden::run(&args).map(|()| ExitCode::SUCCESS),
            #[cfg(feature = "bench")]
            Command::Bench(benchmark) => benchmark.run(),
        }
    }
}
