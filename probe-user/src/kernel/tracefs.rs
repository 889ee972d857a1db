//! Uprobes that are defined in tracefs, so that many perf events can share one.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::Uprobe;

const GROUP: &str = "gcprobe";

pub struct Tracefs {
    root: OwnedFd,
}

/// It has no breakpoint until a perf event is opened on it. Dropping it removes it.
pub struct Definition {
    tracefs: Arc<Tracefs>,
    name: String,
}

impl Tracefs {
    /// Also removes the definitions that a killed gcprobe has left.
    pub fn open() -> io::Result<Arc<Self>> {
        // Older kernels reset tracefs's permissions at each new mount, so the host's comes first.
        let mounted = File::open("/sys/kernel/tracing").and_then(|root| Self::sweep(root.into()));
        mounted.or_else(|_| Self::sweep(mount_nowhere()?)).map(Arc::new)
    }

    fn sweep(root: OwnedFd) -> io::Result<Self> {
        let tracefs = Self { root };
        let _turn = tracefs.take_turn()?;
        let defined = fs::read(tracefs.path("uprobe_events"))?;
        for line in String::from_utf8_lossy(&defined).lines() {
            let event =
                line.strip_prefix("p:").and_then(|it| it.split_once(' ')?.0.split_once('/'));
            if let Some((GROUP, name)) = event {
                tracefs.remove(name);
            }
        }
        Ok(tracefs)
    }

    fn path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.root.as_raw_fd()).into()
    }

    /// Never opened to truncate, which would remove every program's uprobes.
    fn commands(&self) -> io::Result<File> {
        File::options().append(true).open(self.path("uprobe_events"))
    }

    /// Keeps other gcprobes from sweeping away a definition that is not in use yet.
    pub fn take_turn(&self) -> io::Result<File> {
        let commands = self.commands()?;
        commands.lock()?;
        Ok(commands)
    }

    /// The kernel refuses while it is in use.
    fn remove(&self, name: &str) {
        _ = self.commands().and_then(|mut it| it.write(format!("-:{GROUP}/{name}\n").as_bytes()));
    }

    /// `path` must have no spaces.
    pub fn define(self: &Arc<Self>, path: &Path, uprobe: &Uprobe) -> io::Result<Definition> {
        let (name, path) = (format!("p{:016x}", fastrand::u64(..)), path.display());
        let Uprobe { offset, semaphore_offset, .. } = uprobe;
        let line = format!("p:{GROUP}/{name} {path}:{offset:#x}({semaphore_offset:#x})\n");
        self.commands()?.write_all(line.as_bytes())?;
        Ok(Definition { tracefs: self.clone(), name })
    }
}

/// A mount that only its descriptor leads to.
fn mount_nowhere() -> io::Result<OwnedFd> {
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?)
}

impl Definition {
    /// The number by which perf knows it.
    pub fn id(&self) -> io::Result<u64> {
        let path = self.tracefs.path(&format!("events/{GROUP}/{}/id", self.name));
        fs::read_to_string(path)?.trim().parse().map_err(io::Error::other)
    }
}

impl Drop for Definition {
    fn drop(&mut self) {
        self.tracefs.remove(&self.name);
    }
}
