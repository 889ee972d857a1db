//! Downloads debug files from the servers in `DEBUGINFOD_URLS`, into the cache that gdb uses too.

use std::{
    collections::HashMap,
    env,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::unistd::{User, geteuid};

use super::files;
use crate::elf::BuildId;

const DEFAULT_TIMEOUT_S: u64 = 5;
const MAX_DOWNLOAD_TIME: Duration = Duration::from_secs(120);
const DEFAULT_MAX_BYTES: u64 = 2 << 30;
/// A target can load any number of libraries.
const MAX_DOWNLOADS: usize = 256;
/// A server that did not answer is left alone for this long.
const RETRY: Duration = Duration::from_secs(600);

/// When a server did not answer, and why.
type Silence = (Instant, String);
/// `None` where no server has the file. An error says why in a few words.
type Outcome = Result<Option<(PathBuf, Arc<File>)>, String>;

pub struct Servers {
    /// How long a server has to start its answer.
    pub timeout: Duration,
    urls: Vec<(String, Mutex<Option<Silence>>)>,
    agent: ureq::Agent,
    cache: PathBuf,
    max_bytes: u64,
    /// `None` while under way.
    downloads: Mutex<HashMap<BuildId, Option<Outcome>>>,
    finished: Condvar,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Servers {
    pub fn from_environment() -> Option<Self> {
        let urls = env::var("DEBUGINFOD_URLS").ok().filter(|urls| !urls.trim().is_empty())?;
        let urls = urls.split_whitespace().map(|url| url.trim_end_matches('/').to_owned());
        let number = |name| env::var(name).ok()?.parse().ok().filter(|&number: &u64| number > 0);
        let timeout_s = number("DEBUGINFOD_TIMEOUT").unwrap_or(DEFAULT_TIMEOUT_S);
        let timeout = Duration::from_secs(timeout_s).min(MAX_DOWNLOAD_TIME);
        #[expect(deprecated, reason = "the newer provider adds minutes to every build")]
        let provider = rustls::crypto::ring::default_provider();
        // It fails only if one is installed already.
        _ = provider.install_default();
        let config = (ureq::Agent::config_builder())
            .timeout_resolve(Some(timeout))
            .timeout_connect(Some(timeout))
            .timeout_recv_response(Some(timeout))
            .timeout_global(Some(MAX_DOWNLOAD_TIME));
        // Not $HOME, which under `sudo -E` is a folder that someone else controls.
        let in_home =
            || Some(User::from_uid(geteuid()).ok()??.dir.join(".cache/debuginfod_client"));
        Some(Self {
            timeout,
            urls: urls.map(|url| (url, Mutex::default())).collect(),
            agent: config.build().into(),
            cache: env::var_os("DEBUGINFOD_CACHE_PATH").map(PathBuf::from).or_else(in_home)?,
            max_bytes: number("DEBUGINFOD_MAXSIZE").unwrap_or(DEFAULT_MAX_BYTES),
            downloads: Mutex::default(),
            finished: Condvar::new(),
        })
    }

    /// A download that misses the deadline goes on, and a later call gets its outcome.
    pub fn fetch(self: &Arc<Self>, id: &BuildId, deadline: Option<Instant>) -> Outcome {
        let path = self.cache.join(id.as_str()).join("debuginfo");
        if let Ok(file) = files::open_regular(&path)
            && BuildId::of(&file).as_ref() == Some(id)
        {
            return Ok(Some((path, file.into())));
        }
        let mut downloads = lock(&self.downloads);
        if !downloads.contains_key(id) {
            if downloads.len() >= MAX_DOWNLOADS {
                downloads.retain(|_, outcome| outcome.is_none());
            }
            if downloads.len() >= MAX_DOWNLOADS {
                return Err(format!(
                    "debuginfod is asked for {MAX_DOWNLOADS} files at once at most"
                ));
            }
            let (servers, wanted) = (self.clone(), id.clone());
            let download = move || {
                let outcome = Some(servers.ask_each(&wanted, path));
                lock(&servers.downloads).insert(wanted, outcome);
                servers.finished.notify_all();
            };
            thread::Builder::new().spawn(download).map_err(|error| error.to_string())?;
            downloads.insert(id.clone(), None);
        }
        let patience = deadline.map_or(MAX_DOWNLOAD_TIME, |at| at.duration_since(Instant::now()));
        let waited = self
            .finished
            .wait_timeout_while(downloads, patience, |all| matches!(all.get(id), Some(None)));
        let (downloads, _) = waited.unwrap_or_else(PoisonError::into_inner);
        downloads
            .get(id)
            .cloned()
            .flatten()
            .unwrap_or_else(|| Err("its download had not finished".into()))
    }

    fn ask_each(&self, id: &BuildId, path: PathBuf) -> Outcome {
        let mut outcome = Ok(None);
        for (url, silence) in &self.urls {
            if let Some((_, why)) = lock(silence).as_ref().filter(|(at, _)| at.elapsed() < RETRY) {
                outcome = Err(why.clone());
                continue;
            }
            let failure = |error: &dyn std::fmt::Display| format!("debuginfod failed ({error:#})");
            match self.agent.get(format!("{url}/buildid/{}/debuginfo", id.as_str())).call() {
                Ok(response) => match self.keep(response.into_body(), id, &path) {
                    Ok(file) => return Ok(Some((path, file.into()))),
                    Err(error) => outcome = Err(failure(&error)),
                },
                Err(ureq::Error::StatusCode(404)) => {}
                Err(error @ ureq::Error::StatusCode(_)) => outcome = Err(failure(&error)),
                Err(error) => {
                    outcome = Err(lock(silence).insert((Instant::now(), failure(&error))).1.clone())
                }
            }
        }
        outcome
    }

    fn keep(&self, body: ureq::Body, id: &BuildId, path: &Path) -> Result<File> {
        let unwritable = || format!("can't write to {}", self.cache.display());
        fs::create_dir_all(&self.cache).with_context(unwritable)?;
        // Without a name until it is whole, so that nothing stays behind if we are killed.
        let mut file = tempfile::tempfile_in(&self.cache).with_context(unwritable)?;
        let mut bounded = io::Read::take(body.into_reader(), self.max_bytes.saturating_add(1));
        let length = io::copy(&mut bounded, &mut file)?;
        ensure!(length <= self.max_bytes, "the file is over DEBUGINFOD_MAXSIZE");
        ensure!(BuildId::of(&file).as_ref() == Some(id), "it sent some other file");
        // The file serves this capture even if the cache won't take it.
        _ = fs::create_dir(path.with_file_name(""));
        _ = fs::remove_file(path);
        _ = files::give_name(&file, path);
        Ok(file)
    }
}
