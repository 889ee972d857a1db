//! Markdown tables, and the few statistics that go into them.

use std::fmt;

use serde_json::Value;

/// What the default budget of 1% may cost, as measured from outside.
pub const MOST_SLOWDOWN: f64 = 0.015;

pub struct Table {
    rows: Vec<Vec<String>>,
    pub missed_targets: usize,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        let rule = vec!["---".into(); headings.len()];
        let headings = headings.iter().map(|&heading| heading.into()).collect();
        Self { rows: vec![headings, rule], missed_targets: 0 }
    }

    pub fn add(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// A cell with a figure that has a target.
    pub fn check(&mut self, figure: String, is_met: bool) -> String {
        self.missed_targets += usize::from(!is_met);
        if is_met { figure } else { format!("{figure} **missed**") }
    }

    /// The same for a share. One that could not be measured misses.
    pub fn at_most(&mut self, share: f64, target: f64) -> String {
        self.check(percent(share), share <= target)
    }

    /// The same for a slowdown in each round. Single rounds are noisy, so the median counts.
    pub fn slowdowns(&mut self, rounds: &[f64]) -> String {
        let shown = Vec::from_iter(rounds.iter().copied().map(percent)).join(", ");
        self.check(shown, median(rounds.iter().copied()) <= MOST_SLOWDOWN)
    }

    /// A row for each figure, named by its path.
    pub fn of_json(figures: &Value) -> Self {
        let mut table = Self::new(&["figure", "value"]);
        table.add_json("", figures);
        table
    }

    fn add_json(&mut self, path: &str, value: &Value) {
        match value {
            Value::Object(fields) => {
                fields.iter().for_each(|(name, v)| self.add_json(&format!("{path} {name}"), v));
            }
            Value::Array(items) => {
                (1..).zip(items).for_each(|(n, item)| self.add_json(&format!("{path} {n}"), item));
            }
            Value::Number(_) if value.is_f64() => {
                self.add([path.trim().into(), format!("{:.3}", number(value))]);
            }
            _ => self.add([path.trim().into(), value.to_string()]),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.rows.iter().try_for_each(|cells| writeln!(out, "| {} |", cells.join(" | ")))
    }
}

/// A missing figure is NaN, which shows in the table.
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

pub fn least(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(f64::NAN, f64::min)
}

pub fn most(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(f64::NAN, f64::max)
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

/// A dash where there is nothing to measure.
pub fn percent(share: f64) -> String {
    if share.is_nan() { "-".into() } else { format!("{:.1}%", share * 100.0) }
}

pub fn milliseconds(seconds: f64) -> String {
    if seconds.is_nan() { "-".into() } else { format!("{:.1} ms", seconds * 1e3) }
}
