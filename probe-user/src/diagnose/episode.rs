//! Turns each second's symptoms into findings that neither flicker nor repeat.

use std::collections::{BTreeMap, VecDeque};

use super::{Finding, Kind, SECOND_NS, usage::Usage};
use crate::profile::{Accuracy, Catalog, Name, StackId};

/// An episode ends after this long without a symptom.
pub const PATIENCE_NS: u64 = 3 * SECOND_NS;
/// The most present and past episodes that each detector keeps.
const MOST_OPEN: usize = 16;
const MOST_PAST: usize = 32;

/// What one detector has seen of one problem.
pub trait Evidence {
    const KIND: Kind;
    const TITLE: &str;
    /// A process has this problem once, whichever function leads in a given second.
    const ONE_PER_PROCESS: bool;
    /// An episode is dropped as a start-up if it began with its process and was over within this.
    const START_UP_NS: u64 = 5 * SECOND_NS / 2;
    /// For this long it may prove to be the beginning of a worse problem.
    const NEW_FOR_NS: u64 = PATIENCE_NS;

    fn title(&self) -> &'static str {
        Self::TITLE
    }

    fn merge(&mut self, other: Self);

    /// `seconds` is how long the episode has lasted.
    fn describe(&self, catalog: &Catalog, seconds: f64) -> Description;
}

pub struct Description {
    /// From 0 to 1: about the share of its time that the process loses.
    pub severity: f64,
    pub stack: Option<StackId>,
    pub evidence: String,
    pub cause: String,
    pub advice: String,
    pub accuracy: Accuracy,
}

/// A problem in one process in one second.
pub struct Symptom<E> {
    pub pid: u32,
    /// Processes with the same function to blame have the same problem.
    pub function: Option<Name>,
    pub began_ns: u64,
    pub seen_ns: u64,
    /// How long the next symptom may take to come.
    pub patience_ns: u64,
    pub process_first_seen_ns: u64,
    pub evidence: E,
}

impl<E> Symptom<E> {
    pub fn new(usage: &Usage, function: Option<Name>, evidence: E) -> Self {
        Self {
            pid: usage.pid,
            function,
            began_ns: usage.start_ns,
            seen_ns: usage.end_ns,
            patience_ns: PATIENCE_NS,
            process_first_seen_ns: usage.first_seen_ns,
            evidence,
        }
    }
}

/// For problems that later events can disprove.
pub enum Verdict<E> {
    Present(Symptom<E>),
    /// Withdraws this function's episodes in this process that began at or after `since_ns`.
    Disproved {
        pid: u32,
        function: Option<Name>,
        since_ns: u64,
    },
    /// Takes this process out of this function's present episode, which goes with its last.
    Withdrawn {
        pid: u32,
        function: Option<Name>,
    },
}

struct Episode<E> {
    id: u64,
    /// The first symptom, with the later ones merged in.
    sum: Symptom<E>,
    /// When each process last showed it.
    processes: BTreeMap<u32, u64>,
    most_processes: usize,
}

pub struct Episodes<E> {
    open: Vec<Episode<E>>,
    past: VecDeque<Episode<E>>,
}

impl<E> Default for Episodes<E> {
    fn default() -> Self {
        Self { open: Vec::new(), past: VecDeque::new() }
    }
}

impl<E: Evidence> Episodes<E> {
    pub fn has(&self, pid: u32) -> bool {
        self.open.iter().any(|episode| episode.processes.contains_key(&pid))
    }

    pub fn add(&mut self, symptom: Symptom<E>, last_id: &mut u64) {
        let same_process = |episode: &Episode<E>| {
            E::ONE_PER_PROCESS && episode.processes.contains_key(&symptom.pid)
        };
        let same_function = |episode: &Episode<E>| episode.sum.function == symptom.function;
        let known = (self.open.iter().position(same_process))
            .or_else(|| self.open.iter().position(same_function));
        if let Some(known) = known {
            self.open[known].extend(symptom);
        } else if self.open.len() < MOST_OPEN {
            *last_id += 1;
            let processes = [(symptom.pid, symptom.seen_ns)].into();
            self.open.push(Episode { id: *last_id, sum: symptom, processes, most_processes: 1 });
        }
    }

