//! Lints and builds gcprobe for the architectures that this machine is not.

use anyhow::Result;

use crate::{architecture, shell::Run};

/// Nothing that is built here is run, and this takes half the time.
const UNOPTIMISED: &str = "--config=profile.dev.opt-level=0";

pub fn run() -> Result<()> {
    for other in architecture::ALL.into_iter().filter(|it| !it.is_native()) {
        let lint = [
            "clippy",
            UNOPTIMISED,
            "--locked",
            "--all-targets",
            "--features=bench",
            "--",
            "-Dwarnings",
        ];
        other.cargo()?.args(lint).run()?;
        other.cargo()?.args(["build", UNOPTIMISED, "--locked"]).run()?;
    }
    Ok(())
}
