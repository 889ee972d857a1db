//! Finds a binary's separate debug file: in the target's root, then on the host, then on a server.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use super::{Process, debuginfod::Servers, files};
use crate::elf::{Binary, BuildId, DebugLink, has_lines, shared_part_of};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

#[derive(Clone, Default)]
pub struct DebugFiles {
    /// The user's own, on the host.
    folders: Vec<PathBuf>,
    servers: Option<Arc<Servers>>,
    /// Downloads are waited for until then.
    deadline: Option<Instant>,
}

/// What was found for one binary.
#[derive(Default)]
pub struct DebugInfo {
    separate: Option<(PathBuf, Arc<File>)>,
    /// What `dwz` moved out of it.
    shared: Option<Arc<File>>,
    servers: Option<Arc<Servers>>,
    /// Why a file was not used.
    pub notes: Vec<String>,
}

impl DebugFiles {
    pub fn new(folders: &[PathBuf]) -> Self {
        let servers = Servers::from_environment().map(Arc::new);
        let deadline = servers.as_ref().map(|servers| Instant::now() + servers.timeout);
        Self { folders: folders.into(), servers, deadline }
    }

    /// Later downloads only supply names and lines, and the probe points of the next capture.
    pub fn stop_waiting(&mut self) {
        self.deadline = None;
    }

    /// Looks on this machine, and adds the names that it finds to the binary's.
    pub fn find(&self, binary: &mut Binary, process: Option<&Process>) -> DebugInfo {
        let mut info = DebugInfo { servers: self.servers.clone(), ..DebugInfo::default() };
        if !has_lines(&binary.file) {
            info.separate = self.separate_file(binary, process, &mut info.notes);
        }
        match &info.separate {
            Some((_, file)) => binary.add_names_from(file),
            None => binary.add_embedded_names(),
        }
        let (beside, file) = match &info.separate {
            Some((path, file)) => (path, &**file),
            None => (&binary.path, &binary.file),
        };
        info.shared = shared_part_of(file).and_then(|(path, id)| {
            let paths = vec![beside.with_file_name(path), Path::new(SYSTEM_FOLDER).join(id.path())];
            let mut found = self.candidates(paths, vec![id.path()], process);
            found.find(|(_, file)| BuildId::of(file).as_ref() == Some(&id)).map(|(_, f)| f.into())
        });
        info
    }

    fn separate_file(
        &self,
        binary: &Binary,
        process: Option<&Process>,
        notes: &mut Vec<String>,
    ) -> Option<(PathBuf, Arc<File>)> {
        let (id, link) = (BuildId::of(&binary.file), DebugLink::of(&binary.file));
        let mut names = Vec::from_iter(id.iter().map(BuildId::path));
        let mut paths = Vec::from_iter(names.iter().map(|id| Path::new(SYSTEM_FOLDER).join(id)));
        if let Some(DebugLink { name, .. }) = &link {
            let beside = binary.path.with_file_name(name);
            let mirrored = beside.strip_prefix("/").unwrap_or(&beside).to_path_buf();
            let hidden = binary.path.with_file_name(".debug").join(name);
            paths.extend([hidden, Path::new(SYSTEM_FOLDER).join(&mirrored)]);
            paths.extend(Some(beside).filter(|beside| *beside != binary.path));
            names.extend([name.clone(), mirrored]);
        }
        names.push(format!("{}.debug", binary.file_name()).into());
        let is_its_own = |file: &File| match (&id, BuildId::of(file)) {
            (Some(id), Some(other)) => *id == other,
            _ => link.as_ref().is_some_and(|link| link.leads_to(file)),
        };
        let mut stale = None;
        for (path, file) in self.candidates(paths, names, process) {
            if is_its_own(&file) {
                return Some((path, file.into()));
            }
            stale = Some(path);
        }
        notes.extend(stale.map(|path| {
            let (path, name) = (path.display(), binary.file_name());
            format!("{path} is not from this build of {name}, so it is not used.")
        }));
        None
    }

    /// The files at `paths` in the target's root and on the host, and at `names` in our folders.
    fn candidates(
        &self,
        paths: Vec<PathBuf>,
        names: Vec<PathBuf>,
        process: Option<&Process>,
    ) -> impl Iterator<Item = (PathBuf, File)> {
        let contained = process.filter(|process| !process.sees_our_files());
        let inside = (paths.clone().into_iter())
            .filter_map(move |path| Some((path.clone(), contained?.open_in_root(&path).ok()?)));
        let given = self.folders.iter().flat_map(|f| names.iter().map(|name| f.join(name)));
        let on_host = Vec::from_iter(given.chain(paths)).into_iter();
        inside.chain(on_host.filter_map(|p| Some((p.clone(), files::open_regular(p).ok()?))))
    }

    /// Asks the servers for a debug file that was not found. Says whether its names were added.
    pub fn fetch(&self, binary: &mut Binary, info: &mut DebugInfo) -> bool {
        let is_needed = info.separate.is_none() && !has_lines(&binary.file);
        let (Some(servers), Some(id), true) = (&self.servers, BuildId::of(&binary.file), is_needed)
        else {
            return false;
        };
        match servers.fetch(&id, Some(self.deadline.unwrap_or_else(Instant::now))) {
            Ok(found) => info.separate = found,
            Err(why) => info.notes.push(format!(
                "The probe points of {} were found without its debug file: {why}.",
                binary.file_name()
            )),
        }
        info.separate.as_ref().map(|(_, file)| binary.add_names_from(file)).is_some()
    }
}

impl DebugInfo {
    pub fn path(&self) -> Option<&Path> {
        self.separate.as_ref().map(|(path, _)| path.as_path())
    }

    /// The file with a binary's lines, and its shared part. It waits for their downloads.
    pub fn line_files(
        &self,
        binary: &Binary,
        notes: &mut Vec<String>,
    ) -> Option<(Arc<File>, Option<Arc<File>>)> {
        notes.extend(self.notes.iter().cloned());
        let mut fetch = |id| {
            let fetched = self.servers.as_ref()?.fetch(&id, None);
            let note = |why| notes.push(format!("{} has no lines: {why}.", binary.file_name()));
            Some(fetched.map_err(note).ok()??.1)
        };
        let file = match &self.separate {
            Some((_, file)) => file.clone(),
            None if has_lines(&binary.file) => binary.file.try_clone().ok()?.into(),
            None => fetch(BuildId::of(&binary.file)?)?,
        };
        let shared = self.shared.clone().or_else(|| fetch(shared_part_of(&file)?.1));
        Some((file, shared))
    }
}
