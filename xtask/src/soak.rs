//! Runs the end-to-end tests of random attaching, stopping, killing and executing, for many rounds.

use anyhow::Result;

use crate::{packages, test, workloads};

#[derive(clap::Args)]
pub struct Args {
    /// Half of them use perf links
    #[arg(long, default_value_t = 2000)]
    rounds: u32,
    /// The number of the first round, which is its seed
    #[arg(long, default_value_t = 0)]
    first: u32,
}

pub fn run(Args { rounds, first }: &Args) -> Result<()> {
    packages::ensure(packages::FOR_WORKLOADS)?;
    workloads::build()?;
    let variables =
        [format!("GCPROBE_SOAK_ROUNDS={rounds}"), format!("GCPROBE_SOAK_FIRST={first}")];
    test::as_root("e2e", &["soak::", test::SOAK], variables)
}