    pub fn apply(&mut self, verdict: Verdict<E>, last_id: &mut u64) {
        match verdict {
            Verdict::Present(symptom) => self.add(symptom, last_id),
            Verdict::Withdrawn { pid, function } => self.open.retain_mut(|episode| {
                let is_its = episode.sum.function == function;
                !(is_its
                    && episode.processes.remove(&pid).is_some()
                    && episode.processes.is_empty())
            }),
            Verdict::Disproved { pid, function, since_ns } => {
                let stands = |episode: &Episode<E>| {
                    !episode.is_only_in(pid)
                        || episode.sum.function != function
                        || episode.sum.began_ns < since_ns
                };
                self.open.retain(stands);
                self.past.retain(stands);
            }
        }
    }

    /// Drops what began in the last moments in a process that turns out to have a worse problem.
    pub fn withdraw_if_new(&mut self, pid: u32, now_ns: u64) {
        self.open.retain_mut(|episode| {
            let is_new = now_ns.saturating_sub(episode.sum.began_ns) < E::NEW_FOR_NS;
            !(is_new && episode.processes.remove(&pid).is_some() && episode.processes.is_empty())
        });
    }

    /// Ends the episodes that have gone quiet.
    pub fn expire(&mut self, now_ns: u64, is_alive: &dyn Fn(u32) -> bool) {
        let is_over = |episode: &mut Episode<E>| {
            now_ns.saturating_sub(episode.sum.seen_ns) >= episode.sum.patience_ns
        };
        for episode in self.open.extract_if(.., is_over) {
            let sum = &episode.sum;
            let was_start_up = sum.seen_ns.saturating_sub(sum.process_first_seen_ns)
                < E::START_UP_NS
                && is_alive(sum.pid);
            if !was_start_up {
                self.past.push_back(episode);
            }
        }
        self.past.drain(..self.past.len().saturating_sub(MOST_PAST));
        for Episode { processes, sum, .. } in &mut self.open {
            processes.retain(|_, seen_ns| now_ns.saturating_sub(*seen_ns) < sum.patience_ns);
        }
    }

    /// Each with its severity.
    pub fn findings(&self, catalog: &Catalog) -> impl Iterator<Item = (f64, Finding)> {
        let open = self.open.iter().map(|episode| episode.finding(catalog, None));
        let past = self.past.iter().map(|past| past.finding(catalog, Some(past.sum.seen_ns)));
        open.chain(past)
    }
}

impl<E: Evidence> Episode<E> {
    fn extend(&mut self, symptom: Symptom<E>) {
        self.processes.insert(symptom.pid, symptom.seen_ns);
        self.most_processes = self.most_processes.max(self.processes.len());
        self.sum.seen_ns = self.sum.seen_ns.max(symptom.seen_ns);
        self.sum.patience_ns = symptom.patience_ns;
        self.sum.evidence.merge(symptom.evidence);
    }

    fn is_only_in(&self, pid: u32) -> bool {
        self.sum.pid == pid && self.most_processes == 1
    }

    fn finding(&self, catalog: &Catalog, ended_ns: Option<u64>) -> (f64, Finding) {
        let length_ns = self.sum.seen_ns.saturating_sub(self.sum.began_ns).max(1);
        let Description { severity, stack, mut evidence, cause, advice, accuracy } =
            self.sum.evidence.describe(catalog, length_ns as f64 / SECOND_NS as f64);
        if self.most_processes > 1 {
            evidence += &format!(" Seen in {} processes.", self.most_processes);
        }
        let finding = Finding {
            id: self.id,
            kind: E::KIND,
            title: self.sum.evidence.title(),
            pid: self.sum.pid,
            function: stack.map(|stack| catalog.culprit(stack).function.clone()),
            stack,
            evidence,
            cause,
            advice,
            accuracy,
            began_ns: self.sum.began_ns,
            ended_ns,
        };
        (severity, finding)
    }
}
