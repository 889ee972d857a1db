//! Node, in each of V8's tiers, and Express.

use std::process::Command;

use crate::{cell::*, support::*};

const PLANTED: Planted = Planted { function: "buildOrder", source: "planted.js", runtime: "node" };

fn node(build: &Build, options: &[&str]) -> Command {
    let mut node = Command::new(build.path("bin/node"));
    node.args(options).arg(planted_source(PLANTED.source));
    node
}

#[track_caller]
fn assert_callers(run: &Recording) {
    let stack = &run.report.site(PLANTED.function).stack;
    assert!(chain(stack).starts_with("buildOrder < serve < work < main"), "{}", chain(stack));
    assert_eq!(stack[1].line, Some(line_with("planted/planted.js", "    buildOrder(id)")));
}

fn optimised(build: &Build) {
    let run = PLANTED.check(&mut node(build, &[]));
    assert_callers(&run);
    assert!(run.report.site(PLANTED.function).stack[0].inlined);
}

fn in_a_worker(build: &Build) {
    assert_callers(&PLANTED.check(node(build, &[]).arg("worker")));
}

/// The flags keep the code in one tier, and have V8 make its tables of lines before it needs them.
fn unoptimised(build: &Build, tier: &str) {
    let options = ["--no-opt", "--no-maglev", "--no-enable-lazy-source-positions", tier];
    assert_callers(&PLANTED.check(&mut node(build, &options)));
}

fn interpreted(build: &Build) {
    unoptimised(build, "--no-sparkplug");
}

fn baseline(build: &Build) {
    unoptimised(build, "--always-sparkplug");
}

/// The young generation of `--minor-ms` has no pages that fill up one after another.
fn another_young_generation(build: &Build) {
    let run = watch_work(&mut node(build, &["--minor-ms"]));
    assert_eq!(run.report.gc.collections as f64, run.truth("collections"));
    let unseen = run.report.other["unseen"].to_string();
    assert!(unseen.contains("In V8 13.") && unseen.contains("--minor-ms"), "{unseen}");
}

cells! {
    nodejs_20: optimised, interpreted, baseline;
    nodejs_22: optimised, interpreted, baseline, in_a_worker;
    nodejs_24: optimised, interpreted, baseline, in_a_worker, another_young_generation;
}

mod express_5 {
    use super::*;

    const SEARCH: Planted = Planted { function: "search", source: "express_shop.js", ..PLANTED };

    fn names_the_wasteful_handler(build: &Build) {
        let mut node = Command::new(build.path("bin/node"));
        node.env("NODE_PATH", Build::named("express-5").path("node_modules"));
        let service = ready(node.arg(planted_source(SEARCH.source)));
        let port = account_in(service.stdout().lines().next().unwrap())["port"].clone();
        let recorder = Recorder::start(["--pid", &service.pid().to_string()]);
        let load = |path| {
            let url = format!("http://127.0.0.1:{port}{path}");
            Running::start(Command::new("wrk").args(["-t1", "-c2", "-d3s", &url]))
        };
        for mut client in ["/health", "/items/4", "/search?name=item%203"].map(load) {
            assert!(!client.succeed().contains("Non-2xx"));
        }
        let report = recorder.stop().report;
        SEARCH.assert_leads(&report);
        let callers = &report.site(SEARCH.function).stack[1..];
        let is_express = |it: &Frame| it.file.as_ref().is_some_and(|it| it.contains("/router/"));
        assert!(callers.iter().any(is_express), "{}", chain(callers));
    }

    cells! {
        nodejs_24: names_the_wasteful_handler;
    }
}
