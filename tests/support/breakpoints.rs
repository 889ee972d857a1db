//! Sees probes from outside, as differences between a process's code and its files.

use std::{fs, os::unix::fs::FileExt, process::Command};

use object::{Object, ObjectSymbol};
use procfs::process::{MMPermissions, Process};

use super::{stdout_of, wait_until};

const BREAKPOINT_BYTES: u64 = if cfg!(target_arch = "aarch64") { 4 } else { 1 };

/// Each file with code in the process, and the offsets at which its memory differs.
fn changes(pid: u32) -> Vec<(Vec<u8>, Vec<u64>)> {
    let process = Process::new(pid as i32).unwrap();
    let (memory, maps) = (process.mem().unwrap(), process.maps().unwrap());
    let code = maps.iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE));
    code.filter_map(|map| {
        let (start, end) = map.address;
        let file = fs::read(format!("/proc/{pid}/map_files/{start:x}-{end:x}")).ok()?;
        let mut now = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut now, start).ok()?;
        if file[map.offset as usize..].starts_with(&now) {
            return None;
        }
        let pairs = (map.offset..).zip(now.iter().zip(&file[map.offset as usize..]));
        let changed = pairs.filter(|(_, (now, was))| now != was);
        let mut offsets = Vec::from_iter(changed.map(|(at, _)| at & !(BREAKPOINT_BYTES - 1)));
        offsets.dedup();
        Some((file, offsets))
    })
    .collect()
}

pub fn breakpoints_in(pid: u32) -> usize {
    changes(pid).iter().map(|(_, offsets)| offsets.len()).sum()
}

/// For each instruction that has a breakpoint on it, whether it is a call.
pub fn probed_instructions(pid: u32) -> Vec<bool> {
    let changes = changes(pid);
    changes
        .iter()
        .flat_map(|(file, at)| at.iter().map(|&at| is_call(&file[at as usize..])))
        .collect()
}

#[cfg(target_arch = "x86_64")]
fn is_call(code: &[u8]) -> bool {
    iced_x86::Decoder::new(64, code, 0).decode().mnemonic() == iced_x86::Mnemonic::Call
}

/// `bl` or `blr`.
#[cfg(target_arch = "aarch64")]
fn is_call(code: &[u8]) -> bool {
    let word = u32::from_le_bytes(*code.first_chunk().unwrap());
    word >> 26 == 0b10_0101 || word >> 10 == 0xd63f_0000 >> 10
}

/// `function` is exported by a library, in whose code addresses are file offsets.
#[track_caller]
pub fn wait_until_probed(pid: u32, function: &str) {
    let is_in = |(file, offsets): &(Vec<u8>, Vec<u64>)| {
        let elf = object::File::parse(&file[..]).unwrap();
        let mut named = elf.dynamic_symbols().filter(|symbol| symbol.name() == Ok(function));
        named.any(|s| offsets.iter().any(|at| (s.address()..s.address() + s.size()).contains(at)))
    };
    wait_until(&format!("a probe in {function}"), || changes(pid).iter().any(is_in));
}

pub fn children_of(pid: u32) -> Vec<u32> {
    let all = procfs::process::all_processes().unwrap().filter_map(|one| one.ok()?.stat().ok());
    all.filter(|stat| stat.ppid as u32 == pid && stat.state != 'Z').map(|s| s.pid as u32).collect()
}

/// The probes that gcprobes have defined in tracefs.
pub fn definitions() -> usize {
    let list = "mount -t tracefs nodev /mnt && cat /mnt/uprobe_events";
    stdout_of(Command::new("unshare").args(["--mount", "sh", "-c", list]))
        .matches(":gcprobe/")
        .count()
}
