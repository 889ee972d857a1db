//! Decodes A64 by the classes of Arm's index of encodings. Within a class, instructions keep their
//! registers in the same bits, so most need not be told apart.

use gcprobe_ebpf::Register;

use super::operation::{Kind, Operation, Purpose, Transfer, VECTOR, ZERO};

const OTHER: Kind = Kind::Other { constant: None };

// Where the numbers of registers begin.
const RD: u32 = 0;
const RN: u32 = 5;
const RA: u32 = 10;
const RM: u32 = 16;

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn bits(self, lowest: u32, count: u32) -> u32 {
        self.0 >> lowest & ((1 << count) - 1)
    }

    fn signed(self, lowest: u32, count: u32) -> i64 {
        ((self.0 << (32 - lowest - count)) as i32 >> (32 - count)).into()
    }

    fn has(self, bit: u32) -> bool {
        self.bits(bit, 1) == 1
    }

    fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    /// Whether it works on 64 bits, and not on 32.
    fn is_wide(self) -> bool {
        self.has(31)
    }

    fn within_width(self, value: u64) -> u64 {
        if self.is_wide() { value } else { value & u64::from(u32::MAX) }
    }

    fn register_or_sp(self, lowest: u32) -> Register {
        Register(self.bits(lowest, 5) as u8)
    }

    fn register(self, lowest: u32) -> Register {
        Some(self.register_or_sp(lowest)).filter(|&it| it != Register::SP).unwrap_or(ZERO)
    }

    /// That of a result which may go to the stack pointer, unless it sets the flags.
    fn destination(self, sets_flags: bool) -> Register {
        if sets_flags { self.register(RD) } else { self.register_or_sp(RD) }
    }

    /// A register that is loaded or stored.
    fn moved(self, lowest: u32) -> Register {
        if self.has(26) { VECTOR } else { self.register(lowest) }
    }

    /// The address that is so many words from `address`.
    fn relative(self, address: u64, lowest: u32, count: u32) -> u64 {
        address.wrapping_add_signed(4 * self.signed(lowest, count))
    }
}

pub fn operation(word: u32, address: u64) -> Operation {
    let word = Word(word);
    match word.bits(25, 4) {
        0b1000 | 0b1001 => with_constant(word, address),
        0b1010 | 0b1011 => control(word, address),
        0b0100 | 0b0110 | 0b1100 | 0b1110 => memory(word, address),
        0b0101 | 0b1101 => with_registers(word),
        0b0111 | 0b1111 => vector(word),
        _ if word.0 >> 16 == 0 => Operation::new(Kind::Halt),
        _ => unknown(word),
    }
}

/// It is taken to change every register that it may name.
fn unknown(word: Word) -> Operation {
    let registers = [RD, RN, RM].map(|lowest| word.register_or_sp(lowest));
    registers.into_iter().fold(Operation::new(Kind::System), Operation::writing).setting_flags(true)
}

