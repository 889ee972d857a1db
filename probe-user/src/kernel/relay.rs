//! Cookies for kernels that have none (before Linux 5.15).
//!
//! Each perf event gets a program of its own, the relay. That puts the cookie where the probe
//! program looks for it, and jumps there.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
};

use anyhow::{Result, bail};
use aya::{
    Ebpf,
    maps::{Map, ProgramArray},
    programs::ProgramFd,
};
use aya_obj::generated::{BPF_PSEUDO_MAP_FD, bpf_cmd, bpf_func_id, bpf_prog_type};
use nix::sys::signal::{SigSet, SigmaskHow};

use super::{bpf_descriptor, empty_bpf_attributes, perf};

/// The two maps that every relay uses.
pub struct Relays {
    pub cookie: OwnedFd,
    /// Holds the probe program for as long as it is open.
    pub target: OwnedFd,
}

// Opcodes, from the kernel's Documentation/bpf/standardization/instruction-set.rst.
const MOVE: u8 = 0xbf;
const MOVE_NUMBER: u8 = 0xb7;
const ADD_NUMBER: u8 = 0x07;
/// It takes two instructions, one for each half.
const LOAD_WIDE: u8 = 0x18;
const STORE_32_BITS: u8 = 0x62;
const SKIP_IF_EQUAL: u8 = 0x15;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const FRAME_POINTER: u8 = 10;

impl Relays {
    pub(super) fn new(ebpf: &mut Ebpf, probe: &ProgramFd) -> Result<Self> {
        let (Some(Map::PerCpuArray(cookie)), Some(Map::ProgramArray(target))) =
            (ebpf.take_map("RELAYED_COOKIE"), ebpf.take_map("RELAY_TARGET"))
        else {
            bail!("the embedded object has no maps for relays");
        };
        let relays = Self {
            cookie: cookie.fd().as_fd().try_clone_to_owned()?,
            target: target.fd().as_fd().try_clone_to_owned()?,
        };
        ProgramArray::try_from(Map::ProgramArray(target))?.set(0, probe, 0)?;
        Ok(relays)
    }

    /// The event keeps its relay alive.
    pub(super) fn attach(&self, event: &OwnedFd, cookie: u64) -> io::Result<()> {
        let instructions = self.assemble(cookie);
        // The verifier gives up at any signal, and the warden has a timer.
        let blocked = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let mut attributes = empty_bpf_attributes();
        // SAFETY: this is the union's member for loading, and the addresses outlive the call.
        let relay = unsafe {
            let load = &mut attributes.__bindgen_anon_3;
            load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
            (load.insns, load.insn_cnt) = (instructions.as_ptr() as u64, instructions.len() as u32);
            load.license = c"Dual MIT/GPL".as_ptr() as u64;
            bpf_descriptor(bpf_cmd::BPF_PROG_LOAD, &attributes)
        };
        blocked.thread_set_mask()?;
        perf::set_program(event, relay?.as_fd())
    }

    /// `if let Some(place) = RELAYED_COOKIE.get(0) { *place = cookie; RELAY_TARGET.tail_call(0) }`
    fn assemble(&self, cookie: u64) -> Vec<u64> {
        let map = BPF_PSEUDO_MAP_FD as u8;
        // Each is an opcode, a destination and a source register, an offset and a number.
        let instructions: [(u8, u8, u8, i16, i32); 16] = [
            (MOVE, 6, 1, 0, 0),
            (STORE_32_BITS, FRAME_POINTER, 0, -4, 0),
            (MOVE, 2, FRAME_POINTER, 0, 0),
            (ADD_NUMBER, 2, 0, 0, -4),
            (LOAD_WIDE, 1, map, 0, self.cookie.as_raw_fd()),
            (0, 0, 0, 0, 0),
            (CALL, 0, 0, 0, bpf_func_id::BPF_FUNC_map_lookup_elem as i32),
            (SKIP_IF_EQUAL, 0, 0, 7, 0),
            (STORE_32_BITS, 0, 0, 0, cookie as i32),
            (STORE_32_BITS, 0, 0, 4, (cookie >> 32) as i32),
            (MOVE, 1, 6, 0, 0),
            (LOAD_WIDE, 2, map, 0, self.target.as_raw_fd()),
            (0, 0, 0, 0, 0),
            (MOVE_NUMBER, 3, 0, 0, 0),
            (CALL, 0, 0, 0, bpf_func_id::BPF_FUNC_tail_call as i32),
            (MOVE_NUMBER, 0, 0, 0, 0),
        ];
        let encode = |(opcode, to, from, offset, number): (u8, u8, u8, i16, i32)| {
            let head = u64::from(opcode) | u64::from(from << 4 | to) << 8;
            head | u64::from(offset as u16) << 16 | u64::from(number as u32) << 32
        };
        instructions.into_iter().chain([(EXIT, 0, 0, 0, 0)]).map(encode).collect()
    }
}
