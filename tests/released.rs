//! Recordings that earlier releases wrote, in `fixtures/released`. Never rewrite them.
//!
//! A file's name starts with the commit that wrote it. The `.json` beside it has the fields and the
//! figures of that release's JSON report.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::support::{gcprobe, stdout_of};

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/released");

fn report_on(recording: &Path) -> Value {
    let report = stdout_of(gcprobe().args(["report", "--format=json"]).arg(recording));
    serde_json::from_str(&report).unwrap()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

#[test]
fn every_released_recording_keeps_its_fields_and_figures() {
    let files = fs::read_dir(RELEASED).unwrap().map(|entry| entry.unwrap().path());
    let recordings = Vec::from_iter(files.filter(|path| path.extension().unwrap() == "gcprobe"));
    assert!(recordings.len() >= 4);
    for recording in recordings {
        let then: Value =
            serde_json::from_slice(&fs::read(recording.with_extension("json")).unwrap()).unwrap();
        let now = report_on(&recording);
        let sites = list(&now["sites"]).map(|site| (site, &then["site_fields"]));
        for (object, fields) in sites.chain([(&now, &then["fields"])]) {
            for field in list(fields).map(|field| field.as_str().unwrap()) {
                assert!(object.get(field).is_some(), "{recording:?} has lost {field}");
            }
        }
        let sum = |rows: &str, field: &str| -> u64 {
            list(&now[rows]).map(|row| row[field].as_u64().unwrap()).sum()
        };
        let figures = json!([
            sum("sites", "bytes"),
            sum("sites", "calls"),
            now["gc"]["collections"],
            now["gc"]["pause_ns"]["total"],
            sum("lookups", "calls"),
        ]);
        assert_eq!(figures, then["figures"], "{recording:?}");
    }
}

#[test]
fn a_recording_that_does_not_mark_its_loader_still_shows_a_lookup_storm() {
    let report = report_on(&Path::new(RELEASED).join("f173192-lookup.gcprobe"));
    assert_eq!(report["findings"][0]["kind"], "lookup-storm");
}
