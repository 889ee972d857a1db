//! What the keys that work everywhere do.

use super::*;
use crate::{
    profile::{scenario::*, *},
    report::Format,
    tui::{
        export::{self, Export},
        model::Model,
        origin::Status,
    },
};

#[test]
fn a_filter_narrows_every_view_until_it_is_cleared() {
    let mut session = Session::thrashing(SMALL);
    for keys in ["2/LOG_req\n", "3", "7\n"] {
        let screen = session.after(keys);
        assert!(screen.contains("format_line") && !screen.contains("new_buffer"), "{screen}");
    }
    assert!(session.after("5").contains("No collections match"));
    assert!(session.after("2\x1b").contains("new_buffer"));
}

#[test]
fn a_frozen_screen_stays_while_the_capture_goes_on() {
    let (mut session, mut ticks) = (Session::new(SMALL, |_| ()), service::ticks());
    let later = ticks.split_off(18);
    session.show(ticks);
    let frozen = session.after("2 ");
    session.send(later);
    session.ticks = None;
    session.screen.wait_until(|snapshot| snapshot.status == Status::Ended).unwrap();
    assert_eq!(session.after("w3w2"), frozen);
    let thawed = session.after(" ");
    assert!(thawed.contains("new_buffer") && thawed.contains("ended 0:40"), "{thawed}");
}

#[test]
fn the_whole_run_is_shown_once_the_target_has_ended() {
    let mut session = Session::thrashing(SMALL);
    session.ticks = None;
    session.screen.wait_until(|snapshot| snapshot.status == Status::Ended).unwrap();
    assert!(session.after("6").contains("find_caller"));
}

#[test]
fn a_thread_can_be_chosen() {
    let screen = Session::thrashing(SMALL).after("2pG\n");
    assert!(screen.contains("thread 4107 worker"), "{screen}");
    assert!(screen.contains("format_line") && !screen.contains("new_buffer"), "{screen}");
}

#[test]
fn the_selection_stays_on_its_site_when_the_order_changes() {
    let (mut session, mut ticks) = (Session::new(SMALL, |_| ()), service::ticks());
    let later = ticks.split_off(18);
    session.show(ticks);
    assert!(session.after("2j").contains("▶ format_line"));
    session.show(later);
    assert!(session.after("").contains("▶ format_line"));
}

#[test]
fn escape_returns_from_the_source_to_where_it_was_opened() {
    let mut session = Session::thrashing(SMALL);
    let sites = session.after("2");
    assert!(session.after("\n").contains("return GC_malloc_atomic(65536);"));
    assert_eq!(session.after("\x1b"), sites);
}

#[test]
fn the_flame_graph_zooms_in_and_out() {
    let mut session = Session::thrashing(SMALL);
    assert!(session.after("4m").contains("new_buffer"));
    let zoomed = session.after("jl\n");
    assert!(zoomed.contains("log_request") && !zoomed.contains("new_buffer"), "{zoomed}");
    assert!(session.after("\x1b").contains("new_buffer"));
}

#[test]
fn a_feed_that_fails_keeps_its_figures_and_says_why() {
    let mut session = Session::thrashing(SMALL);
    session.ticks.take().unwrap().send(Err(anyhow::anyhow!("the file ends early"))).unwrap();
    session.screen.wait_until(|snapshot| snapshot.status != Status::Running).unwrap();
    let screen = session.after("2");
    assert!(screen.contains("the file ends early") && screen.contains("new_buffer"), "{screen}");
}

#[test]
fn an_export_has_the_scope_of_the_screen() {
    let mut session = Session::thrashing(SMALL);
    session.after("2/new_buffer\n");
    let mut names = Model::new(Origin {
        header: header(),
        is_live: true,
        source_root: None,
        command_log: None,
    });
    service::ticks().into_iter().for_each(|tick| names.add(tick));
    let export = Export { format: Format::Json, snapshot: session.screen.app.snapshot.clone() };
    let mut out = Vec::new();
    export::document(&names.shared, &export, &mut out).unwrap();
    let report: serde_json::Value = serde_json::from_slice(&out).unwrap();
    assert_eq!(report["duration_s"], 5.0);
    assert_eq!(report["gc"]["collections"], 900);
    assert_eq!(report["sites"].as_array().unwrap().len(), 1);
    assert_eq!(report["findings"][0]["function"], "new_buffer");
}

#[test]
fn a_key_unfolds_a_framework_and_a_long_kind_is_whole() {
    let mut scenario = Scenario::default();
    let frames = ["handle", "inner", "routing", "filtering", "outer"].map(|function| {
        let kind = if function == "handle" { FrameKind::Program } else { FrameKind::Library };
        scenario.frame(Frame { function: function.into(), line: Some(1), kind, ..Frame::default() })
    });
    let stack = scenario.stack_of(frames.into());
    let (site, runtime) = (scenario.site_at("go", "refill", stack), scenario.runtime("go"));
    let mut tick = scenario.tick(SECOND_NS);
    tick.allocations = vec![allocations(site, 10, 64)];
    let kind = Some("sweep termination".into());
    tick.collections =
        vec![Collection { runtime, thread: MAIN_THREAD, count: 1, kind, ..Collection::default() }];
    let mut session = Session::new(LARGE, |_| ());
    session.show(vec![tick]);
    assert!(session.after("2").contains("z … 4 frames, from inner to outer"));
    assert!(session.after("z").contains("  filtering"));
    assert!(session.after("4").contains("outer … 4 frames (z)"));
    assert!(session.after("z3").contains("filtering"));
    assert!(session.after("5").contains("sweep termination"));
}
