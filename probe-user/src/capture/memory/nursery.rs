//! The thread that looks at sampled objects while they are young, far more often than once a tick.

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use rustc_hash::{FxHashMap, FxHashSet};

use super::reader::REST_FACTOR;
use crate::{
    capture::tally::{Fate, Young},
    kernel::now_ns,
    profile::{SECOND_NS, SiteId},
    runtimes::ObjectReader,
    target::{Pages, Process},
};

const PERIOD: Duration = Duration::from_millis(10);
/// While no collector has run for the second time, it is asked less often.
const SLOW_PERIOD: Duration = Duration::from_millis(100);
const CALM_NS: u64 = 2 * SECOND_NS;
/// The objects of one window come closer together than this.
const BATCH_GAP: Duration = Duration::from_micros(300);
/// Of one process.
const MAX_YOUNG: usize = 4096;
/// In each turn a site may have the first number of objects looked at, until the process has had the
/// second. Rare sites then still get their first few.
const QUOTAS: [(u32, u32); 2] = [(12, 96), (2, 192)];
const RUN_LENGTH: usize = 64;
const TURN_NS: u64 = SECOND_NS / 4;
/// In a process that has stopped growing.
const SLOW_TURN_NS: u64 = 2 * SECOND_NS;

/// One runtime in one process.
pub struct Subject {
    pub process: Process,
    pub reader: Arc<dyn ObjectReader>,
    /// Each site's in the order of birth, or the fate that shows sooner would seem the likelier.
    pub fates: mpsc::Sender<Fate>,
}

/// With whether its process is growing.
type Newcomer = (Arc<Subject>, Young, bool);

#[derive(Clone)]
pub struct Nursery(mpsc::Sender<Newcomer>);

struct Ward {
    subject: Arc<Subject>,
    /// Open only while there is something to look at.
    pages: Option<Pages>,
    new: Vec<Young>,
    young: Vec<Young>,
    /// With when it was first seen.
    collections: (u64, u64),
    is_growing: bool,
    turn_began_ns: u64,
    taken: FxHashMap<SiteId, u32>,
    taken_in_all: u32,
}

impl Nursery {
    /// The thread ends when all copies of this are dropped.
    pub fn start() -> io::Result<Self> {
        let (sender, newcomers) = mpsc::channel();
        thread::Builder::new().name("nursery".into()).spawn(move || run(&newcomers))?;
        Ok(Self(sender))
    }

    pub fn admit(&self, subject: &Arc<Subject>, young: Young, is_growing: bool) {
        // If the thread has gone, sites stay blank.
        _ = self.0.send((subject.clone(), young, is_growing));
    }
}

fn run(newcomers: &mpsc::Receiver<Newcomer>) {
    let mut wards = FxHashMap::<*const Subject, Ward>::default();
    loop {
        let waiting = wards.values().filter(|ward| !ward.young.is_empty());
        let period = match waiting.map(|ward| ward.collections.1).max() {
            Some(busy_ns) if now_ns() < busy_ns + CALM_NS => PERIOD,
            Some(_) => SLOW_PERIOD,
            None => Duration::MAX,
        };
        let mut batch = match newcomers.recv_timeout(period) {
            Ok(first) => vec![first],
            Err(mpsc::RecvTimeoutError::Timeout) => Vec::new(),
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
        };
        let mut known = 0;
        while batch.len() > known && batch.len() < MAX_YOUNG {
            known = batch.len();
            thread::sleep(BATCH_GAP);
            batch.extend(newcomers.try_iter());
        }
        let began = Instant::now();
        for (subject, young, is_growing) in batch {
            let ward = wards.entry(Arc::as_ptr(&subject)).or_insert_with(|| Ward::new(subject));
            ward.is_growing = is_growing;
            ward.new.push(young);
        }
        // The last owner of a subject is left when its process has ended, or run another program.
        wards.retain(|_, ward| Arc::strong_count(&ward.subject) > 1 && ward.visit().is_some());
        thread::sleep(began.elapsed() * REST_FACTOR);
    }
}

impl Ward {
    fn new(subject: Arc<Subject>) -> Self {
        let (new, young, taken) = Default::default();
        Self {
            subject,
            pages: None,
            new,
            young,
            collections: (0, 0),
            is_growing: true,
            turn_began_ns: 0,
            taken,
            taken_in_all: 0,
        }
    }

    /// `None` if its process can't be read.
    fn visit(&mut self) -> Option<()> {
        if self.new.is_empty() && self.young.is_empty() {
            return Some(());
        }
        let (subject, now_ns) = (self.subject.clone(), now_ns());
        let (collections, telling) =
            (subject.reader.collections(&subject.process)?, subject.reader.telling_collections());
        if collections != self.collections.0 || telling == 0 {
            self.collections = (collections, now_ns);
        }
        let turn_ns = if self.is_growing { TURN_NS } else { SLOW_TURN_NS };
        if now_ns >= self.turn_began_ns + turn_ns {
            (self.turn_began_ns, self.taken_in_all) = (now_ns, 0);
            self.taken.clear();
        }
        let mut new = std::mem::take(&mut self.new);
        // A line may make several objects in a fixed order, so chance picks among the latest, which
        // have had the least time to be replaced.
        new.reverse();
        new.chunks_mut(RUN_LENGTH).for_each(fastrand::shuffle);
        new.retain(|it| !it.is_too_late(collections, telling) && self.has_room(it.block.site));
        new.sort_unstable_by_key(|it| it.block.born_ns);
        self.young.extend(new);

        for young in self.young.iter_mut() {
            if young.is_due(collections, telling, now_ns) {
                if self.pages.is_none() {
                    self.pages = Pages::open(&subject.process);
                }
                let sight = subject.reader.look(&young.object(), collections, self.pages.as_ref()?);
                young.saw(sight, telling, now_ns);
            }
        }
        let mut waiting = FxHashSet::default();
        let is_next = |young: &mut Young| {
            waiting.extend((!young.is_settled()).then_some(young.block.site));
            !waiting.contains(&young.block.site)
        };
        for young in self.young.extract_if(.., is_next) {
            young.fate().map_or(Some(()), |fate| subject.fates.send(fate).ok())?;
        }
        self.pages.take_if(|_| self.young.is_empty());
        Some(())
    }

    fn has_room(&mut self, site: SiteId) -> bool {
        let taken = self.taken.entry(site).or_default();
        // Where collections are rare, the samples must still be spread over the time between them.
        let has_room = fastrand::usize(..MAX_YOUNG) >= self.young.len()
            && QUOTAS.iter().any(|&(own, all)| *taken < own && self.taken_in_all < all);
        *taken += u32::from(has_room);
        self.taken_in_all += u32::from(has_room);
        has_room
    }
}
