//! The architectures that gcprobe is built for, and how to build for one that is not this machine's.

use std::{env, process::Command};

use anyhow::{Context, Result};

use crate::{
    packages,
    shell::{self, Run},
};

#[derive(Clone, Copy, PartialEq)]
pub struct Architecture {
    /// As Rust, gcc and QEMU call it.
    pub name: &'static str,
    /// As Debian and Go do.
    pub debian: &'static str,
}

pub const X86_64: Architecture = Architecture { name: "x86_64", debian: "amd64" };
pub const AARCH64: Architecture = Architecture { name: "aarch64", debian: "arm64" };
pub const ALL: [Architecture; 2] = [X86_64, AARCH64];

impl Architecture {
    pub fn is_native(self) -> bool {
        self.name == env::consts::ARCH
    }

    pub fn native() -> Result<Self> {
        ALL.into_iter().find(|it| it.is_native()).context("gcprobe does not run on this machine")
    }

    pub fn target(self) -> String {
        format!("{}-unknown-linux-gnu", self.name)
    }

    /// Its gcc, g++ or strip.
    pub fn tool(self, name: &str) -> String {
        format!("{}-linux-gnu-{name}", self.name)
    }

    /// Cargo, building for it. Installs what that takes.
    pub fn cargo(self) -> Result<Command> {
        let mut cargo = shell::cargo();
        if self.is_native() {
            return Ok(cargo);
        }
        let compiler = format!("g++-{}-linux-gnu", self.name.replace('_', "-"));
        packages::ensure(&[&compiler, &format!("libc6-dev-{}-cross", self.debian)])?;
        let target = self.target();
        if !Command::new("rustup").args(["target", "list", "--installed"]).read()?.contains(&target)
        {
            Command::new("rustup").args(["target", "add", &target]).run()?;
        }
        let linker = format!("CARGO_TARGET_{}_LINKER", target.to_uppercase().replace('-', "_"));
        cargo.env("CARGO_BUILD_TARGET", target).env(linker, self.tool("gcc"));
        Ok(cargo)
    }

    /// Runs those of its unit tests whose names contain one of `filters`, under QEMU.
    pub fn run_unit_tests(self, filters: &[&str]) -> Result<()> {
        packages::ensure(&["qemu-user"])?;
        let name = self.name;
        let runner = format!(
            "--config=target.{}.runner='qemu-{name} -L /usr/{name}-linux-gnu'",
            self.target()
        );
        self.cargo()?
            .args(["test", shell::UNOPTIMISED, &runner, "--bins", "--"])
            .args(filters)
            .run()
    }

    /// Where cargo keeps what it builds for it.
    pub fn target_dir(self) -> Result<std::path::PathBuf> {
        let all = shell::target_dir()?;
        Ok(if self.is_native() { all } else { all.join(self.target()) })
    }
}
