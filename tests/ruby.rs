//! CRuby as Debian ships it, against `GC.stat`.

use std::process::Command;

use crate::support::*;

const SCRIPT: &str = "shop.rb";

fn objects(report: &Report, is_wanted: impl Fn(&Site) -> bool) -> f64 {
    let sites = report.sites.iter().filter(|site| site.runtime == "ruby" && is_wanted(site));
    sites.map(|site| site.calls as f64).sum()
}

#[test]
fn collections_and_objects_match_its_own_counts_in_the_default_mode() {
    let command = ["/usr/bin/ruby", &workload(SCRIPT), "800000"];
    let run = record(&[], &command);
    run.assert_untouched(&command);
    let (report, gc) = (&run.report, &run.report.gc);
    assert_eq!((gc.collections as f64, gc.accuracy), (run.truth("collections"), Accuracy::Exact));
    for kind in ["minor", "major"] {
        assert_eq!(gc.kinds[kind] as f64, run.truth(kind), "{kind}");
    }
    assert_eq!(gc.explicit, 1);
    // Ruby counts CPU time, which a busy machine makes less than the time that passed.
    let collecting_s = gc.pause_ns.total as f64 / 1e9;
    assert!(collecting_s > 0.9 * run.truth("collecting_s"), "{gc:?} {}", run.truth);
    assert!(gc.phases_ns["mark"] > 0 && gc.phases_ns["sweep"] > 0, "{gc:?}");
    assert_near("objects", objects(report, |_| true), run.truth("objects"), 0.1);

    let first = &report.sites[0];
    assert_eq!(first.type_name.as_deref(), Some("Shop::Item"));
    assert_eq!(chain(&first.stack), "block in build_order < build_order < serve < block in <main>");
    assert_eq!(first.stack[0].line, Some(line_with(SCRIPT, "Shop::Item.new")));
    assert_eq!(first.accuracy, Accuracy::Estimate);
    assert!(first.collections_triggered * 3 > gc.collections, "{first:?}");
}

#[test]
fn a_running_program_shows_each_class_and_its_mallocs_on_their_lines() {
    const ROUNDS: f64 = 400_000.0;
    let arguments = [&workload(SCRIPT), &ROUNDS.to_string(), "wait"];
    let mut service = Running::start(Command::new("/usr/bin/ruby").args(arguments));
    wait_until("Ruby to start", || service.stdout().contains("ready"));
    let mut recorder = Recorder::start(["--exact", "--pid", &service.pid().to_string()]);
    service.send_line("go");
    let truth = account_in(&service.succeed());
    recorder.gcprobe.succeed();
    let report = recorder.report(&[]);
    assert_eq!(report.gc.collections, truth["collections"]);

    for (class, text, each_round) in [
        ("Shop::Item", "Shop::Item.new", 6.0),
        ("String", "label = ", 1.0),
        ("Array", "[label, total]", 1.0),
    ] {
        let line = Some(line_with(SCRIPT, text));
        let is_it =
            |site: &Site| site.type_name.as_deref() == Some(class) && site.stack[0].line == line;
        assert_near(class, objects(&report, is_it), each_round * ROUNDS, 0.25);
    }
    let buffer = report.site("read_attachment");
    let buffers = buffer.bytes / 100_000;
    assert_eq!((&*buffer.runtime, buffers, buffer.accuracy), ("glibc", 20, Accuracy::Exact));

    let listing = stdout_of(gcprobe().arg("annotate").arg(recorder.file()).arg("build_receipt"));
    let has_bytes = |text| {
        let line = listing.lines().find(|line| line.contains(text));
        line.unwrap_or_else(|| panic!("no `{text}` in {listing}")).contains("MiB")
    };
    let lines = ["total = id + 1", "label = \"receipt\"", "[label, total]"];
    assert_eq!(lines.map(has_bytes), [false, true, true], "{listing}");
}