fn with_constant(word: Word, address: u64) -> Operation {
    let (to, from, is_wide) = (word.register(RD), word.register(RN), word.is_wide());
    match word.bits(23, 3) {
        0b000 | 0b001 => {
            let (distance, is_page) =
                (word.signed(5, 19) << 2 | i64::from(word.bits(29, 2)), word.has(31));
            let shift = if is_page { 12 } else { 0 };
            let address = (address >> shift).wrapping_add_signed(distance) << shift;
            Operation::new(Kind::Address { to, address, is_page }).writing(to)
        }
        0b010 => {
            let size = i64::from(word.bits(10, 12)) << if word.has(22) { 12 } else { 0 };
            let (to, from) = (word.destination(word.has(29)), word.register_or_sp(RN));
            let amount = if word.has(30) { -size } else { size };
            let sum = Operation::new(Kind::AddConstant { to, from, amount, is_wide });
            sum.reading(from, is_wide).writing(to).setting_flags(word.has(29))
        }
        0b100 => {
            let (constant, sets_flags) = (bit_mask(word), word.bits(29, 2) == 0b11);
            let to = word.destination(sets_flags);
            let kind = match constant {
                Some(value) if word.bits(29, 2) == 0b01 && from == ZERO => {
                    Kind::Constant { to, value }
                }
                _ => Kind::Other { constant },
            };
            Operation::new(kind).reading(from, is_wide).writing(to).setting_flags(sets_flags)
        }
        0b101 => {
            let (bits, shift) = (u64::from(word.bits(5, 16)), 16 * word.bits(21, 2));
            let kind = match word.bits(29, 2) {
                0b00 => Kind::Constant { to, value: word.within_width(!(bits << shift)) },
                0b10 => Kind::Constant { to, value: bits << shift },
                _ => Kind::Insert { to, bits, shift },
            };
            Operation::new(kind).writing(to)
        }
        0b110 if word.is(0xffc0_fc00, 0xd340_fc00) => {
            Operation::new(Kind::ShiftRight { to, from, bits: word.bits(16, 6) })
                .reading(from, true)
                .writing(to)
        }
        // Other shifts, and extensions, which name the highest bit that they take.
        0b110 => Operation::new(OTHER).reading(from, word.bits(10, 6) >= 32).writing(to),
        0b111 => Operation::new(OTHER)
            .reading(from, is_wide)
            .reading(word.register(RM), is_wide)
            .writing(to),
        _ => unknown(word),
    }
}

/// The constant of a logical instruction: a run of ones, rotated and repeated.
fn bit_mask(word: Word) -> Option<u64> {
    let (rotation, run) = (word.bits(16, 6), word.bits(10, 6));
    let period = 1 << (word.bits(22, 1) << 6 | !run & 0x3f).checked_ilog2()?;
    let ones = u64::MAX >> (63 - run % period);
    let repeated = (0..64).step_by(period as usize).fold(0, |all: u64, at| all | ones << at);
    Some(word.within_width(repeated.rotate_right(rotation % period)))
}

fn control(word: Word, address: u64) -> Operation {
    if word.is(0x7c00_0000, 0x1400_0000) {
        let target = word.relative(address, 0, 26);
        return match word.has(31) {
            true => Operation::new(Kind::Call(target)).writing(Register::LINK),
            false => Operation::new(Kind::Jump(target)),
        };
    }
    if word.is(0x7c00_0000, 0x3400_0000) {
        let target = word.relative(address, 5, if word.has(25) { 14 } else { 19 });
        let branch = Operation::new(Kind::Branch { target, condition: None, is_plain: true });
        // A test of one bit says nothing of the rest.
        return branch.reading(word.register(RD), word.is_wide() || word.has(25));
    }
    if word.is(0xff00_0000, 0x5400_0000) {
        let (target, condition) = (word.relative(address, 5, 19), Some(word.bits(0, 4)));
        return Operation::new(Kind::Branch { target, condition, is_plain: !word.has(4) });
    }
    if word.is(0xfe80_0000, 0xd600_0000) {
        let purpose = match word.bits(21, 2) {
            0 => Purpose::Jump,
            1 => Purpose::Call,
            _ => Purpose::Return,
        };
        let (through, is_plain) = (word.register(RN), word.is(0x011f_fc1f, 0x001f_0000));
        let link = if purpose == Purpose::Call { Register::LINK } else { ZERO };
        return Operation::new(Kind::Indirect { purpose, through, is_plain })
            .reading(through, true)
            .writing(link);
    }
    match word.0 {
        0xd503_201f => Operation::new(Kind::Nop),
        _ if word.is(0xffff_f01f, 0xd503_201f) => Operation::new(Kind::Hint),
        // `brk` and `hlt`.
        _ if matches!(word.0 >> 21, 0x6a1 | 0x6a2) => Operation::new(Kind::Halt),
        // `svc` and its like.
        _ if word.0 >> 24 == 0xd4 => Operation::new(Kind::System).writing(Register::RESULT),
        // Barriers, and moves to and from the system's registers.
        _ if word.is(0xffc0_0000, 0xd500_0000) => {
            let to = if word.has(21) { word.register(RD) } else { ZERO };
            Operation::new(Kind::System).writing(to).setting_flags(!word.has(21))
        }
        _ => unknown(word),
    }
}

