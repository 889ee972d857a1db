//! The links that exist, and what it takes to make them again.

use std::{collections::BTreeMap, io, thread::JoinHandle};

use gcprobe_ebpf::Cookie;
use rustc_hash::FxHashMap;

use super::{ProbeKey, ProbeSpec, governor::Key};
use crate::kernel::{Link, LinkKind, Linker, Uprobe};

/// The `Cookie::window` of hits through a window's links.
const IN_WINDOW: u16 = 1;

pub struct Links {
    linker: Linker,
    /// With a living thread of each.
    pub tasks: BTreeMap<u32, u32>,
    pub specs: BTreeMap<Key, ProbeSpec>,
    probe_of_point: FxHashMap<u16, ProbeKey>,
    continuous: BTreeMap<Key, Link>,
    window: Vec<Link>,
    closing: Vec<JoinHandle<()>>,
}

impl Links {
    pub fn new(linker: Linker) -> Self {
        Self {
            linker,
            tasks: BTreeMap::new(),
            specs: BTreeMap::new(),
            probe_of_point: FxHashMap::default(),
            continuous: BTreeMap::new(),
            window: Vec::new(),
            closing: Vec::new(),
        }
    }

    pub fn learn(&mut self, pid: u32, spec: ProbeSpec) {
        self.probe_of_point
            .extend(spec.uprobes.iter().map(|uprobe| (uprobe.cookie as u16, spec.key)));
        self.specs.insert((pid, spec.key), spec);
    }

    pub fn key_of(&self, cookie: Cookie) -> Option<Key> {
        Some((cookie.pid(), *self.probe_of_point.get(&cookie.point())?))
    }

    pub fn kind(&self, pid: u32) -> LinkKind {
        self.linker.kind_for(pid, self.tasks.get(&pid).copied().unwrap_or(pid))
    }

    /// Returns how many breakpoints went in.
    pub fn arm(&mut self, key: Key) -> io::Result<usize> {
        let Some(spec) = self.specs.get(&key) else { return Ok(0) };
        let (link, count) = (self.link(key.0, spec, Cookie::CONTINUOUS)?, spec.uprobes.len());
        let replaced = self.continuous.insert(key, link);
        self.close(replaced);
        Ok(count)
    }

    pub fn arm_in_window(&mut self, key: Key) -> io::Result<usize> {
        let Some(spec) = self.specs.get(&key) else { return Ok(0) };
        self.window.push(self.link(key.0, spec, IN_WINDOW)?);
        Ok(spec.uprobes.len())
    }

    fn link(&self, pid: u32, spec: &ProbeSpec, window: u16) -> io::Result<Link> {
        let cookie = |point| Cookie::new(pid, point as u16, window).0;
        let uprobes: Vec<_> =
            spec.uprobes.iter().map(|u| Uprobe { cookie: cookie(u.cookie), ..*u }).collect();
        self.linker.link(&spec.path, &uprobes, pid, self.tasks.get(&pid).copied().unwrap_or(pid))
    }

    /// Says whether it was armed.
    pub fn disarm(&mut self, key: Key) -> bool {
        let link = self.continuous.remove(&key);
        let was_armed = link.is_some();
        self.close(link);
        was_armed
    }

    pub fn close_window(&mut self) {
        let links = std::mem::take(&mut self.window);
        self.close(links);
    }

    /// Each on a thread of its own, since closing blocks long after the breakpoints are gone.
    fn close(&mut self, links: impl IntoIterator<Item = Link>) {
        self.closing.retain(|thread| !thread.is_finished());
        for link in links {
            // If no thread can be had, the link is dropped here instead.
            let builder = std::thread::Builder::new().stack_size(64 << 10);
            self.closing.extend(builder.spawn(move || drop(link)));
        }
    }

    pub fn wait_until_closed(&mut self) {
        self.closing.drain(..).for_each(|thread| _ = thread.join());
    }

    pub fn close_all(&mut self) {
        let links = std::mem::take(&mut self.continuous);
        self.close_window();
        self.close(links.into_values());
        self.wait_until_closed();
    }
}
