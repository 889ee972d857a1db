//! The links that exist, and what it takes to make them again.

use std::{cell::LazyCell, collections::BTreeMap, io};

use gcprobe_ebpf::Cookie;
use rustc_hash::FxHashMap;

use super::{
    ProbeKey, ProbeSpec,
    closer::{Closer, OpenLink},
    governor::{Key, keys_of},
    pace,
    target::Target,
};
use crate::kernel::{Anchors, LinkKind, Linker, Uprobe};

/// The `Cookie::window` of hits through a window's links.
const IN_WINDOW: u16 = 1;
/// What the target loses when a breakpoint goes in and comes out: a page copied, TLBs flushed.
const BREAKPOINT_NS: u64 = 30_000;
/// Among hundreds of processes the warden's own work is far more than that, and this part of it
/// counts instead.
const WORK_DIVISOR: u64 = 8;

pub struct Links {
    linker: Linker,
    /// Opened for the first perf link. There are none without the right to write to tracefs.
    anchors: LazyCell<Option<Anchors>>,
    pub targets: BTreeMap<u32, Target>,
    pub specs: BTreeMap<Key, ProbeSpec>,
    probe_of_point: FxHashMap<u16, ProbeKey>,
    /// What each probe has cost in all processes. The hottest go in last and come out first.
    pub heat_ns: FxHashMap<ProbeKey, u64>,
    continuous: BTreeMap<Key, OpenLink>,
    window: Vec<(ProbeKey, OpenLink)>,
    pub closer: Closer,
}

impl Links {
    pub fn new(linker: Linker) -> Self {
        Self {
            linker,
            anchors: LazyCell::new(|| Anchors::open().ok()),
            targets: BTreeMap::new(),
            specs: BTreeMap::new(),
            probe_of_point: FxHashMap::default(),
            heat_ns: FxHashMap::default(),
            continuous: BTreeMap::new(),
            window: Vec::new(),
            closer: Closer::default(),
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

    pub fn keys_of(&self, pid: u32) -> Vec<Key> {
        self.specs.range(keys_of(pid)).map(|(&key, _)| key).collect()
    }

    pub fn kind(&self, pid: u32) -> LinkKind {
        self.linker.kind_for(pid, self.targets.get(&pid).map_or(pid, |target| target.task))
    }

    /// Whether its breakpoints outlive their links by tens of milliseconds.
    pub fn lingers(&self, pid: u32) -> bool {
        self.kind(pid) == LinkKind::Perf && self.anchors.is_none()
    }

    pub fn has_armed(&self, pid: u32) -> bool {
        self.continuous.range(keys_of(pid)).next().is_some()
    }

    /// Gives what that costs.
    pub fn arm(&mut self, key: Key) -> io::Result<u64> {
        self.disarm(key);
        let (link, cost_ns) = self.link(key, Cookie::CONTINUOUS)?;
        self.continuous.insert(key, link);
        Ok(cost_ns)
    }

    /// Gives what that costs.
    pub fn arm_in_window(&mut self, key: Key) -> io::Result<u64> {
        let (link, cost_ns) = self.link(key, IN_WINDOW)?;
        self.window.push((key.1, link));
        Ok(cost_ns)
    }

    fn link(&mut self, key: Key, window: u16) -> io::Result<(OpenLink, u64)> {
        let (pid, ended) = (key.0, || io::Error::from_raw_os_error(libc::ESRCH));
        let (kind, began_ns) = (self.kind(pid), pace::cpu_ns());
        let target = self.targets.get(&pid).filter(|it| !it.has_ended()).ok_or_else(ended)?;
        let ProbeSpec { path, uprobes, .. } = self.specs.get(&key).ok_or_else(ended)?;
        let cookie = |point| Cookie::new(pid, point as u16, window).0;
        let uprobes =
            Vec::from_iter(uprobes.iter().map(|u| Uprobe { cookie: cookie(u.cookie), ..*u }));
        let link = if kind == LinkKind::Perf
            && let Some(anchors) = &mut *self.anchors
        {
            anchors.link(&self.linker, path, &uprobes, target.task)?
        } else {
            self.linker.link(path, &uprobes, pid, target.task)?
        };
        let work_ns = pace::cpu_ns() - began_ns;
        let link = OpenLink { link, work_ns };
        // The kernel takes only a number, which was still this process's if it is alive now.
        if target.has_ended() {
            self.closer.close(link, true);
            return Err(ended());
        }
        Ok((link, (uprobes.len() as u64 * BREAKPOINT_NS).max(work_ns / WORK_DIVISOR)))
    }

    /// Says whether it was armed.
    pub fn disarm(&mut self, key: Key) -> bool {
        self.continuous.remove(&key).map(|link| self.closer.close(link, true)).is_some()
    }

    /// For a probe that is calm, or not armed.
    pub fn forget(&mut self, key: Key) {
        self.specs.remove(&key);
        if let Some(link) = self.continuous.remove(&key) {
            self.closer.close(link, false);
        }
    }

    pub fn disarm_process(&mut self, pid: u32) {
        let has_ended = self.targets.get(&pid).is_none_or(Target::has_ended);
        for (_, link) in self.continuous.extract_if(keys_of(pid), |_, _| true) {
            match has_ended {
                true => self.closer.leftovers.push_back(link),
                false => self.closer.close(link, true),
            }
        }
    }

    pub fn close_window(&mut self) {
        let links = std::mem::take(&mut self.window);
        self.close_hottest_first(links, self.heat_ns.len());
    }

    /// Returns once every breakpoint is out.
    pub fn close_all(&mut self) {
        self.close_window();
        let links = std::mem::take(&mut self.continuous).into_iter();
        // Armed probes are calm, or else under --exact, where nothing is urgent.
        self.close_hottest_first(links.map(|(key, link)| (key.1, link)).collect(), 1);
        self.closer.finish();
    }

    fn close_hottest_first(&mut self, mut links: Vec<(ProbeKey, OpenLink)>, most_urgent: usize) {
        links.sort_by_key(|(probe, _)| self.heat_ns.get(probe));
        for (index, (probe, link)) in links.into_iter().rev().enumerate() {
            self.closer.close(link, index < most_urgent && self.heat_ns.contains_key(&probe));
        }
    }

    /// Not while a window is open, whose closing it would hold up.
    pub fn retire_anchors(&mut self) {
        if let Some(Some(anchors)) = LazyCell::get_mut(&mut self.anchors)
            && self.window.is_empty()
        {
            anchors.retire_unused();
        }
    }
}
