//! Each runtime in the default mode: what tracing costs it, and how near its own counters we come.

use anyhow::Result;
use serde_json::Value;

use super::{
    accuracy::rows,
    lab::{Lab, Outcome},
    table::{Table, most, number, percent},
};

const SECONDS: f64 = 3.0;

/// The workload's account gives `elapsed_s`, and where the runtime counts them, `collections` and
/// `heap_bytes_allocated` or else `bytes`.
struct Row {
    runtime: &'static str,
    /// A built workload, or an absolute path. `{N}` stands for the amount of work.
    line: &'static str,
    /// An amount that takes a moment.
    brief: u64,
}

const ROWS: &[Row] = &[
    Row { runtime: "Boehm", line: "churn_gc {N}", brief: 1_000_000 },
    Row { runtime: "glibc", line: "churn {N}", brief: 1_000_000 },
    Row {
        runtime: "HotSpot, buffers",
        line: "/usr/bin/java -XX:+UseG1GC -Xmx64m -cp java PollServer {N}",
        brief: 50_000,
    },
    Row {
        runtime: "HotSpot, small objects",
        line: "/usr/bin/java -XX:+UseG1GC -Xmx64m -cp java ThreeSites {N}",
        brief: 100_000,
    },
    Row { runtime: "CRuby", line: "/usr/bin/ruby shop.rb {N}", brief: 200_000 },
    Row { runtime: "CPython", line: "/usr/bin/python3.11 orders.py {N}", brief: 20_000 },
    Row { runtime: "Node", line: "/usr/bin/node orders.js {N}", brief: 300_000 },
    Row { runtime: "jemalloc", line: "churn_jemalloc {N}", brief: 1_000_000 },
    Row { runtime: "mimalloc", line: "churn_mimalloc {N}", brief: 1_000_000 },
    Row { runtime: "tcmalloc", line: "churn_tcmalloc {N}", brief: 1_000_000 },
    Row { runtime: "musl", line: "churn_musl {N}", brief: 200_000 },
    Row { runtime: "Go", line: "orders_stripped {N}", brief: 1_000_000 },
];

pub fn default_mode(lab: &Lab) -> Result<Table> {
    let mut table = Table::new(&[
        "runtime",
        "slowdown in each round, attached",
        "launched",
        "collections",
        "bytes off by",
        "first site",
    ]);
    for row in ROWS {
        let line = |amount: u64| row.line.replace("{N}", &amount.to_string());
        let warmed_up = row.line.replace("{N}", &format!("serve {}", 2.0 * SECONDS));
        let brief_seconds = number(&lab.untraced(&line(row.brief))?["elapsed_s"]);
        let line = line((row.brief as f64 * SECONDS / brief_seconds).ceil() as u64);
        let traced = lab.repeat(|| lab.traced(&[], &line))?;
        let slowdowns = lab.repeat(|| {
            // Two untraced JVMs differ by several percent in how fast they start.
            if row.runtime.starts_with("HotSpot") {
                let [plain, traced] =
                    lab.warm_on_one_core(&warmed_up)?.map(|it| number(&it["steps"]));
                return Ok(plain / traced - 1.0);
            }
            lab.on_one_core(&line).map(slowdown)
        })?;
        let launched = lab.repeat(|| lab.launched_on_one_core(&line).map(slowdown))?;
        let site = &traced[0].report["sites"][0];
        let text = |field: &str| site[field].as_str().unwrap_or("-");
        let cells = [
            row.runtime.into(),
            table.slowdowns(&slowdowns),
            table.slowdowns(&launched),
            collections(&traced[0]),
            percent(most(traced.iter().map(byte_error))),
            format!("`{}`, {}", text("function"), text("accuracy")),
        ];
        table.add(cells);
    }
    Ok(table)
}

/// The slower copy has the whole core for what is left of its work.
fn slowdown([plain, traced]: [Value; 2]) -> f64 {
    2.0 * (number(&traced["elapsed_s"]) / number(&plain["elapsed_s"]) - 1.0)
}

fn collections(run: &Outcome) -> String {
    let seen = &run.report["gc"]["collections"];
    run.truth.get("collections").map_or("-".into(), |truth| format!("{seen} of {truth}"))
}

fn byte_error(run: &Outcome) -> f64 {
    let runtime = &run.report["sites"][0]["runtime"];
    let sites = rows(&run.report["sites"]).filter(|site| site["runtime"] == *runtime);
    let truth = run.truth.get("heap_bytes_allocated").unwrap_or(&run.truth["bytes"]);
    (sites.map(|site| number(&site["bytes"])).sum::<f64>() / number(truth) - 1.0).abs()
}
