//! The limit on open files. Each process, binary and CPU takes a few.

use std::os::fd::AsRawFd;

use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::kernel::raise_file_limit;

/// What a capture of one small process takes, and what each CPU adds.
const LEAST_FILES: u64 = 56;
const FILES_PER_CPU: u64 = 3;

/// As gcprobe inherited it, and as a launched command must.
#[derive(Clone, Copy)]
pub struct FileLimit {
    soft: u64,
    hard: u64,
}

impl FileLimit {
    pub const CURE: &str = "Raise it with `ulimit -n`, or with LimitNOFILE in a unit.";

    /// Raises our own as far as it goes, and fails if that is too little.
    pub fn raise() -> Result<Self> {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        raise_file_limit();
        let cpus = aya::util::online_cpus().map_or(1, |cpus| cpus.len() as u64);
        let least = LEAST_FILES + FILES_PER_CPU * cpus;
        ensure!(
            hard >= least,
            "the limit on open files is {hard}, and a capture needs at least {least}. {}",
            Self::CURE
        );
        Ok(Self { soft, hard })
    }

    pub(super) fn restore(self) -> nix::Result<()> {
        setrlimit(Resource::RLIMIT_NOFILE, self.soft, self.hard)
    }
}

/// Whether the highest `count` descriptors are still unused. The kernel hands out the lowest first.
pub fn has_spare_files(count: u64) -> bool {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
    super::files::handle("/").is_ok_and(|next| next.as_raw_fd() as u64 + count <= limit)
}
