//! Running other programs. Every task works from the repository's root.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};

/// gcprobe itself compiles in a third of the time that way, with the same dependencies.
pub const UNOPTIMISED: &str = "--config=profile.dev.package.gcprobe.opt-level=0";

pub fn enter_repository() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    env::set_current_dir(&root).with_context(|| format!("can't enter {}", root.display()))
}

/// Cargo's target folder, wherever it is configured to be.
pub fn target_dir() -> Result<PathBuf> {
    let metadata = cargo().args(["metadata", "--no-deps", "--format-version=1"]).read()?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    Ok(metadata["target_directory"].as_str().context("cargo names no target folder")?.into())
}

pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` describes xtask in these. Build scripts watch some of them, and would run again
    // each time that a task and a plain `cargo build` take turns.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Builds gcprobe in the development profile, which is optimised enough, and gives its path.
pub fn build_gcprobe() -> Result<PathBuf> {
    cargo().args(["build", "--package=gcprobe"]).run()?;
    Ok(target_dir()?.join("debug/gcprobe"))
}

pub fn build_for_benchmarks() -> Result<PathBuf> {
    cargo().args(["build", "--release", "--package=gcprobe", "--features=bench"]).run()?;
    Ok(target_dir()?.join("release/gcprobe"))
}

pub fn is_root() -> Result<bool> {
    Ok(Command::new("id").arg("-u").read()?.trim() == "0")
}

/// The program as root: through sudo, unless we are root already.
pub fn as_root(program: impl AsRef<OsStr>) -> Result<Command> {
    if is_root()? {
        return Ok(Command::new(program));
    }
    let mut sudo = Command::new("sudo");
    sudo.arg(program);
    Ok(sudo)
}

/// A temporary folder, outside the checkout, that is removed when dropped.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn new(purpose: &str) -> Result<Self> {
        let path = env::temp_dir().join(format!("gcprobe-{purpose}-{}", std::process::id()));
        fs::create_dir(&path).with_context(|| format!("can't make {}", path.display()))?;
        Ok(Self(path))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}

/// A child that is killed when dropped.
pub struct Background(pub Child);

impl Background {
    pub fn start(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::null()).spawn();
        child.map(Self).with_context(|| format!("can't run {}", command.get_program().display()))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub trait Run {
    /// Runs to the end, and fails if the program does.
    fn run(&mut self) -> Result<()>;

    /// The same, and returns its stdout.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdin(Stdio::inherit()).stdout(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let program = self.get_program().to_string_lossy().into_owned();
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("can't run {program}"))?;
        ensure!(output.status.success(), "{program} failed ({})", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
