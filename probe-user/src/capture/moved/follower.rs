//! The thread that looks at one process's samples just after each collection.
//!
//! It polls the collector's counts. Events come too late for this, and only some of them when
//! collections are sampled.

use std::{
    io,
    sync::mpsc::{self, Receiver, Sender, SyncSender, TryRecvError},
    thread,
    time::Duration,
};

use gcprobe_ebpf::PAGE_BYTES;
use zerocopy::IntoBytes;

use super::{
    Kin,
    lifetimes::Sighting,
    marker::Turn,
    samples::{NewObject, Samples},
};
use crate::{
    heap::{OldSpace, Reachable},
    kernel::now_ns,
    runtimes::hotspot::CopyingHeap,
    target::{Page, Pages, Process},
};

/// Between two collections. So the program has filled about this small a part of eden again.
const POLLS: u64 = 32;
const SHORTEST_WAIT_NS: u64 = 2_000_000;
const LONGEST_WAIT_NS: u64 = 50_000_000;
/// It rests for at least this many times as long as it has worked.
const REST_FACTOR: u64 = 9;
const MOST_WAITING: usize = 1024;

/// The thread ends when this is dropped.
pub struct Follower {
    orders: SyncSender<Order>,
    news: Receiver<News>,
}

pub enum Order {
    Follow(NewObject),
    Mark(Turn),
}

pub enum News {
    Sighting(Kin, Sighting),
    ReachableBytes(u64),
}

struct Worker {
    process: Process,
    heap: CopyingHeap,
    pages: Pages,
    /// Opened for the first large object.
    old_space: Option<Option<OldSpace>>,
    samples: Samples,
    /// The counts of young and full collections, and when they were first read.
    counts: Option<[u64; 2]>,
    counted_ns: u64,
    period_ns: u64,
    /// The one that is under way, with when it began and the old objects that it was asked about.
    marking: Option<(Receiver<Reachable>, u64, Vec<u64>)>,
}

impl Follower {
    pub fn start(process: Process, heap: CopyingHeap) -> io::Result<Self> {
        let (orders, waiting) = mpsc::sync_channel(MOST_WAITING);
        let (found, news) = mpsc::channel();
        thread::Builder::new().name("survivors".into()).spawn(move || {
            let pages = Pages::open(&process)?;
            let (old_space, samples, counts, counted_ns, period_ns, marking) = Default::default();
            Worker {
                process,
                heap,
                pages,
                old_space,
                samples,
                counts,
                counted_ns,
                period_ns,
                marking,
            }
            .run(&waiting, &found)
        })?;
        Ok(Self { orders, news })
    }

    pub fn order(&self, order: Order) {
        // Shares are taken among the objects that are followed, so any may be left out.
        _ = self.orders.try_send(order);
    }

    pub fn news(&self) -> impl Iterator<Item = News> {
        self.news.try_iter()
    }
}

impl Worker {
    fn run(mut self, orders: &Receiver<Order>, news: &Sender<News>) -> Option<()> {
        loop {
            let (began_ns, mut objects, mut turn) = (now_ns(), Vec::new(), None);
            while objects.len() < MOST_WAITING {
                match orders.try_recv() {
                    Ok(Order::Follow(object)) => objects.push(object),
                    Ok(Order::Mark(given)) => turn = Some(given),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return None,
                }
            }
            self.look(objects);
            let reachable = self.take_marking().map(News::ReachableBytes);
            if let Some(turn) = turn {
                let asked = self.samples.old_addresses();
                let answer = turn.mark(&self.process, &self.heap, asked.clone());
                self.marking = Some((answer, now_ns(), asked));
            }
            let sightings = self.samples.sightings.drain(..).map(|it| News::Sighting(it.0, it.1));
            sightings.chain(reachable).try_for_each(|it| news.send(it)).ok()?;

            let now_ns = now_ns();
            let wait_ns = (self.period_ns.max(now_ns - self.counted_ns) / POLLS)
                .clamp(SHORTEST_WAIT_NS, LONGEST_WAIT_NS);
            // Time in which it was preempted looks like work.
            let rest_ns = ((now_ns - began_ns) * REST_FACTOR).min(2 * LONGEST_WAIT_NS);
            thread::sleep(Duration::from_nanos(wait_ns.max(rest_ns)));
        }
    }

    fn look(&mut self, mut objects: Vec<NewObject>) -> Option<()> {
        let (counts, at_ns) = (self.heap.collections(&self.process)?, now_ns());
        let is_same = self.counts == Some(counts);
        objects.retain(|object| is_same && object.born_ns > self.counted_ns);
        if is_same && objects.is_empty() {
            return None;
        }
        let header_at = |address| Some(self.heap.header(first_words(&self.pages, address)?));
        let mut samples = self.samples.clone();
        match self.counts {
            _ if is_same => {}
            Some([young, full]) if counts == [young.wrapping_add(1), full] => {
                if samples.has_large() {
                    let open = || OldSpace::of(&self.process, self.heap.library.clone());
                    let is_old =
                        self.old_space.get_or_insert_with(open).as_mut().map(OldSpace::read);
                    samples
                        .free_large(|it| is_old.as_ref().is_some_and(|is_old| !is_old(it.address)));
                }
                samples.collected(at_ns, header_at)
            }
            earlier => samples.lose_sight(earlier.is_none_or(|[_, full]| full != counts[1])),
        }
        for object in objects {
            samples.admit(object, object.bytes > self.heap.largest_copied_bytes, header_at);
        }
        // What was read during a collection means nothing.
        (self.heap.collections(&self.process)? == counts).then_some(())?;
        self.samples = samples;
        if !is_same {
            let since_ns = std::mem::replace(&mut self.counted_ns, at_ns);
            self.period_ns = self.counts.replace(counts).map_or(0, |_| at_ns - since_ns);
        }
        Some(())
    }

    /// Gives the bytes that it found reachable.
    fn take_marking(&mut self) -> Option<u64> {
        let Reachable { bytes, garbage } = self.marking.as_ref()?.0.try_recv().ok()?;
        let (_, began_ns, asked) = self.marking.take()?;
        let header_at = |address| Some(self.heap.header(first_words(&self.pages, address)?));
        self.samples.marked(began_ns, [&asked, &garbage], header_at);
        Some(bytes)
    }
}

fn first_words(pages: &Pages, address: u64) -> Option<[u64; 2]> {
    let mut words = [0; 2];
    let last = address.checked_add(size_of_val(&words) as u64 - 1)?;
    let is_resident = |address| pages.at(address) == Some(Page::Resident);
    let is_in_one_page = address / PAGE_BYTES == last / PAGE_BYTES;
    (is_resident(address) && (is_in_one_page || is_resident(last))).then_some(())?;
    pages.read(address, words.as_mut_bytes()).map(|()| words)
}
