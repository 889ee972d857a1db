//! `gcprobe probes`

use std::{fmt::Write as _, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};

use super::capture::{ProbeArgs, TargetArgs};
use crate::{
    heap::{Totals, TotalsReader},
    runtimes::{
        Code, Counters, Edge, Located, Module, Modules, Path as Route, Role, Runtime, Signal, Trap,
        nothing_to_probe,
    },
    show, stdio,
    target::{Process, Selector, Target},
};

/// Show what would be probed, and how each point was found; nothing is attached or run
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gcprobe probes /usr/bin/guile
  sudo gcprobe probes --pid 4100")]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    probes: ProbeArgs,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let mut modules = Modules::new(self.probes.wanted());
        let mut first_users = Vec::new();
        let found = match self.target.resolve(None, None)? {
            Target::Command(launch) => modules.of_program(launch.command[0].as_ref())?,
            Target::Running(selector) => {
                match (in_processes(&selector, &mut modules, &mut first_users)?, &selector) {
                    (found, Selector::File(path)) if found.is_empty() => {
                        modules.of_program(path)?
                    }
                    (found, _) => found,
                }
            }
        };
        modules.check_custom(&found)?;
        ensure!(
            found.iter().any(|module| module.armed_probes().next().is_some()),
            nothing_to_probe(found.iter())
        );
        let mut text = String::new();
        for (index, module) in found.iter().enumerate().filter(|(_, it)| !it.runtimes.is_empty()) {
            describe(module, first_users.get(index), &mut text)?;
        }
        stdio::print(text).map(|()| ExitCode::SUCCESS)
    }
}

/// For each module, `first_users` gets the first process that maps it, and its load bias there.
fn in_processes(
    selector: &Selector,
    modules: &mut Modules,
    first_users: &mut Vec<(Process, u64)>,
) -> Result<Vec<Arc<Module>>> {
    let mut found: Vec<Arc<Module>> = Vec::new();
    for pid in selector.pids() {
        let process = match Process::open(pid) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
            opened => {
                opened.with_context(|| format!("can't read pid {pid}; run it again with sudo"))?
            }
        };
        for mapping in process.mappings().unwrap_or_default() {
            if let Code::Examined(Ok(Some(module))) =
                modules.mapped(&process, &mapping, Duration::MAX)
                && found.iter().all(|known| known.id != module.id)
                && let Some(bias) = module.binary.load_bias(&mapping.addresses, mapping.file_offset)
            {
                first_users.push((process.clone(), bias));
                found.push(module);
            }
        }
    }
    Ok(found)
}

fn describe(
    module: &Arc<Module>,
    user: Option<&(Process, u64)>,
    out: &mut String,
) -> std::fmt::Result {
    writeln!(out, "{}", show::text(&module.binary.path.to_string_lossy()))?;
    if let Some(path) = module.debug.path() {
        writeln!(out, "  debug file: {}", show::text(&path.to_string_lossy()))?;
    }
    for note in &module.debug.notes {
        writeln!(out, "  {}", show::text(note))?;
    }
    for found in &module.runtimes {
        let name = found.runtime.name;
        let probes: Vec<_> = module
            .armed_probes()
            .filter(|(_, located)| std::ptr::eq(located.runtime, found.runtime))
            .collect();
        let (copies, probes): (Vec<_>, Vec<_>) =
            probes.into_iter().partition(|(_, it)| matches!(it.probe.role, Role::Inlined(_)));
        let width = probes.iter().map(|(_, it)| function(module, it).len()).max().unwrap_or(0);
        writeln!(out, "  {name}")?;
        for (_, located) in probes {
            let (function, role) = (function(module, located), role(located.probe.role));
            writeln!(
                out,
                "    {function:width$}  {:>#9x}  {role:10}  {}",
                located.address,
                traps(located)
            )?;
            if located.probe.inside.is_some()
                || module.binary.symbols.covering(located.address).is_none()
            {
                writeln!(out, "      {}", located.method)?;
            }
        }
        if let Some((_, copy)) = copies.first() {
            let (function, role) = (copy.probe.function, role(copy.probe.role));
            writeln!(out, "    {function}  {role}  in {} places, {}", copies.len(), copy.method)?;
        }
        if let Some(counters) = user.and_then(|user| counters(found.runtime, module, user)) {
            writeln!(out, "    {counters}")?;
        }
        if let Some(totals) = user.and_then(|user| totals(found.runtime, module, user)) {
            writeln!(out, "    {totals}")?;
        }
        for missing in &found.missing {
            writeln!(out, "    missing: {}", show::text(missing))?;
        }
    }
    let named: Vec<_> = module.recovered_names().collect();
    if !named.is_empty() {
        writeln!(out, "  named in stacks without a symbol: {}", named.join(", "))?;
    }
    writeln!(out)
}

