//! What the user pointed at, and which processes that means.

use std::{
    collections::BTreeMap,
    fmt, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use super::{FileId, Launch, Mapping, PidFd, Process, all_pids, cgroup, files, process};
use crate::elf::Binary;

pub enum Target {
    Running(Selector),
    Command(Launch),
}

pub enum Selector {
    /// Every process that has this file's code mapped, now or later.
    File(PathBuf),
    /// These processes and their descendants.
    Family(Vec<PidFd>),
    /// Every process in this cgroup or below it, now or later.
    Cgroup(PathBuf),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Running(Selector::File(path) | Selector::Cgroup(path)) => path.display().fmt(f),
            Self::Running(Selector::Family(roots)) => {
                write!(
                    f,
                    "pid {}",
                    Vec::from_iter(roots.iter().map(|it| it.pid.to_string())).join(",")
                )
            }
            Self::Command(launch) => launch.command.join(" ".as_ref()).display().fmt(f),
        }
    }
}

/// Finds a program as a shell would, except that a file in the current folder comes first.
pub(super) fn find_program(typed: &Path) -> Result<PathBuf> {
    let is_bare = typed.components().count() == 1 && !typed.is_file();
    let folders = std::env::var_os("PATH").filter(|_| is_bare).unwrap_or_default();
    let on_path =
        std::env::split_paths(&folders).map(|folder| folder.join(typed)).find(|p| p.is_file());
    let path = on_path.unwrap_or_else(|| typed.into());
    if path.is_dir() {
        bail!("{} is a folder; give the service's executable", path.display());
    }
    if !path.exists() {
        let is_number = typed.to_str().is_some_and(|text| text.parse::<u32>().is_ok());
        let fix =
            if is_number { "for a process, use --pid" } else { "check the path, or use --pid" };
        bail!(
            "{}: no such file{}; {fix}",
            typed.display(),
            if is_bare { ", here or on PATH" } else { "" }
        );
    }
    Ok(std::path::absolute(path)?)
}

pub fn read_binary(path: &Path) -> Result<Binary> {
    let file =
        files::open_regular(path).with_context(|| format!("can't read {}", path.display()))?;
    Binary::read(file, &fs::canonicalize(path)?)
}

impl Selector {
    /// The path is kept as typed, so that a symbolic link that a deployment moves is followed.
    pub fn file(typed: &Path) -> Result<Self> {
        let path = find_program(typed)?;
        read_binary(&path)?;
        Ok(Self::File(path))
    }

    pub fn family(pids: &[u32]) -> Result<Self> {
        pids.iter().map(|&pid| hold(pid)).collect::<Result<_>>().map(Self::Family)
    }

    /// `typed` is a folder of a cgroup file system, or a path as /proc/PID/cgroup shows it.
    pub fn cgroup(typed: &Path) -> Result<Self> {
        let relative = typed.strip_prefix("/").unwrap_or(typed);
        let candidates =
            std::iter::once(typed.into()).chain(cgroup::roots().map(|root| root.join(relative)));
        let folder =
            candidates.into_iter().find(|folder: &PathBuf| folder.join("cgroup.procs").is_file());
        folder.map(Self::Cgroup).with_context(|| {
            format!("{} is no cgroup; see /proc/PID/cgroup for a process's", typed.display())
        })
    }

    pub fn unit(typed: &str) -> Result<Self> {
        let has_suffix =
            [".service", ".scope", ".slice"].iter().any(|suffix| typed.ends_with(suffix));
        let unit = if has_suffix { typed.into() } else { format!("{typed}.service") };
        let mut folders =
            cgroup::roots().flat_map(|root| cgroup::folders_from(&root).unwrap_or_default());
        let folder = folders.find(|folder| folder.ends_with(&unit));
        folder.map(Self::Cgroup).with_context(|| {
            format!("the unit {unit} is not running; check `systemctl status {unit}`")
        })
    }

    /// Whether processes can join later by other means than a fork.
    pub fn is_open_ended(&self) -> bool {
        !matches!(self, Self::Family(_))
    }

    /// The processes that it means at this moment.
    pub fn pids(&self) -> Vec<u32> {
        match self {
            Self::File(_) => all_pids()
                .filter(|&pid| {
                    let mappings = Process::open(pid).and_then(|process| process.mappings());
                    mappings.unwrap_or_default().iter().any(|mapping| self.is_file_of(pid, mapping))
                })
                .collect(),
            Self::Family(roots) => {
                let parents: BTreeMap<_, _> =
                    all_pids().map(|pid| (pid, Process::parent_of(pid))).collect();
                let line_of = |pid| std::iter::successors(Some(pid), |pid| *parents.get(pid)?);
                let roots =
                    Vec::from_iter(roots.iter().filter(|it| it.has_its_pid()).map(|it| it.pid));
                // The bound is for a loop, which reused pids can make of a slow reading.
                let descends =
                    |&pid: &u32| line_of(pid).take(parents.len()).any(|pid| roots.contains(&pid));
                parents.keys().copied().filter(descends).collect()
            }
            Self::Cgroup(root) => cgroup::members(root).into_iter().flatten().collect(),
        }
    }

    /// Whether a process that it has chosen is still meant, with this code in it.
    pub fn admits(&self, pid: u32, mappings: &[Mapping]) -> bool {
        !matches!(self, Self::File(_)) || mappings.iter().any(|m| self.is_file_of(pid, m))
    }

    /// Whether a mapping is of the selected file, or of the one that it replaced.
    pub fn is_file_of(&self, pid: u32, mapping: &Mapping) -> bool {
        let Self::File(path) = self else { return false };
        if mapping.inode == 0 {
            return false;
        }
        let wanted = fs::metadata(path).ok();
        let process = || Process::open(pid).ok();
        // Device numbers in /proc differ from stat's on btrfs and overlayfs, so open the file.
        let is_same_file =
            wanted.filter(|wanted| wanted.ino() == mapping.inode).is_some_and(|wanted| {
                let mapped = process()
                    .and_then(|process| process.open_mapped(mapping).ok()?.metadata().ok());
                mapped.is_some_and(|mapped| FileId::of(&mapped) == FileId::of(&wanted))
            });
        // In another mount namespace the same path may lead to another program.
        let finds_our_file = |process: Process| {
            let theirs = process.open_in_root(&mapping.path).and_then(|file| file.metadata());
            match (theirs, fs::metadata(path)) {
                (Ok(theirs), Ok(ours)) => FileId::of(&theirs) == FileId::of(&ours),
                _ => process.sees_our_files(),
            }
        };
        is_same_file
            || (fs::canonicalize(path).as_ref().unwrap_or(path) == &mapping.path
                && process().is_some_and(finds_our_file))
    }
}

fn hold(pid: u32) -> Result<PidFd> {
    // The id of a thread means its process.
    let held = process::status(pid).map(|status| PidFd::open(status.tgid as u32));
    let Some(root) = held else {
        bail!("there is no process with pid {pid}; find the service's with `pgrep -a NAME`");
    };
    let root = root.with_context(|| format!("can't get hold of pid {pid}"))?;
    let pid = root.pid;
    if living_memory(pid) == Some(false) {
        bail!(
            "pid {pid} is a kernel thread or has ended, so it has nothing to probe; pick another"
        );
    }
    Ok(root)
}

/// Whether a process has memory of its own; `None` where we may not look.
fn living_memory(pid: u32) -> Option<bool> {
    match Process::open(pid).and_then(|process| process.mappings()) {
        Ok(mappings) => Some(!mappings.is_empty()),
        Err(error) => (error.kind() == std::io::ErrorKind::NotFound).then_some(false),
    }
}
