//! How long the screen takes to answer a key, with 100,000 sites.

use std::{
    sync::mpsc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    profile::*,
    tui::{Origin, headless::Headless},
};

const SITES: u32 = 100_000;
const FUNCTIONS: u32 = 20_000;
const DEPTH: u32 = 20;
const TICKS: u32 = 20;
/// Each tick has this share of the sites, so that the last five seconds have them all.
const TICKS_A_ROUND: u32 = 5;
const TICK_NS: u64 = 500_000_000;
const THREAD: Thread = Thread { pid: 1, tid: 1 };

/// Every view, with moving, sorting, grouping, filtering and a change of window.
const KEYS: &str = "2jjGkgsssbjb3jjhlGijmm4jjl\n567\njGh1w2/fn_1\njGw\x1b";

pub fn run() -> Result<Value> {
    let (started, target) = (SystemTime::now(), "benchmark".into());
    let header =
        Header { target, host: String::new(), started, budget: None, leaks: false, min_size: 0 };
    let origin = Origin { header, is_live: true, source_root: None, command_log: None };
    let (ticks, feed) = mpsc::channel();
    let mut screen = Headless::new(origin, feed, (200, 60))?;
    for index in 0..TICKS {
        ticks.send(Ok(tick(index)))?;
    }
    screen.wait_for_time(u64::from(TICKS) * TICK_NS)?;
    let (mut redraws, mut figures) = (Vec::new(), Vec::new());
    for key in KEYS.chars() {
        let pressed = Instant::now();
        screen.press(key)?;
        redraws.push(pressed.elapsed());
        screen.settle()?;
        figures.push(pressed.elapsed());
    }
    let spread = |mut times: Vec<Duration>| {
        times.sort();
        let ms = |time: Duration| time.as_micros() as f64 / 1000.0;
        json!({ "median": ms(times[times.len() / 2]), "max": ms(times[times.len() - 1]) })
    };
    Ok(json!({
        "benchmark": "redraw",
        "sites": SITES,
        "keys": redraws.len(),
        "redraw_ms": spread(redraws),
        "new_figures_ms": spread(figures),
    }))
}

fn tick(index: u32) -> Tick {
    let row = |site: u32| {
        let (calls, size) = (u64::from(SITES / (site + 1)), u64::from(16 + site % 500));
        let sizes = [(size, calls)].into_iter().collect();
        let (site, bytes) = (SiteId(site), calls * size);
        Allocations { site, thread: THREAD, calls, bytes, sizes, ..Allocations::default() }
    };
    Tick {
        start_ns: u64::from(index) * TICK_NS,
        length_ns: TICK_NS,
        new_names: if index == 0 { names() } else { Catalog::default() },
        processes: vec![Process { pid: THREAD.pid, ..Process::default() }],
        allocations: (index % TICKS_A_ROUND..SITES)
            .step_by(TICKS_A_ROUND as usize)
            .map(row)
            .collect(),
        ..Tick::default()
    }
}

/// Stacks form a binary tree from the outside in, as a program's do.
fn names() -> Catalog {
    let frame = |index: u32| Frame {
        function: format!("service::module_{}::fn_{index}", index % 97).into(),
        file: Some(format!("/src/module_{}.rs", index % 97).into()),
        line: Some(index % 900),
        module: Some(format!("/usr/lib/lib{}.so", index % 7).into()),
        ..Frame::default()
    };
    let stack = |site: u32| {
        let frame = |depth: u32| FrameId(((site >> depth) * 31 + depth * 977) % FUNCTIONS);
        Stack { frames: (0..DEPTH).map(frame).collect(), truncated: false }
    };
    let api = Name::from("malloc");
    let site =
        |at| Site { stack: StackId(at), probe: ProbeId(0), api: api.clone(), type_name: None };
    Catalog {
        runtimes: vec![Runtime::default()],
        probes: vec![Probe { runtime: RuntimeId(0), function: api.clone() }],
        frames: (0..FUNCTIONS).map(frame).collect(),
        stacks: (0..SITES).map(stack).collect(),
        sites: (0..SITES).map(site).collect(),
        keys: Vec::new(),
    }
}
