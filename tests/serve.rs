//! `gcprobe serve`, with the real Prometheus and pprof as its clients. All is on loopback.

use std::{
    ffi::OsStr,
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    process::Command,
};

use nix::sys::signal::Signal;

use crate::support::*;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/prometheus");

struct Server {
    gcprobe: Running,
    address: String,
}

impl Server {
    #[track_caller]
    fn start(arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        take_turn();
        let mut gcprobe = Running::start(gcprobe().args(["serve", "--listen=0"]).args(arguments));
        wait_until("it to listen", || gcprobe.stderr().contains('\n') || gcprobe.has_ended());
        let said = gcprobe.stderr();
        let address = said.lines().next().unwrap().strip_prefix("gcprobe: serving on http://");
        let address = address.filter(|it| it.starts_with("127.0.0.1:")).expect(&said).into();
        Self { gcprobe, address }
    }

    /// The sum of the series that start so.
    fn metric(&self, start: &str) -> f64 {
        let page = get(&self.address, "/metrics");
        let series = page.lines().filter(|line| line.starts_with(start));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    fn open_files(&self) -> Vec<String> {
        let all = fs::read_dir(format!("/proc/{}/fd", self.gcprobe.pid())).unwrap().flatten();
        all.flat_map(|it| fs::read_link(it.path())).map(|it| it.display().to_string()).collect()
    }

    fn stop(mut self) -> String {
        self.gcprobe.signal(Signal::SIGTERM);
        self.gcprobe.succeed();
        self.gcprobe.stderr()
    }
}

fn send(address: &str, request: &str) -> std::io::Result<TcpStream> {
    let mut stream = TcpStream::connect(address)?;
    write!(stream, "{request} HTTP/1.0\r\n\r\n").map(|()| stream)
}

/// With its head. Empty where the connection fails.
fn answer_to(address: &str, request: &str) -> Vec<u8> {
    let mut answer = Vec::new();
    _ = send(address, request).and_then(|mut stream| stream.read_to_end(&mut answer));
    answer
}

fn body(address: &str, path: &str) -> Vec<u8> {
    let answer = answer_to(address, &format!("GET {path}"));
    answer[memchr::memmem::find(&answer, b"\r\n\r\n").map_or(0, |end| end + 4)..].into()
}

fn get(address: &str, path: &str) -> String {
    String::from_utf8(body(address, path)).unwrap()
}

fn status(address: &str, request: &str) -> String {
    String::from_utf8_lossy(&answer_to(address, request)).split(' ').nth(1).unwrap_or("none").into()
}

/// With the example's rules and scrape configuration, but for the port and the intervals.
fn start_prometheus(folder: &Path, target: &str) -> (Running, String) {
    let example = fs::read_to_string(format!("{EXAMPLES}/prometheus.yml")).unwrap();
    let configuration = example.replace("127.0.0.1:9743", target).replace("15s", "1s");
    fs::write(folder.join("prometheus.yml"), configuration).unwrap();
    fs::copy(format!("{EXAMPLES}/alerts.yml"), folder.join("alerts.yml")).unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut prometheus = Command::new(unpacked("usr/bin/prometheus"));
    prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    (
        Running::start(
            prometheus.arg(format!("--web.listen-address={address}")).current_dir(folder),
        ),
        address,
    )
}

#[test]
fn prometheus_alerts_on_a_storm_and_pprof_reads_both_profiles() {
    let folder = tempfile::tempdir().unwrap();
    let service = Running::start(Command::new(workload("poll_storm")).arg("120"));
    let server = Server::start(["--pid", &service.pid().to_string()]);
    let (_prometheus, prometheus) = start_prometheus(folder.path(), &server.address);
    wait_until("a finding", || server.metric("gcprobe_finding_active") == 1.0);

    let promtool = || Command::new(unpacked("usr/bin/promtool"));
    stdout_of(promtool().args(["check", "config", "prometheus.yml"]).current_dir(EXAMPLES));
    let mut check = Running::start(promtool().args(["check", "metrics"]));
    check.send_line(get(&server.address, "/metrics").trim_end());
    check.succeed();

    let pprof = |path: &str| {
        let mut go = Command::new("go");
        go.args([
            "tool",
            "pprof",
            "-top",
            &format!("http://{}/debug/pprof/{path}", server.address),
        ]);
        stdout_of(go.env("PPROF_TMPDIR", folder.path()))
    };
    for path in ["allocs", "allocs?seconds=1"] {
        let top = pprof(path);
        let first = top.lines().skip_while(|line| !line.contains("flat%")).nth(1).unwrap();
        assert!(top.contains("Type: alloc_space") && first.ends_with(" new_buffer"), "{top}");
    }
    let top = pprof("profile?seconds=2");
    assert!(
        ["Type: cpu", "Duration: 2s", "GC_mark_from", "new_buffer"]
            .iter()
            .all(|it| top.contains(it)),
        "{top}"
    );

    let recording = folder.path().join("recording");
    fs::write(&recording, body(&server.address, "/recording")).unwrap();
    assert_eq!(Report::on(recording, &[]).verdicts(), ["gc-thrash: new_buffer"]);
    assert!(get(&server.address, "/").contains("new_buffer (poll_storm.c:25)"));

    let firing = wait_for("the alert", || {
        let answer: serde_json::Value =
            serde_json::from_str(&get(&prometheus, "/api/v1/alerts")).ok()?;
        answer["data"]["alerts"].as_array()?.iter().find(|it| it["state"] == "firing").cloned()
    });
    let labels = ["alertname", "kind", "function"].map(|name| &firing["labels"][name]);
    assert_eq!(labels, ["GcprobeFinding", "gc-thrash", "new_buffer"]);
    server.stop();
}

#[test]
fn a_storm_that_comes_and_goes_leaves_one_recording_and_the_services_own_counts() {
    let folder = tempfile::tempdir().unwrap();
    let service = install(workload("poll_storm"), folder.path().join("service"));
    let incidents = folder.path().join("incidents");
    let server =
        Server::start([service.as_os_str(), "--incidents".as_ref(), incidents.as_os_str()]);
    let truth = account_in(&stdout_of(Command::new(&service).args(["3", "1"])));
    wait_until("the incident", || {
        server.metric(r#"gcprobe_incidents_total{outcome="recorded"}"#) == 1.0
    });

    let files = Vec::from_iter(fs::read_dir(&incidents).unwrap().map(|it| it.unwrap().path()));
    let [file] = &files[..] else { panic!("{files:?}") };
    let report = Report::on(file, &[]);
    assert_eq!(
        (report.verdicts(), &report.other["damage"]),
        (vec!["gc-thrash: new_buffer".into()], &().into())
    );
    let figure = |name: &str| truth[name].as_f64().unwrap();
    let bytes = server.metric(r#"gcprobe_allocated_bytes_total{function="new_buffer""#);
    assert_near("bytes", bytes, figure("buffer_bytes"), 0.15);
    assert_near(
        "collections",
        server.metric("gcprobe_gc_collections_total"),
        figure("collections"),
        0.1,
    );
    assert_near(
        "pauses",
        server.metric("gcprobe_gc_pause_seconds_sum"),
        figure("collecting_s"),
        0.1,
    );
    assert_eq!(server.metric("gcprobe_finding_active"), 0.0);
    let said = server.stop();
    assert!(said.contains("began: GC thrash") && said.contains("ended: GC thrash"), "{said}");
}

#[test]
fn it_is_read_only_and_outlasts_idle_and_greedy_clients() {
    let service = Obedient::start();
    let server = Server::start(["--pid", &service.pid().to_string()]);
    let address = &server.address;
    for (request, expected) in [
        ("POST /metrics", "405"),
        ("GET /../etc/passwd", "404"),
        ("GET /debug/pprof/profile?seconds=301", "400"),
        ("GET /debug/pprof/allocs?seconds=soon", "400"),
    ] {
        assert_eq!(status(address, request), expected, "{request}");
    }
    let waiting = [(); 9].map(|()| send(address, "GET /debug/pprof/profile?seconds=300").unwrap());
    wait_until("the ninth to be refused", || {
        server.metric("gcprobe_refused_requests_total") == 1.0
    });
    assert_eq!(status(address, "GET /debug/pprof/profile?seconds=1"), "200");
    drop(waiting);
    wait_until("a profile again", || {
        status(address, "GET /debug/pprof/profile?seconds=1") == "200"
    });

    let idle = [(); 64].map(|()| TcpStream::connect(address).unwrap());
    assert_ne!(status(address, "GET /metrics"), "200");
    wait_until("the idle ones to be dropped", || status(address, "GET /metrics") == "200");
    drop(idle);

    let mut second = gcprobe();
    let said = refusal_of(second.args([
        "serve",
        "--listen",
        address,
        "--pid",
        &service.pid().to_string(),
    ]));
    assert!(said.contains("in use") && said.contains("--listen"), "{said}");
}

#[test]
fn releases_that_are_gone_are_let_go() {
    let folder = tempfile::tempdir().unwrap();
    let deploy = || install(workload("poll_storm_static"), folder.path().join("service"));
    let server = Server::start([deploy()]);
    for _ in 0..3 {
        let before = server.metric("gcprobe_gc_collections_total");
        let _service = Running::start(Command::new(deploy()).arg("60"));
        wait_until("its collections", || {
            server.metric("gcprobe_gc_collections_total") > before + 200.0
        });
    }
    deploy();
    wait_until("their files to be closed", || {
        !server.open_files().iter().any(|it| it.contains("/service"))
    });
}

#[test]
fn the_capture_begins_anew_before_its_tables_are_full() {
    let folder = tempfile::tempdir().unwrap();
    let service = install(workload("many_stacks"), folder.path().join("service"));
    let server = Server::start([service.as_os_str(), "--exact".as_ref()]);
    let _service = Running::start(Command::new(&service).args(["200000", "100", "25000"]));
    wait_until("the renewal", || server.gcprobe.stderr().contains("begun anew"));
    let before = server.metric("gcprobe_allocations_total");
    assert!(before > 100_000.0, "{before}");
    wait_until("more calls", || server.metric("gcprobe_allocations_total") > before + 1000.0);
    assert!(server.metric("gcprobe_unwatched_seconds_total") > 0.0);
    let exact = r#"gcprobe_allocations_total{function="take",runtime="glibc",accuracy="exact"}"#;
    let before = server.metric(exact);
    wait_until("exact calls again", || server.metric(exact) > before + 1000.0);
    server.stop();
}

#[test]
fn growing_memory_has_live_bytes_by_function_and_its_parts() {
    let service = ready(Command::new(workload("hoard")).arg("large"));
    let server = Server::start(["--pid", &service.pid().to_string()]);
    let live = || server.metric("gcprobe_live_bytes{function=\"load_tile\"");
    wait_until("live bytes", || live() > 4e6);
    assert!(server.metric("gcprobe_target_memory_bytes{part=\"in_use\"") > 1e6);
    server.stop();
}

#[test]
fn a_target_that_is_killed_leaves_a_line() {
    let folder = tempfile::tempdir().unwrap();
    let path = install(workload("obedient"), folder.path().join("service"));
    let service = Obedient::start_at(&path);
    let pid = service.pid();
    let [by_path, mut by_pid] =
        [path.display().to_string(), format!("--pid={pid}")].map(|it| Server::start([it]));
    wait_until("a tick", || by_path.metric("gcprobe_target_processes") == 1.0);
    drop(service);
    let line = format!("pid {pid} (service) has ended");
    wait_until("the line", || by_path.gcprobe.stderr().contains(&line));
    by_pid.gcprobe.succeed();
    assert!(by_pid.gcprobe.stderr().contains("the target has ended"));
}
