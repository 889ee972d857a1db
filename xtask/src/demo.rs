//! Starts a service that is calm at first and then thrashes, and attaches the TUI to it.

use std::process::{Command, Stdio};

use anyhow::Result;

use crate::{
    shell::{self, Background, Run},
    workloads,
};

const CALM_SECONDS: &str = "4";
const STORM_SECONDS: &str = "600";

pub fn run() -> Result<()> {
    let service = workloads::build()?.join("poll_storm");
    let gcprobe = shell::build_gcprobe()?;
    eprintln!("Starting a service that misbehaves after {CALM_SECONDS} s. Tracing it needs root.");
    // Any password is asked for now, so that the calm is not over before the TUI opens.
    shell::as_root("true")?.run()?;
    let service = Background::start(
        Command::new(service).args([STORM_SECONDS, CALM_SECONDS]).stdout(Stdio::null()),
    )?;
    shell::as_root(gcprobe)?.args(["top", "--pid", &service.0.id().to_string()]).run()
}
