//! `gcprobe heap`'s JSON, and the workload that it is checked on.

use std::process::Command;

use serde::Deserialize;
use serde_json::Value;

use super::*;

#[derive(Debug, Deserialize)]
pub struct Census {
    pub schema: u32,
    pub pid: u32,
    pub accuracy: Accuracy,
    pub rss_bytes: u64,
    pub used_bytes: u64,
    pub free_bytes: Option<u64>,
    pub unreachable_bytes: Option<u64>,
    pub heaps: Vec<Value>,
    pub types: Vec<Type>,
    pub holders: Vec<Holder>,
    pub notes: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub struct Type {
    pub name: Option<String>,
    pub size: u64,
    pub bytes: u64,
    pub blocks: u64,
    pub unreachable_bytes: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub struct Holder {
    pub name: String,
    pub bytes: u64,
    pub blocks: u64,
    pub path: Vec<String>,
}

pub fn heap_of(pid: u32) -> Command {
    let mut command = gcprobe();
    command.args(["heap", "--pid", &pid.to_string()]);
    command
}

impl Census {
    #[track_caller]
    pub fn of(pid: u32) -> Self {
        Self::from(&mut heap_of(pid))
    }

    /// It also checks what holds of every census.
    #[track_caller]
    pub fn from(command: &mut Command) -> Self {
        let census: Self =
            serde_json::from_str(&stdout_of(command.args(["--format", "json"]))).unwrap();
        assert!(census.types.is_sorted_by(|a, b| a.bytes >= b.bytes));
        assert!(census.holders.is_sorted_by(|a, b| a.bytes >= b.bytes));
        let typed: u64 = census.types.iter().map(|row| row.bytes).sum();
        assert!(
            census.schema == 1 && census.rss_bytes > 0 && typed <= census.used_bytes,
            "{census:?}"
        );
        census
    }

    #[track_caller]
    pub fn holder(&self, name: &str) -> &Holder {
        let holder = self.holders.iter().find(|holder| holder.name == name);
        holder.unwrap_or_else(|| panic!("no {name} in {:#?}", self.holders))
    }

    /// By its name, with or without its module's.
    #[track_caller]
    pub fn class(&self, name: &str) -> &Type {
        let row = self
            .types
            .iter()
            .find(|row| row.name.as_ref().is_some_and(|it| it.rsplit('.').next() == Some(name)));
        row.unwrap_or_else(|| panic!("no {name} in {:#?}", self.types))
    }

    /// The largest type whose blocks could be for requests of this size.
    #[track_caller]
    pub fn sized(&self, request: u64) -> &Type {
        let row = self.types.iter().find(|row| (request..request * 5 / 4).contains(&row.size));
        row.unwrap_or_else(|| panic!("none for {request} bytes in {:#?}", self.types))
    }
}

impl Type {
    pub fn unreachable_blocks(&self) -> f64 {
        self.unreachable_bytes.unwrap() as f64 / self.size as f64
    }
}

/// A running tests/workloads/kept.c.
pub struct Kept(pub Running);

impl Kept {
    pub fn start(command: &mut Command) -> Self {
        Self(ready(command))
    }

    /// Gives its answer.
    #[track_caller]
    pub fn tell(&mut self, command: &str) -> Value {
        let answers = self.0.stdout().lines().count();
        self.0.send_line(command);
        wait_for("an answer", || {
            let said = self.0.stdout();
            (said.lines().count() > answers && said.ends_with('\n')).then(|| account_in(&said))
        })
    }

    /// A census while it rests has the allocator's own totals, and its holders and its leak.
    #[track_caller]
    pub fn assert_census(&mut self, allocator: &str) -> Census {
        let truth = self.tell("totals");
        let truth = |name: &str| truth[name].as_f64().unwrap();
        wait_until_asleep(self.0.pid());
        let census = Census::of(self.0.pid());
        assert_eq!(
            (census.pid, census.accuracy),
            (self.0.pid(), Accuracy::Exact),
            "{:?}",
            census.notes
        );
        let own = &census.heaps[0];
        assert_eq!(own["name"], allocator);
        assert_near("in use", census.used_bytes as f64, truth("used"), 0.02);
        assert_near("free", own["free_bytes"].as_f64().unwrap(), truth("free"), 0.02);
        assert!(census.free_bytes.unwrap() >= own["free_bytes"].as_u64().unwrap());

        let holding = |blocks: f64| {
            census.holders.iter().find(|it| (it.blocks as f64 - blocks).abs() < blocks / 100.0)
        };
        let catalog = holding(truth("entries")).unwrap_or_else(|| panic!("{:#?}", census.holders));
        assert_near("the catalog", catalog.bytes as f64, truth("entries") * 248.0, 0.1);
        assert!(
            catalog.path[1].starts_with("256 B") && catalog.path[1].ends_with("(linked)"),
            "{catalog:?}"
        );
        let keys = holding(2.0 * truth("keys")).unwrap_or_else(|| panic!("{:#?}", census.holders));
        assert!(keys.path[2].starts_with("48 B") && keys.path[3].starts_with("512 B"), "{keys:?}");
        let is_on_stack =
            |it: &Holder| it.name.starts_with("stack of thread") && it.bytes >= 300_000;
        assert!(census.holders.iter().any(is_on_stack), "{:#?}", census.holders);
        // A stale word may hold a few.
        assert_near("lost blocks", census.sized(360).unreachable_blocks(), truth("lost"), 0.02);
        assert!(census.sized(248).unreachable_blocks() < truth("entries") / 1000.0);
        census
    }
}

/// Until each of its threads waits in a system call.
pub fn wait_until_asleep(pid: u32) {
    let tasks = || procfs::process::Process::new(pid as i32).unwrap().tasks().unwrap().flatten();
    let waits = |tid| {
        std::fs::read(format!("/proc/{pid}/task/{tid}/syscall"))
            .is_ok_and(|it| it[0].is_ascii_digit())
    };
    wait_until("it to sleep", || tasks().all(|task| waits(task.tid)));
}
