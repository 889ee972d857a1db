//! The thread that reads the targets' memory, so that the rings never wait for that.

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
    time::Instant,
};

use rustc_hash::FxHashMap;

use super::{
    account::Accountant,
    look::{look_at, look_at_object},
    nursery::Nursery,
};
use crate::{
    capture::tally::{Look, SampledBlock},
    profile::Memory,
    runtimes::ObjectReader,
    target::{Pages, Process},
};

/// After each job it rests for this many times as long, which bounds its share of a core.
pub const REST_FACTOR: u32 = 9;

pub struct MemoryReader {
    jobs: mpsc::Sender<(Job, mpsc::Sender<Reading>)>,
    pub nursery: Nursery,
}

pub struct Job {
    pub process: Process,
    pub accountant: Accountant,
    pub blocks: Vec<SampledBlock>,
    pub objects: Option<Arc<dyn ObjectReader>>,
    pub heap_bytes: Option<u64>,
    pub is_growing: bool,
}

pub struct Reading {
    pub accountant: Accountant,
    /// `None` if the process has ended, and the looks mean nothing then.
    pub memory: Option<Memory>,
    /// `None` if it can't be told which pages are safe to read.
    pub looks: Option<Vec<(SampledBlock, Look)>>,
    /// See `ClassCounter`.
    pub classes: Option<FxHashMap<u64, f64>>,
}

impl MemoryReader {
    /// The thread ends when this is dropped.
    pub fn start() -> io::Result<Self> {
        let (jobs, waiting) = mpsc::channel::<(Job, mpsc::Sender<Reading>)>();
        thread::Builder::new().name("memory".into()).spawn(move || {
            for (job, answer) in waiting {
                let began = Instant::now();
                // Nobody waits for it if the process has ended.
                _ = answer.send(job.run());
                thread::sleep(began.elapsed() * REST_FACTOR);
            }
        })?;
        Ok(Self { jobs, nursery: Nursery::start()? })
    }

    pub fn read(&self, job: Job) -> mpsc::Receiver<Reading> {
        let (answer, answered) = mpsc::channel();
        // If the thread has gone, the receiver says so.
        _ = self.jobs.send((job, answer));
        answered
    }
}

impl Job {
    fn run(self) -> Reading {
        let Self { process, mut accountant, blocks, objects, heap_bytes, is_growing } = self;
        let pages = Pages::open(&process);
        let objects = objects.as_deref().and_then(|it| Some((it, it.collections(&process)?)));
        let look = |block: SampledBlock, pages| match (block.object, objects) {
            (None, _) => (block, look_at(&block, pages)),
            (Some(_), Some(reader)) => (block, look_at_object(&block, reader, pages)),
            (Some(_), None) => (block, Look::Unreadable),
        };
        let looks =
            pages.as_ref().map(|pages| blocks.into_iter().map(|it| look(it, pages)).collect());
        let memory = accountant.read(&process, pages.as_ref(), heap_bytes);
        let classes = pages.as_ref().zip(objects).and_then(|(pages, (reader, _))| {
            accountant.classes.count((&process, pages), reader, is_growing)
        });
        Reading { accountant, memory, looks, classes }
    }
}
