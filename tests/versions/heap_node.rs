//! `gcprobe heap` on Node, and two of its censuses compared.

use std::{fs, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::{cell::*, support::*};

const SESSIONS: u64 = 30_000;

fn keep_more(service: &mut Running, in_all: u64) {
    service.send_line(&SESSIONS.to_string());
    wait_until("the sessions", || account_in(&service.stdout())["sessions"] == in_all);
}

fn holders_and_their_growth(build: &Build) {
    let script = format!("{WORKLOAD_SOURCES}/kept/sessions.js");
    let mut service = ready(Command::new(build.path("bin/node")).arg(script));
    let folder = TempDir::new().unwrap();
    let [before, after] = [1, 2].map(|round| {
        keep_more(&mut service, round * SESSIONS);
        let file = folder.path().join(round.to_string());
        fs::write(&file, stdout_of(heap_of(service.pid()).arg("--format=json"))).unwrap();
        file
    });

    let census = Census::of(service.pid());
    let path = &census.holders[0].path;
    assert_eq!(path[..4], ["sessions (sessions.js)", "Map", "(hash table)", "Session"]);
    let class = census.types.iter().find(|row| row.name.as_deref() == Some("Session")).unwrap();
    assert_near("sessions", class.blocks as f64, 2.0 * SESSIONS as f64, 0.1);
    assert_near("uploads", census.holder("globalThis.uploads").bytes as f64, 8e6, 0.1);

    let diff = |options: &[&str]| {
        let mut diff = gcprobe();
        diff.arg("diff").args([&before, &after]).args(options);
        diff
    };
    let grown: Value = serde_json::from_str(&stdout_of(&mut diff(&["--format=json"]))).unwrap();
    assert_eq!(grown["holders"][0]["name"], path[0], "{grown:#}");
    assert_eq!(Running::start(&mut diff(&["--fail-over=10%"])).wait().code(), Some(3));
    assert!(refusal_of(&mut diff(&["--from=1s"])).contains("leave those options out"));
    fs::write(&after, &fs::read(&before).unwrap()[..100]).unwrap();
    assert!(refusal_of(&mut diff(&[])).contains("is no whole census"));
}

cells! {
    nodejs_20: holders_and_their_growth;
    nodejs_22: holders_and_their_growth;
    nodejs_24: holders_and_their_growth;
}
