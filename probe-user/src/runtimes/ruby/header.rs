//! The class of the object that a refill is for.
//!
//! The slow path is not told the class. One of its callers holds it, in a register or on the stack,
//! and writes it into the object's header once the slot has been returned. Reading ahead in the
//! code up to that write shows where it is now.

use gcprobe_ebpf::Register;
use rustc_hash::FxHashMap;

use crate::{
    elf::{
        Binary,
        arch::{
            self, PRESERVED,
            trace::{Origin, Path, Trace},
        },
    },
    runtimes::HookHit,
};

const MAX_CALLERS: usize = 4;
const MAX_CACHED: usize = 4096;
/// A header is a word of flags and then the class.
const CLASS_OFFSET: i64 = 8;

/// What a function does from some instruction on.
enum Ahead {
    WritesClass(Path),
    /// To that address, with these values in the `PRESERVED` registers.
    Returns(Path, Box<[Path; PRESERVED.len()]>),
    Unknown,
}

#[derive(Default)]
pub struct Headers(FxHashMap<u64, Ahead>);

impl Headers {
    pub fn class(&mut self, binary: &Binary, bias: u64, hit: &HookHit) -> Option<u64> {
        if self.0.len() > MAX_CACHED {
            self.0.clear();
        }
        let on_stack = |address: u64| {
            let offset = usize::try_from(address.checked_sub(hit.registers.sp())?).ok()?;
            Some(u64::from_ne_bytes(*hit.stack.get(offset..)?.first_chunk()?))
        };
        let (mut ip, mut registers) =
            (hit.registers.ip(), PRESERVED.map(|it| hit.registers.get(it)));
        for _ in 0..=MAX_CALLERS {
            let value = |path: &Path| match path.origin {
                Origin::Zero => path.value(0, on_stack),
                Origin::Register(origin) => {
                    let index = PRESERVED.iter().position(|&it| it == origin)?;
                    path.value(registers[index]?, on_stack)
                }
                _ => None,
            };
            match self.0.entry(ip).or_insert_with(|| read_ahead(binary, ip.wrapping_sub(bias))) {
                Ahead::WritesClass(class) => return value(class),
                Ahead::Returns(to, paths) => {
                    (ip, registers) = (arch::unsigned(value(to)?), paths.each_ref().map(value))
                }
                Ahead::Unknown => return None,
            }
        }
        None
    }
}

fn read_ahead(binary: &Binary, address: u64) -> Ahead {
    let trace = Trace::of(binary, address);
    let was_held = |value: &Path| match (value.origin, value.hops.len(), value.offset) {
        (Origin::Zero, 0, 0) | (Origin::Register(Register::SP | Register::FRAME_POINTER), 1, 0) => {
            true
        }
        (Origin::Register(register), 0, 0) => PRESERVED.contains(&register),
        _ => false,
    };
    let is_in_header = |to: &Path| {
        let flags = to.clone().plus(-CLASS_OFFSET);
        to.offset == CLASS_OFFSET
            && !to.is_on_stack()
            && trace.stores.iter().any(|(other, _)| *other == flags)
    };
    match trace.stores.iter().find(|(to, value)| is_in_header(to) && was_held(value)) {
        Some((_, class)) => Ahead::WritesClass(class.clone()),
        None if trace.has_returned => {
            let [to, sp] = trace.caller();
            let value = |it| if it == Register::SP { sp.clone() } else { trace.register(it) };
            Ahead::Returns(to, Box::new(PRESERVED.map(value)))
        }
        None => Ahead::Unknown,
    }
}
