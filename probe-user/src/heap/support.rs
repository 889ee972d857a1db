//! Which heaps a process has, and why one of them can't be read.

use anyhow::{Result, anyhow, bail, ensure};

use super::{
    allocator::Allocator,
    boehm::Boehm,
    glibc::Malloc,
    go,
    images::{Image, Images},
    jemalloc::Jemalloc,
    language::Language,
    memory::Memory,
    python,
    regions::{Ranges, writable_memory},
    ruby,
};
use crate::{runtimes::unsupported_runtime, target::Process};

/// Runtimes with a heap that is not read: their names here and in prose, and what does read it.
const UNREAD: &[(&str, &str, &str)] = &[
    ("hotspot", "HotSpot", "jmap -histo"),
    ("node", "Node", "a heap snapshot"),
    ("mimalloc", "mimalloc", LEAKS),
    ("tcmalloc", "tcmalloc", LEAKS),
    ("musl", "musl's malloc", LEAKS),
    ("malloc", "a malloc of its own", LEAKS),
];
/// The same for those that are read, unless their layout is unknown.
const LANGUAGES: &[(&str, &str, &str, FindLanguage)] = &[
    ("go", "Go", "its heap profile", go::find),
    ("python", "CPython", "tracemalloc", python::find),
    ("ruby", "CRuby", "ObjectSpace", ruby::find),
];
/// The top of a heap may move with each call of malloc. A language's tables seldom do.
const ALLOCATOR_TRIES: usize = 16;
const LANGUAGE_TRIES: usize = 2;
const LEAKS: &str = "`gcprobe record --leaks`";

/// A language's own allocator, and what reads its objects.
pub type LanguageHeap<'a> = (Box<dyn Allocator>, Box<dyn Language + 'a>);
type FindLanguage =
    for<'a> fn(&'a Images, &'a Image, &mut Memory, &Ranges) -> Result<LanguageHeap<'a>>;

#[derive(Default)]
pub struct Heaps<'a> {
    /// A language's own comes first.
    pub allocators: Vec<Box<dyn Allocator>>,
    pub language: Option<Box<dyn Language + 'a>>,
    /// What else it has, and why that is left out.
    pub unread: Vec<String>,
}

pub fn heaps_of<'a>(
    process: &Process,
    images: &'a Images,
    memory: &mut Memory,
    is_partial: bool,
) -> Result<Heaps<'a>> {
    let (pid, writable) = (process.pid, writable_memory(process)?);
    let mut heaps = Heaps::default();
    for image in &images.0 {
        let file = image.module.binary.file_name();
        let mut names = Vec::from_iter(image.module.runtimes.iter().map(|it| it.runtime.name));
        let unread = UNREAD.iter().find(|(name, ..)| names.contains(name));
        // Lua's objects are malloc's blocks, and Mono may keep its own in Boehm's heap.
        let unknown = unsupported_runtime(&image.module.binary)
            .filter(|&(name, _)| name != "Lua" && !names.contains(&"boehm"));
        if let Some((name, tool)) = unread.map(|&(_, name, tool)| (name, tool)).or(unknown) {
            heaps.unread.push(format!(
                "it has {name} in {file}, whose heap gcprobe can't read; use {tool}"
            ));
        }
        for &(_, name, tool, find) in LANGUAGES.iter().filter(|(name, ..)| names.contains(name)) {
            let found = match heaps.language {
                None => patiently(memory, LANGUAGE_TRIES, |memory| {
                    find(images, image, memory, &writable)
                }),
                Some(_) => Err(anyhow!("only one language's heap can be read in a process")),
            };
            match found {
                Ok((allocator, language)) => {
                    heaps.allocators.insert(0, allocator);
                    heaps.language = Some(language);
                }
                Err(error) => {
                    heaps.unread.push(format!("it has {name} in {file}, but {error:#}; use {tool}"))
                }
            }
        }
        // A stripped static executable shows its glibc only by the shape of its variables.
        let is_bare = image.module.binary.is_program && image.module.binary.needed.is_empty();
        if is_bare
            && !names.contains(&"glibc")
            && matches!(Malloc::find(memory, &image.variables), Ok(Some(_)))
        {
            names.push("glibc");
        }
        for name in names {
            match patiently(memory, ALLOCATOR_TRIES, |memory| {
                allocator(name, image, memory, &writable)
            }) {
                Ok(allocator) => heaps.allocators.extend(allocator),
                Err(error) => heaps.unread.push(format!("it has {name} in {file}, but {error:#}")),
            }
        }
    }
    if let Some(reason) =
        heaps.unread.first().filter(|_| !is_partial || heaps.allocators.is_empty())
    {
        let mut error = anyhow!("can't read the heap of pid {pid}: {reason}");
        if let Some(other) = heaps.allocators.first() {
            error =
                anyhow!("{error}. With --partial, only what it has from {} is read", other.name());
        }
        bail!(error);
    }
    ensure!(
        !heaps.allocators.is_empty(),
        "can't read the heap of pid {pid}: it has not allocated yet, or not from glibc's malloc, \
         jemalloc or Boehm GC; `gcprobe probes --pid {pid}` shows what it has"
    );
    Ok(heaps)
}

/// The structures of a process that runs may disagree for a moment.
fn patiently<T>(
    memory: &mut Memory,
    tries: usize,
    mut find: impl FnMut(&mut Memory) -> Result<T>,
) -> Result<T> {
    let mut once = || {
        memory.refresh();
        find(memory)
    };
    (1..tries).fold(once(), |found, _| found.or_else(|_| once()))
}

/// `None` for a runtime that is not one of these, or has never been used.
fn allocator(
    name: &str,
    image: &Image,
    memory: &mut Memory,
    writable: &Ranges,
) -> Result<Option<Box<dyn Allocator>>> {
    let variables = &image.variables;
    Ok(match name {
        "glibc" => Malloc::find(memory, variables)?.map(|malloc| Box::new(malloc) as _),
        "jemalloc" => Some(Box::new(Jemalloc::find(memory, variables, writable)?)),
        "boehm" => {
            let own = image.symbol("GC_arrays").unwrap_or_default();
            Some(Box::new(Boehm::find(memory, variables, writable, own)?))
        }
        _ => None,
    })
}