/// What the runtime's own counters say now.
fn counters(
    runtime: &Runtime,
    module: &Arc<Module>,
    (process, bias): &(Process, u64),
) -> Option<String> {
    let reader = runtime.new_inspector()?(module, *bias).counters?;
    let Counters { allocated_bytes, collections, pause_ns, heap_bytes } =
        reader.borrow_mut().counters(process);
    let figures = [
        collections.map(|count| format!("{count} collections")),
        pause_ns.map(|ns| format!("{} paused", show::duration(ns))),
        // jemalloc's are found only by probing.
        allocated_bytes
            .filter(|&it| it > 0)
            .map(|it| format!("{} allocated", show::bytes(it as f64))),
        heap_bytes.map(|bytes| format!("a heap of {}", show::bytes(bytes as f64))),
    ];
    let figures = Vec::from_iter(figures.into_iter().flatten()).join(", ");
    (!figures.is_empty()).then(|| format!("its own counters in pid {}: {figures}", process.pid))
}

/// What an allocator's own structures say now.
fn totals(runtime: &Runtime, module: &Module, (process, bias): &(Process, u64)) -> Option<String> {
    let Totals { used_bytes, free_bytes, accuracy, ranges } =
        TotalsReader::of(runtime, module, *bias)?.read(process)?;
    let [used, free] =
        [used_bytes, free_bytes].map(|bytes| show::marked(accuracy, show::bytes(bytes as f64)));
    let ranges = show::counted(ranges.len() as u64, "range");
    Some(format!("its heap in pid {}: {used} in use and {free} free, in {ranges}", process.pid))
}

/// The symbol that was found, where the probe gives a pattern.
fn function(module: &Module, located: &Located) -> String {
    let listed = located.probe.function;
    let found = module.function_name(located.address).filter(|_| listed.ends_with('*'));
    show::text(found.unwrap_or(listed)).to_string()
}

fn role(role: Role) -> &'static str {
    match role {
        Role::Allocation(allocation) => match allocation.path {
            Route::Entry => "allocation",
            Route::Slow | Route::Rounded { .. } => "slow path",
            Route::Refill { .. } => "refill",
        },
        Role::Inlined(_) => "allocation",
        Role::Free(_) => "free",
        Role::Pauses(_) => "collection",
        Role::Refill(_) => "refill",
        Role::Lookup(_) => "timed",
        Role::Stall => "stall",
    }
}

fn traps(located: &Located) -> String {
    let mut words =
        vec![if located.method == "symbol" { "by symbol" } else { "recovered" }.to_owned()];
    let is_exit = |trap: &&Trap| {
        trap.edge == Edge::Exit && trap.marker.is_none_or(|it| it.signal == Signal::End(None))
    };
    let exits = located.traps.iter().filter(is_exit).count();
    if exits > 0 {
        words.push(format!("{exits} exit{}", if exits == 1 { "" } else { "s" }));
    }
    for marker in located.traps.iter().filter_map(|trap| trap.marker) {
        if let (Signal::Begin(Some(phase)), Some((function, _))) =
            (marker.signal, marker.hook.function)
        {
            words.push(format!("{phase} timed at {function}"));
        }
    }
    if matches!(located.probe.role, Role::Pauses(markers) if !markers.collects_on_marker_thread) {
        words.push("the work is on other threads".into());
    }
    words.join(", ")
}
