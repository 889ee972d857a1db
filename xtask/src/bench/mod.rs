//! Cost and accuracy, as Markdown tables. docs/performance.md explains the method.
//!
//! A machine's speed drifts, so every cost is a ratio of runs that take turns, by the workload's
//! own clock. The task fails if a figure misses its target.

mod accuracy;
mod children;
mod cost;
mod crowd;
mod estimates;
mod footprint;
mod governor;
mod heap;
mod java_heap;
mod lab;
mod links;
mod live;
mod runtimes;
mod serve;
mod table;
mod versions;

use std::{env, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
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
    /// The storms with perf links, beside uprobe_multi
    Links,
    /// Attaching to 500 workers and leaving them, and the longest waits of a bystander
    Crowd,
    /// Real programs that collect very often, against the collector's own log
    Services,
    /// Rates that are flat out, in phases, in bursts and from many processes
    Rates,
    /// Live bytes by site in the default mode, against what a workload has kept; runs only when named
    Live,
    /// The default mode's accuracy on each workload
    Cost,
    /// The default mode's slowdown, against an untraced copy on the same core
    Paired,
    /// `--exact` beside bpftrace and heaptrack
    Peers,
    /// Each runtime's slowdown in the default mode, and its figures beside its own
    Runtimes,
    /// 1,500 runs of /bin/true from a traced shell, against an untraced one
    Children,
    /// How fast the governor settles and reacts
    Governor,
    /// gcprobe's own CPU and memory, and how fast it starts and ends
    Footprint,
    /// gcprobe's own time and memory with 10,000 and 100,000 distinct stacks
    Stacks,
    /// `heap`'s time, memory and totals by the heap's size, and the target's longest stall
    Heap,
    /// `heap` beside `jmap -histo:live` and a heap dump, on 2 GB of Java objects
    JavaHeap,
    /// The size of long recordings, and the cost of reporting on them
    Recording,
    /// The TUI's answer to a key with 100,000 sites
    Redraw,
    /// `top`'s memory over 30 minutes; runs only when named
    Memory,
    /// `serve`'s memory and descriptors over 15 minutes of restarts; runs only when named
    Serve,
    /// The slowdown of each cell that `cargo xtask versions` has run; runs only when named
    Versions,
}

#[derive(clap::Args)]
pub struct Args {
    /// The sections to run [default: all but live, memory, serve and versions]
    sections: Vec<Section>,
    /// How many times each measurement is repeated
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// In `versions`, measure only the cells whose names contain this; may be repeated
    #[arg(long = "cell", value_name = "TEXT")]
    cells: Vec<String>,
    /// Measure this binary, and build none
    #[arg(long, value_name = "PATH")]
    gcprobe: Option<PathBuf>,
    /// The built workloads: given to the run as root, which builds nothing
    #[arg(long, hide = true, requires = "gcprobe")]
    workloads: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    if let (Some(gcprobe), Some(workloads)) = (&args.gcprobe, &args.workloads) {
        return measure(&Lab::new(gcprobe, workloads, args.rounds)?, args);
    }
    packages::ensure(packages::FOR_BENCHMARKS)?;
    workloads::build_servers()?;
    let mut again = shell::as_root(env::current_exe()?)?;
    again.args(env::args_os().skip(1)).arg("--workloads").arg(workloads::build()?);
    if args.gcprobe.is_none() {
        again.arg("--gcprobe").arg(shell::build_for_benchmarks()?);
    }
    again.run()
}

fn measure(lab: &Lab, args: &Args) -> Result<()> {
    let named = &args.sections[..];
    let kernel = Command::new("uname").arg("-srm").read()?;
    let cores = std::thread::available_parallelism()?;
    println!("{}, {cores} cores, {} rounds", kernel.trim(), lab.rounds);
    let is_wanted = |section: &&Section| match named {
        [] => {
            ![Section::Live, Section::Memory, Section::Serve, Section::Versions].contains(section)
        }
        named => named.contains(section),
    };
    let mut missed_targets = 0;
    for section in Section::value_variants().iter().filter(is_wanted) {
        let value = section.to_possible_value().context("every section has a name")?;
        println!("\n### {}\n", value.get_help().context("every section has a title")?);
        let table = match section {
            Section::Stalls => governor::stalls(lab),
            Section::Links => links::storms(lab),
            Section::Crowd => crowd::workers(lab),
            Section::Services => estimates::services(lab),
            Section::Rates => estimates::rates(lab),
            Section::Live => live::kept_bytes(lab),
            Section::Cost => cost::default_mode(lab),
            Section::Paired => cost::side_by_side(lab),
            Section::Peers => cost::peers(lab),
            Section::Runtimes => runtimes::default_mode(lab),
            Section::Children => children::shell_loop(lab),
            Section::Governor => governor::reactions(lab),
            Section::Footprint => footprint::own_cost(lab),
            Section::Stacks => footprint::stacks(lab),
            Section::Heap => heap::censuses(lab),
            Section::JavaHeap => java_heap::beside_jmap(lab),
            Section::Memory => footprint::memory(lab),
            Section::Serve => serve::restarts(lab),
            Section::Versions => versions::slowdowns(lab, &args.cells),
            Section::Recording | Section::Redraw => built_in(lab, value.get_name()),
        };
        let table = table.with_context(|| format!("in the section `{}`", value.get_name()))?;
        print!("{table}");
        missed_targets += table.missed_targets;
    }
    ensure!(missed_targets == 0, "{missed_targets} of these figures missed their targets");
    Ok(())
}

/// A benchmark that needs gcprobe's insides, and prints its figures as JSON.
fn built_in(lab: &Lab, name: &str) -> Result<Table> {
    let figures = serde_json::from_str(&lab.gcprobe().args(["bench", name]).read()?)?;
    Ok(Table::of_json(&figures))
}
