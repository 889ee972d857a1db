//! A diff for programs. `docs/json.md` describes it.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Change, Diff};
use crate::report::{json, words};

pub fn write(diff: &Diff, out: &mut dyn Write) -> Result<()> {
    let metric = diff.metric();
    let rows = diff.rows();
    let rows = diff.before.top(&rows, usize::MAX).iter().map(|row| {
        let mut value = change(row.change);
        value["name"] = json!(row.name);
        if !row.stack.is_empty() {
            value["stack"] = json!(row.stack);
        }
        value
    });
    let mut document = json!({
        "schema": json::SCHEMA,
        "metric": words::typed(metric),
        "unit": format!("{}{}", words::metric_unit(metric), diff.total(metric).per),
        "per": diff.work,
        "warning": diff.work_warning(),
        "group_by": words::typed(diff.before.options.group_by),
        "total": change(diff.total(metric)),
        "rows": Vec::from_iter(rows),
    });
    for (side, report) in diff.sides() {
        document[side] = json::summary(report);
    }
    json::write_document(&document, out)
}

pub fn change(change: Change) -> Value {
    json!({
        "before": change.before.value,
        "before_accuracy": change.before.accuracy,
        "after": change.after.value,
        "after_accuracy": change.after.accuracy,
        "change": change.difference(),
        "growth": Some(change.growth()).filter(|growth| growth.is_finite()),
    })
}
