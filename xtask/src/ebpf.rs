//! Builds the kernel programs into the object that gcprobe embeds.
//!
//! The object is committed so that installing needs only stable Rust. The digest beside it names
//! the sources that it was built from, which shows a stale object without the eBPF toolchain.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::shell::{self, Run};

const SOURCES: &str = "probe-ebpf";
const OBJECT: &str = "probe-user/src/kernel/programs.o";
const DIGEST: &str = "probe-user/src/kernel/programs.sha256";
const TARGET: &str = "bpfel-unknown-none";
const OBJCOPY: &str = "llvm-objcopy-22";

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing: lint the programs, and fail unless they build to the committed object
    #[arg(long)]
    check: bool,
}

pub fn run(args: &Args) -> Result<()> {
    for tool in ["bpf-linker", OBJCOPY] {
        (Command::new(tool).arg("--version").read())
            .context("the eBPF toolchain is incomplete; CONTRIBUTING.md says how to get it")?;
    }
    let built = build()?;
    if args.check {
        ensure_fresh()?;
        ensure!(
            fs::read(&built)? == fs::read(OBJECT)?,
            "{OBJECT} is not what this toolchain builds; run `cargo xtask ebpf` and commit it"
        );
        return cargo_for_ebpf("clippy")?.args(["--", "-D", "warnings"]).run();
    }
    fs::create_dir_all(Path::new(OBJECT).with_file_name(""))?;
    // An untouched file spares gcprobe a rebuild.
    let object = fs::read(&built)?;
    if fs::read(OBJECT).ok().as_ref() != Some(&object) {
        fs::write(OBJECT, object)?;
    }
    fs::write(DIGEST, digest()?)?;
    eprintln!("Wrote {OBJECT}");
    Ok(())
}

/// Fails if the sources or the object changed after the object was built.
pub fn ensure_fresh() -> Result<()> {
    ensure!(
        fs::read_to_string(DIGEST).ok() == Some(digest()?),
        "{OBJECT} was built from other sources than those in {SOURCES}; run `cargo xtask ebpf`"
    );
    Ok(())
}

fn build() -> Result<PathBuf> {
    cargo_for_ebpf("build")?.run()?;
    let linked = shell::target_dir()?.join(TARGET).join("ebpf/examples/programs");
    let stripped = linked.with_extension("o");
    // The kernel reads BTF, which stays. The DWARF that it was made from is most of the file.
    Command::new(OBJCOPY).arg("--strip-debug").args([&linked, &stripped]).run()?;
    Ok(stripped)
}

fn cargo_for_ebpf(subcommand: &str) -> Result<Command> {
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).read()?;
    let cargo_home = (env::var_os("CARGO_HOME").map(PathBuf::from))
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
        .context("neither CARGO_HOME nor HOME is set")?;
    // A registry's folder is named after its address, which a mirror changes.
    let registries = fs::read_dir(cargo_home.join("registry/src"))?;
    let mut folders = vec![(env::current_dir()?, "/gcprobe"), (sysroot.trim().into(), "/rust")];
    folders.extend(registries.flatten().map(|registry| (registry.path(), "/crates")));

    let mut flags = vec![
        r#"--cfg=bpf_target_arch="x86_64""#.to_owned(),
        "-Cdebuginfo=2".to_owned(),
        "-Clink-arg=--btf".to_owned(),
    ];
    for (folder, name) in folders {
        flags.push(format!("--remap-path-prefix={}={name}", folder.display()));
    }
    let mut cargo = shell::cargo();
    cargo
        .args([subcommand, "--package=gcprobe-ebpf", "--example=programs", "--features=programs"])
        .args(["--profile=ebpf", "--target", TARGET, "-Zbuild-std=core"])
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(cargo)
}

fn digest() -> Result<String> {
    let listing = Command::new("find")
        .args([SOURCES, "-type", "f", "(", "-name", "*.rs", "-o", "-name", "Cargo.toml", ")"])
        .read()?;
    let mut sources: Vec<_> = listing.lines().collect();
    sources.sort_unstable();
    Command::new("sha256sum").args(sources).arg(OBJECT).read()
}
