//! Loads the embedded kernel programs, and gives typed access to their maps.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    os::fd::AsFd,
};

use anyhow::{Context, Result, anyhow, ensure};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, HashMap, Map, MapData, MapError, PerCpuArray, PerCpuHashMap, RingBuf},
    programs::{
        PerfEvent, UProbe,
        perf_event::{PerfEventConfig, PerfEventLink, PerfEventScope, SamplePolicy, SoftwareEvent},
    },
};
use aya_log::EbpfLogger;
use gcprobe_ebpf::{
    Cookie, Lost, MAX_POINTS, PATH_NODES, Point, REPEAT_COUNTERS, REPEATING_THREADS, Walker,
    stack_key,
};
use nix::sys::signal::{SigSet, SigmaskHow};
use zerocopy::transmute;

use super::{
    Linker, Relays, RepeatTables, Watchpoint,
    features::{Features, missing_feature},
    multi,
};
use crate::elf::arch::KERNEL_PROGRAMS;

const RARE_RING_BYTES: u32 = 4 << 20;

pub struct Programs {
    pub linker: Linker,
    pub rings: Rings,
    pub maps: Maps,
}

pub struct Rings {
    pub flood: RingBuf<MapData>,
    pub rare: RingBuf<MapData>,
    pub charges: RingBuf<MapData>,
    pub log: EbpfLogger<&'static dyn log::Log>,
}

pub struct Maps {
    /// Only without a budget.
    pub repeats: Option<RepeatTables>,
    ebpf: Ebpf,
    points: Array<MapData, [u8; size_of::<Point>()]>,
    /// The longest unused first, so that no stale event is taken for a new point's.
    free_points: VecDeque<u16>,
    can_watch: bool,
    /// By CPU.
    timers: BTreeMap<u32, PerfEventLink>,
    sampled: HashMap<MapData, u32, u8>,
    walkers: HashMap<MapData, u32, [u8; size_of::<Walker>()]>,
    stack_ends: HashMap<MapData, u64, u64>,
    lost: PerCpuHashMap<MapData, u64, [u64; 2]>,
    lost_events: PerCpuArray<MapData, u64>,
}

/// With another namespace's /proc, we would read one process and probe another.
pub(super) fn check_proc() -> Result<()> {
    let own_pids = procfs::process::Process::myself().and_then(|own| own.status());
    ensure!(
        own_pids.is_ok_and(|status| status.nspid.is_none_or(|pids| pids.len() == 1)),
        "/proc is not this pid namespace's; mount it with `mount -t proc proc /proc`"
    );
    Ok(())
}

impl Programs {
    /// `has_budget` gives up outer frames while a ring is half full, and counts no repeats.
    /// Only perf links are used when the environment has `GCPROBE_LINKS=perf`.
    pub fn load(flood_ring_bytes: u32, has_budget: bool) -> Result<Self> {
        check_proc()?;
        Self::load_object(flood_ring_bytes, has_budget).map_err(|error| {
            let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
            let is_refused = causes.any(|cause| cause.raw_os_error() == Some(libc::EPERM));
            match missing_feature() {
                Some(feature) => anyhow!("this kernel lacks {feature}; `gcprobe doctor` says more"),
                None if is_refused => anyhow!("tracing needs root: run it again with sudo (`gcprobe doctor` lists the capabilities that also do)"),
                None => error.context("can't load the eBPF programs; `gcprobe doctor` says what is missing"),
            }
        })
    }

    fn load_object(flood_ring_bytes: u32, has_budget: bool) -> Result<Self> {
        let namespace =
            super::own_pid_namespace().context("/proc is not mounted")?.unwrap_or_default();
        let Features { has_cookies, has_task_registers } = Features::find()?;
        let flags = [has_budget, has_cookies, has_task_registers].map(u64::from);
        let for_repeats = |entries| if has_budget { 1 } else { entries };
        let mut ebpf = EbpfLoader::new()
            // The programs read no kernel structure, so the kernel's types need not be parsed.
            .btf(None)
            .override_global("PID_NAMESPACE", &namespace, true)
            .override_global("HAS_BUDGET", &flags[0], true)
            .override_global("HAS_COOKIES", &flags[1], true)
            .override_global("HAS_TASK_REGISTERS", &flags[2], true)
            .map_max_entries("PATH_NODES", for_repeats(PATH_NODES))
            .map_max_entries("COUNTERS", for_repeats(REPEAT_COUNTERS))
            .map_max_entries("REPEATING", for_repeats(REPEATING_THREADS))
            .map_max_entries("FLOOD", flood_ring_bytes)
            .map_max_entries("RARE", RARE_RING_BYTES)
            .load(KERNEL_PROGRAMS)?;
        let probe: &mut UProbe =
            ebpf.program_mut("probe").context("no probe program")?.try_into()?;
        probe.load()?;
        let probe = probe.fd()?.try_clone()?;
        let for_perf = probe.as_fd().try_clone_to_owned()?;
        let for_multi = match std::env::var_os("GCPROBE_LINKS") {
            Some(kind) if kind == "perf" => None,
            _ => multi::load(KERNEL_PROGRAMS, &ebpf, "probe")?,
        };
        let relays = (!has_cookies).then(|| Relays::new(&mut ebpf, &probe)).transpose()?;
        let rings = Rings {
            flood: take(&mut ebpf, "FLOOD")?,
            rare: take(&mut ebpf, "RARE")?,
            charges: take(&mut ebpf, "CHARGES")?,
            log: EbpfLogger::init(&mut ebpf)?,
        };
        let maps = Maps {
            repeats: (!has_budget).then(|| RepeatTables::new(&mut ebpf)).transpose()?,
            points: take(&mut ebpf, "POINTS")?,
            free_points: (0..MAX_POINTS as u16).collect(),
            can_watch: false,
            timers: BTreeMap::new(),
            sampled: take(&mut ebpf, "SAMPLED")?,
            walkers: take(&mut ebpf, "WALKERS")?,
            stack_ends: take(&mut ebpf, "STACK_ENDS")?,
            lost: take(&mut ebpf, "LOST")?,
            lost_events: take(&mut ebpf, "LOST_EVENTS")?,
            ebpf,
        };
        Ok(Self { linker: Linker { for_multi, for_perf, relays }, rings, maps })
    }
}

