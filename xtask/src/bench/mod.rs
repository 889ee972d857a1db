//! Cost and accuracy, as Markdown tables. docs/performance.md explains the method.
//!
//! A machine's speed drifts, so every cost is a ratio of runs that take turns.

mod accuracy;
mod cost;
mod footprint;
mod governor;
mod lab;
mod runtimes;
mod serve;
mod table;

use std::{env, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use clap::ValueEnum;

use self::{lab::Lab, table::Table};
use crate::{
    packages,
    shell::{self, Run},
    workloads,
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// Slowdown and longest stall on `stalls`, also with gcprobe stopped or starved
    Stalls,
    /// The default mode's slowdown and accuracy on each workload
    Cost,
    /// The default mode's slowdown, against an untraced copy on the same core
    Paired,
    /// `--exact` beside bpftrace and heaptrack
    Peers,
    /// Each runtime's slowdown in the default mode, and its figures beside its own
    Runtimes,
    /// How fast the governor settles and reacts
    Governor,
    /// gcprobe's own CPU and memory, and how fast it starts and ends
    Footprint,
    /// gcprobe's own time and memory with 10,000 and 100,000 distinct stacks
    Stacks,
    /// The size of long recordings, and the cost of reporting on them
    Recording,
    /// The TUI's answer to a key with 100,000 sites
    Redraw,
    /// `top`'s memory over ten minutes; runs only when named
    Memory,
    /// `serve`'s memory and descriptors over 15 minutes of restarts; runs only when named
    Serve,
}

#[derive(clap::Args)]
pub struct Args {
    /// The sections to run [default: all but memory and serve]
    sections: Vec<Section>,
    /// How many times each measurement is repeated
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Measure this binary, and build none
    #[arg(long, value_name = "PATH")]
    gcprobe: Option<PathBuf>,
    /// The built workloads: given to the run as root, which builds nothing
    #[arg(long, hide = true, requires = "gcprobe")]
    workloads: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    if let (Some(gcprobe), Some(workloads)) = (&args.gcprobe, &args.workloads) {
        return measure(&Lab::new(gcprobe, workloads, args.rounds)?, &args.sections);
    }
    packages::ensure(packages::FOR_BENCHMARKS)?;
    workloads::build_java()?;
    let mut again = shell::as_root(env::current_exe()?)?;
    again.args(env::args_os().skip(1)).arg("--workloads").arg(workloads::build()?);
    if args.gcprobe.is_none() {
        again.arg("--gcprobe").arg(shell::build_for_benchmarks()?);
    }
    again.run()
}

fn measure(lab: &Lab, named: &[Section]) -> Result<()> {
    let kernel = Command::new("uname").arg("-srm").read()?;
    let cores = std::thread::available_parallelism()?;
    println!("{}, {cores} cores, {} rounds", kernel.trim(), lab.rounds);
    let is_wanted = |section: &&Section| match named {
        [] => ![Section::Memory, Section::Serve].contains(section),
        named => named.contains(section),
    };
    for section in Section::value_variants().iter().filter(is_wanted) {
        let value = section.to_possible_value().context("every section has a name")?;
        println!("\n### {}\n", value.get_help().context("every section has a title")?);
        let table = match section {
            Section::Stalls => governor::stalls(lab),
            Section::Cost => cost::default_mode(lab),
            Section::Paired => cost::side_by_side(lab),
            Section::Peers => cost::peers(lab),
            Section::Runtimes => runtimes::default_mode(lab),
            Section::Governor => governor::reactions(lab),
            Section::Footprint => footprint::own_cost(lab),
            Section::Stacks => footprint::stacks(lab),
            Section::Memory => footprint::memory(lab),
            Section::Serve => serve::restarts(lab),
            Section::Recording | Section::Redraw => built_in(lab, value.get_name()),
        };
        print!("{}", table.with_context(|| format!("in the section `{}`", value.get_name()))?);
    }
    Ok(())
}

/// A benchmark that needs gcprobe's insides, and prints its figures as JSON.
fn built_in(lab: &Lab, name: &str) -> Result<Table> {
    let figures = serde_json::from_str(&lab.gcprobe().args(["bench", name]).read()?)?;
    Ok(Table::of_json(&figures))
}
