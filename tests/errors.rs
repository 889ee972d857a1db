//! Bad targets and bad files get one line that names the cause.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::PathBuf,
    process::Command,
};

use tempfile::TempDir;

use crate::support::*;

const NOBODY: u32 = 65534;

fn executable(folder: &TempDir, contents: &[u8]) -> PathBuf {
    let path = folder.path().join("service");
    fs::write(&path, contents).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

/// The refusal must hold `cause`, and leave no recording behind.
#[track_caller]
fn assert_refused(mut gcprobe: Command, target: &[&str], cause: &str) {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    gcprobe.args(["record", "--duration=1s", "-o"]).arg(folder.path().join("out")).args(target);
    let said = refusal_of(&mut gcprobe);
    assert!(said.contains(cause), "{said}");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[track_caller]
fn assert_binary_refused(contents: &[u8], cause: &str) {
    let folder = TempDir::new().unwrap();
    assert_refused(gcprobe(), &[executable(&folder, contents).to_str().unwrap()], cause);
}

#[test]
fn without_root_it_says_to_use_sudo() {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    // The build folder may be closed to other users.
    let copy = folder.path().join("gcprobe");
    stdout_of(Command::new("install").arg(gcprobe_path()).arg(&copy));
    let mut unprivileged = Command::new(copy);
    unprivileged.uid(NOBODY).gid(NOBODY).current_dir(&folder);
    assert_refused(unprivileged, &["--", "true"], "sudo");
}

#[test]
fn a_missing_path_or_pid_is_named() {
    assert_refused(gcprobe(), &["/no/such/service"], "/no/such/service: no such file");
    assert_refused(gcprobe(), &["--", "/no/such/service"], "/no/such/service");
    // One more than the kernel's highest possible pid.
    assert_refused(gcprobe(), &["--pid", "4194305"], "no process with pid 4194305");
}

#[test]
fn a_script_is_told_from_a_binary() {
    assert_binary_refused(b"#!/bin/sh\nsleep 1\n", "script");
}

/// The smallest executable that the assembler's `mode` gives: no libraries, and no allocator.
fn bare_executable(mode: &str) -> Vec<u8> {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("bare.s"), ".globl _start\n_start: hlt\n").unwrap();
    let flags = [mode, "-nostdlib", "-static", "bare.s", "-o", "bare"];
    stdout_of(Command::new("gcc").args(flags).current_dir(&folder));
    fs::read(folder.path().join("bare")).unwrap()
}

#[test]
fn a_32_bit_or_foreign_binary_is_refused() {
    const MACHINE_OFFSET: usize = 18;
    assert_binary_refused(&bare_executable("-m32"), "32-bit");
    let mut foreign = bare_executable("-m64");
    foreign[MACHINE_OFFSET..][..2].copy_from_slice(&object::elf::EM_AARCH64.to_le_bytes());
    assert_binary_refused(&foreign, "x86-64");
}

#[test]
fn a_binary_with_nothing_to_probe_is_refused() {
    assert_binary_refused(&bare_executable("-m64"), "nothing to probe");
}

#[test]
fn a_file_that_is_no_recording_is_refused() {
    let folder = TempDir::new().unwrap();
    let said = refusal_of(gcprobe().arg("report").arg(executable(&folder, b"some other file\n")));
    assert!(said.contains("not a gcprobe recording") && said.contains("gcprobe record"), "{said}");
}
