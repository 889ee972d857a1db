//! Debian's nginx, in a copy of the test's own, under load on loopback.

use std::{
    fs,
    io::{self, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    process::Command,
    sync::mpsc,
    thread,
};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::support::*;

const WORKERS: usize = 2;

fn request(address: SocketAddr) -> io::Result<String> {
    let (mut connection, mut answer) = (TcpStream::connect(address)?, String::new());
    connection.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    connection.read_to_string(&mut answer).map(|_| answer)
}

/// Requests, each of which must succeed, for as long as `meanwhile` takes.
fn under_load<T>(address: SocketAddr, meanwhile: impl FnOnce() -> T) -> T {
    wait_until("nginx to listen", || request(address).is_ok());
    let (running, stop) = mpsc::channel::<()>();
    let load = thread::spawn(move || {
        while stop.try_recv() == Err(mpsc::TryRecvError::Empty) {
            let answer = request(address).unwrap();
            assert!(answer.starts_with("HTTP/1.1 200") && answer.ends_with("served"), "{answer}");
        }
    });
    let outcome = meanwhile();
    drop(running);
    load.join().unwrap();
    outcome
}

/// Waits until a new set of workers has been seen to allocate, and gives their pids.
fn seen_workers(nginx: &Running, recorder: &Recorder, old: &[u32]) -> Vec<u32> {
    let workers = wait_for("new workers", || {
        let workers = children_of(nginx.pid());
        (workers.len() == WORKERS && !workers.iter().any(|pid| old.contains(pid)))
            .then_some(workers)
    });
    wait_until("the allocations of their requests", || {
        let pids = Report::so_far(recorder.file()).pids();
        workers.iter().all(|pid| pids.contains(pid))
            && workers.iter().any(|pid| {
                let sites = recorder.report(&["--pid", &pid.to_string()]).sites;
                sites.iter().any(|site| chain(&site.stack).contains("ngx_http_create_request"))
            })
    });
    workers
}

#[test]
fn nginx_is_followed_through_a_reload_and_a_restart_and_fails_no_request() {
    take_turn();
    let folder = TempDir::new().unwrap();
    let path = install(unpacked("usr/sbin/nginx"), folder.path().join("nginx"));
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path temporary;"));
    let config = format!(
        "daemon off; pid pid; error_log stderr; worker_processes {WORKERS}; events {{}}
         http {{ access_log off; {} server {{ listen {address}; return 200 served; }} }}",
        temporary.concat()
    );
    fs::write(folder.path().join("config"), config).unwrap();
    let start = || {
        let options = ["-c", "config", "-e", "stderr", "-p"];
        Running::start(Command::new(&path).args(options).arg(folder.path()))
    };

    let mut healthy = start();
    let findings = under_load(address, || watch_pid(healthy.pid(), 3)).findings;
    assert!(findings.is_empty(), "{findings:#?}");
    healthy.signal(Signal::SIGTERM);
    healthy.wait();

    let mut nginx = start();
    let recorder = under_load(address, || Recorder::start([&path]));
    under_load(address, || {
        let first = seen_workers(&nginx, &recorder, &[]);
        nginx.signal(Signal::SIGHUP);
        seen_workers(&nginx, &recorder, &first);
    });
    nginx.signal(Signal::SIGQUIT);
    nginx.succeed();
    assert_eq!(nginx.stderr().lines().filter(|line| !line.contains("[notice]")).count(), 0);

    let nginx = start();
    let workers = under_load(address, || seen_workers(&nginx, &recorder, &[]));
    let report = under_load(address, || recorder.stop().report);
    assert_eq!(report.pids().len(), 2 + 3 * WORKERS);
    assert!(workers.iter().all(|&worker| breakpoints_in(worker) == 0));
}
