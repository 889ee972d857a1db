//! Records the time around each new finding. Findings that overlap share a recording.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result};

use super::{
    folder::{Folder, IncidentFile},
    watch::Watch,
};
use crate::{
    diagnose::Finding,
    profile::{Excerpt, SECOND_NS, Tick},
    recording::Writer,
};

/// A storm is judged against the calm before it, so a report needs that to find it again.
const BEFORE_NS: u64 = 60 * SECOND_NS;
/// Used instead where a minute of calm would leave too little room for the storm itself.
const LEAST_BEFORE_NS: u64 = 2 * SECOND_NS;
const AFTER_NS: u64 = 5 * SECOND_NS;
/// How long a finding that goes on is recorded, from when it was raised.
const FOLLOWED_NS: u64 = 120 * SECOND_NS;
/// The longest recording, however many findings join it.
const LONGEST_NS: u64 = 600 * SECOND_NS;

pub struct Incidents {
    folder: Folder,
    open: Option<Incident>,
    /// Old recordings that were deleted to make room, until the log has said so.
    pub deleted: Vec<PathBuf>,
}

struct Incident {
    writer: Writer<IncidentFile>,
    path: PathBuf,
    excerpt: Excerpt,
    opened_ns: u64,
    /// The id of each finding, and when it was raised.
    findings: Vec<(u64, u64)>,
}

impl Incidents {
    pub fn new(folder: Folder) -> Self {
        Self { folder, open: None, deleted: Vec::new() }
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Call after each tick. Gives the outcome of a recording that has ended.
    pub fn follow(&mut self, watch: &Watch, began: &[Finding]) -> Option<Result<PathBuf>> {
        let incident = match (self.open.take(), began.iter().map(|it| it.began_ns).min()) {
            (Some(mut incident), _) => {
                incident.write(watch, watch.recent.latest().cloned()).map(|()| incident)
            }
            (None, Some(began_ns)) => self.begin(watch, began_ns),
            (None, None) => return None,
        };
        let incident = match incident {
            Ok(incident) => self.open.insert(incident),
            Err(error) => return Some(Err(error)),
        };
        let now_ns = watch.recent.now_ns();
        incident.findings.extend(began.iter().map(|finding| (finding.id, now_ns)));
        if incident.goes_on(watch) { None } else { self.close(watch) }
    }

    fn begin(&mut self, watch: &Watch, began_ns: u64) -> Result<Incident> {
        self.folder.make_room(&mut self.deleted)?;
        let open =
            |before_ns| Incident::open(&self.folder, watch, began_ns.saturating_sub(before_ns));
        match open(BEFORE_NS) {
            Ok(incident) if incident.writer.bytes_written() < self.folder.part_bytes() / 2 => {
                return Ok(incident);
            }
            Ok(incident) => fs::remove_file(incident.path)?,
            Err(_) => {}
        }
        open(LEAST_BEFORE_NS)
    }

    /// A recording whose findings were all withdrawn, as those of a start-up are, is not kept.
    pub fn close(&mut self, watch: &Watch) -> Option<Result<PathBuf>> {
        let Incident { writer, path, findings, .. } = self.open.take()?;
        let is_its = |finding: &&Finding| findings.iter().any(|&(id, _)| id == finding.id);
        let outcome = match watch.findings.iter().find(is_its) {
            Some(worst) => writer.finish().and_then(|file| file.keep(worst.kind)),
            None => Err(fs::remove_file(&path).err()?),
        };
        Some(outcome.with_context(|| path.display().to_string()))
    }
}

impl Incident {
    /// Leaves no file if it fails, since that would lack the finding.
    fn open(folder: &Folder, watch: &Watch, from_ns: u64) -> Result<Self> {
        let opened_ns = watch.recent.now_ns();
        let file = folder.create(watch.header.started + Duration::from_nanos(opened_ns))?;
        let (excerpt, ticks) = watch.recent.excerpt(from_ns);
        let path = file.path();
        let writer = Writer::new(file, &excerpt.header(&watch.header));
        let incident = writer.with_context(|| path.display().to_string()).and_then(|writer| {
            let path = path.clone();
            let mut incident = Self { writer, path, excerpt, opened_ns, findings: Vec::new() };
            incident.write(watch, ticks).map(|()| incident)
        });
        incident.inspect_err(|_| _ = fs::remove_file(&path))
    }

    fn write(&mut self, watch: &Watch, ticks: impl IntoIterator<Item = Tick>) -> Result<()> {
        let write = |tick| self.writer.write(&self.excerpt.take(&watch.catalog, tick));
        ticks.into_iter().try_for_each(write).with_context(|| self.path.display().to_string())
    }

    fn goes_on(&self, watch: &Watch) -> bool {
        let now_ns = watch.recent.now_ns();
        let is_followed = |&(id, raised_ns): &(u64, u64)| {
            let finding = watch.findings.iter().find(|finding| finding.id == id);
            let is_near = |ended_ns| now_ns < ended_ns + AFTER_NS;
            now_ns < raised_ns + FOLLOWED_NS
                && finding.is_some_and(|it| it.ended_ns.is_none_or(is_near))
        };
        now_ns < self.opened_ns + LONGEST_NS && self.findings.iter().any(is_followed)
    }
}