pub(super) fn take<T: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<T> {
    Ok(ebpf.take_map(name).with_context(|| format!("no map {name}"))?.try_into()?)
}

/// The verifier gives up when a signal comes, and an `Alarm` may be sending them by now.
fn load_once(program: &mut PerfEvent) -> Result<()> {
    if program.fd().is_ok() {
        return Ok(());
    }
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let loaded = program.load();
    mask.thread_set_mask()?;
    Ok(loaded?)
}

impl Maps {
    /// Returns the number that goes into its cookies.
    pub fn add_point(&mut self, point: Point) -> Result<u16> {
        let index = (self.free_points.pop_front())
            .with_context(|| format!("all {MAX_POINTS} probe points are in use"))?;
        let bytes: [u8; size_of::<Point>()] = transmute!(point);
        self.points.set(index.into(), bytes, 0)?;
        Ok(index)
    }

    /// No link may have it in its cookies any more.
    pub fn remove_point(&mut self, index: u16) {
        self.free_points.push_back(index);
    }

    /// A timer for each CPU, whose program drops at once whatever is not in a sampled process.
    /// A timer for each thread would instead cost the target at every context switch.
    /// This starts one CPU's, in place of any that it had before it went offline.
    pub fn sample_cpu(&mut self, cpu: u32, period_ns: u64) -> Result<()> {
        let program = self.ebpf.program_mut("sample_cpu").context("no sampling program")?;
        let program: &mut PerfEvent = program.try_into()?;
        load_once(program)?;
        let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
        let scope = PerfEventScope::AllProcessesOneCpu { cpu };
        let timer = program.attach(clock, scope, SamplePolicy::Period(period_ns), false)?;
        self.timers.insert(cpu, program.take_link(timer)?);
        Ok(())
    }

    /// Reports a thread's next `hits` moves of the allocation pointer at `address`.
    pub fn watch(&mut self, tid: u32, address: u64, hits: u32) -> Result<Watchpoint> {
        let program = self.ebpf.program_mut("watch_top").context("no watching program")?;
        let program: &mut PerfEvent = program.try_into()?;
        // Only now, since most targets never need it.
        load_once(program)?;
        let program = program.fd()?.as_fd();
        self.can_watch = self.can_watch || Watchpoint::switches_off(program)?;
        ensure!(self.can_watch, "they do not work here as they should");
        Ok(Watchpoint::set(program, tid, address, hits)?)
    }

    pub fn sample(&mut self, pid: u32) -> Result<()> {
        Ok(self.sampled.insert(pid, 0, 0)?)
    }

    pub fn stop_sampling(&mut self, pid: u32) {
        // It fails only for a process that was never sampled.
        _ = self.sampled.remove(&pid);
    }

    /// From now on the process's stacks come with the frames of its interpreter.
    pub fn walk(&mut self, pid: u32, walker: Walker) -> Result<()> {
        let bytes: [u8; size_of::<Walker>()] = transmute!(walker);
        Ok(self.walkers.insert(pid, bytes, 0)?)
    }

    pub fn stop_walking(&mut self, pid: u32) {
        // It fails only for a process without an interpreter.
        _ = self.walkers.remove(&pid);
    }

    pub fn set_stack_end(&mut self, pid: u32, sp: u64, end: u64) {
        // A failure only means another blind copy.
        _ = self.stack_ends.insert(stack_key(pid, sp), end, 0);
    }

    /// Since the programs were loaded.
    pub fn lost_events(&self) -> u64 {
        self.lost_events.get(&0, 0).map_or(0, |per_cpu| per_cpu.iter().sum())
    }

    /// Since the programs were loaded, or since `forget_lost`.
    pub fn lost(&self) -> impl Iterator<Item = (Cookie, Lost)> {
        self.lost.iter().flatten().map(|(cookie, per_cpu)| {
            let sum =
                |field: usize| per_cpu.iter().fold(0u64, |sum, lost| sum.wrapping_add(lost[field]));
            (Cookie(cookie), Lost { events: sum(0), bytes: sum(1) })
        })
    }

    pub fn forget_lost(&mut self, cookie: Cookie) {
        _ = self.lost.remove(&cookie.0);
    }
}