fn memory(word: Word, address: u64) -> Operation {
    let base = word.register_or_sp(RN);
    match word.bits(24, 6) & !0b100 {
        0b001_000 | 0b001_001 if word.has(26) => {
            // Whole vectors. Only the base can be a general register that changes.
            Operation::new(OTHER).reading(base, true).writing(if word.has(23) {
                base
            } else {
                ZERO
            })
        }
        0b001_000 => ordered(word),
        0b011_000 => {
            let (address, bytes) = (word.relative(address, 5, 19), 4 << word.bits(30, 2).min(2));
            let bytes = if word.has(26) || !word.has(31) { bytes } else { 4 };
            Operation::new(Kind::Literal { address, bytes }).writing(word.moved(RD))
        }
        0b101_000 | 0b101_001 => pair(word),
        0b111_000 if word.has(21) && word.bits(10, 2) == 0 => {
            let (adds, bytes) = (word.bits(12, 4) == 0, 1 << word.bits(30, 2));
            let atomic = Operation::new(Kind::Atomic { adds, base, bytes }).reading(base, true);
            atomic.reading(word.register(RM), bytes == 8).writing(word.register(RD))
        }
        0b111_000 if word.has(21) && word.has(10) => unknown(word),
        0b111_000 | 0b111_001 => single(word),
        _ => unknown(word),
    }
}

/// Exclusive accesses, comparing swaps, and accesses that are barriers too.
fn ordered(word: Word) -> Operation {
    let (base, bytes, is_load) = (word.register_or_sp(RN), 1 << word.bits(30, 2), word.has(22));
    let (first, status) = (word.register(RD), word.register(RM));
    let exclusive = Operation::new(Kind::Exclusive { is_load }).reading(base, true);
    match (word.has(23), word.has(21)) {
        (false, true) if !word.has(31) => unknown(word).writing(Register(status.0 | 1)),
        (false, _) if is_load => exclusive.writing(first).writing(word.register(RA)),
        (false, _) => exclusive.writing(status),
        (true, true) => Operation::new(Kind::Atomic { adds: false, base, bytes })
            .reading(base, true)
            .writing(status),
        (true, false) => transfer(Transfer {
            is_load,
            first,
            second: None,
            bytes,
            base,
            offset: Some(0),
            step: 0,
        }),
    }
}

fn pair(word: Word) -> Operation {
    let bytes = 4 << if word.has(26) { word.bits(30, 2) } else { word.bits(31, 1) };
    let amount = word.signed(15, 7) * i64::from(bytes);
    let (offset, step) = match word.bits(23, 2) {
        0b01 => (0, amount),
        0b11 => (amount, amount),
        _ => (amount, 0),
    };
    let (first, second, base) = (word.moved(RD), Some(word.moved(RA)), word.register_or_sp(RN));
    transfer(Transfer {
        is_load: word.has(22),
        first,
        second,
        bytes,
        base,
        offset: Some(offset),
        step,
    })
}

fn single(word: Word) -> Operation {
    let (size, opcode, is_vector) = (word.bits(30, 2), word.bits(22, 2), word.has(26));
    let (base, amount) = (word.register_or_sp(RN), word.signed(12, 9));
    let bytes: u8 = if is_vector && opcode >= 2 { 16 } else { 1 << size };
    let (offset, step) = match (word.has(24), word.has(21), word.bits(10, 2)) {
        (true, ..) => (Some(i64::from(word.bits(10, 12)) * i64::from(bytes)), 0),
        (false, true, _) => (None, 0),
        (false, false, 0b01) => (Some(0), amount),
        (false, false, 0b11) => (Some(amount), amount),
        (false, false, _) => (Some(amount), 0),
    };
    let (is_load, first) = (if is_vector { word.has(22) } else { opcode != 0 }, word.moved(RD));
    let is_prefetch = !is_vector && (size, opcode) == (3, 2);
    let access = match is_prefetch {
        true => Operation::new(OTHER).reading(base, true),
        false => transfer(Transfer { is_load, first, second: None, bytes, base, offset, step }),
    };
    access.reading(if offset.is_none() { word.register(RM) } else { ZERO }, word.has(13))
}

