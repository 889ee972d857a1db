//! Troubles that people have reported in public, rebuilt: each gets its cause, and loses it with the cure.

use std::process::Command;

use crate::{cell::*, go, support::*};

#[track_caller]
fn assert_blamed(report: &Report, function: &str, words: &str) {
    let first = report.findings.first().unwrap_or_else(|| panic!("{report:#?}"));
    assert!(first.summary.contains(function) && first.summary.contains(words), "{first:#?}");
}

fn buffers_force_full_collections(build: &Build) {
    let mut node = Command::new(build.path("bin/node"));
    node.arg(format!("{WORKLOAD_SOURCES}/chunks.js"));
    assert_blamed(&watch(&mut node, 5), "readChunk", "outside the heap");
    assert_eq!(watch(node.arg("reusing"), 3).verdicts(), [""; 0]);
}

fn a_timer_for_each_job(build: &Build) {
    let program = go::built(build, "timers.go", "");
    assert_blamed(&watch(&mut Command::new(&program), 10), "main.consume", "time.After");
    assert_eq!(watch(Command::new(&program).arg("reusing"), 6).verdicts(), [""; 0]);
}

fn readers_of_channels_that_are_never_closed(build: &Build) {
    let program = go::built(build, "stuck_readers.go", "-s -w");
    assert_blamed(&watch(&mut Command::new(&program), 15), "main.push", "keeps");
    assert_eq!(watch(Command::new(&program).arg("closing"), 10).verdicts(), [""; 0]);
}

mod long {
    use super::*;

    cells! {
        nodejs_20: buffers_force_full_collections;
        nodejs_24: buffers_force_full_collections;
        go_1_22: a_timer_for_each_job, readers_of_channels_that_are_never_closed;
        go_1_26: a_timer_for_each_job, readers_of_channels_that_are_never_closed;
    }
}
