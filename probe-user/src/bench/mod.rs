//! Benchmarks that need the crate's insides. Each prints one line of JSON.

mod recording;

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Benchmark {
    /// The size of long recordings, and the time and memory of reporting on them
    Recording,
}

impl Benchmark {
    pub fn run(self) -> Result<ExitCode> {
        let figures = match self {
            Self::Recording => recording::run()?,
        };
        println!("{figures}");
        Ok(ExitCode::SUCCESS)
    }
}
