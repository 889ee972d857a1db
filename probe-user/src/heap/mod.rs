//! Reads the heap of a running process, without stopping it, writing to it or faulting its pages in.
//!
//! The heap is untrusted, and changes while it is read: every link is checked before it is followed.
//! A [`Census`] is the same for every kind of heap. `native` makes one from allocators that know where
//! their blocks are, with a `Language` to name objects that stay in place. `hotspot` and `v8` follow
//! the fields of objects that move, with what `graph` has for both.

mod allocator;
mod boehm;
mod census;
mod glibc;
mod go;
mod graph;
mod hotspot;
mod images;
mod jemalloc;
mod language;
mod memory;
#[cfg(test)]
mod model;
mod native;
mod python;
mod regions;
mod ruby;
mod support;
mod text;
mod totals;
mod v8;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;

pub use self::{
    census::{Census, SCHEMA, size_class},
    hotspot::reachable::{OldSpace, Reachable},
    totals::{Totals, TotalsReader},
};
use self::{images::Images, memory::Memory};
use crate::{runtimes::Modules, target::Process};

/// With `is_partial`, heaps that can't be read are left out with a note, and are no error.
pub fn census(
    process: &Process,
    modules: &mut Modules,
    is_partial: bool,
    progress: &ProgressBar,
) -> Result<Census> {
    let pid = process.pid;
    let mut memory = Memory::of(process)
        .with_context(|| format!("can't read the memory of pid {pid}; run it again with sudo"))?;
    memory.progress = Some(progress.clone());
    let mut read = || {
        memory.announce("reading symbols");
        let images = Images::of(process, modules)?;
        let mut runtimes = images.0.iter().flat_map(|image| &image.module.runtimes);
        if let Some(reason) = runtimes.find_map(|it| it.runtime.obstacle()).filter(|_| !is_partial)
        {
            bail!("can't read the heap of pid {pid}: {reason}. With --partial, its malloc is read");
        }
        if let Some(library) = v8::library(&images).filter(|_| !is_partial) {
            return v8::census(process, library, &mut memory);
        }
        if let Some(library) = hotspot::library(&images).filter(|_| !is_partial) {
            return hotspot::census(process, library, progress);
        }
        let heaps = support::heaps_of(process, &images, &mut memory, is_partial)?;
        native::census(process, &images, &mut memory, heaps)
    };
    let census = read();
    ensure!(
        memory.is_still_there(),
        "pid {pid} ended or ran another program while its heap was read; try again on a process that stays"
    );
    census
}
