//! A container's source paths are never read on the host.

use std::{fs, os::unix::fs::symlink, path::PathBuf, process::Command};

use tempfile::TempDir;

use crate::support::*;

const ON_THE_HOST: &str = "HOST ONLY";
const INSIDE: &str = "/* INSIDE */";

/// A recorded process in a root of its own. The path of its source also exists on the host.
struct ShutIn {
    service: Running,
    recorder: Recorder,
    /// Its source as the host reaches it.
    source: PathBuf,
    folder: TempDir,
}

impl ShutIn {
    /// `enter` is a script that runs `root/app` with `root` as its root.
    fn record(enter: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let (path, root) = (folder.path().join("app.c"), folder.path().join("root"));
        let program = format!(
            "#include <stdio.h>\n#include <stdlib.h>\nvoid *volatile sink;\n\
             __attribute__((noipa)) void grab(void) {{ sink = malloc(1234); {INSIDE} }}\n\
             int main(void) {{ do puts(\"ready\"), fflush(stdout), grab(); while (getchar() > 0); }}\n"
        );
        fs::write(&path, program).unwrap();
        install(&path, root.join(path.strip_prefix("/").unwrap()));
        stdout_of(
            Command::new("gcc").args(["-g", "-static", "-o"]).args([&root.join("app"), &path]),
        );
        fs::write(&path, format!("{ON_THE_HOST}\n").repeat(9)).unwrap();
        let mut unshare = Command::new("unshare");
        let mut service = ready(unshare.args(["--mount", "sh", "-c", enter]).current_dir(&folder));
        let mut recorder = Recorder::start(["--exact", "--pid", &service.pid().to_string()]);
        service.send_line("\n");
        wait_until("its calls", || service.stdout().lines().count() == 3);
        recorder.gcprobe.signal(nix::sys::signal::Signal::SIGINT);
        recorder.gcprobe.succeed();
        let source = format!("/proc/{}/root{}", service.pid(), path.display()).into();
        Self { service, recorder, source, folder }
    }

    /// Gives the output of `annotate`, and checks that the HTML page agrees with it.
    #[track_caller]
    fn annotate(&self, options: &[&str]) -> String {
        let run = |command: &[&str]| {
            stdout_of(gcprobe().args(command).arg(self.recorder.file()).args(options))
        };
        let (text, page) = (run(&["annotate"]), run(&["report", "--format=html", "--with-source"]));
        assert!(!text.contains(ON_THE_HOST) && !page.contains(ON_THE_HOST), "{text}");
        assert_eq!(text.contains(INSIDE), page.contains("INSIDE"));
        text
    }
}

#[test]
fn a_chroots_own_source_is_shown_while_it_runs_and_afterwards() {
    let mut shut_in = ShutIn::record("exec chroot root /app");
    assert!(shut_in.annotate(&[]).contains(INSIDE));
    shut_in.service.succeed();
    assert!(shut_in.annotate(&[]).contains(INSIDE));
    let file = shut_in.recorder.file();
    let terminal = Terminal::open(160, 50, &[&gcprobe_path(), "view", file.to_str().unwrap()]);
    terminal.wait_for("grab");
    ["2", "o"].into_iter().for_each(|key| terminal.press(key));
    terminal.wait_for("INSIDE");
}

#[test]
fn no_link_leads_out_of_a_container() {
    let shut_in = ShutIn::record("exec chroot root /app");
    let secret = shut_in.folder.path().join("secret");
    fs::write(&secret, format!("{ON_THE_HOST}\n").repeat(9)).unwrap();
    let root = shut_in.folder.path().join("root");
    for target in [secret.clone(), format!("../../../../../..{}", secret.display()).into()] {
        fs::remove_file(&shut_in.source).unwrap();
        symlink(target, &shut_in.source).unwrap();
        assert!(shut_in.annotate(&[]).contains("not in the target's own root"));
        assert!(!shut_in.annotate(&["--source-root", root.to_str().unwrap()]).contains(INSIDE));
    }
}

#[test]
fn once_a_containers_files_are_gone_only_a_source_root_is_read() {
    let mut shut_in = ShutIn::record(
        "mkdir own && mount -t tmpfs none own && cp -a root/. own && exec chroot own /app",
    );
    assert!(shut_in.annotate(&[]).contains(INSIDE));
    shut_in.service.succeed();
    assert!(shut_in.annotate(&[]).contains("--source-root"));
    let copy = shut_in.folder.path().join("root");
    assert!(shut_in.annotate(&["--source-root", copy.to_str().unwrap()]).contains(INSIDE));
}
