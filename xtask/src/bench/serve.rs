//! `serve` over a quarter of an hour, on a service that keeps restarting and being redeployed.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    thread,
    time::Instant,
};

use anyhow::{Context, Result, ensure};

use super::{footprint::Usage, lab::Lab, table::Table};
use crate::shell::{Background, Run, Scratch};

const MINUTES: u64 = 15;
/// Its collector is linked in, so each release has probe points of its own.
const SERVICE: &str = "poll_storm_static";
/// Every fourth life has a storm, which ends an incident apart from the next one.
const LIVES: [[&str; 2]; 4] = [["2", "3"], ["0", "4"], ["0", "4"], ["0", "4"]];
const PAGES: [&str; 3] = ["metrics", "debug/pprof/allocs", "recording"];

pub fn restarts(lab: &Lab) -> Result<Table> {
    let scratch = Scratch::new("serve")?;
    let (service, incidents) = (scratch.0.join("service"), scratch.0.join("incidents"));
    let deploy = || Command::new("install").arg(lab.workloads.join(SERVICE)).arg(&service).run();
    deploy()?;
    let mut serve = lab.gcprobe();
    serve
        .args(["serve", "--listen=0", "--quota=256KiB", "--incidents"])
        .args([&incidents, &service]);
    let mut gcprobe = Background::start(serve.stderr(Stdio::piped()))?;
    let mut said = BufReader::new(gcprobe.0.stderr.take().context("stderr is piped")?).lines();
    let first = said.next().context("gcprobe said nothing")??;
    let url = first.split_once("serving on ").with_context(|| first.clone())?.1;
    thread::spawn(move || said.count());

    let mut table =
        Table::new(&["minute", "lives", "memory", "descriptors", "series", "incidents on disk"]);
    let (began, mut minute) = (Instant::now(), 1);
    for (life, arguments) in (1..).zip(LIVES.iter().cycle()) {
        if life % 2 == 0 {
            deploy()?;
        }
        let mut running =
            Background::start(Command::new(&service).args(arguments).stdout(Stdio::null()))?;
        let get = |page| {
            Command::new("curl").args(["-sf", "--noproxy", "*", &format!("{url}/{page}")]).read()
        };
        let pages = PAGES.into_iter().map(get).collect::<Result<Vec<_>>>()?;
        // At the same point of a life each time, when its probes are in.
        thread::sleep(std::time::Duration::from_millis(2500));
        let usage = Usage::of(gcprobe.0.id()).context("gcprobe has ended")?;
        ensure!(running.0.wait()?.success(), "the service failed");
        if began.elapsed().as_secs() >= minute * 60 {
            let sizes = fs::read_dir(&incidents)?.map(|file| Ok(file?.metadata()?.len()));
            let sizes = sizes.collect::<Result<Vec<_>>>()?;
            table.add([
                minute.to_string(),
                life.to_string(),
                format!("{:.1} MB", usage.megabytes),
                usage.descriptors.to_string(),
                pages[0].lines().filter(|line| !line.starts_with('#')).count().to_string(),
                format!("{}, {} KiB", sizes.len(), sizes.iter().sum::<u64>() >> 10),
            ]);
            minute += 1;
        }
        if minute > MINUTES {
            break;
        }
    }
    Ok(table)
}
