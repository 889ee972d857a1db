//! Puts breakpoints into one process. Dropping a [`Link`] takes them out, and so does our death.

use std::{
    ffi::CString,
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
    sync::Arc,
};

use aya_obj::generated::{bpf_attach_type::BPF_PERF_EVENT, bpf_cmd};
use serde::{Deserialize, Serialize};

use super::{Relays, anchors::Anchor, bpf_descriptor, empty_bpf_attributes, multi, perf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKind {
    /// Closing one removes its breakpoints at once.
    Multi,
    /// Closing one leaves its breakpoint in for tens of milliseconds, unless it is on an anchor.
    Perf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Uprobe {
    /// In the file.
    pub offset: u64,
    /// Of the counter that a USDT probe checks; 0 for none.
    pub semaphore_offset: u64,
    pub cookie: u64,
}

/// Closing it may block for tens of milliseconds.
pub struct Link {
    pub(super) _descriptors: Vec<OwnedFd>,
    pub(super) _anchors: Vec<Arc<Anchor>>,
}

/// The probe program, loaded for each kind of link that the kernel has.
pub struct Linker {
    pub for_multi: Option<OwnedFd>,
    pub for_perf: OwnedFd,
    /// Only where perf links have no cookies.
    pub relays: Option<Relays>,
}

impl Linker {
    /// A uprobe_multi link finds a process's memory through its main thread, so a process that
    /// has lost that needs perf links.
    pub fn kind_for(&self, pid: u32, living_task: u32) -> LinkKind {
        if self.for_multi.is_some() && living_task == pid {
            LinkKind::Multi
        } else {
            LinkKind::Perf
        }
    }

    pub fn link(
        &self,
        path: &Path,
        uprobes: &[Uprobe],
        pid: u32,
        living_task: u32,
    ) -> io::Result<Link> {
        // To the kernel, 0 means every process.
        if pid == 0 || living_task == 0 {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let path = CString::new(path.as_os_str().as_bytes())?;
        let descriptors = match (self.kind_for(pid, living_task), &self.for_multi) {
            (LinkKind::Multi, Some(program)) => {
                vec![multi::link(program.as_fd(), &path, uprobes, pid)?]
            }
            _ => (uprobes.iter())
                .map(|uprobe| {
                    self.link_event(&perf::open_uprobe(&path, uprobe, living_task)?, uprobe)
                })
                .collect::<io::Result<_>>()?,
        };
        Ok(Link { _descriptors: descriptors, _anchors: Vec::new() })
    }

    /// The link keeps the event alive.
    pub(super) fn link_event(&self, event: &OwnedFd, uprobe: &Uprobe) -> io::Result<OwnedFd> {
        if let Some(relays) = &self.relays {
            return relays.attach(event, uprobe.cookie).and_then(|()| event.try_clone());
        }
        let mut attributes = empty_bpf_attributes();
        // SAFETY: these are the union's members for this kind of link, and they hold no address.
        unsafe {
            let create = &mut attributes.link_create;
            create.__bindgen_anon_1.prog_fd = self.for_perf.as_raw_fd() as u32;
            create.__bindgen_anon_2.target_fd = event.as_raw_fd() as u32;
            create.attach_type = BPF_PERF_EVENT as u32;
            create.__bindgen_anon_3.perf_event.bpf_cookie = uprobe.cookie;
            bpf_descriptor(bpf_cmd::BPF_LINK_CREATE, &attributes)
        }
    }
}
