//! Benchmarks that need the crate's insides. Each prints one line of JSON.

mod recording;
mod redraw;

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Benchmark {
    /// The size of long recordings, and the time and memory of reporting on them
    Recording,
    /// How long the screen takes to answer a key, with 100,000 sites
    Redraw,
}

impl Benchmark {
    pub fn run(self) -> Result<ExitCode> {
        let figures = match self {
            Self::Recording => recording::run()?,
            Self::Redraw => redraw::run()?,
        };
        println!("{figures}");
        Ok(ExitCode::SUCCESS)
    }
}
