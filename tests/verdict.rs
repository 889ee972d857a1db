//! The verdict: `clear` only on what was watched, and no finding on real services in good health.

use std::{fs, net::TcpListener, os::unix::process::CommandExt, path::Path, process::Command};

use tempfile::TempDir;

use crate::support::*;

#[track_caller]
fn assert_unseen(report: &Report, reason: &str) {
    let unseen = report.other["unseen"].to_string();
    assert!(report.other["verdict"] == "unseen" && unseen.contains(reason), "{report:#?}");
}

#[track_caller]
fn assert_no_finding(report: &Report) {
    assert!(report.findings.is_empty() && report.duration_s > 0.9, "{:#?}", report.findings);
}

fn free_port() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string()
}

#[test]
fn a_calm_service_is_clear_only_after_long_enough_and_a_gate_tells_the_difference() {
    let service = Running::start(Command::new(workload("steady")).args(["60", "0"]));
    let recorder = Recorder::start(["--pid", &service.pid().to_string(), "--duration", "2s"]);
    let file = recorder.file();
    let run = recorder.finish();
    assert_eq!(run.report.other["verdict"], "clear", "{}", run.report.other["unseen"]);
    assert_unseen(&run.report_with(&["--to", "0.1s"]), "too short");
    for (to, code) in [("--to=0.1s", 3), ("--to=5s", 0)] {
        let mut gate =
            Running::start(gcprobe().args(["report", "--fail-on=unseen", to]).arg(&file));
        assert_eq!(gate.wait().code(), Some(code));
    }
}

#[test]
fn a_runtime_that_is_not_supported_is_named() {
    take_turn();
    let script = "print('ready') io.stdout:flush() while true do last = {} end";
    assert_unseen(&watch(Command::new("luajit").args(["-e", script]), 2), "LuaJIT");
}

#[test]
fn a_dotnet_program_is_unseen() {
    take_turn();
    let root = Path::new(concat!(env!("CARGO_TARGET_TMPDIR"), "/dotnet/lib/dotnet"));
    let version_in =
        |folder| fs::read_dir(root.join(folder)).unwrap().next().unwrap().unwrap().path();
    let (sdk, framework) = (version_in("sdk"), version_in("shared/Microsoft.NETCore.App"));
    let folder = TempDir::new().unwrap();
    let dotnet = || {
        let mut command = Command::new(root.join("dotnet"));
        command.current_dir(&folder).env("DOTNET_EnableDiagnostics", "0");
        command.env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1").arg("exec");
        command
    };
    // The compiler alone, since `dotnet build` would go to the network.
    let libraries = ["Private.CoreLib", "Runtime", "Console"]
        .map(|name| format!("-r:{}/System.{name}.dll", framework.display()));
    let (compiler, source) = (sdk.join("Roslyn/bincore/csc"), "dotnet/Garbage.cs");
    let mut compile = dotnet();
    compile.arg(compiler.with_extension("dll")).args(libraries);
    stdout_of(compile.arg(Path::new(WORKLOAD_SOURCES).join(source)));
    let mut run = dotnet();
    run.arg("--runtimeconfig").arg(compiler.with_extension("runtimeconfig.json"));
    assert_unseen(&watch(run.arg("Garbage.exe"), 2), ".NET");
}

#[test]
fn redis_under_load_gets_no_finding() {
    take_turn();
    let (folder, port) = (TempDir::new().unwrap(), free_port());
    // One binary is both, by its name. The package of the server would start one.
    let mut server = Command::new("redis-check-rdb");
    server.arg0("redis-server").current_dir(&folder);
    let server =
        Running::start(server.args(["--bind", "127.0.0.1", "--save", "", "--port", &port]));
    wait_until("Redis to listen", || server.stdout().contains("Ready to accept"));
    let mut load = Command::new("redis-benchmark");
    load.args(["-q", "-l", "-n", "20000", "-r", "10000", "-t", "set,get,hset", "-p", &port]);
    let _load = Running::start(&mut load);
    let report = watch_pid(server.pid(), 3);
    assert_no_finding(&report);
    let blamed = Vec::from_iter(report.sites.iter().map(|site| &site.function));
    assert!(!blamed.is_empty() && !blamed[0].contains("malloc"), "{blamed:?}");
}

#[test]
fn postgresql_under_load_gets_no_finding() {
    let server = Postgres::start();
    stdout_of(server.tool("pgbench").arg("-i"));
    let _load = Running::start(server.tool("pgbench").args(["-c", "2", "-T", "60"]));
    assert_no_finding(&watch_pid(server.running.pid(), 3));
}

#[test]
fn a_compiler_at_work_gets_no_finding() {
    let script = r#"echo '#include <regex>
        bool matches(const char *text) { return std::regex_match(text, std::regex("a+")); }' |
        g++ -O1 -S -x c++ - -o /dev/null"#;
    assert_no_finding(&record(&["--duration", "4s"], &["sh", "-c", script]).report);
}

#[test]
fn a_jvm_starting_up_gets_no_finding() {
    let (folder, source) =
        (TempDir::new().unwrap(), format!("{WORKLOAD_SOURCES}/java/Frames.java"));
    let report = record(&[], &["javac", "-d", folder.path().to_str().unwrap(), &source]).report;
    assert!(report.findings.is_empty() && !report.sites.is_empty(), "{:#?}", report.findings);
}

#[test]
fn a_filter_that_hides_a_finding_does_not_clear_the_service() {
    let run = record(&[], &[&workload("poll_storm"), "2"]);
    assert_eq!(run.report.other["verdict"], "found");
    assert_unseen(&run.report_with(&["--function=no_such_function"]), "leave out --function");
}
