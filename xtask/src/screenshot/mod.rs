//! Makes docs/top.svg from a real capture: a service that is calm at first, and then thrashes.

mod svg;

use std::{
    fs,
    num::NonZeroU16,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use crate::{
    packages,
    shell::{self, Background, Run},
    workloads,
};

const PICTURE: &str = "docs/top.svg";
const COLUMNS: NonZeroU16 = NonZeroU16::new(124).unwrap();
const ROWS: NonZeroU16 = NonZeroU16::new(38).unwrap();
const CALM_SECONDS: &str = "9";
/// What the top line says when the picture is taken.
const MOMENT: &str = "live 0:22";
const PATIENCE: Duration = Duration::from_secs(60);

pub fn run() -> Result<()> {
    packages::ensure(&["tmux"])?;
    let service = workloads::build()?.join("poll_storm");
    shell::build_gcprobe()?;
    let folder = shell::target_dir()?;
    let tmux = |arguments: &[&str]| {
        let mut tmux = shell::as_root("tmux")?;
        tmux.args(["-u", "-f", "/dev/null", "-S"]).arg(folder.join("screenshot.socket"));
        tmux.args(arguments).read()
    };
    // Any password is asked for now, before the calm begins.
    shell::as_root("true")?.run()?;
    let service =
        Background::start(Command::new(service).args(["60", CALM_SECONDS]).stdout(Stdio::null()))?;
    let gcprobe = folder.join("debug/gcprobe").display().to_string();
    let size = ["-x", &COLUMNS.to_string(), "-y", &ROWS.to_string()];
    let top = ["env", "-u", "NO_COLOR", &gcprobe, "top", "--pid", &service.0.id().to_string()];
    tmux(&[&["new-session", "-d"][..], &size, &top].concat())?;
    let began = Instant::now();
    while !tmux(&["capture-pane", "-p"])?.contains(MOMENT) && began.elapsed() < PATIENCE {
        thread::sleep(Duration::from_millis(200));
    }
    let screen = tmux(&["capture-pane", "-p", "-e", "-N"]);
    tmux(&["kill-server"])?;

    let mut terminal = vt100::Parser::new(ROWS, COLUMNS, 0);
    terminal.process(screen?.trim_end_matches('\n').replace('\n', "\r\n").as_bytes());
    let text = terminal.screen().contents();
    ensure!(text.contains("GC thrash"), "the screen shows no thrash:\n{text}");
    fs::write(PICTURE, svg::of(terminal.screen()))?;
    eprintln!("Wrote {PICTURE}");
    Ok(())
}
