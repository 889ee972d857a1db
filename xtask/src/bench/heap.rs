//! `gcprobe heap` on heaps of growing size: at rest for its totals, and at work for all else.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    process::{ChildStdout, Command, Stdio},
    thread::{scope, sleep},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{
    lab::Lab,
    table::{Table, median, milliseconds, most, number, percent},
};
use crate::shell::Background;

const MOST_SECONDS_A_GIGABYTE: f64 = 5.0;
const MOST_MEMORY: f64 = 0.15;
const MOST_ERROR: f64 = 0.02;
pub const LONGEST_STALL_S: f64 = 0.005;
/// A gigabyte of a larger heap may take this many times as long as one of the smallest.
const MOST_GROWTH: f64 = 1.5;
/// Of the machine's available memory.
const LARGEST_HEAP: f64 = 0.7;

/// A running tests/workloads/kept.c, or a workload that takes the same commands.
pub struct Kept {
    process: Background,
    answers: BufReader<ChildStdout>,
}

pub struct Run {
    pub census: Value,
    seconds: f64,
    pub peak_bytes: f64,
}

impl Kept {
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut process = Background(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        let mut answers = BufReader::new(process.0.stdout.take().context("stdout is piped")?);
        answers.read_line(&mut String::new())?;
        Ok(Self { process, answers })
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    fn tell(&mut self, command: &str) -> Result<Value> {
        writeln!(self.process.0.stdin.as_ref().context("stdin is piped")?, "{command}")?;
        let mut answer = String::new();
        self.answers.read_line(&mut answer)?;
        serde_json::from_str(&answer).context("the workload has ended")
    }

    /// Its longest stall at a task while something else is done.
    pub fn stall_during<T>(
        &mut self,
        task: &str,
        other: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<(T, f64)> {
        self.tell(task)?;
        let outcome = other(self)?;
        Ok((outcome, number(&self.tell("rest")?["longest_stall_s"])))
    }

    pub fn census(&self, lab: &Lab) -> Result<Run> {
        let (began, mut command) = (Instant::now(), lab.gcprobe());
        command.args(["heap", "--format", "json", "--pid", &self.pid().to_string()]);
        let mut gcprobe = Background::start(command.stdout(Stdio::piped()))?;
        let (pid, stdout) = (gcprobe.0.id(), gcprobe.0.stdout.take().context("stdout is piped")?);
        let (census, peak_bytes) = scope(|scope| {
            let watcher = scope.spawn(|| peak_bytes(pid));
            (serde_json::from_reader(stdout), watcher.join().unwrap_or(f64::NAN))
        });
        ensure!(gcprobe.0.wait()?.success(), "gcprobe failed");
        Ok(Run { census: census?, seconds: began.elapsed().as_secs_f64(), peak_bytes })
    }
}

/// A figure in kB from a file like /proc/meminfo.
fn bytes_in(file: &str, field: &str) -> Option<f64> {
    let text = fs::read_to_string(file).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(field))?;
    Some(value.trim_end_matches("kB").trim().parse::<f64>().ok()? * 1024.0)
}

/// Until the process ends.
fn peak_bytes(pid: u32) -> f64 {
    most(std::iter::from_fn(|| {
        sleep(Duration::from_millis(20));
        bytes_in(&format!("/proc/{pid}/status"), "VmHWM:")
    }))
}

pub fn censuses(lab: &Lab) -> Result<Table> {
    let mut table = Table::new(&[
        "heap",
        "GB",
        "error of bytes in use",
        "time at rest",
        "time at work",
        "a GB",
        "memory",
        "longest stall",
        "without gcprobe",
    ]);
    let available =
        bytes_in("/proc/meminfo", "MemAvailable:").context("can't read /proc/meminfo")?;
    let largest = (available * LARGEST_HEAP / 1e9).floor().clamp(1.0, 10.0);
    let mut first_rate = None;
    for (name, workload, gigabytes, order) in [
        ("glibc", "kept", 1.0, ""),
        ("glibc", "kept", largest, ""),
        ("jemalloc", "kept_jemalloc", 1.0, ""),
        ("Boehm", "kept_boehm", 1.0, ""),
        ("glibc, one shuffled list", "kept", 1.0, " shuffled"),
    ] {
        let mut service =
            Kept::start(&mut lab.workload(&format!("{workload} {}{order}", gigabytes * 1e3)))?;
        let (truth, quiet) = (service.tell("totals")?, service.census(lab)?);
        let error = (number(&quiet.census["used_bytes"]) / number(&truth["used"]) - 1.0).abs();
        let rounds = lab.repeat(|| {
            let (run, stall) = service.stall_during("work", |service| service.census(lab))?;
            // A busy neighbour in gcprobe's place, for the stalls that the machine has anyway.
            let ((), alone) = service.stall_during("work", |_| {
                let began = Instant::now();
                while began.elapsed().as_secs_f64() < run.seconds {}
                Ok(())
            })?;
            Ok((run, stall, alone))
        })?;
        let seconds = median(rounds.iter().map(|(run, ..)| run.seconds));
        let peak_bytes = most(rounds.iter().map(|(run, ..)| run.peak_bytes));
        let (stall, alone) =
            (median(rounds.iter().map(|it| it.1)), median(rounds.iter().map(|it| it.2)));
        let (rate, memory) = (seconds / gigabytes, peak_bytes / (gigabytes * 1e9));
        let is_linear =
            gigabytes == 1.0 || first_rate.is_none_or(|first| rate <= first * MOST_GROWTH);
        first_rate.get_or_insert(rate);
        // Its time is that of cache misses, one after another, and has no target.
        let is_worst_case = !order.is_empty();
        let cells = [
            name.into(),
            gigabytes.to_string(),
            table.at_most(error, MOST_ERROR),
            format!("{:.1} s", quiet.seconds),
            format!("{seconds:.1} s"),
            table.check(
                format!("{rate:.1} s"),
                is_worst_case || rate <= MOST_SECONDS_A_GIGABYTE && is_linear,
            ),
            table.check(
                format!("{:.0} MB, {}", peak_bytes / 1e6, percent(memory)),
                memory <= MOST_MEMORY,
            ),
            table.check(milliseconds(stall), stall <= LONGEST_STALL_S),
            milliseconds(alone),
        ];
        table.add(cells);
    }
    Ok(table)
}
