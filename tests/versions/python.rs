//! CPython, and its servers.

use std::{
    fs,
    io::{self, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    path::Path,
    process::Command,
    sync::mpsc,
    thread,
};

use tempfile::TempDir;

use crate::{cell::*, support::*};

const SOURCE: &str = "planted/planted.py";
const PLANTED: Planted =
    Planted { function: "build_order", source: "planted.py", runtime: "python" };
const HANDLER: Planted = Planted { function: "show_report", source: "web.py", runtime: "python" };

/// Small objects by line and by type, and collections, in the default mode.
#[track_caller]
fn assert_sampled(mut python: Command) {
    let report = PLANTED.check(python.arg(planted_source("planted.py"))).report;
    assert_eq!(report.gc.explicit, 0);
    let unseen = report.other["unseen"].to_string();
    assert!(!unseen.contains("runtime"), "{unseen}");
    assert_eq!(chain(&report.site(PLANTED.function).stack), "build_order < serve < <module>");
    let sites = report.sites.iter().filter(|site| site.function == PLANTED.function);
    let types = Vec::from_iter(sites.filter_map(|site| site.type_name.as_deref()));
    assert!(types.contains(&"bytes") && types.contains(&"Order"), "{types:?}");
}

/// Each object once, and each collection by its kind, on a thread other than the main one.
#[track_caller]
fn assert_counted(mut python: Command) {
    let mut service = ready(python.args([&planted_source("planted.py"), "counted"]));
    let recorder = Recorder::start(["--exact", "--pid", &service.pid().to_string()]);
    service.send_line("");
    wait_until("its account", || account_in(&service.stdout()).is_object());
    let mut run = recorder.stop();
    run.truth = account_in(&service.stdout());
    let (report, truth) = (&run.report, |figure: &str| run.truth(figure) as u64);

    let gc = &report.gc;
    assert_eq!((gc.collections, gc.accuracy), (truth("collections"), Accuracy::Exact), "{gc:?}");
    assert_eq!(gc.explicit, truth("explicit"), "{gc:?}");
    for number in 0..3 {
        let kind = gc.kinds[&format!("generation {number}")];
        assert_eq!(kind, truth(&format!("generations/{number}")), "{gc:?}");
    }

    // A first call may also make a frame or a copy of the bytecode, and a collection allocates too.
    for (function, made) in [("fill", truth("slots")), ("größe", truth("buffers"))] {
        let seen = report.allocated_by(function);
        assert!((made..made + made / 50 + 10).contains(&seen.calls), "{function}: {seen:?}");
        assert_eq!(seen.accuracy, Accuracy::Exact, "{function}");
    }
    let slots = report.site("fill");
    assert_eq!(slots.type_name.as_deref(), Some("Slot"));
    assert_near("objects with a type", slots.calls as f64, run.truth("slots"), 0.01);
    assert!(chain(&slots.stack).starts_with("fill < count_out < "), "{:?}", slots.stack);
    let lines = ["= Slot()", "fill([None]"].map(|text| Some(line_with(SOURCE, text)));
    assert_eq!([slots.stack[0].line, slots.stack[1].line], lines);
}

fn sampled(build: &Build) {
    assert_sampled(Command::new(build.path("bin/python3")));
}

fn counted(build: &Build) {
    assert_counted(Command::new(build.path("bin/python3")));
}

/// The command for a copy of the build's executable, which `change` has been given.
fn changed(build: &Build, folder: &TempDir, change: impl FnOnce(&Path)) -> Command {
    let copy = install(build.path("bin/python3"), folder.path().join("python3"));
    change(&copy);
    let mut python = Command::new(copy);
    python.env("PYTHONHOME", build.path(""));
    python
}

/// With neither symbols nor USDT notes, as in most container images.
fn stripped(build: &Build) {
    let strip = |copy: &Path| drop(stdout_of(Command::new("strip").arg(copy)));
    assert_counted(changed(build, &TempDir::new().unwrap(), strip));
}

fn unknown_layout(build: &Build) {
    let drop_cookie = |copy: &Path| {
        let mut bytes = fs::read(copy).unwrap();
        let cookies = Vec::from_iter(memchr::memmem::find_iter(&bytes, "xdebugpy"));
        cookies.into_iter().for_each(|at| bytes[at] = b'y');
        fs::write(copy, bytes).unwrap();
    };
    let folder = TempDir::new().unwrap();
    let mut python = changed(build, &folder, drop_cookie);
    let mut service = ready(python.arg(planted_source("planted.py")));
    service.send_line("60");
    let report = watch_pid(service.pid(), 1);
    let version = build.name.replace("python-", "Python ");
    let unseen = report.other["unseen"].to_string();
    assert!(unseen.contains(&format!("_Py_DebugOffsets of this {version}")), "{unseen}");
    assert_ne!(report.gc.accuracy, Accuracy::Exact);
    assert_eq!(report.allocated_by(PLANTED.function).calls, 0);
}

/// Debian's executable and its libpython, which run on the C library that came with them.
fn as_debian_ships_it(build: &Build) {
    let folders = ["usr/lib", "lib"].map(|lib| build.path(&format!("{lib}/x86_64-linux-gnu")));
    let find = |name: &str| {
        let mut paths = folders.iter().map(|folder| format!("{folder}/{name}"));
        paths.find(|path| Path::new(path).exists()).unwrap()
    };
    let version = build.name.split('-').nth(1).unwrap();
    let python = |words: &[&str]| {
        let mut python = Command::new(find("ld-linux-x86-64.so.2"));
        python
            .args(["--library-path", &folders.join(":")])
            .args(words)
            .env("PYTHONHOME", build.path("usr"));
        python
    };
    let executable = build.path(&format!("usr/bin/python{version}"));
    assert_sampled(python(&[&executable]));
    assert_counted(python(&[&executable]));
    let library = find(&format!("libpython{version}.so.1.0"));
    assert_counted(python(&[&workload("embed_python"), &library]));
}

pub fn request(address: SocketAddr, path: &str) -> io::Result<String> {
    let (mut connection, mut answer) = (TcpStream::connect(address)?, String::new());
    write!(connection, "GET {path} HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n")?;
    connection.read_to_string(&mut answer).map(|_| answer)
}

/// Watches a server while it answers these paths in turn.
fn watch_serving(pid: u32, address: SocketAddr, paths: &'static [&str], seconds: u32) -> Report {
    let (running, stop) = mpsc::channel::<()>();
    let load = thread::spawn(move || {
        let is_running = |_: &_| stop.try_recv() == Err(mpsc::TryRecvError::Empty);
        for path in paths.iter().cycle().take_while(is_running) {
            let answer = request(address, path).unwrap();
            assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
        }
    });
    let report = watch_pid(pid, seconds);
    drop(running);
    load.join().unwrap();
    report
}

/// `arguments` has `{port}` for the port.
#[track_caller]
fn assert_handler_is_named(build: &Build, arguments: &str) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let arguments = arguments.replace("{port}", &address.port().to_string());
    let mut python = Command::new(build.path("bin/python3"));
    python.args(["-B", "-m"]).args(arguments.split(' ')).current_dir(planted_source(""));
    let server = Running::start(&mut python);
    wait_until("the server to answer", || request(address, "/item").is_ok());
    let worker = children_of(server.pid()).pop().unwrap_or(server.pid());

    // A jump in a site's rate is looked for only after five seconds.
    let healthy = watch_serving(worker, address, &["/item"], 8);
    assert!(healthy.findings.is_empty(), "{:#?}", healthy.findings);
    assert!(healthy.sites.iter().any(|site| site.runtime == "python"));
    HANDLER.assert_leads(&watch_serving(worker, address, &["/item", "/item", "/report"], 5));
}

fn gunicorn(build: &Build) {
    assert_handler_is_named(build, "gunicorn --threads 4 --bind 127.0.0.1:{port} web:wsgi");
}

fn uvicorn(build: &Build) {
    assert_handler_is_named(build, "uvicorn --no-access-log --lifespan off --port {port} web:asgi");
}

cells! {
    python_3_9: sampled, counted, stripped;
    python_3_10: sampled, counted, stripped;
    python_3_11: sampled, counted, stripped;
    python_3_12: sampled, counted, stripped;
    python_3_13: sampled, counted, stripped, unknown_layout;
    python_3_14_0: sampled, counted;
    python_3_14: sampled, counted, stripped;
    python_3_15: sampled, counted, stripped, unknown_layout;
    python_3_13t: sampled, counted, stripped;
    python_3_14t: sampled, counted, stripped;
    python_3_11_bookworm: as_debian_ships_it;
    python_3_13_trixie: as_debian_ships_it;
    python_3_13_servers: gunicorn, uvicorn;
}
