//! The size of a busy service's recording, and what reporting on it costs as it gets longer.

use std::{
    env, fs,
    path::Path,
    process::{Command, Stdio},
    time::{Instant, SystemTime},
};

use anyhow::{Result, ensure};
use fastrand::Rng;
use nix::sys::resource::{UsageWho, getrusage};
use serde_json::{Value, json};

use crate::profile::SECOND_NS;
use crate::{owner::Draft, profile::*, recording::Writer};

const SITES: u32 = 2000;
/// A site of rank r is active in a tick with a chance of this over r: about 300 a tick.
const ALWAYS_ACTIVE: u32 = 68;
const FRAMES: u32 = 6000;
const PID: u32 = 4100;

pub fn run() -> Result<Value> {
    let (hour, ten_hours) = (measure(1)?, measure(10)?);
    Ok(json!({
        "benchmark": "recording",
        "active_sites_per_tick": hour.active_sites.round(),
        "hour_mb": hour.megabytes,
        "hour_report_s": hour.report_s,
        "hour_peak_rss_mb": hour.peak_rss_mb,
        "ten_hours_mb": ten_hours.megabytes,
        "ten_hours_report_s": ten_hours.report_s,
        "ten_hours_peak_rss_mb": ten_hours.peak_rss_mb,
        "time_ratio": ten_hours.report_s / hour.report_s,
        "memory_ratio": ten_hours.peak_rss_mb / hour.peak_rss_mb,
    }))
}

struct Measure {
    active_sites: f64,
    megabytes: f64,
    report_s: f64,
    /// The most of any report so far.
    peak_rss_mb: f64,
}

fn measure(hours: u64) -> Result<Measure> {
    let path = env::temp_dir().join(format!("gcprobe-bench-{}", std::process::id()));
    // Never kept, so the file goes away whatever happens.
    let draft = Draft::new(&path, false)?;
    let header = Header {
        target: "/usr/bin/service".into(),
        host: "bench".into(),
        started: SystemTime::now(),
        budget: Some(0.02),
        leaks: false,
        min_size: 0,
    };
    let mut writer = Writer::new(draft.file(), &header)?;
    let mut rng = Rng::with_seed(1);
    let mut new_names = names(&mut rng);
    let (ticks, mut rows) = (hours * 3600, 0);
    for second in 0..ticks {
        let tick = Tick { new_names: std::mem::take(&mut new_names), ..tick(&mut rng, second) };
        rows += tick.allocations.len();
        writer.write(&tick)?;
    }
    writer.finish()?;
    Ok(Measure {
        active_sites: rows as f64 / ticks as f64,
        megabytes: fs::metadata(&path)?.len() as f64 / 1e6,
        report_s: report_s(&path)?.min(report_s(&path)?),
        peak_rss_mb: getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() as f64 * 1024.0 / 1e6,
    })
}

fn report_s(path: &Path) -> Result<f64> {
    let start = Instant::now();
    let mut report = Command::new(env::current_exe()?);
    ensure!(
        report.arg("report").arg(path).stdout(Stdio::null()).status()?.success(),
        "report failed"
    );
    Ok(start.elapsed().as_secs_f64())
}

fn names(rng: &mut Rng) -> Catalog {
    let frame = |index: u32| Frame {
        function: format!("service::part_{}::handle_{}", index / 60, index / 3).into(),
        file: Some(format!("/src/service/part_{}.cc", index / 60).into()),
        line: Some(10 + index % 60 * 7),
        module: Some("/usr/bin/service".into()),
        ..Frame::default()
    };
    let stack = |_| Stack {
        frames: (0..rng.u32(10..40)).map(|_| FrameId(rng.u32(..FRAMES))).collect(),
        truncated: false,
    };
    let site = |index| Site {
        stack: StackId(index),
        probe: ProbeId(0),
        api: "GC_malloc".into(),
        type_name: None,
    };
    Catalog {
        runtimes: vec![Runtime { name: "boehm".into(), ..Runtime::default() }],
        probes: vec![Probe { runtime: RuntimeId(0), function: "GC_malloc_kind".into() }],
        frames: (0..FRAMES).map(frame).collect(),
        stacks: (0..SITES).map(stack).collect(),
        sites: (0..SITES).map(site).collect(),
        keys: Vec::new(),
    }
}

/// Besides its allocations: ten collections, and the CPU samples of one busy core.
fn tick(rng: &mut Rng, second: u64) -> Tick {
    let start_ns = second * SECOND_NS;
    let thread = |site: u32| Thread { pid: PID, tid: PID + site % 8 };
    let zipf_site = |rng: &mut Rng| f64::from(SITES).powf(rng.f64()) as u32 - 1;
    let active = Vec::from_iter((0..SITES).filter(|&site| rng.u32(..=site) < ALWAYS_ACTIVE));
    let mut allocations =
        Vec::from_iter(active.iter().map(|&site| allocations(rng, site, thread(site), start_ns)));
    // A capture's rows come in no order.
    rng.shuffle(&mut allocations);
    let collections = (0..10).map(|nth| {
        let (pause_ns, site) = (rng.u64(1_000_000..4_000_000), zipf_site(rng));
        Collection {
            thread: thread(site),
            start_ns: start_ns + nth * SECOND_NS / 10 + rng.u64(..SECOND_NS / 20),
            pause_ns,
            count: 1,
            phases: vec![Phase { name: "mark".into(), duration_ns: pause_ns - rng.u64(..200_000) }],
            trigger: Some(StackId(site)),
            allocated_since_last: Some(rng.u64(30 << 20..40 << 20)),
            heap_bytes: Some(256 << 20),
            ..Collection::default()
        }
    });
    let collections = collections.collect();
    let cpu = (0..99).map(|_| zipf_site(rng)).map(|site| CpuTime {
        stack: StackId(site),
        thread: thread(site),
        activity: Activity::Program,
        time_ns: SECOND_NS / 99,
    });
    let process = Process {
        pid: PID,
        command: "service --port 80".into(),
        runtimes: vec![RuntimeId(0)],
        cpu_ns: SECOND_NS,
        rss_bytes: 300 << 20,
        ..Process::default()
    };
    let (length_ns, processes, cpu) = (SECOND_NS, vec![process], cpu.collect());
    Tick { start_ns, length_ns, processes, allocations, collections, cpu, ..Tick::default() }
}

/// Three sites in four ask for one size, and the rest for sizes that vary.
fn allocations(rng: &mut Rng, site: u32, thread: Thread, start_ns: u64) -> Allocations {
    let usual_calls = 200_000 / u64::from(site + 1);
    let calls = rng.u64(usual_calls / 2..usual_calls * 3 / 2);
    let usual_size = 16 + u64::from(site * 37 % 61) * 8;
    let (kinds, spread) = if site % 4 == 3 { (4, usual_size) } else { (1, 0) };
    let sizes =
        Vec::from_iter((0..kinds).map(|_| (usual_size + rng.u64(..=spread), calls / kinds)));
    Allocations {
        site: SiteId(site),
        thread,
        calls: calls / kinds * kinds,
        bytes: sizes.iter().map(|(size, count)| size * count).sum(),
        example: Some(Call { at_ns: start_ns + rng.u64(..SECOND_NS), bytes: sizes[0].0 }),
        sizes: sizes.into_iter().collect(),
        ..Allocations::default()
    }
}
