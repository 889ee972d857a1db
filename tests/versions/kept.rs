//! Live bytes and the `leak` finding in the heaps of CPython, CRuby and Go, in the default mode.
//!
//! The workloads in tests/workloads/kept/baskets.* take a mode:
//!
//! - `leak`: one function keeps all that it makes, and another makes far more garbage of the same types.
//! - `twins`: the same, and the objects of both have the same contents.
//! - `large`: the same with objects over 32 KiB, in Go.
//! - `steady`, `cache`: only the latest are kept, a few of them or those of some seconds.

use std::{net::TcpListener, process::Command, thread};

use crate::{cell::*, support::*};

struct Shop {
    command: Command,
    source: &'static str,
    /// Parts of the functions' names.
    keeper: &'static str,
    churner: &'static str,
}

impl Shop {
    fn on(build: &Build) -> Self {
        let (mut command, source) = match build.name.split('-').next() {
            Some("python") => (Command::new(build.path("bin/python3")), "kept/baskets.py"),
            Some("ruby") => (crate::ruby::ruby(build), "kept/baskets.rb"),
            _ => {
                let source = "kept/baskets.go";
                let command = Command::new(crate::go::built(build, source, "-s -w"));
                return Self { command, source, keeper: "fillBasket", churner: "listOffers" };
            }
        };
        command.arg(format!("{WORKLOAD_SOURCES}/{source}"));
        Self { command, source, keeper: "fill_basket", churner: "list_offers" }
    }

    /// Gives the report that first has the finding.
    #[track_caller]
    fn wait_for_blame(&self, pid: u32) -> Report {
        let recorder = Recorder::start(["--pid", &pid.to_string()]);
        let is_named =
            |it: &Finding| it.function.as_ref().is_some_and(|it| it.contains(self.keeper));
        let report = report_once(&recorder, "the keeper", |it| leaks(it).any(is_named));
        let is_churner = |it: &Finding| chain(&it.stack).contains(self.churner);
        assert!(!leaks(&report).any(is_churner), "{:#?}", report.findings);
        let [kept, churned] = [self.keeper, self.churner].map(|it| live_bytes(&report, it));
        assert!(churned < kept / 2.0, "{churned} beside {kept}");
        report
    }

    #[track_caller]
    fn check(mut self, mode: &str) -> Report {
        let service = ready(self.command.arg(mode));
        let before = wait_for("its account", || kept_by(&service));
        let report = self.wait_for_blame(service.pid());
        let truth = wait_for("its account", || kept_by(&service)) - before;
        let share = live_bytes(&report, self.keeper) / truth;
        assert!((0.25..4.0).contains(&share), "{share} of {truth}");
        let mut own = report.sites.iter().filter(|it| it.function.contains(self.keeper));
        assert!(own.all(|it| it.live_accuracy != Some(Accuracy::Exact)));
        report
    }
}

fn kept_by(service: &Running) -> Option<f64> {
    account_in(&service.stdout())["kept"].as_f64()
}

fn live_bytes(report: &Report, function: &str) -> f64 {
    let own = report.sites.iter().filter(|site| site.function.contains(function));
    own.filter_map(|site| site.live_bytes).sum::<u64>() as f64
}

fn keeper(build: &Build) {
    let shop = Shop::on(build);
    let line = Some(line_with(shop.source, "the keeper"));
    let report = shop.check("leak");
    let names_line = |finding: &Finding| finding.stack.iter().any(|frame| frame.line == line);
    assert!(leaks(&report).any(names_line), "{:#?}", report.findings);
}

fn twins(build: &Build) {
    Shop::on(build).check("twins");
}

fn large(build: &Build) {
    Shop { keeper: "keepPicture", churner: "showPreview", ..Shop::on(build) }.check("large");
}

fn steady(build: &Build) {
    let report = watch(Shop::on(build).command.arg("steady"), 15);
    assert_eq!(leaks(&report).count(), 0, "{:#?}", report.findings);
}

fn cache(build: &Build) {
    let service = ready(Shop::on(build).command.arg("cache"));
    let recorder = Recorder::start(["--pid", &service.pid().to_string()]);
    wait_until("the cache to fill", || service.stdout().contains("true"));
    let settled_s = (Report::so_far(recorder.file()).duration_s + 8.0).max(15.0);
    let report = report_once(&recorder, "the time to pass", |it| it.duration_s > settled_s);
    assert_eq!(leaks(&report).count(), 0, "{:#?}", report.findings);
}

fn gunicorn(build: &Build) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut python = Command::new(build.path("bin/python3"));
    python.args([
        "-B",
        "-m",
        "gunicorn",
        "--threads=4",
        &format!("--bind={address}"),
        "baskets:wsgi",
    ]);
    let server = Running::start(python.current_dir(format!("{WORKLOAD_SOURCES}/kept")));
    let is_served = || crate::python::request(address, "/").is_ok();
    wait_until("the server to answer", is_served);
    let worker = children_of(server.pid())[0];
    thread::scope(|scope| {
        // The load ends with the server.
        let _server = server;
        scope.spawn(|| while is_served() {});
        Shop::on(build).wait_for_blame(worker);
    });
}

cells! {
    python_3_10: keeper;
    python_3_11: keeper;
    python_3_12: keeper;
    python_3_13: keeper, steady, cache;
    python_3_14: keeper;
    python_3_15: keeper;
    python_3_13t: keeper;
    python_3_14t: keeper;
    python_3_13_servers: gunicorn;
    ruby_3_1: keeper, twins;
    ruby_3_2: keeper;
    ruby_3_3: keeper;
    ruby_3_3_trixie: keeper;
    ruby_3_4: keeper, twins, steady, cache;
    ruby_4_0: twins;
    go_1_22: keeper;
    go_1_24: keeper;
    go_1_26: keeper, twins, large, steady, cache;
    go_1_27_forky: twins;
}

mod long {
    use super::*;

    cells! {
        python_3_9: keeper;
        ruby_3_1_bookworm: keeper;
        go_1_19_bookworm: keeper, large;
    }
}
