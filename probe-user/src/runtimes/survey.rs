//! The running processes with the runtimes in them, to choose a target from.

use std::time::{Duration, Instant};

use indexmap::IndexSet;

use super::{Mark, RUNTIMES};
use crate::{
    elf::Binary,
    target::{FileId, Mapping, Process, all_pids},
};

/// CPU use is measured over at least this long.
const WATCHED: Duration = Duration::from_millis(250);

pub struct Candidate {
    pub pid: u32,
    pub uid: u32,
    pub command: String,
    pub runtimes: Vec<&'static str>,
    /// Of one core.
    pub cpu_share: f64,
    pub rss_bytes: u64,
}

/// Busiest first. It only reads: nothing is probed. To stay quick it goes by symbols alone, so a
/// runtime inside a stripped executable shows only once that is attached to.
pub fn survey() -> Vec<Candidate> {
    let began = Instant::now();
    let others = all_pids().filter(|&pid| pid != std::process::id());
    let before: Vec<_> = others.filter_map(|pid| Some((pid, Process::cpu_ns_of(pid)?))).collect();
    let mut by_file = rustc_hash::FxHashMap::default();
    let mut runtimes_in = |process: &Process, mapping: &Mapping| {
        let file = process.open_mapped(mapping).ok()?;
        let id = FileId::of(&file.metadata().ok()?);
        let names = by_file
            .entry(id)
            .or_insert_with(|| Some(marked(&Binary::read(file, &mapping.path).ok()?)));
        names.clone()
    };
    let mut found = Vec::new();
    for (pid, cpu_ns) in before {
        let Ok(process) = Process::open(pid) else { continue };
        let mappings = process.mappings().unwrap_or_default();
        let present: Vec<_> =
            mappings.iter().filter_map(|m| runtimes_in(&process, m)).flatten().collect();
        if !mappings.is_empty() {
            let names = IndexSet::<_>::from_iter(RUNTIMES.iter().map(|it| it.name)).into_iter();
            found.push((process, cpu_ns, names.filter(|name| present.contains(name)).collect()));
        }
    }
    std::thread::sleep(WATCHED.saturating_sub(began.elapsed()));
    let candidate = |(process, cpu_before_ns, runtimes): (Process, u64, _)| {
        let cpu_ns = Process::cpu_ns_of(process.pid)?.saturating_sub(cpu_before_ns);
        let cpu_share = cpu_ns as f64 / began.elapsed().as_nanos() as f64;
        let (Process { pid, uid, .. }, rss_bytes) = (&process, process.rss_bytes()?);
        Some(Candidate {
            pid: *pid,
            uid: *uid,
            command: process.command,
            runtimes,
            cpu_share,
            rss_bytes,
        })
    };
    let mut candidates: Vec<_> = found.into_iter().filter_map(candidate).collect();
    candidates
        .sort_by(|a, b| b.cpu_share.total_cmp(&a.cpu_share).then(b.rss_bytes.cmp(&a.rss_bytes)));
    candidates
}

/// Leaves out the loader, which every process has.
fn marked(binary: &Binary) -> Vec<&'static str> {
    let is_marked = |mark: &Mark| match mark {
        Mark::Symbol(name) => binary.symbols.has(name),
        Mark::SymbolWithout(name, other) => binary.symbols.has(name) && !binary.symbols.has(other),
        Mark::Table { section, .. } => binary.has_section(section),
        Mark::Text(_) | Mark::Unclaimed(_) => false,
    };
    (RUNTIMES.iter().filter(|runtime| runtime.manages_memory()))
        .filter(|runtime| runtime.marks.iter().any(is_marked))
        .map(|runtime| runtime.name)
        .collect()
}
