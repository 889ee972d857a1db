//! Whether the budget holds: on the hottest loop, through changes, and with gcprobe in trouble.

use std::{process::Command, thread::sleep, time::Duration};

use anyhow::Result;
use serde_json::Value;

use super::{
    accuracy::rows,
    lab::{Lab, Outcome, signal},
    table::{MOST_SLOWDOWN, Table, least, median, milliseconds, most, number, percent},
};
use crate::shell::{Background, Run};

const STALLS: &str = "stalls 20000";
/// By then the workload runs, and so does not inherit what is done to gcprobe.
const LAUNCHED: Duration = Duration::from_secs(1);

pub fn stalls(lab: &Lab) -> Result<Table> {
    let rounds = lab.repeat(|| {
        let (plain, traced) = (lab.untraced(STALLS)?, lab.traced(&[], STALLS)?);
        Ok([plain, traced.truth, stopped(lab)?.truth, starved(lab)?.truth])
    })?;
    let best = |column: usize, figure: &str| {
        least(rounds.iter().map(|round: &[Value; 4]| number(&round[column][figure])))
    };
    let mut table = Table::new(&["run", "slowdown", "stalled beyond untraced", "longest stall"]);
    let runs = ["untraced", "default mode", "gcprobe stopped at random", "gcprobe starved"];
    for (column, run) in runs.into_iter().enumerate() {
        let steady = best(column, "quick_chunk_s") / best(0, "quick_chunk_s");
        let stalled = best(column, "stalled_share");
        let cells = [
            run.into(),
            percent(steady / (1.0 - stalled) - 1.0),
            table.at_most(stalled - best(0, "stalled_share"), MOST_SLOWDOWN),
            milliseconds(best(column, "longest_s")),
        ];
        table.add(cells);
    }
    Ok(table)
}

fn stopped(lab: &Lab) -> Result<Outcome> {
    let mut gcprobe = lab.launch(&[], STALLS)?;
    sleep(LAUNCHED);
    while gcprobe.0.try_wait()?.is_none() {
        for name in ["STOP", "CONT"] {
            signal(&gcprobe, name)?;
            sleep(Duration::from_millis(fastrand::u64(20..300)));
        }
    }
    lab.finish(gcprobe)
}

/// gcprobe gets the lowest priority, on a core that another program keeps busy.
fn starved(lab: &Lab) -> Result<Outcome> {
    let mut gcprobe = lab.launch(&[], STALLS)?;
    sleep(LAUNCHED);
    let hog = Background::start(lab.workload("brisk 4").stdout(std::process::Stdio::null()))?;
    let [gcprobe_pid, hog_pid] = [&gcprobe, &hog].map(|process| process.0.id().to_string());
    for pid in [&gcprobe_pid, &hog_pid] {
        Command::new("taskset").args(["--all-tasks", "--pid", "1", pid]).read()?;
    }
    Command::new("chrt").args(["--all-tasks", "--idle", "--pid", "0", &gcprobe_pid]).run()?;
    gcprobe.0.wait()?;
    lab.finish(gcprobe)
}

pub fn reactions(lab: &Lab) -> Result<Table> {
    let mut table = Table::new(&["case", "result"]);
    for (case, line, from) in [
        ("1,000 calls a second, from a second after the start", "steady 2 1", "1.1s"),
        ("the same, from two seconds after a storm", "steady 2 2 1", "3.1s"),
    ] {
        let run = lab.traced(&[], line)?;
        let later = lab.report(&["--from", from])?;
        let site = rows(&later["sites"]).find(|site| site["function"] == "settled");
        let label = site.and_then(|site| site["accuracy"].as_str()).unwrap_or("missed");
        table.add([case.into(), format!("{label}, {}", calls_seen(&run, "settled"))]);
    }

    let surge = "surge 2 0.5";
    let lost = |truth: Value| number(&truth["lost_s"]);
    let rounds =
        lab.repeat(|| Ok((lost(lab.untraced(surge)?), lost(lab.traced(&[], surge)?.truth))))?;
    let traced = rounds.iter().map(|&(_, traced)| traced);
    table.add([
        "time lost in the first half second after calm turns into the hottest loop".into(),
        format!(
            "median {}, worst {} (untraced: median {})",
            milliseconds(median(traced.clone())),
            milliseconds(most(traced)),
            milliseconds(median(rounds.iter().map(|&(plain, _)| plain))),
        ),
    ]);

    let run = lab.traced(&[], "rare_growth 3")?;
    table.add(["rare huge requests behind a hot loop".into(), calls_seen(&run, "load_snapshot")]);
    table.add(["`--exact` with a ring that overflows".into(), overflow(lab)?]);
    Ok(table)
}

fn calls_seen(run: &Outcome, function: &str) -> String {
    let seen: f64 = run.pairs().iter().map(|pair| pair.seen_calls).sum();
    format!("{seen} of {} calls", run.truth["sites"][function]["calls"])
}

fn overflow(lab: &Lab) -> Result<String> {
    // So many threads leave the reader too little of the CPU to keep up.
    let Outcome { truth, report } = lab.traced(&["--exact"], "churn 2000 64")?;
    let calls: f64 = rows(&report["sites"]).map(|site| number(&site["calls"])).sum();
    Ok(format!(
        "{calls} of {} calls, {} shown as lost",
        truth["allocations"], report["lost_events"]
    ))
}
