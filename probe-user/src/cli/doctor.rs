//! `gcprobe doctor`

use std::{fmt::Write as _, process::ExitCode};

use anyhow::Result;

use crate::{
    kernel::{Verdict, checks},
    show, stdio,
};

/// Check that this machine and this user can trace, and say how to fix what is missing
#[derive(clap::Args)]
#[command(after_help = "It probes nothing but itself, and fails if a capture would.

Example:
  sudo gcprobe doctor")]
pub struct Args;

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let checks = checks();
        let width = checks.iter().map(|check| check.subject.len()).max().unwrap_or(0);
        let mut text = String::new();
        for check in &checks {
            let (mark, fix) = match &check.verdict {
                Verdict::Fine => ("ok", None),
                Verdict::Limits(fix) => ("limit", Some(fix)),
                Verdict::Prevents(fix) => ("FAIL", Some(fix)),
            };
            writeln!(text, "{mark:5}  {:width$}  {}", check.subject, show::text(&check.found))?;
            if let Some(fix) = fix {
                writeln!(text, "{:5}  {:width$}  fix: {fix}", "", "")?;
            }
        }
        let can_trace = !checks.iter().any(|check| matches!(check.verdict, Verdict::Prevents(_)));
        text +=
            if can_trace { "\ngcprobe can trace here.\n" } else { "\ngcprobe can't trace here.\n" };
        stdio::print(text)?;
        Ok(if can_trace { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
