//! What any installed gcprobe can do. `cargo xtask install` runs this on each way of installing it.

use std::{fs, process::Command};

use crate::support::*;

#[test]
fn it_diagnoses_a_storm_from_a_root_that_has_only_proc_and_sys() {
    let root = tempfile::tempdir().unwrap();
    install(gcprobe_path(), root.path().join("gcprobe"));
    // A static binary has none.
    let needs = Command::new("ldd").arg(gcprobe_path()).output().unwrap().stdout;
    for library in
        String::from_utf8(needs).unwrap().split_whitespace().filter_map(|it| it.strip_prefix('/'))
    {
        install(format!("/{library}"), root.path().join(library));
    }
    ["proc", "sys"].iter().for_each(|name| fs::create_dir(root.path().join(name)).unwrap());

    let service = Running::start(Command::new(workload("poll_storm")).arg("60"));
    let script = r#"mount --rbind /proc proc && mount --rbind /sys sys &&
        exec chroot . /gcprobe record --pid "$0" -o /recording"#;
    let mut confined = Command::new("unshare");
    confined.args(["--mount", "sh", "-c", script, &service.pid().to_string()]).current_dir(&root);
    let (mut gcprobe, recording) = (Running::start(&mut confined), root.path().join("recording"));
    wait_until("a recording", || recording.exists() || gcprobe.has_ended());
    wait_until("a finding", || {
        assert!(!gcprobe.has_ended(), "{}", gcprobe.stderr());
        !Report::so_far(&recording).findings.is_empty()
    });
    gcprobe.signal(nix::sys::signal::Signal::SIGINT);
    gcprobe.succeed();
    let report = Report::on(&recording, &[]);
    assert_eq!(report.verdicts()[0], "gc-thrash: new_buffer");
    assert!(report.findings[0].summary.contains("poll_storm.c:25"), "{:?}", report.findings);
}
