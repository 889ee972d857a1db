//! The JSON report, as far as tests read it. Reading fails if one of these fields goes missing.

use std::{collections::BTreeMap, ffi::OsStr};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Running, gcprobe, stdout_of, wait_until};

#[derive(Debug, Deserialize)]
pub struct Report {
    pub duration_s: f64,
    pub lost_events: u64,
    pub gc: Collector,
    pub sites: Vec<Site>,
    pub lookups: Vec<Lookup>,
    pub findings: Vec<Finding>,
    /// Every other field.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "kebab-case")]
pub enum Accuracy {
    #[default]
    Exact,
    Estimate,
    AtLeast,
}

#[derive(Debug, Deserialize)]
pub struct Collector {
    pub collections: u64,
    pub accuracy: Accuracy,
    pub pause_ns: Pauses,
    pub explicit: u64,
    pub kinds: BTreeMap<String, u64>,
    pub phases_ns: BTreeMap<String, u64>,
    pub causes: BTreeMap<String, u64>,
}

#[derive(Debug, Deserialize)]
pub struct Pauses {
    pub total: u64,
}

#[derive(Debug, Deserialize)]
pub struct Site {
    pub function: String,
    pub runtime: String,
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    pub calls: u64,
    pub bytes: u64,
    pub rounded: bool,
    pub accuracy: Accuracy,
    /// Each with how many calls of it were seen.
    pub sizes: Vec<(u64, u64)>,
    pub collections_triggered: u64,
    pub live_bytes: Option<u64>,
    pub live_accuracy: Option<Accuracy>,
    pub peak_bytes: Option<u64>,
    pub short_lived: Option<u64>,
    pub stack_truncated: bool,
    pub stack: Vec<Frame>,
}

#[derive(Debug, Deserialize)]
pub struct Lookup {
    pub api: String,
    pub function: String,
    pub calls: u64,
    pub distinct_keys: u64,
    pub keys: Value,
    pub total_ns: u64,
    pub accuracy: Accuracy,
    pub stack: Vec<Frame>,
}

#[derive(Debug, Deserialize)]
pub struct Finding {
    pub kind: String,
    pub title: String,
    pub function: Option<String>,
    pub summary: String,
    pub advice: String,
    pub stack: Vec<Frame>,
}

#[derive(Debug, Deserialize)]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub module: Option<String>,
    pub inlined: bool,
}

/// The sum of several sites.
#[derive(Debug, Default)]
pub struct Allocated {
    pub calls: u64,
    pub bytes: u64,
    pub live_bytes: u64,
    pub rounded: bool,
    /// The worst of theirs.
    pub accuracy: Accuracy,
}

impl Report {
    /// Runs `gcprobe report` on a recording, which may be unfinished.
    #[track_caller]
    pub fn on(recording: impl AsRef<OsStr>, options: &[&str]) -> Self {
        let mut report = gcprobe();
        report.arg("report").arg(recording).arg("--format=json").args(options);
        serde_json::from_str(&stdout_of(&mut report)).unwrap()
    }

    /// Waits until a recording that is being written has a tick, and reports on it.
    #[track_caller]
    pub fn so_far(recording: impl AsRef<OsStr>) -> Self {
        let has_tick = || Running::start(gcprobe().arg("report").arg(&recording)).wait().success();
        wait_until("the first tick", has_tick);
        Self::on(recording, &[])
    }

    /// The function's largest site.
    #[track_caller]
    pub fn site(&self, function: &str) -> &Site {
        self.sites.iter().find(|site| site.function == function).unwrap_or_else(|| {
            let functions: Vec<_> = self.sites.iter().map(|site| &site.function).take(20).collect();
            panic!("no site is in {function}; the largest are in {functions:?}")
        })
    }

    pub fn allocated_by(&self, function: &str) -> Allocated {
        let mut sum = Allocated::default();
        for site in self.sites.iter().filter(|site| site.function == function) {
            sum.calls += site.calls;
            sum.bytes += site.bytes;
            sum.live_bytes += site.live_bytes.unwrap_or(0);
            sum.rounded |= site.rounded;
            sum.accuracy = sum.accuracy.max(site.accuracy);
        }
        sum
    }

    #[track_caller]
    pub fn lookup(&self, api: &str, function: &str) -> &Lookup {
        let found = self.lookups.iter().find(|row| row.api == api && row.function == function);
        found.unwrap_or_else(|| panic!("no {api} from {function} in {:#?}", self.lookups))
    }

    /// Those of the processes that were traced, in order.
    pub fn pids(&self) -> Vec<u32> {
        let processes = self.other["processes"].as_array().unwrap().iter();
        processes.map(|process| process["pid"].as_u64().unwrap() as u32).collect()
    }

    #[track_caller]
    pub fn assert_notes(&self, text: &str) {
        let notes = self.other["notes"].to_string();
        assert!(notes.contains(text), "no {text:?} in {notes}");
    }

    /// Each finding as `kind: function`, worst first.
    pub fn verdicts(&self) -> Vec<String> {
        let verdict = |finding: &Finding| {
            format!("{}: {}", finding.kind, finding.function.as_deref().unwrap_or("nobody"))
        };
        self.findings.iter().map(verdict).collect()
    }
}

/// A stack's functions, innermost first: `new_buffer < read_channel < main`.
pub fn chain(stack: &[Frame]) -> String {
    let functions = stack.iter().map(|frame| frame.function.as_deref().unwrap_or("?"));
    functions.collect::<Vec<_>>().join(" < ")
}
