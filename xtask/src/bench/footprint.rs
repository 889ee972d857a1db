//! What gcprobe itself uses.

use std::{
    fs,
    process::Stdio,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use super::{
    accuracy::rows,
    lab::{Lab, signal},
    table::{Table, milliseconds, percent},
};
use crate::shell::Background;

const POLL: Duration = Duration::from_millis(20);
/// The unit of CPU time in /proc.
const TICKS_A_SECOND: f64 = 100.0;

/// Of gcprobe and the helper processes that it started, without a launched workload.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    cpu_seconds: f64,
    pub megabytes: f64,
    pub descriptors: usize,
}

impl Usage {
    /// `None` once the process has ended.
    pub fn of(pid: u32) -> Option<Self> {
        let read = |name: &str| fs::read_to_string(format!("/proc/{pid}/{name}")).ok();
        let (stat, status) = (read("stat")?, read("status")?);
        let user_and_system = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
        let rss = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
        let mut usage = Self {
            cpu_seconds: user_and_system.flat_map(str::parse::<f64>).sum::<f64>() / TICKS_A_SECOND,
            megabytes: rss.trim_end_matches("kB").trim().parse::<f64>().ok()? * 1024.0 / 1e6,
            descriptors: fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count(),
        };
        let exe = |pid: u32| fs::read_link(format!("/proc/{pid}/exe")).ok();
        for task in fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten() {
            let children = fs::read_to_string(task.path().join("children")).unwrap_or_default();
            let children = children.split(' ').flat_map(str::parse);
            for helper in children.filter(|&child| exe(child) == exe(pid)).filter_map(Self::of) {
                usage.cpu_seconds += helper.cpu_seconds;
                usage.megabytes += helper.megabytes;
                usage.descriptors += helper.descriptors;
            }
        }
        Some(usage)
    }

    /// Its last CPU time and its largest memory, from now until `limit` or its end.
    fn watch(gcprobe: &Background, limit: Duration) -> Self {
        let (began, mut peak) = (Instant::now(), Self::default());
        while let Some(now) = Self::of(gcprobe.0.id()) {
            peak.cpu_seconds = peak.cpu_seconds.max(now.cpu_seconds);
            peak.megabytes = peak.megabytes.max(now.megabytes);
            if began.elapsed() >= limit {
                break;
            }
            sleep(POLL);
        }
        peak
    }
}

/// Starts a workload, and `top` on it. Gives both, and the time to `top`'s first figures.
fn attach(lab: &Lab, line: &str) -> Result<(Background, Background, Duration)> {
    let service = Background::start(lab.workload(line).stdout(Stdio::null()))?;
    // Past its start-up.
    sleep(Duration::from_millis(300));
    let (began, pid) = (Instant::now(), service.0.id().to_string());
    let mut top = lab.capture("top")?;
    let mut gcprobe = Background::start(top.args(["--pid", &pid]).stdout(Stdio::null()))?;
    let has_figures = |report: serde_json::Value| {
        rows(&report["sites"]).chain(rows(&report["lookups"])).next().is_some()
    };
    while !lab.report(&[]).is_ok_and(has_figures) {
        ensure!(gcprobe.0.try_wait()?.is_none(), "gcprobe ended without a figure");
        ensure!(began.elapsed().as_secs() < 30, "gcprobe gave no figure in 30 s");
        sleep(POLL);
    }
    Ok((service, gcprobe, began.elapsed()))
}

pub fn own_cost(lab: &Lab) -> Result<Table> {
    const WATCHED: Duration = Duration::from_secs(4);
    let mut table = Table::new(&["workload", "share of a core", "memory", "first figures", "exit"]);
    for line in ["churn 1e12", "churn_gc 1e12", "poll_storm 60", "lookup_storm ./libnatives.so 60"]
    {
        let (_service, mut gcprobe, first_figures) = attach(lab, line)?;
        let before = Usage::watch(&gcprobe, Duration::ZERO);
        let after = Usage::watch(&gcprobe, WATCHED);
        let interrupted = Instant::now();
        signal(&gcprobe, "INT")?;
        gcprobe.0.wait()?;
        table.add([
            line.split(' ').take(1).collect(),
            percent((after.cpu_seconds - before.cpu_seconds) / WATCHED.as_secs_f64()),
            format!("{:.0} MB", after.megabytes),
            milliseconds(first_figures.as_secs_f64()),
            milliseconds(interrupted.elapsed().as_secs_f64()),
        ]);
    }
    Ok(table)
}

pub fn stacks(lab: &Lab) -> Result<Table> {
    let mut table = Table::new(&["distinct stacks", "calls seen", "lost", "CPU time", "memory"]);
    for stacks in [10_000, 100_000] {
        // Paced, so that every stack arrives.
        let gcprobe = lab.launch(&["--exact"], &format!("many_stacks {stacks} 1 20000"))?;
        let usage = Usage::watch(&gcprobe, Duration::MAX);
        let report = lab.finish(gcprobe)?.report;
        table.add([
            stacks.to_string(),
            report["totals"]["calls"].to_string(),
            report["lost_events"].to_string(),
            format!("{:.2} s", usage.cpu_seconds),
            format!("{:.0} MB", usage.megabytes),
        ]);
    }
    Ok(table)
}

pub fn memory(lab: &Lab) -> Result<Table> {
    let (_service, gcprobe, _) = attach(lab, "poll_storm 1900")?;
    let mut table = Table::new(&["minute", "most memory"]);
    let mut settled = None;
    for minute in (5..=30).step_by(5) {
        let megabytes = Usage::watch(&gcprobe, Duration::from_secs(300)).megabytes;
        let is_flat = megabytes <= 1.03 * *settled.get_or_insert(megabytes);
        let cells = [minute.to_string(), table.check(format!("{megabytes:.1} MB"), is_flat)];
        table.add(cells);
    }
    Ok(table)
}
