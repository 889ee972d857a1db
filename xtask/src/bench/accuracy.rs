//! Compares gcprobe's report with a workload's own account.

use serde_json::Value;

use super::{
    lab::Outcome,
    table::{most, number},
};

/// One function's figure, as reported and in truth.
pub struct Pair {
    pub seen: f64,
    pub truth: f64,
    pub seen_calls: f64,
    /// The worst of its sites': `exact`, `estimate` or `at-least`.
    pub label: &'static str,
}

pub fn rows(value: &Value) -> impl Iterator<Item = &Value> + Clone {
    value.as_array().into_iter().flatten()
}

fn worst_label<'a>(rows: impl Iterator<Item = &'a Value> + Clone) -> &'static str {
    let is_used = |label: &&str| rows.clone().any(|row| row["accuracy"] == *label);
    ["at-least", "estimate", "exact"].into_iter().find(is_used).unwrap_or("missed")
}

impl Outcome {
    /// The bytes of each function that the workload counted, or else its calls of `dladdr`.
    pub fn pairs(&self) -> Vec<Pair> {
        let Some(functions) = self.truth["sites"].as_object() else {
            let lookups = rows(&self.report["lookups"]).filter(|row| row["api"] == "dladdr");
            let seen = lookups.clone().map(|row| number(&row["calls"])).sum();
            let truth = number(&self.truth["dladdr_calls"]);
            return vec![Pair { seen, truth, seen_calls: seen, label: worst_label(lookups) }];
        };
        let pair = |(function, truth): (&String, &Value)| {
            let sites = rows(&self.report["sites"]).filter(|site| site["function"] == **function);
            let is_rounded = sites.clone().any(|site| site["rounded"] == true);
            let sum = |field| sites.clone().map(|site| number(&site[field])).sum();
            Pair {
                seen: sum("bytes"),
                truth: number(&truth[if is_rounded { "heap_bytes" } else { "bytes" }]),
                seen_calls: sum("calls"),
                label: worst_label(sites.clone()),
            }
        };
        functions.iter().map(pair).collect()
    }

    /// The most that a function's share of the bytes is off by.
    pub fn share_error(&self) -> f64 {
        let pairs = self.pairs();
        let seen: f64 = pairs.iter().map(|pair| pair.seen).sum();
        let truth: f64 = pairs.iter().map(|pair| pair.truth).sum();
        most(pairs.iter().map(|pair| (pair.seen / seen.max(1.0) - pair.truth / truth).abs()))
    }

    /// The most that a figure is off by, of those that are not given as lower bounds.
    pub fn figure_error(&self) -> f64 {
        let pairs = self.pairs().into_iter().filter(|pair| pair.label != "at-least");
        most(pairs.map(|pair| (pair.seen / pair.truth - 1.0).abs()))
    }

    /// How far all bytes are from Boehm's own counter, where the workload gives it.
    pub fn counter_error(&self) -> f64 {
        let bytes: f64 = rows(&self.report["sites"]).map(|site| number(&site["bytes"])).sum();
        (bytes / number(&self.truth["heap_bytes_allocated"]) - 1.0).abs()
    }

    pub fn calls_against_truth(&self, function: &str) -> f64 {
        let sites = rows(&self.report["sites"]).filter(|site| site["function"] == function);
        let calls: f64 = sites.map(|site| number(&site["calls"])).sum();
        calls / number(&self.truth["sites"][function]["calls"])
    }

    pub fn labels(&self) -> String {
        let mut labels: Vec<_> = self.pairs().iter().map(|pair| pair.label).collect();
        labels.sort_unstable();
        labels.dedup();
        labels.join(", ")
    }

    pub fn first_finding(&self) -> String {
        let finding = &self.report["findings"][0];
        let function = finding["function"].as_str().unwrap_or_default();
        finding["kind"].as_str().map_or("none".into(), |kind| format!("{kind} `{function}`"))
    }
}
