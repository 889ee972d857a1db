//! uprobe_multi links, which aya 0.14 can neither load a program for nor create.

use std::{
    ffi::CStr,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
};

use anyhow::{Context, Result};
use aya::{Ebpf, maps::Map};
use aya_obj::generated::{bpf_attach_type::BPF_TRACE_UPROBE_MULTI, bpf_cmd, bpf_prog_type};

use super::{Uprobe, bpf_descriptor, empty_bpf_attributes};

/// Loads the program `name` of `object` again, on the maps that `ebpf` made from it.
/// `None` where the kernel has no such links, or only their first, faulty version.
pub(super) fn load(object: &[u8], ebpf: &Ebpf, name: &str) -> Result<Option<OwnedFd>> {
    let mut object = aya_obj::Object::parse(object)?;
    let Some(types) = load_types(&mut object) else { return Ok(None) };
    let definitions = std::mem::take(&mut object.maps);
    let maps = definitions.iter().filter_map(|(name, definition)| {
        let (Map::Array(data)
        | Map::PerCpuArray(data)
        | Map::HashMap(data)
        | Map::LruHashMap(data)
        | Map::PerCpuHashMap(data)
        | Map::RingBuf(data)) = ebpf.map(name)?
        else {
            return None;
        };
        Some((name.as_str(), data.fd().as_fd().as_raw_fd(), definition))
    });
    let text_sections = object.functions.keys().map(|&(section, _)| section).collect();
    object.relocate_maps(maps, &text_sections)?;
    object.relocate_calls(&text_sections)?;
    let program = object.programs.get(name).context("the embedded object has no probe program")?;
    let function = &object.functions[&program.function_key()];
    let (instructions, function_types) =
        (&function.instructions, function.func_info.func_info_bytes());

    let mut attributes = empty_bpf_attributes();
    // SAFETY: this is the union's member for loading, and the addresses outlive the call.
    let loaded = unsafe {
        let load = &mut attributes.__bindgen_anon_3;
        load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
        load.expected_attach_type = BPF_TRACE_UPROBE_MULTI as u32;
        load.insns = instructions.as_ptr() as u64;
        load.insn_cnt = instructions.len() as u32;
        load.prog_btf_fd = types.as_raw_fd() as u32;
        load.func_info = function_types.as_ptr() as u64;
        load.func_info_cnt = function.func_info.len() as u32;
        load.func_info_rec_size = function.func_info_rec_size as u32;
        load.license = program.license.as_ptr() as u64;
        load.prog_name.iter_mut().zip(b"gcprobe").for_each(|(to, &letter)| *to = letter as _);
        bpf_descriptor(bpf_cmd::BPF_PROG_LOAD, &attributes)
    };
    Ok(loaded.ok().filter(|program| are_sound(program.as_fd())))
}

/// The verifier checks an exported function on its own only if it has its types.
fn load_types(object: &mut aya_obj::Object) -> Option<OwnedFd> {
    let types = object.fixup_and_sanitize_btf(aya::features().btf()?).ok()??.to_bytes();
    let mut attributes = empty_bpf_attributes();
    // SAFETY: this is the union's member for loading types, and the address outlives the call.
    unsafe {
        let load = &mut attributes.__bindgen_anon_7;
        (load.btf, load.btf_size) = (types.as_ptr() as u64, types.len() as u32);
        bpf_descriptor(bpf_cmd::BPF_BTF_LOAD, &attributes).ok()
    }
}

/// Neither attempt can attach: "/" is no file. A kernel with these links says so with EBADF, and
/// one that filters by process rather than by thread (Linux commit 46ba0e49b642) first refuses a
/// negative pid.
fn are_sound(program: BorrowedFd) -> bool {
    let nowhere = [Uprobe { offset: 0, semaphore_offset: 0, cookie: 0 }];
    let error = |pid| link(program, c"/", &nowhere, pid).err().and_then(|e| e.raw_os_error());
    error(std::process::id()) == Some(libc::EBADF) && error(u32::MAX) == Some(libc::EINVAL)
}

pub(super) fn link(
    program: BorrowedFd,
    path: &CStr,
    uprobes: &[Uprobe],
    pid: u32,
) -> io::Result<OwnedFd> {
    let column = |field: fn(&Uprobe) -> u64| uprobes.iter().map(field).collect::<Vec<_>>();
    let (offsets, cookies) = (column(|uprobe| uprobe.offset), column(|uprobe| uprobe.cookie));
    let semaphores = column(|uprobe| uprobe.semaphore_offset);
    let mut attributes = empty_bpf_attributes();
    // SAFETY: these are the union's members for this kind of link; the arrays hold `cnt` words
    // each, and outlive the call.
    unsafe {
        let create = &mut attributes.link_create;
        create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        create.attach_type = BPF_TRACE_UPROBE_MULTI as u32;
        let multi = &mut create.__bindgen_anon_3.uprobe_multi;
        multi.path = path.as_ptr() as u64;
        multi.offsets = offsets.as_ptr() as u64;
        multi.ref_ctr_offsets = semaphores.as_ptr() as u64;
        multi.cookies = cookies.as_ptr() as u64;
        multi.cnt = uprobes.len() as u32;
        multi.pid = pid;
        bpf_descriptor(bpf_cmd::BPF_LINK_CREATE, &attributes)
    }
}
