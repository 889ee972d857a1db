//! The storms with perf links, which kernels before 6.10 have, beside the same with uprobe_multi.

use anyhow::Result;

use super::{
    lab::{Lab, Links, Outcome},
    table::{Table, least, median, milliseconds, number},
};

const MOST_SLOWDOWN: f64 = 0.03;
const LONGEST_STALL_S: f64 = 0.005;
const RATE_TOLERANCE: f64 = 0.25;

pub fn storms(lab: &Lab) -> Result<Table> {
    let mut table = Table::new(&["workload", "figure", "uprobe_multi", "perf links"]);
    let labs = [Links::Default, Links::Perf].map(|links| lab.with(links));
    for line in ["poll_storm 3", "lookup_storm ./libnatives.so 3", "churn 12000000"] {
        let rounds = lab.repeat(|| Ok([labs[0].traced(&[], line)?, labs[1].traced(&[], line)?]))?;
        let name = format!("`{line}`");
        let [multi, perf] = rounds[0].each_ref().map(Outcome::first_finding);
        let is_same = rounds.iter().all(|[a, b]| a.first_finding() == b.first_finding());
        let perf = table.check(perf, is_same);
        table.add([name.clone(), "first finding".into(), multi, perf]);
        let [multi, perf] = [0, 1].map(|links| median(rounds.iter().map(|it| seen(&it[links]))));
        let cell = table.check(format!("{perf:.2}"), (perf / multi - 1.0).abs() <= RATE_TOLERANCE);
        table.add([name, "rate against the truth".into(), format!("{multi:.2}"), cell]);
    }
    let line = "stalls 15000";
    let rounds = lab.repeat(|| {
        Ok([
            lab.untraced(line)?,
            labs[0].traced(&[], line)?.truth,
            labs[1].traced(&[], line)?.truth,
        ])
    })?;
    let best =
        |figure| [0, 1, 2].map(|run| least(rounds.iter().map(|it| number(&it[run][figure]))));
    let [plain, multi, perf] = best("stalled_share");
    let cells = [multi, perf].map(|stalled| table.at_most(stalled - plain, MOST_SLOWDOWN));
    table.add([format!("`{line}`"), "time lost".into()].into_iter().chain(cells));
    let [_, multi, perf] = best("longest_s");
    let cells = [multi, perf].map(|it| table.check(milliseconds(it), it <= LONGEST_STALL_S));
    table.add([format!("`{line}`"), "longest stall".into()].into_iter().chain(cells));
    Ok(table)
}

fn seen(run: &Outcome) -> f64 {
    let pairs = run.pairs();
    pairs.iter().map(|it| it.seen).sum::<f64>() / pairs.iter().map(|it| it.truth).sum::<f64>()
}
