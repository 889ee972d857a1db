//! Sees probes from outside, as differences between a process's code and its files.

use std::{fs, os::unix::fs::FileExt};

use object::{Object, ObjectSymbol};
use procfs::process::{MMPermissions, Process};

use super::wait_until;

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
        let pairs = (map.offset..).zip(now.iter().zip(&file[map.offset as usize..]));
        let offsets = pairs.filter(|(_, (now, was))| now != was).map(|(at, _)| at).collect();
        Some((file, offsets))
    })
    .collect()
}

pub fn breakpoints_in(pid: u32) -> usize {
    changes(pid).iter().map(|(_, offsets)| offsets.len()).sum()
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
