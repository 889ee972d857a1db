//! A traced shell that runs a short command over and over.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use super::{
    lab::{Lab, Links, signal},
    table::{Table, median},
};
use crate::shell::Background;

const RUNS: u32 = 1500;
/// The shells take turns at that many runs, so that both meet the same drift in the machine's speed.
const TURNS: u32 = 3;
const MOST_RATIO: f64 = 1.1;
/// Runs the command as many times as each line of input says.
const LOOP: &str =
    "while read n; do while [ $n -gt 0 ]; do /bin/true; n=$((n - 1)); done; echo; done";

pub fn shell_loop(lab: &Lab) -> Result<Table> {
    let mut table = Table::new(&["shell", "links", "attached", "launched"]);
    for (shell, links) in
        [("dash", Links::Default), ("bash", Links::Default), ("bash", Links::Perf)]
    {
        let (lab, mut cells) = (&lab.with(links), vec![shell.into(), links.name().into()]);
        for is_launched in [false, true] {
            let ratio = median(lab.repeat(|| ratio(lab, shell, is_launched))?);
            cells.push(table.check(format!("{ratio:.2} times"), ratio <= MOST_RATIO));
        }
        table.add(cells);
    }
    Ok(table)
}

/// gcprobe hears of every process on the host, so none runs during the untraced turns.
fn ratio(lab: &Lab, shell: &str, is_launched: bool) -> Result<f64> {
    let start = |command: &mut Command| -> Result<_> {
        let piped = command.args(["-c", LOOP]).stdin(Stdio::piped()).stdout(Stdio::piped());
        Ok(Background(piped.spawn()?))
    };
    let (mut untraced_s, mut traced_s) = (0.0, 0.0);
    let mut plain = start(&mut Command::new(shell))?;
    for _ in 0..TURNS {
        untraced_s += time_turn(&mut plain.0)?;
        let mut record = lab.capture("record")?;
        let (mut gcprobe, mut attached) = match is_launched {
            true => (start(record.args(["--", shell]))?, None),
            false => {
                let running = start(&mut Command::new(shell))?;
                (Background::start(record.arg(format!("--pid={}", running.0.id())))?, Some(running))
            }
        };
        while lab.report(&[]).is_err() {
            ensure!(gcprobe.0.try_wait()?.is_none(), "gcprobe ended without a tick");
            sleep(Duration::from_millis(50));
        }
        traced_s += time_turn(&mut attached.as_mut().unwrap_or(&mut gcprobe).0)?;
        signal(&gcprobe, "INT")?;
        ensure!(gcprobe.0.wait()?.success(), "gcprobe failed");
    }
    Ok(traced_s / untraced_s)
}

fn time_turn(shell: &mut Child) -> Result<f64> {
    let began = Instant::now();
    writeln!(shell.stdin.as_mut().context("stdin is piped")?, "{RUNS}")?;
    let mut answers = BufReader::new(shell.stdout.as_mut().context("stdout is piped")?);
    ensure!(answers.read_line(&mut String::new())? > 0, "the shell has ended");
    Ok(began.elapsed().as_secs_f64())
}
