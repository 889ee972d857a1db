//! The default mode's figures where they are hardest to get: real programs that collect very often,
//! and calls that come flat out, in phases, in bursts and from many processes.

use anyhow::Result;

use super::{
    lab::{Lab, Outcome},
    table::{Table, most, number, percent},
};

pub fn services(lab: &Lab) -> Result<Table> {
    let mut table = Table::new(&[
        "program",
        "slowdown",
        "collections",
        "off by",
        "time paused",
        "off by",
        "lost events",
        "first finding",
    ]);
    for (name, line, is_timed) in [
        ("`page_server.cr` under wrk", "on_boehm.sh server 5", true),
        ("`nix-instantiate --eval`", "on_boehm.sh nix 400", false),
    ] {
        let slowdowns = lab.repeat(|| {
            let pace = |it: serde_json::Value| number(&it["elapsed_s"]) / number(&it["work"]);
            let [plain, traced] = lab.on_one_core(line)?.map(pace);
            // With a fixed amount of work, the slower copy has the whole core for what is left.
            Ok((traced / plain - 1.0) * if is_timed { 1.0 } else { 2.0 })
        })?;
        let runs = lab.repeat(|| lab.traced(&[], line))?;
        let worst = |figure: &dyn Fn(&Outcome) -> f64| most(runs.iter().map(figure));
        let counts =
            |run: &Outcome| [&run.report["gc"], &run.truth].map(|it| number(&it["collections"]));
        let paused = |run: &Outcome| {
            [
                number(&run.report["gc"]["pause_ns"]["total"]) / 1e9,
                number(&run.truth["collecting_s"]),
            ]
            .map(|seconds| seconds / number(&run.truth["elapsed_s"]))
        };
        let lost = worst(&|run| number(&run.report["lost_events"]));
        let cells = [
            name.into(),
            table.slowdowns(&slowdowns),
            format!("{} of {}", counts(&runs[0])[0], counts(&runs[0])[1]),
            table.at_most(worst(&|run| (counts(run)[0] / counts(run)[1] - 1.0).abs()), 0.02),
            paused(&runs[0]).map(percent).join(" for "),
            table.at_most(worst(&|run| (paused(run)[0] - paused(run)[1]).abs()), 0.05),
            table.check(lost.to_string(), lost == 0.0),
            runs[0].first_finding(),
        ];
        table.add(cells);
    }
    Ok(table)
}

pub fn rates(lab: &Lab) -> Result<Table> {
    let mut table =
        Table::new(&["workload", "site", "calls against the truth", "shares off by", "label"]);
    for (line, function, [lowest, highest]) in [
        ("churn 15000000", "parse_token", [0.5, 2.0]),
        ("phases 3", "fast_medium", [0.75, 1.25]),
        ("phases 3 0", "fast_medium", [0.5, 2.0]),
        ("burst 4000", "burst", [0.75, 1.25]),
        ("burst -100", "burst", [0.75, 1.25]),
        ("burst 0", "burst", [0.5, 2.0]),
        ("workers 50 1000", "handle", [0.5, 2.0]),
    ] {
        let runs = lab.repeat(|| lab.traced(&[], line))?;
        let ratios = Vec::from_iter(runs.iter().map(|run| run.calls_against_truth(function)));
        let shown = Vec::from_iter(ratios.iter().map(|ratio| format!("{ratio:.2}"))).join(", ");
        let cells = [
            format!("`{line}`"),
            format!("`{function}`"),
            table.check(shown, ratios.iter().all(|ratio| (lowest..=highest).contains(ratio))),
            table.at_most(most(runs.iter().map(Outcome::share_error)), 0.1),
            runs[0].labels(),
        ];
        table.add(cells);
    }
    Ok(table)
}
