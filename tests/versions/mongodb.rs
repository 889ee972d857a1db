//! MongoDB, which has Google's TCMalloc linked in.

use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
    process::Command,
};

use tempfile::TempDir;

use crate::{cell::*, support::*};

const MESSAGES: u64 = 40;
const PADDING_BYTES: usize = 700_000;

/// With the length that BSON and the wire protocol put first.
fn counted(body: &[u8], own_bytes: usize) -> Vec<u8> {
    [&((body.len() + own_bytes) as u32).to_le_bytes(), body].concat()
}

/// An `OP_MSG` of `{ping: 1, comment: "xxx…", $db: "admin"}`.
fn ping(server: &mut UnixStream, comment_bytes: usize) {
    let text = |name: &str, value: &str| {
        [format!("\x02{name}\0").as_bytes(), &counted(format!("{value}\0").as_bytes(), 0)].concat()
    };
    let comment = text("comment", &"x".repeat(comment_bytes));
    let fields = [&b"\x10ping\0\x01\0\0\0"[..], &comment, &text("$db", "admin"), &[0]].concat();
    let header = [1_u32, 0, 2013, 0].map(u32::to_le_bytes).concat();
    server.write_all(&counted(&[header, vec![0], counted(&fields, 4)].concat(), 4)).unwrap();
    let mut length = [0; 4];
    server.read_exact(&mut length).unwrap();
    server.read_exact(&mut vec![0; u32::from_le_bytes(length) as usize - 4]).unwrap();
}

fn rare_large_messages_are_each_counted(build: &Build) {
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("mongod.sock");
    let mut mongod = Command::new(build.path("bin/mongod"));
    mongod.args(["--nounixsocket", "--bind_ip"]).arg(&socket).arg("--dbpath").arg(folder.path());
    let mongod = Running::start(&mut mongod);
    wait_until("MongoDB to listen", || mongod.stdout().contains("Waiting for connections"));
    let mut server = UnixStream::connect(&socket).unwrap();

    let recorder = Recorder::start(["--pid", &mongod.pid().to_string()]);
    for _ in 0..MESSAGES {
        (0..1000).for_each(|_| ping(&mut server, 10));
        ping(&mut server, PADDING_BYTES);
    }
    let report = recorder.stop().report;
    let is_in = |site: &&Site, function| chain(&site.stack).contains(function);
    let received = report.sites.iter().filter(|site| is_in(site, "sourceMessage"));
    let sizes = received.flat_map(|site| &site.sizes).filter(|(size, _)| *size > 600_000);
    assert_eq!(sizes.map(|(_, calls)| calls).sum::<u64>(), MESSAGES, "{:#?}", &report.sites[..3]);
    assert!(report.sites.iter().take(20).all(|site| site.runtime == "tcmalloc"));
}

cells! {
    mongodb_8_0: rare_large_messages_are_each_counted;
}
