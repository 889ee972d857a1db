//! Waiting for findings on growing memory.

use super::{Finding, Recorder, Report, wait_for};

/// The first report of a running capture that `holds`. Reports are paced, since each takes CPU time.
#[track_caller]
pub fn report_once(recorder: &Recorder, what: &str, holds: impl Fn(&Report) -> bool) -> Report {
    let mut size = 0;
    wait_for(what, || {
        let now = recorder.file().metadata().unwrap().len();
        (std::mem::replace(&mut size, now) != now)
            .then(|| Report::so_far(recorder.file()))
            .filter(&holds)
    })
}

pub fn leaks(report: &Report) -> impl Iterator<Item = &Finding> {
    report.findings.iter().filter(|finding| finding.kind == "leak")
}
