//! What the kernel counts for a process, and what it allows it.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use procfs::FromRead;

use super::Process;

const CGROUP_ROOT: &str = "/sys/fs/cgroup";
/// Of a command line or an environment.
const MAX_STRINGS_BYTES: u64 = 1 << 20;

/// Running totals, of all its threads.
#[derive(Clone, Copy, Default)]
pub struct KernelCounts {
    pub page_faults: u64,
    pub system_ns: u64,
}

impl Process {
    pub fn kernel_counts(&self) -> Option<KernelCounts> {
        let stat = procfs::process::Stat::from_file(format!("/proc/{}/stat", self.pid)).ok()?;
        let stat = self.vouch(Some(stat))?;
        let tick_ns = 1_000_000_000 / procfs::ticks_per_second().max(1);
        Some(KernelCounts {
            page_faults: stat.minflt.saturating_add(stat.majflt),
            system_ns: stat.stime.saturating_mul(tick_ns),
        })
    }

    /// The entries of `environ` or `cmdline`. They may hold secrets.
    pub fn strings(&self, name: &str) -> Vec<String> {
        let mut bytes = Vec::new();
        _ = File::open(self.proc_path(name))
            .and_then(|file| file.take(MAX_STRINGS_BYTES).read_to_end(&mut bytes));
        let bytes = self.vouch(Some(bytes)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect()
    }

    pub fn memory_limit_bytes(&self) -> Option<u64> {
        let cgroups = self.proc_file("cgroup").ok()?;
        lowest_limit(Path::new(CGROUP_ROOT), &String::from_utf8_lossy(&cgroups))
    }

    /// Its CPU quota as a share of one core, or 1 if that is less.
    pub fn allowed_cores_of(task: u32) -> f64 {
        let cgroups = fs::read(format!("/proc/{task}/cgroup")).unwrap_or_default();
        lowest_quota(Path::new(CGROUP_ROOT), &String::from_utf8_lossy(&cgroups))
    }
}

/// A process's cgroups for one controller, and those above them, in either version of cgroups.
fn folders(root: &Path, cgroups: &str, controller: &str) -> Vec<PathBuf> {
    let of_line = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let root = match controllers {
            "" => root.into(),
            _ if controllers.split(',').any(|it| it == controller) => root.join(controller),
            _ => return None,
        };
        // A cgroup outside our namespace has a path that leads up.
        let folders = Path::new(path).ancestors().filter(|_| !path.starts_with(".."));
        Some(Vec::from_iter(folders.map(|folder| root.join(folder))))
    };
    cgroups.lines().filter_map(of_line).flatten().collect()
}

/// A word such as `max` or `-1` means no limit.
fn number(folder: &Path, file: &str, index: usize) -> Option<u64> {
    fs::read_to_string(folder.join(file)).ok()?.split_whitespace().nth(index)?.parse().ok()
}

fn lowest_limit(root: &Path, cgroups: &str) -> Option<u64> {
    let files = ["memory.max", "memory.high", "memory.limit_in_bytes"];
    let folders = folders(root, cgroups, "memory");
    folders.iter().flat_map(|folder| files.map(|file| number(folder, file, 0))).flatten().min()
}

fn lowest_quota(root: &Path, cgroups: &str) -> f64 {
    let quota = |folder: &PathBuf| {
        let both = |quota, period, index| {
            Some((number(folder, quota, 0)?, number(folder, period, index)?))
        };
        let (quota_us, period_us) = both("cpu.max", "cpu.max", 1)
            .or_else(|| both("cpu.cfs_quota_us", "cpu.cfs_period_us", 0))?;
        Some(quota_us as f64 / period_us as f64)
    };
    folders(root, cgroups, "cpu").iter().filter_map(quota).fold(1.0, f64::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_to_the_root_counts() {
        let root = tempfile::tempdir().unwrap();
        for (path, limit) in [
            ("pod/memory.max", "4096\n"),
            ("pod/app/memory.max", "max\n"),
            ("pod/app/memory.high", "8192\n"),
            ("memory/old/memory.limit_in_bytes", "512\n"),
            ("pod/cpu.max", "25000 100000\n"),
            ("pod/app/cpu.max", "max 100000\n"),
            ("cpu/cpu.cfs_quota_us", "-1\n"),
            ("cpu/old/cpu.cfs_quota_us", "5000\n"),
            ("cpu/old/cpu.cfs_period_us", "50000\n"),
        ] {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        let limit = |cgroups| lowest_limit(root.path(), cgroups);
        assert_eq!(limit("0::/pod/app\n"), Some(4096));
        assert_eq!(limit("5:cpu:/pod\n4:memory:/old\n0::/\n"), Some(512));
        assert_eq!(limit("0::/../pod\n"), None);
        let quota = |cgroups| lowest_quota(root.path(), cgroups);
        assert_eq!(quota("0::/pod/app\n"), 0.25);
        assert_eq!(quota("5:cpu,cpuacct:/old\n0::/\n"), 0.1);
        assert_eq!(quota("5:cpu:/\n"), 1.0);
    }
}
