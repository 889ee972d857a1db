//! What tracing costs each cell of the matrix, by the commands that `cargo xtask versions` last ran.
//!
//! Two copies share a core, so that the machine's drift is the same for both. One may be faster by
//! several percent for as long as it lives, so each is traced in its turn, which cancels that.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Write},
    process::{ChildStdout, Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, from_value};

use super::{
    lab::{HALF_BUDGET, Lab, signal},
    table::{Table, number},
};
use crate::shell::Background;

const WARM_UP_SECONDS: f64 = 1.0;
const SECONDS: f64 = 4.0;

/// A cell's workload, which works for as many seconds as it is told and then gives its account.
struct Workload {
    process: Background,
    stdout: BufReader<ChildStdout>,
}

pub fn slowdowns(lab: &Lab, filters: &[String]) -> Result<Table> {
    let mut table = Table::new(&["cell", "slowdown in each round"]);
    let files = fs::read_dir(lab.workloads.with_file_name("cells"));
    let mut files =
        files.context("run `cargo xtask versions` first")?.collect::<Result<Vec<_>, _>>()?;
    files.sort_by_key(|file| file.file_name());
    for file in files {
        let name = file.file_name().display().to_string();
        if !filters.is_empty() && !filters.iter().any(|text| name.contains(text)) {
            continue;
        }
        let cell: Value = serde_json::from_slice(&fs::read(file.path())?)?;
        let mut copies = [Workload::start(&cell)?, Workload::start(&cell)?];
        copies.iter_mut().try_for_each(|copy| copy.wait_for("ready").map(drop))?;
        work(&mut copies, WARM_UP_SECONDS)?;
        let slowdowns = lab.repeat(|| {
            let product =
                with_second_traced(lab, &mut copies)? * with_second_traced(lab, &mut copies)?;
            Ok(product.sqrt() - 1.0)
        })?;
        let cells = [name, table.slowdowns(&slowdowns)];
        eprintln!("{}", cells.join(": "));
        table.add(cells);
    }
    Ok(table)
}

/// The first one's steps over the second's. They then change places.
fn with_second_traced(lab: &Lab, copies: &mut [Workload; 2]) -> Result<f64> {
    let pid = copies[1].process.0.id().to_string();
    let mut gcprobe = Background::start(lab.capture("record")?.args([HALF_BUDGET, "--pid", &pid]))?;
    // For the probes to go in.
    thread::sleep(Duration::from_secs(1));
    let [plain, traced] = work(copies, SECONDS)?;
    signal(&gcprobe, "INT")?;
    ensure!(gcprobe.0.wait()?.success(), "gcprobe failed");
    copies.reverse();
    Ok(plain / traced)
}

/// The steps that each makes in the same time.
fn work(copies: &mut [Workload; 2], seconds: f64) -> Result<[f64; 2]> {
    for copy in copies.iter_mut() {
        writeln!(copy.process.0.stdin.as_mut().context("stdin is piped")?, "{seconds}")?;
    }
    let [first, second] = copies.each_mut().map(|copy| {
        anyhow::Ok(number(&serde_json::from_str::<Value>(&copy.wait_for("{")?)?["steps"]))
    });
    Ok([first?, second?])
}

impl Workload {
    fn start(cell: &Value) -> Result<Self> {
        let mut pinned = Command::new("taskset");
        pinned.args(["--cpu-list", "0"]).args(from_value::<Vec<String>>(cell["command"].clone())?);
        pinned.envs(from_value::<BTreeMap<String, String>>(cell["variables"].clone())?);
        pinned.current_dir(cell["folder"].as_str().unwrap_or("."));
        let mut process = Background(pinned.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        let stdout = BufReader::new(process.0.stdout.take().context("stdout is piped")?);
        Ok(Self { process, stdout })
    }

    /// Its next line that starts so.
    fn wait_for(&mut self, start: &str) -> Result<String> {
        let mut lines = (&mut self.stdout).lines().map_while(Result::ok);
        lines.find(|line| line.starts_with(start)).context("the workload has ended")
    }
}
