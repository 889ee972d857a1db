//! Debug files from a server of the test's own, on loopback.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::Command,
    sync::mpsc,
    thread,
};

use crate::{
    debug_files::{Split, assert_named_with_lines},
    support::*,
};

/// Gives its address, and a message for each time that it sends `file`.
fn serve(split: &Split, file: Vec<u8>) -> (String, mpsc::Receiver<()>) {
    serve_after(split, file, || ())
}

/// `delay` comes between the head of the answer and its body.
fn serve_after(
    split: &Split,
    file: Vec<u8>,
    delay: impl Fn() + Send + 'static,
) -> (String, mpsc::Receiver<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let wanted = format!("GET /buildid/{}/debuginfo ", split.build_id());
    let (has_sent, sent) = mpsc::channel();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let is_wanted = head.starts_with(&wanted) && has_sent.send(()).is_ok();
            let (status, body) = if is_wanted { (200, &file[..]) } else { (404, &[][..]) };
            let fields = format!("Content-Length: {}\r\nConnection: close", body.len());
            _ = write!(client, "HTTP/1.1 {status} -\r\n{fields}\r\n\r\n");
            if is_wanted {
                delay();
            }
            _ = client.write_all(body);
        }
    });
    (url, sent)
}

fn client(split: &Split, urls: &str) -> Command {
    let mut command = gcprobe();
    // No proxy either.
    command.env_clear().env("DEBUGINFOD_URLS", urls);
    command.env("DEBUGINFOD_CACHE_PATH", split.folder.path().join("cache"));
    command
}

#[test]
fn a_server_supplies_probe_points_and_is_asked_once() {
    let split = Split::of("churn_static");
    let (ignorant, _) = serve(&Split::of("churn"), Vec::new());
    let (url, sent) = serve(&split, fs::read(&split.debug).unwrap());
    for _ in 0..2 {
        assert_named_with_lines(&split.record(client(&split, &format!("{ignorant} {url}/")), &[]));
    }
    assert_eq!(sent.try_iter().count(), 1);
}

#[test]
fn a_program_that_starts_later_gets_its_names_from_the_server() {
    let split = Split::of("obedient");
    let (url, _sent) = serve(&split, fs::read(&split.debug).unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"read line; echo; read line; exec "$0""#]).arg(&split.stripped);
    let mut service = Obedient::start_by(&mut shell);
    let pid = service.pid().to_string();
    let recorder = Recorder::start_as(client(&split, &url), ["--exact", "--pid", &pid]);
    service.obey("exec\ngreet");
    service.obey("work");
    assert_eq!(recorder.stop().report.allocated_by("handle_request").calls, WORK_CALLS);
}

#[test]
fn top_shows_figures_while_a_download_drags_on_and_names_once_it_is_there() {
    let split = Split::of("obedient");
    let (release, held) = mpsc::channel::<()>();
    let (url, _sent) =
        serve_after(&split, fs::read(&split.debug).unwrap(), move || _ = held.recv());
    let mut service = Obedient::start_at(&split.stripped);
    let file = split.folder.path().join("recording");
    let mut top = client(&split, &url);
    top.args(["top", "--exact", "--pid", &service.pid().to_string(), "-o"]).arg(&file);
    let top = Running::start(top.env("DEBUGINFOD_TIMEOUT", "1"));
    wait_until("the first figures", || !top.stdout().is_empty());
    let mut rounds = 0;
    let mut work_until_seen_in = |function: &str| {
        wait_until(function, || {
            service.obey("work");
            rounds += 1;
            Report::so_far(&file).sites.iter().any(|site| site.function.starts_with(function))
        });
    };
    work_until_seen_in("service+0x");
    drop(release);
    work_until_seen_in("handle_request");
    wait_until("every call, under one name or the other", || {
        let calls = Report::so_far(&file).sites.iter().map(|site| site.calls).sum::<u64>();
        calls == rounds * WORK_CALLS
    });
}

#[test]
fn a_wrong_file_a_huge_one_and_silence_are_each_named_and_the_capture_goes_on() {
    let split = Split::of("churn");
    let (wrong, _sent) = serve(&split, fs::read(&Split::of("leak").debug).unwrap());
    let (huge, _sent) = serve(&split, vec![0; 2_000_000]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = format!("http://{}", listener.local_addr().unwrap());
    for (url, note) in [(wrong, "other file"), (huge, "DEBUGINFOD_MAXSIZE"), (silent, "timeout")] {
        let mut command = client(&split, &url);
        command.env("DEBUGINFOD_MAXSIZE", "1000000").env("DEBUGINFOD_TIMEOUT", "1");
        let report = split.record(command, &[]).report;
        report.assert_notes(note);
        assert_eq!(report.sites[0].calls, 1000);
        assert_eq!(fs::read_dir(split.folder.path().join("cache")).unwrap().count(), 0);
    }
}
