//! `gcprobe probes`

use std::{fmt::Write as _, process::ExitCode, sync::Arc};

use anyhow::{Context, Result, ensure};

use super::capture::{ProbeArgs, TargetArgs};
use crate::{
    runtimes::{Edge, Located, Module, Modules, NOTHING_TO_PROBE, Path as Route, Role},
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
        let found = match self.target.resolve(None, None)? {
            Target::Command(launch) => modules.of_program(launch.command[0].as_ref())?,
            Target::Running(selector) => {
                match (in_processes(&selector, &mut modules)?, &selector) {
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
            NOTHING_TO_PROBE
        );
        let mut text = String::new();
        for module in found.iter().filter(|module| !module.runtimes.is_empty()) {
            describe(module, &mut text)?;
        }
        stdio::print(text).map(|()| ExitCode::SUCCESS)
    }
}

fn in_processes(selector: &Selector, modules: &mut Modules) -> Result<Vec<Arc<Module>>> {
    let mut found: Vec<Arc<Module>> = Vec::new();
    for pid in selector.pids() {
        let process = match Process::open(pid) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
            opened => {
                opened.with_context(|| format!("can't read pid {pid}; run it again with sudo"))?
            }
        };
        for mapping in process.mappings().unwrap_or_default() {
            let module = modules.mapped(&process, &mapping).ok().flatten();
            found.extend(module.filter(|module| found.iter().all(|known| known.id != module.id)));
        }
    }
    Ok(found)
}

fn describe(module: &Module, out: &mut String) -> std::fmt::Result {
    writeln!(out, "{}", show::text(&module.binary.path.to_string_lossy()))?;
    if let Some(path) = module.debug.path() {
        writeln!(out, "  debug file: {}", show::text(&path.to_string_lossy()))?;
    }
    for note in &module.debug.notes {
        writeln!(out, "  {}", show::text(note))?;
    }
    for found in &module.runtimes {
        let name = found.runtime.name;
        let probes: Vec<_> =
            module.armed_probes().filter(|(_, located)| located.runtime.name == name).collect();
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
            if module.binary.symbols.covering(located.address).is_none() {
                writeln!(out, "      {}", located.method)?;
            }
        }
        if found.variables.is_some() {
            writeln!(out, "    its own counters give the totals and the heap's size")?;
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
        Role::Free(_) => "free",
        Role::Collection(_) | Role::Pauses(_) => "collection",
        Role::Refill(_) => "refill",
        Role::Lookup(_) => "timed",
    }
}

fn traps(located: &Located) -> String {
    let mut words =
        vec![if located.method == "symbol" { "by symbol" } else { "recovered" }.to_owned()];
    let exits =
        located.traps.iter().filter(|trap| trap.edge == Edge::Exit && trap.phase.is_none()).count();
    if exits > 0 {
        words.push(format!("{exits} exit{}", if exits == 1 { "" } else { "s" }));
    }
    for trap in located.traps.iter().filter(|trap| trap.edge == Edge::Entry) {
        words.extend(trap.phase.map(|phase| format!("{} timed at {}", phase.name, phase.function)));
    }
    words.join(", ")
}
