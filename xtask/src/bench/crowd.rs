//! Hundreds of workers: how soon gcprobe starts and ends, and what that does to other processes.

use std::{
    process::Stdio,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{
    lab::{Lab, Links, signal},
    table::{Table, median, milliseconds, number},
};
use crate::shell::Background;

const WORKERS: &str = "workers 500 1 7";
const BYSTANDER: &str = "bystander 5.5";
const CAPTURE: Duration = Duration::from_millis(3500);
const POLL: Duration = Duration::from_millis(100);
const MOST_SECONDS: f64 = 2.0;
const LONGEST_WAIT_S: f64 = 0.01;

pub fn workers(lab: &Lab) -> Result<Table> {
    let mut table =
        Table::new(&["links", "first tick", "exit", "a bystander's wake-up", "and its fork"]);
    for links in [None, Some(Links::Default), Some(Links::Perf)] {
        let lab = &lab.with(links.unwrap_or(Links::Default));
        let rounds = lab.repeat(|| round(lab, links.is_some()))?;
        let limits = [MOST_SECONDS, MOST_SECONDS, LONGEST_WAIT_S, LONGEST_WAIT_S];
        let mut cells = vec![links.map_or("untraced", Links::name).to_owned()];
        for (column, limit) in limits.into_iter().enumerate() {
            let seconds = median(rounds.iter().map(|round| round[column]));
            cells.push(table.check(milliseconds(seconds), seconds <= limit || links.is_none()));
        }
        table.add(cells);
    }
    Ok(table)
}

/// In seconds, in the order of the columns.
fn round(lab: &Lab, is_traced: bool) -> Result<[f64; 4]> {
    let mut service = Background::start(lab.workload(WORKERS).stdout(Stdio::null()))?;
    // Until all have been forked.
    sleep(Duration::from_secs(1));
    let (capture, bystander) = thread::scope(|scope| {
        let bystander = scope.spawn(|| lab.untraced(BYSTANDER));
        let capture = if is_traced { capture(lab, service.0.id()) } else { Ok([f64::NAN; 2]) };
        (capture, bystander.join().expect("running a workload does not panic"))
    });
    service.0.wait()?;
    let ([first_tick, exit], waits) = (capture?, bystander?);
    Ok([first_tick, exit, number(&waits["longest_wake_s"]), number(&waits["longest_fork_s"])])
}

fn capture(lab: &Lab, pid: u32) -> Result<[f64; 2]> {
    let began = Instant::now();
    let mut gcprobe = Background::start(lab.capture("record")?.args(["--pid", &pid.to_string()]))?;
    while !lab.report(&[]).is_ok_and(|report: Value| number(&report["duration_s"]) > 0.0) {
        ensure!(gcprobe.0.try_wait()?.is_none(), "gcprobe ended without a tick");
        sleep(POLL);
    }
    let first_tick = began.elapsed();
    sleep(CAPTURE.saturating_sub(first_tick));
    let interrupted = Instant::now();
    signal(&gcprobe, "INT")?;
    ensure!(gcprobe.0.wait()?.success(), "gcprobe failed");
    Ok([first_tick, interrupted.elapsed()].map(|time| time.as_secs_f64()))
}
