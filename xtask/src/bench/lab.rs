//! Runs a workload under each tracer, and gathers its own account and the tracer's.

use std::{
    fs,
    io::{Read, read_to_string},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::shell::{Background, Run, Scratch};

const LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu";
/// For a copy that has half a core.
pub const HALF_BUDGET: &str = "--budget=0.5%";

#[derive(Clone)]
pub struct Lab {
    pub rounds: u32,
    gcprobe: PathBuf,
    pub workloads: PathBuf,
    scratch: Arc<Scratch>,
    links: Links,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Links {
    /// uprobe_multi, where the kernel has it.
    Default,
    Perf,
}

impl Links {
    pub fn name(self) -> &'static str {
        match self {
            Self::Default => "uprobe_multi",
            Self::Perf => "perf links",
        }
    }
}

/// A function in a library of the system.
#[derive(Clone, Copy)]
pub struct Function {
    pub library: &'static str,
    pub name: &'static str,
}

pub struct Outcome {
    /// The workload's own account.
    pub truth: Value,
    /// gcprobe's JSON report, or for a peer the one total that it gives.
    pub report: Value,
}

impl Lab {
    pub fn new(gcprobe: &Path, workloads: &Path, rounds: u32) -> Result<Self> {
        let (gcprobe, scratch) = (gcprobe.canonicalize()?, Arc::new(Scratch::new("bench")?));
        Ok(Self { rounds, gcprobe, workloads: workloads.into(), scratch, links: Links::Default })
    }

    pub fn with(&self, links: Links) -> Self {
        Self { links, ..self.clone() }
    }

    pub fn gcprobe(&self) -> Command {
        let mut gcprobe = Command::new(&self.gcprobe);
        // Workloads run as root under every tracer alike.
        gcprobe.current_dir(&self.workloads).env_remove("SUDO_UID").env_remove("SUDO_USER");
        gcprobe.envs((self.links == Links::Perf).then_some(("GCPROBE_LINKS", "perf")));
        gcprobe
    }

    /// `line` is a workload's name and its arguments.
    pub fn workload(&self, line: &str) -> Command {
        let mut env = Command::new("env");
        env.args(words(line)).current_dir(&self.workloads);
        env
    }

    pub fn repeat<T>(&self, mut round: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
        (0..self.rounds).map(|_| round()).collect()
    }

    pub fn untraced(&self, line: &str) -> Result<Value> {
        account_in(&self.workload(line).read()?)
    }

    /// `record` or `top`, writing to the lab's one recording. The caller adds the target.
    pub fn capture(&self, subcommand: &str) -> Result<Command> {
        let recording = self.scratch.0.join("recording");
        if recording.exists() {
            fs::remove_file(&recording)?;
        }
        let mut gcprobe = self.gcprobe();
        gcprobe.args([subcommand, "-o"]).arg(recording);
        gcprobe.stdout(Stdio::piped()).stderr(fs::File::create(self.scratch.0.join("stderr"))?);
        Ok(gcprobe)
    }

    pub fn launch(&self, options: &[&str], line: &str) -> Result<Background> {
        Background::start(self.capture("record")?.args(options).arg("--").args(words(line)))
    }

    pub fn finish(&self, mut gcprobe: Background) -> Result<Outcome> {
        let stdout = read_to_string(gcprobe.0.stdout.take().context("stdout is piped")?)?;
        let status = gcprobe.0.wait()?;
        let said = fs::read_to_string(self.scratch.0.join("stderr"))?;
        ensure!(status.success(), "gcprobe failed ({status}): {said}");
        Ok(Outcome { truth: account_in(&stdout)?, report: self.report(&[])? })
    }

    pub fn traced(&self, options: &[&str], line: &str) -> Result<Outcome> {
        self.finish(self.launch(options, line)?)
    }

    /// The accounts of two copies that share a core. The second is traced, at half the default budget.
    pub fn on_one_core(&self, line: &str) -> Result<[Value; 2]> {
        self.side_by_side([self.pinned(line)?, self.pinned(line)?], |_| ())
    }

    /// The same with a traced copy that gcprobe launches. Whichever starts first has the core to
    /// itself for as long as the other has at the end.
    pub fn launched_on_one_core(&self, line: &str) -> Result<[Value; 2]> {
        let mut record = self.capture("record")?;
        record.args([HALF_BUDGET, "--", "taskset", "--cpu-list", "0"]).args(words(line));
        let mut gcprobe = Background::start(&mut record)?;
        while !self.scratch.0.join("recording").metadata().is_ok_and(|file| file.len() > 0) {
            ensure!(gcprobe.0.try_wait()?.is_none(), "gcprobe failed");
            thread::sleep(Duration::from_millis(5));
        }
        let mut plain = self.pinned(line)?;
        let plain = read_to_string(plain.0.stdout.take().context("stdout is piped")?)?;
        Ok([account_in(&plain)?, self.finish(gcprobe)?.truth])
    }

    /// The same for a workload that warms up, says "ready", and works when it is told to.
    pub fn warm_on_one_core(&self, line: &str) -> Result<[Value; 2]> {
        let mut copies = [self.pinned(line)?, self.pinned(line)?];
        for copy in &mut copies {
            copy.0
                .stdout
                .as_mut()
                .context("stdout is piped")?
                .read_exact(&mut [0; "ready\n".len()])?;
        }
        self.side_by_side(copies, |copies| {
            // For the probes to go in.
            thread::sleep(Duration::from_secs(1));
            copies.iter_mut().for_each(|copy| drop(copy.0.stdin.take()));
        })
    }

    fn pinned(&self, line: &str) -> Result<Background> {
        let mut pinned = Command::new("taskset");
        pinned.args(["--cpu-list", "0"]).args(words(line)).current_dir(&self.workloads);
        Ok(Background(pinned.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?))
    }

    fn side_by_side(
        &self,
        mut copies: [Background; 2],
        once_attached: impl FnOnce(&mut [Background; 2]),
    ) -> Result<[Value; 2]> {
        let pid = copies[1].0.id().to_string();
        let mut gcprobe =
            Background::start(self.capture("record")?.args([HALF_BUDGET, "--pid", &pid]))?;
        once_attached(&mut copies);
        let [plain, traced] = copies.each_mut().map(|copy| {
            account_in(&read_to_string(copy.0.stdout.take().context("stdout is piped")?)?)
        });
        ensure!(gcprobe.0.wait()?.success(), "gcprobe failed");
        Ok([plain?, traced?])
    }

    /// On the latest recording, which may be unfinished.
    pub fn report(&self, options: &[&str]) -> Result<Value> {
        let mut report = self.gcprobe();
        report.arg("report").arg(self.scratch.0.join("recording")).arg("--format=json");
        // With their stacks, 100,000 sites would be a gigabyte of JSON.
        report.arg("--top=1000");
        Ok(serde_json::from_str(&quietly(report.args(options))?.0)?)
    }

    /// The report is the sum of the function's first argument over all stacks.
    pub fn under_bpftrace(&self, function: Function, line: &str) -> Result<Outcome> {
        // Older versions plant the probe in every process that maps the file, whatever the filter
        // says. So the workload gets a copy of the library that nothing else maps.
        let copy = self.scratch.0.join(function.library);
        fs::copy(Path::new(LIBRARIES).join(function.library), &copy)?;
        let probe = format!("uprobe:{}:{}", copy.display(), function.name);
        let script = format!("{probe} /pid == cpid/ {{ @[ustack] = sum(arg0); }}");
        let command = format!("/usr/bin/env LD_LIBRARY_PATH={} ./{line}", self.scratch.0.display());
        let mut bpftrace = Command::new("bpftrace");
        bpftrace.args(["-e", &script, "-c", &command]).current_dir(&self.workloads);
        let (stdout, _) = quietly(&mut bpftrace)?;
        let sums = stdout.lines().filter_map(|line| line.rsplit_once("]: ")?.1.parse::<f64>().ok());
        Ok(Outcome { report: sums.sum::<f64>().into(), truth: account_in(&stdout)? })
    }

    /// The report is its count of allocations.
    pub fn under_heaptrack(&self, line: &str) -> Result<Outcome> {
        let mut heaptrack = Command::new("heaptrack");
        heaptrack.arg("-o").arg(self.scratch.0.join("heaptrack")).args(words(line));
        let (stdout, stderr) = quietly(heaptrack.current_dir(&self.workloads))?;
        let count = |line: &str| line.trim().strip_prefix("allocations:")?.trim().parse().ok();
        let calls: f64 = stderr.lines().find_map(count).context("heaptrack gave no count")?;
        Ok(Outcome { truth: account_in(&stdout)?, report: calls.into() })
    }
}

fn words(line: &str) -> Vec<String> {
    let folder = if line.starts_with('/') { "" } else { "./" };
    format!("{folder}{line}").split(' ').map(String::from).collect()
}

/// Gives stdout and stderr, and shows the latter only on failure.
fn quietly(command: &mut Command) -> Result<(String, String)> {
    let output = command.output()?;
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|b| String::from_utf8_lossy(&b).into());
    ensure!(output.status.success(), "{} failed: {stderr}", command.get_program().display());
    Ok((stdout, stderr))
}

fn account_in(stdout: &str) -> Result<Value> {
    let line = stdout.lines().rfind(|line| line.starts_with('{'));
    Ok(serde_json::from_str(line.context("the workload gave no account of itself")?)?)
}

pub fn signal(process: &Background, name: &str) -> Result<()> {
    Command::new("kill").args(["-s", name, &process.0.id().to_string()]).run()
}
