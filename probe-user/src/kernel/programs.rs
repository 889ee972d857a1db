//! Loads the embedded kernel programs, and gives typed access to their maps.

use std::{
    collections::VecDeque,
    io,
    os::{fd::AsFd, unix::fs::MetadataExt},
};

use anyhow::{Context, Result, anyhow, ensure};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, HashMap, Map, MapData, MapError, PerCpuArray, PerCpuHashMap, RingBuf},
    programs::{
        PerfEvent, UProbe,
        perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent},
    },
    util::KernelVersion,
};
use aya_log::EbpfLogger;
use gcprobe_ebpf::{Cookie, Lost, MAX_POINTS, Point, Walker, stack_key};
use zerocopy::transmute;

use super::{Linker, Watchpoint, multi};

static OBJECT: &[u8] = aya::include_bytes_aligned!("programs.o");

const OLDEST_KERNEL: (u8, u8) = (6, 1);
/// The inode of the host's pid namespace, from linux/proc_ns.h.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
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
    ebpf: Ebpf,
    points: Array<MapData, [u8; size_of::<Point>()]>,
    /// The longest unused first, so that no stale event is taken for a new point's.
    free_points: VecDeque<u16>,
    can_watch: bool,
    sampled: HashMap<MapData, u32, u8>,
    walkers: HashMap<MapData, u32, [u8; size_of::<Walker>()]>,
    stack_ends: HashMap<MapData, u64, u64>,
    lost: PerCpuHashMap<MapData, u64, [u64; 2]>,
    lost_events: PerCpuArray<MapData, u64>,
}

pub(super) fn check_version() -> Result<KernelVersion> {
    let ((major, minor), running) = (OLDEST_KERNEL, KernelVersion::current()?);
    ensure!(
        running >= KernelVersion::new(major, minor, 0),
        "this kernel is Linux {running}; gcprobe needs {major}.{minor} or later"
    );
    Ok(running)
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
    /// Only perf links are used when the environment has `GCPROBE_LINKS=perf`.
    pub fn load(flood_ring_bytes: u32) -> Result<Self> {
        check_version()?;
        check_proc()?;
        Self::load_object(flood_ring_bytes).map_err(|error| {
            let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
            match causes.any(|cause| cause.raw_os_error() == Some(libc::EPERM)) {
                true => anyhow!("tracing needs root: run it again with sudo (`gcprobe doctor` lists the capabilities that also do)"),
                false => error.context("can't load the eBPF programs; `gcprobe doctor` says what is missing"),
            }
        })
    }

    fn load_object(flood_ring_bytes: u32) -> Result<Self> {
        let namespace = std::fs::metadata("/proc/self/ns/pid").context("/proc is not mounted")?;
        let is_nested = namespace.ino() != HOST_PID_NAMESPACE;
        let namespace = if is_nested { [namespace.dev(), namespace.ino()] } else { [0; 2] };
        let mut ebpf = EbpfLoader::new()
            // The programs read no kernel structure, so the kernel's types need not be parsed.
            .btf(None)
            .override_global("PID_NAMESPACE", &namespace, true)
            .map_max_entries("FLOOD", flood_ring_bytes)
            .map_max_entries("RARE", RARE_RING_BYTES)
            .load(OBJECT)?;
        let probe: &mut UProbe =
            ebpf.program_mut("probe").context("no probe program")?.try_into()?;
        probe.load()?;
        let for_perf = probe.fd()?.as_fd().try_clone_to_owned()?;
        let for_multi = match std::env::var_os("GCPROBE_LINKS") {
            Some(kind) if kind == "perf" => None,
            _ => multi::load(OBJECT, &ebpf, "probe")?,
        };
        let rings = Rings {
            flood: take(&mut ebpf, "FLOOD")?,
            rare: take(&mut ebpf, "RARE")?,
            charges: take(&mut ebpf, "CHARGES")?,
            log: EbpfLogger::init(&mut ebpf)?,
        };
        let maps = Maps {
            points: take(&mut ebpf, "POINTS")?,
            free_points: (0..MAX_POINTS as u16).collect(),
            can_watch: false,
            sampled: take(&mut ebpf, "SAMPLED")?,
            walkers: take(&mut ebpf, "WALKERS")?,
            stack_ends: take(&mut ebpf, "STACK_ENDS")?,
            lost: take(&mut ebpf, "LOST")?,
            lost_events: take(&mut ebpf, "LOST_EVENTS")?,
            ebpf,
        };
        Ok(Self { linker: Linker { for_multi, for_perf }, rings, maps })
    }
}

fn take<T: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<T> {
    Ok(ebpf.take_map(name).with_context(|| format!("no map {name}"))?.try_into()?)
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
    pub fn start_cpu_sampling(&mut self, period_ns: u64) -> Result<()> {
        let program = self.ebpf.program_mut("sample_cpu").context("no sampling program")?;
        let program: &mut PerfEvent = program.try_into()?;
        program.load()?;
        for cpu in aya::util::online_cpus().map_err(|(_, error)| error)? {
            let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
            let scope = PerfEventScope::AllProcessesOneCpu { cpu };
            program.attach(clock, scope, SamplePolicy::Period(period_ns), false)?;
        }
        Ok(())
    }

    /// Reports a thread's next `hits` moves of the allocation pointer at `address`.
    pub fn watch(&mut self, tid: u32, address: u64, hits: u32) -> Result<Watchpoint> {
        let program = self.ebpf.program_mut("watch_top").context("no watching program")?;
        let program: &mut PerfEvent = program.try_into()?;
        // Only now, since most targets never need it.
        if program.fd().is_err() {
            program.load()?;
        }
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
