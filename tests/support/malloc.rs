//! Watches a hot `malloc` from outside gcprobe.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    process::Command,
};

use object::{Object, ObjectSymbol};
use procfs::process::{MMapPath, Process};

use super::{Running, wait_for, wait_until, workload};

/// Reads a process's `malloc` to see whether a probe is planted in it.
pub struct Malloc {
    memory: File,
    address: u64,
    original: Vec<u8>,
}

impl Malloc {
    pub fn of(pid: u32) -> Self {
        let process = Process::new(pid as i32).unwrap();
        let (base, libc) = wait_for("libc", || {
            process.maps().unwrap().into_iter().find_map(|map| match map.pathname {
                MMapPath::Path(path) if path.ends_with("libc.so.6") => Some((map.address.0, path)),
                _ => None,
            })
        });
        let libc = fs::read(libc).unwrap();
        let elf = object::File::parse(&*libc).unwrap();
        let symbol = elf.dynamic_symbols().find(|symbol| symbol.name() == Ok("malloc")).unwrap();
        // In libc's code, addresses are file offsets.
        let original = libc[symbol.address() as usize..][..symbol.size() as usize].to_vec();
        Self { memory: process.mem().unwrap(), address: base + symbol.address(), original }
    }

    pub fn is_probed(&self) -> bool {
        let mut code = vec![0; self.original.len()];
        self.memory.read_exact_at(&mut code, self.address).unwrap();
        code != self.original
    }

    /// The share of looks that find it probed, until `is_over`. A hot loop loses nearly all that time.
    pub fn probed_share(&self, mut is_over: impl FnMut() -> bool) -> f64 {
        let mut looks = Vec::new();
        wait_until("the looks to end", || {
            looks.push(self.is_probed());
            is_over()
        });
        looks.iter().filter(|&&is_probed| is_probed).count() as f64 / looks.len() as f64
    }
}

/// A `churn` that is in its loop.
pub fn start_churn(rounds: &str) -> Running {
    let service = Running::start(Command::new(workload("churn")).arg(rounds));
    let process = Process::new(service.pid() as i32).unwrap();
    wait_until("churn's worker", || process.stat().unwrap().num_threads > 1);
    service
}
