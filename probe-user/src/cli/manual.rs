//! `gcprobe completions` and `gcprobe man`, both made from the command line's own description.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::Command;

use super::files;
use crate::stdio;

/// Print a shell's completions for gcprobe
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gcprobe completions bash > ~/.local/share/bash-completion/completions/gcprobe
  gcprobe completions fish > ~/.config/fish/completions/gcprobe.fish")]
pub struct CompletionsArgs {
    shell: clap_complete::Shell,
}

/// Write a man page for each command into a folder
#[derive(clap::Args)]
pub struct ManArgs {
    #[arg(value_parser = files::folder)]
    folder: PathBuf,
}

impl CompletionsArgs {
    pub fn run(self, mut gcprobe: Command) -> Result<ExitCode> {
        // Into memory first, since the generator panics when a write fails.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut gcprobe, "gcprobe", &mut script);
        stdio::print(script)?;
        Ok(ExitCode::SUCCESS)
    }
}

impl ManArgs {
    pub fn run(self, gcprobe: Command) -> Result<ExitCode> {
        clap_mangen::generate_to(
            gcprobe.mut_subcommands(|it| {
                it.version(env!("CARGO_PKG_VERSION")).disable_version_flag(true)
            }),
            &self.folder,
        )
        .with_context(|| format!("cannot write into {}", self.folder.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}
