//! Live bytes in the default mode, against what the workload knows that it has kept.

use anyhow::Result;
use serde_json::Value;

use super::{
    lab::{Lab, Outcome},
    table::{Table, most, number},
};

const SECONDS: u32 = 25;
const SMALL: &[&str] = &["log_visit", "add_member"];

fn rows<'a>(report: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> {
    report[list].as_array().into_iter().flatten()
}

fn live_bytes(run: &Outcome, function: &str) -> f64 {
    let own = rows(&run.report, "sites").filter(|site| site["function"] == function);
    own.filter_map(|site| site["live_bytes"].as_f64()).sum()
}

pub fn kept_bytes(lab: &Lab) -> Result<Table> {
    let mut table = Table::new(&["workload", "sites", "worst error", "named", "slowdown"]);
    for (line, keepers) in [
        ("hoard small", SMALL),
        ("hoard_jemalloc small", SMALL),
        ("hoard_mimalloc small", SMALL),
        ("hoard_tcmalloc small", SMALL),
        ("hoard_musl small", SMALL),
        ("hoard_boehm small", SMALL),
        ("hoard large", &["load_tile"]),
        ("hoard mapped", &["map_segment", "extend_table"]),
    ] {
        let runs = lab.repeat(|| lab.traced(&[], &format!("{line} {SECONDS}")))?;
        let errors = runs.iter().flat_map(|run| {
            keepers
                .iter()
                .map(|it| (live_bytes(run, it) / number(&run.truth["kept"][it]) - 1.0).abs())
        });
        let names_them = |run: &&Outcome| {
            let leaks = rows(&run.report, "findings").filter(|finding| finding["kind"] == "leak");
            let named = Vec::from_iter(leaks.map(|it| it["function"].as_str().unwrap_or_default()));
            named.len() == keepers.len() && keepers.iter().all(|it| named.contains(it))
        };
        let named = runs.iter().filter(names_them).count();
        let slowdowns = lab.repeat(|| {
            let pace = |it: Value| number(&it["elapsed_s"]) / number(&it["work"]);
            let [plain, traced] = lab.on_one_core(&format!("{line} 6"))?.map(pace);
            Ok(traced / plain - 1.0)
        })?;
        let cells = [
            format!("`{line}`"),
            keepers.join(", "),
            table.at_most(most(errors), 0.3),
            table.check(format!("{named} of {}", runs.len()), named == runs.len()),
            table.slowdowns(&slowdowns),
        ];
        table.add(cells);
    }
    Ok(table)
}