fn transfer(it: Transfer) -> Operation {
    let stepped = if it.step != 0 { it.base } else { ZERO };
    let access = Operation::new(Kind::Transfer(it)).reading(it.base, true).writing(stepped);
    [it.first].into_iter().chain(it.second).fold(access, |access, register| match it.is_load {
        true => access.writing(register),
        false => access.reading(register, it.bytes == 8),
    })
}

fn with_registers(word: Word) -> Operation {
    let (to, from, other) = (word.register(RD), word.register(RN), word.register(RM));
    let is_wide = word.is_wide();
    let of_two = |kind| Operation::new(kind).reading(from, is_wide).reading(other, is_wide);
    match (word.has(28), word.bits(21, 4)) {
        _ if word.is(0x7fe0_ffe0, 0x2a00_03e0) => {
            of_two(Kind::Copy { to, from: other, is_wide }).writing(to)
        }
        (false, 0b0000..=0b0111) => {
            of_two(OTHER).writing(to).setting_flags(word.bits(29, 2) == 0b11)
        }
        (false, _) => sum_of_registers(word),
        // A conditional comparison, with a register or a constant.
        (true, 0b0010) => {
            let other = if word.has(11) { ZERO } else { other };
            Operation::new(OTHER).reading(from, is_wide).reading(other, is_wide).setting_flags(true)
        }
        (true, 0b0110) if word.has(30) => Operation::new(OTHER).reading(from, is_wide).writing(to),
        // Multiplications, some of which widen their factors.
        (true, 0b1000..) => {
            let are_wide = is_wide && !word.has(21);
            let adds = word.is(0x7fe0_8000, 0x1b00_0000);
            let kind = if adds { Kind::AddProduct { to, from: word.register(RA) } } else { OTHER };
            let product = Operation::new(kind).reading(from, are_wide).reading(other, are_wide);
            product.reading(word.register(RA), is_wide).writing(to)
        }
        (true, _) => of_two(OTHER).writing(to).setting_flags(word.has(29)),
    }
}

fn sum_of_registers(word: Word) -> Operation {
    let (is_wide, sets_flags, other) = (word.is_wide(), word.has(29), word.register(RM));
    // The form that extends `other` may name the stack pointer; the form that shifts it may not.
    let (to, from, takes_all, shift) = match word.has(21) {
        true => (
            word.destination(sets_flags),
            word.register_or_sp(RN),
            word.bits(13, 2) == 0b11,
            word.bits(10, 3),
        ),
        false => (word.register(RD), word.register(RN), true, word.bits(10, 6)),
    };
    let kind = match takes_all && shift == 0 {
        true => Kind::AddRegister { to, from, other, subtracts: word.has(30), is_wide },
        false => OTHER,
    };
    let sum = Operation::new(kind).reading(from, is_wide).reading(other, is_wide && takes_all);
    sum.writing(to).setting_flags(sets_flags)
}

/// Only moves and conversions reach the general registers.
fn vector(word: Word) -> Operation {
    let is_scalar = word.is(0x5f00_0000, 0x1e00_0000);
    let converts = is_scalar && (!word.has(21) || word.bits(10, 6) == 0);
    let operation = Operation::new(OTHER).setting_flags(is_scalar);
    match word.bits(16, 3) {
        2 | 3 | 7 if converts => operation.reading(word.register(RN), word.is_wide()),
        _ if converts || word.is(0xbfe0_ec00, 0x0e00_2c00) => operation.writing(word.register(RD)),
        _ => operation,
    }
}
