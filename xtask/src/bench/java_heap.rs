//! `gcprobe heap` beside the JDK's own tools, on a Java heap with 2 GB of live objects.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::Value;

use super::{
    heap::{Kept, LONGEST_STALL_S},
    lab::Lab,
    table::{Table, median, milliseconds, most, number, percent},
};
use crate::shell::{Run, Scratch};

/// Each takes 940 bytes.
const ORDERS: &str = "2150000";
const MOST_ERROR: f64 = 0.1;

/// For gcprobe, its census and the most memory that it took.
type Outcome = Option<(Value, f64)>;

/// Of one round.
struct Figures {
    seconds: f64,
    stall_s: f64,
    census: Outcome,
}

pub fn beside_jmap(lab: &Lab) -> Result<Table> {
    let headings =
        ["tool", "time", "longest stall", "memory", "worst error of the ten largest classes"];
    let (mut table, scratch) = (Table::new(&headings), Scratch::new("dump")?);
    let mut java = Command::new("java");
    java.args([
        "-XX:+UseG1GC",
        "-Xms4g",
        "-Xmx4g",
        "-Xmn512m",
        "tests/workloads/kept/Warehouse.java",
        ORDERS,
    ]);
    let mut service = Kept::start(&mut java)?;
    let pid = service.pid().to_string();
    let jmap = |option: &str| Command::new("jmap").args([option, &pid]).read();
    let dump = scratch.0.join("heap.hprof");

    let mut measure = |task, tool: &mut dyn FnMut(&Kept) -> Result<Outcome>| {
        lab.repeat(|| {
            let began = Instant::now();
            let (census, stall_s) = service.stall_during(task, &mut *tool)?;
            Ok(Figures { seconds: began.elapsed().as_secs_f64(), stall_s, census })
        })
    };
    let mut census =
        |service: &Kept| service.census(lab).map(|run| Some((run.census, run.peak_bytes)));
    let ours = measure("work", &mut census)?;
    let time = Duration::from_secs_f64(median(ours.iter().map(|it| it.seconds)));
    // A busy neighbour in gcprobe's place, for the stalls that the machine has anyway.
    let neighbour = measure("work", &mut |_| {
        let began = Instant::now();
        while began.elapsed() < time {}
        Ok(None)
    })?;
    let collecting = measure("churn", &mut census)?;
    let mut histogram = String::new();
    let histograms = measure("work", &mut |_| {
        histogram = jmap("-histo:live")?;
        Ok(None)
    })?;
    let dumps = measure("work", &mut |_| {
        jmap(&format!("-dump:live,file={}", dump.display()))?;
        std::fs::remove_file(&dump).context("jmap wrote no dump")?;
        Ok(None)
    })?;

    for (tool, rounds, has_target) in [
        ("`gcprobe heap`", ours, true),
        ("a busy loop in its place", neighbour, false),
        ("`gcprobe heap`, while the service collects; its own pauses count", collecting, false),
        ("`jmap -histo:live`", histograms, false),
        ("`jmap -dump:live`", dumps, false),
    ] {
        let stall = median(rounds.iter().map(|it| it.stall_s));
        let censuses = || rounds.iter().filter_map(|it| it.census.as_ref());
        let peak_bytes = most(censuses().map(|it| it.1));
        let error = most(censuses().map(|it| worst_error(&it.0, &histogram)));
        let cells = [
            tool.into(),
            format!("{:.1} s", median(rounds.iter().map(|it| it.seconds))),
            table.check(milliseconds(stall), !has_target || stall <= LONGEST_STALL_S),
            if peak_bytes.is_nan() { "-".into() } else { format!("{:.0} MB", peak_bytes / 1e6) },
            table.check(percent(error), peak_bytes.is_nan() || error <= MOST_ERROR),
        ];
        table.add(cells);
    }
    Ok(table)
}

/// jmap also lists the arrays that a collector fills gaps with, which are no objects of the program.
fn worst_error(census: &Value, histogram: &str) -> f64 {
    let error = |line: &str| {
        let mut columns = line.split_whitespace().skip(2);
        let (bytes, name) = (columns.next()?.parse::<f64>().ok()?, columns.next()?);
        let name = match (name, name.strip_prefix("[L")) {
            _ if name == "[I" || name.contains("Filler") => return None,
            (_, Some(element)) => element.replace(';', "[]"),
            ("[B", _) => "byte[]".into(),
            ("[J", _) => "long[]".into(),
            _ => name.into(),
        };
        let row = census["types"].as_array()?.iter().find(|row| row["name"] == *name);
        Some((row.map_or(0.0, |row| number(&row["bytes"])) / bytes - 1.0).abs())
    };
    most(histogram.lines().filter_map(error).take(10))
}
