//! Builds ticks for the tests of the stages that read them.

pub use super::SECOND_NS;
use super::*;

pub const MAIN_THREAD: Thread = Thread { pid: 4100, tid: 4100 };

/// Hands out names, and ticks that introduce them.
#[derive(Default)]
pub struct Scenario {
    pub catalog: Catalog,
    unsent: Catalog,
    now_ns: u64,
}

fn intern<T: PartialEq + Clone>(all: &mut Vec<T>, unsent: &mut Vec<T>, entry: T) -> u32 {
    all.iter().position(|known| *known == entry).unwrap_or_else(|| {
        unsent.push(entry.clone());
        all.push(entry);
        all.len() - 1
    }) as u32
}

impl Scenario {
    pub fn runtime(&mut self, name: &str) -> RuntimeId {
        let say = |topic| Name::from(format!("Try the {name} cure for {topic}."));
        let advice = Advice {
            thrash: if name == "malloc" { "".into() } else { say("thrash") },
            explicit_collections: say("explicit collections"),
            allocation: say("allocation"),
            large_objects: say("large objects"),
            large_from_bytes: 0,
            leak: say("leaks"),
            long_pauses: say("long pauses"),
            page_faults: say("page faults"),
            fragmentation: say("fragmentation"),
            external_memory: if name == "node" { say("external memory") } else { "".into() },
        };
        let runtime = Runtime { name: name.into(), advice, resolves_symbols: name == "loader" };
        RuntimeId(intern(&mut self.catalog.runtimes, &mut self.unsent.runtimes, runtime))
    }

    pub fn frame(&mut self, frame: Frame) -> FrameId {
        FrameId(intern(&mut self.catalog.frames, &mut self.unsent.frames, frame))
    }

    pub fn stack_of(&mut self, frames: Vec<FrameId>) -> StackId {
        let stack = Stack { frames, truncated: false };
        StackId(intern(&mut self.catalog.stacks, &mut self.unsent.stacks, stack))
    }

    /// `functions` reads `inner:25 < outer:40 < main`; the lines are in `service.c`.
    pub fn stack(&mut self, functions: &str) -> StackId {
        let frames = functions.split(" < ").map(|text| {
            let (function, line) = match text.rsplit_once(':').map(|(f, line)| (f, line.parse())) {
                Some((function, Ok(line))) => (function, Some(line)),
                _ => (text, None),
            };
            self.frame(Frame {
                function: function.into(),
                file: line.map(|_| "/src/service.c".into()),
                line,
                module: Some("/usr/bin/service".into()),
                ..Frame::default()
            })
        });
        let frames = frames.collect();
        self.stack_of(frames)
    }

    pub fn site_at(&mut self, runtime: &str, api: &str, stack: StackId) -> SiteId {
        let probe = Probe { runtime: self.runtime(runtime), function: api.into() };
        let probe = ProbeId(intern(&mut self.catalog.probes, &mut self.unsent.probes, probe));
        let site = Site { stack, probe, api: api.into(), type_name: None };
        SiteId(intern(&mut self.catalog.sites, &mut self.unsent.sites, site))
    }

    pub fn site(&mut self, runtime: &str, api: &str, functions: &str) -> SiteId {
        let stack = self.stack(functions);
        self.site_at(runtime, api, stack)
    }

    pub fn key(&mut self, name: &str, library: &str) -> KeyId {
        let key = Key { name: name.into(), library: Some(library.into()) };
        KeyId(intern(&mut self.catalog.keys, &mut self.unsent.keys, key))
    }

    /// The next tick, of one fully busy process, with the names made since the last tick.
    pub fn tick(&mut self, length_ns: u64) -> Tick {
        let process = Process {
            pid: MAIN_THREAD.pid,
            command: "service --port 80".into(),
            runtimes: (0..self.catalog.runtimes.len() as u32).map(RuntimeId).collect(),
            cpu_ns: length_ns,
            rss_bytes: 48 << 20,
            ..Process::default()
        };
        self.now_ns += length_ns;
        Tick {
            start_ns: self.now_ns - length_ns,
            length_ns,
            new_names: std::mem::take(&mut self.unsent),
            processes: vec![process],
            ..Tick::default()
        }
    }
}

/// Exactly counted calls of one size on the main thread.
pub fn allocations(site: SiteId, calls: u64, size: u64) -> Allocations {
    Allocations {
        site,
        thread: MAIN_THREAD,
        calls,
        bytes: calls * size,
        sizes: [(size, calls)].into_iter().collect(),
        ..Allocations::default()
    }
}
