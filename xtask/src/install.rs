//! Installs the last commit as a user would, with stable Rust alone, and tests that binary.

use std::env;

use anyhow::Result;

use crate::{
    shell::{self, Run},
    test,
};

pub fn run() -> Result<()> {
    let target = shell::target_dir()?;
    let root = target.join("installed");
    let url = format!("file://{}", env::current_dir()?.display());
    // The dev profile and its folder, so that the dependencies need not be built a second time.
    shell::cargo()
        .env_remove("RUSTC_BOOTSTRAP")
        .args(["install", "--git", &url, "--locked", "--debug", "--force", "--root"])
        .arg(&root)
        .arg("--target-dir")
        .arg(&target)
        .run()?;
    test::end_to_end(&["glibc::"], Some(&root.join("bin/gcprobe")))
}
