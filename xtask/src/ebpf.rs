//! Builds the kernel programs into the objects that gcprobe embeds, one for each architecture.
//!
//! The objects are committed so that installing needs only stable Rust. Their digest names the
//! sources that they were built from, which shows a stale object without the eBPF toolchain.

use std::{env, fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};

use crate::{
    architecture::{self, Architecture},
    shell::{self, Run},
};

const SOURCES: &str = "probe-ebpf";
const DIGEST: &str = "probe-user/src/elf/arch/programs.sha256";
const TARGET: &str = "bpfel-unknown-none";
const OBJCOPY: &str = "llvm-objcopy-22";

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing: lint the programs, and fail unless they build to the committed objects
    #[arg(long)]
    check: bool,
}

pub fn run(args: &Args) -> Result<()> {
    for tool in ["bpf-linker", OBJCOPY] {
        (Command::new(tool).arg("--version").read())
            .context("the eBPF toolchain is incomplete; CONTRIBUTING.md says how to get it")?;
    }
    for architecture in architecture::ALL {
        let (built, path) = (fs::read(build(architecture)?)?, object(architecture));
        let is_same = fs::read(&path).is_ok_and(|committed| committed == built);
        if args.check {
            ensure!(
                is_same,
                "{path} is not what this toolchain builds; run `cargo xtask ebpf` and commit it"
            );
            cargo_for_ebpf("clippy", architecture)?.args(["--", "-D", "warnings"]).run()?;
        } else if !is_same {
            // An untouched file spares gcprobe a rebuild.
            fs::write(&path, built)?;
            eprintln!("Wrote {path}");
        }
    }
    if args.check { ensure_fresh() } else { Ok(fs::write(DIGEST, digest()?)?) }
}

fn object(architecture: Architecture) -> String {
    format!("probe-user/src/elf/arch/{}/programs.o", architecture.name)
}

/// Fails if the sources or an object changed after the objects were built.
pub fn ensure_fresh() -> Result<()> {
    ensure!(
        fs::read_to_string(DIGEST).ok() == Some(digest()?),
        "the eBPF objects were built from other sources than those in {SOURCES}; run `cargo xtask ebpf`"
    );
    Ok(())
}

fn build(architecture: Architecture) -> Result<PathBuf> {
    cargo_for_ebpf("build", architecture)?.run()?;
    let linked = shell::target_dir()?.join(TARGET).join("ebpf/examples/programs");
    let stripped = linked.with_extension("o");
    // The kernel reads BTF, which stays. The DWARF that it was made from is most of the file.
    Command::new(OBJCOPY).arg("--strip-debug").args([&linked, &stripped]).run()?;
    Ok(stripped)
}

fn cargo_for_ebpf(subcommand: &str, architecture: Architecture) -> Result<Command> {
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).read()?;
    let cargo_home = (env::var_os("CARGO_HOME").map(PathBuf::from))
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
        .context("neither CARGO_HOME nor HOME is set")?;
    // A registry's folder is named after its address, which a mirror changes.
    let registries = fs::read_dir(cargo_home.join("registry/src"))?;
    let mut folders = vec![(env::current_dir()?, "/gcprobe"), (sysroot.trim().into(), "/rust")];
    folders.extend(registries.flatten().map(|registry| (registry.path(), "/crates")));

    let mut flags = vec![
        format!("--cfg=bpf_target_arch={:?}", architecture.name),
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
    Command::new("sha256sum").args(sources).args(architecture::ALL.map(object)).read()
}
