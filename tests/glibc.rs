//! glibc's malloc family.

use crate::support::*;

/// `cargo xtask install` also runs this on the installed binary.
#[test]
fn churn_is_counted_exactly_and_nothing_is_lost() {
    let run = record(&["--exact"], &[&workload("churn"), "50000"]);
    for (function, share) in [("parse_token", 0.5), ("build_node", 0.25), ("render_row", 0.25)] {
        run.assert_exact(function);
        assert_eq!(run.report.site(function).bytes as f64, run.truth("bytes") * share);
    }
    assert_eq!(run.report.sites[0].function, "parse_token");
    assert_eq!(run.report.lost_events, 0);
}

#[test]
fn each_entry_point_is_counted_once_with_its_size() {
    let run = record(&["--exact"], &[&workload("entry_points")]);
    assert_eq!(run.counted_functions().count(), 7);
    run.counted_functions().for_each(|function| run.assert_exact(function));
}

#[test]
fn calls_that_share_a_site_stay_apart_and_constructors_are_seen_unharmed() {
    let run = record(&["--exact"], &[&workload("one_site")]);
    assert_eq!(run.report.allocated_by("grow").calls as f64, run.truth("sites/grow/calls"));
    assert_eq!(run.report.allocated_by("prepare").calls as f64, run.truth("sites/prepare/calls"));
}
