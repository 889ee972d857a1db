//! Perf links whose breakpoints come out at once.
//!
//! Closing a perf event that has a program waits for RCU first, and only then removes the
//! breakpoint. But a program belongs to the uprobe's definition, and runs for every event on it.
//! So one event, the anchor, keeps the program and probes no process; a link is a further event,
//! on the target, with nothing to wait for.

use std::{
    fs, io,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::Path,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use gcprobe_ebpf::Cookie;
use rustc_hash::FxHashMap;

use super::{
    Link, Linker, Uprobe, perf,
    tracefs::{Definition, Tracefs},
};

/// An anchor keeps its file on the disk, so an unused one is given up after this long.
const KEPT_FOR: Duration = Duration::from_secs(30);

pub struct Anchors {
    tracefs: Arc<Tracefs>,
    /// One anchor serves all processes where the kernel program can tell their pids by itself.
    are_shared: bool,
    /// By device, inode and uprobe, each with when it was last used.
    anchors: FxHashMap<(u64, u64, Uprobe), (Arc<Anchor>, Instant)>,
}

/// Closing it blocks for tens of milliseconds, and no perf link can be closed meanwhile.
pub struct Anchor {
    id: u64,
    /// Dropped first, since a definition that is in use can't be removed.
    _program: OwnedFd,
    _definition: Definition,
}

impl Anchors {
    pub fn open() -> io::Result<Self> {
        let are_shared = super::own_pid_namespace()?.is_none();
        Ok(Self { tracefs: Tracefs::open()?, are_shared, anchors: FxHashMap::default() })
    }

    pub fn link(
        &mut self,
        linker: &Linker,
        path: &Path,
        uprobes: &[Uprobe],
        task: u32,
    ) -> io::Result<Link> {
        let anchors = uprobes.iter().map(|&uprobe| self.anchor(linker, path, uprobe));
        let anchors: Vec<_> = anchors.collect::<io::Result<_>>()?;
        let events = anchors.iter().map(|anchor| perf::open_defined(anchor.id, task));
        Ok(Link { _descriptors: events.collect::<io::Result<_>>()?, _anchors: anchors })
    }

    fn anchor(&mut self, linker: &Linker, path: &Path, uprobe: Uprobe) -> io::Result<Arc<Anchor>> {
        let cookie = Cookie(uprobe.cookie);
        let pid = if self.are_shared { 0 } else { cookie.pid() };
        let uprobe =
            Uprobe { cookie: Cookie::new(pid, cookie.point(), cookie.window()).0, ..uprobe };
        let key = fs::metadata(path).map(|file| (file.dev(), file.ino(), uprobe))?;
        let anchor = match self.anchors.remove(&key) {
            Some((anchor, _)) => anchor,
            None => Arc::new(self.cast(linker, path, &uprobe)?),
        };
        self.anchors.insert(key, (anchor.clone(), Instant::now()));
        Ok(anchor)
    }

    fn cast(&self, linker: &Linker, path: &Path, uprobe: &Uprobe) -> io::Result<Anchor> {
        let _turn = self.tracefs.take_turn()?;
        let definition = self.tracefs.define(path, uprobe)?;
        let id = definition.id()?;
        // An event must be on some thread. One that has ended has no memory to put breakpoints in.
        let open = move || perf::open_defined(id, nix::unistd::gettid().as_raw() as u32);
        let event = thread::Builder::new().spawn(open)?.join().expect("opening does not panic")?;
        Ok(Anchor { id, _program: linker.link_event(&event, uprobe)?, _definition: definition })
    }

    /// Closes at most one, since that takes long.
    pub fn retire_unused(&mut self) {
        let is_unused = |_: &_, (anchor, used): &mut (Arc<Anchor>, Instant)| {
            Arc::strong_count(anchor) == 1 && used.elapsed() > KEPT_FOR
        };
        self.anchors.extract_if(is_unused).next();
    }
}

impl Drop for Anchors {
    /// Side by side, so that they share some of their waits.
    fn drop(&mut self) {
        thread::scope(|scope| {
            for anchor in self.anchors.drain() {
                // If no thread can be had, it is dropped here instead.
                _ = thread::Builder::new().spawn_scoped(scope, move || drop(anchor));
            }
        });
    }
}
