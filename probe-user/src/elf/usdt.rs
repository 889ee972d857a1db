//! USDT notes: the `nop`s that a program's authors left for tracers, and where their arguments are.

use object::{
    Endianness, Object, ObjectSection,
    elf::FileHeader64,
    read::elf::{Note, NoteIterator},
};

use super::{Binary, Elf, arch, arch::ArgumentPlace, section_bytes};

const NT_STAPSDT: u32 = 3;

pub struct Usdt {
    /// `provider:name`.
    pub name: String,
    pub address: u64,
    /// A counter that must be raised, or the program skips the `nop`.
    pub semaphore: Option<u64>,
    arguments: String,
}

/// One argument, as in `-4@112(%rsp)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Argument<'a> {
    /// Negative for a signed number.
    pub bytes: i8,
    pub place: ArgumentPlace<'a>,
}

pub(super) fn read(elf: &Elf) -> Vec<Usdt> {
    let base = elf.section_by_name(".stapsdt.base").map(|section| section.address());
    let bytes = section_bytes(elf, ".note.stapsdt");
    let notes = NoteIterator::<FileHeader64<Endianness>>::new(elf.endian(), 4, &bytes);
    let is_usdt = |note: &Note<_>| note.n_type(elf.endian()) == NT_STAPSDT;
    let notes = notes.into_iter().flatten().map_while(Result::ok).filter(is_usdt);
    notes.filter_map(|note| Usdt::parse(note.desc(), base)).collect()
}

impl Usdt {
    pub(super) fn parse(note: &[u8], base: Option<u64>) -> Option<Self> {
        let (words, texts) = note.split_at_checked(24)?;
        let word = |index: usize| u64::from_le_bytes(words.as_chunks().0[index]);
        // Prelinking moves the sections but leaves the notes as they were.
        let moved = base.map_or(0, |base| base.wrapping_sub(word(1)));
        let mut texts = texts.split(|&byte| byte == 0).map(String::from_utf8_lossy);
        Some(Self {
            name: format!("{}:{}", texts.next()?, texts.next()?),
            address: word(0).wrapping_add(moved),
            semaphore: (word(2) != 0).then(|| word(2).wrapping_add(moved)),
            // Spaces part the arguments, but may also follow a comma within one.
            arguments: texts.next()?.replace(", ", ","),
        })
    }

    /// `None` also for a form that can't be read, such as one with an index register.
    pub fn argument(&self, index: usize) -> Option<Argument<'_>> {
        let (bytes, operand) = self.arguments.split_whitespace().nth(index)?.split_once('@')?;
        let bytes = bytes.parse().ok().filter(|bytes: &i8| matches!(bytes, -8..=-1 | 1..=8))?;
        Some(Argument { bytes, place: arch::argument_place(operand)? })
    }
}

impl Binary {
    /// The start of the function that has a note. Compilers move the `nop` to a cold part, from
    /// which it jumps back.
    pub fn function_of_note(&self, usdt: &Usdt) -> Option<u64> {
        let body = self.body(self.function(usdt.address)?.start)?;
        let next = body.instructions.iter().find(|code| code.address() > usdt.address)?;
        match next.flow() {
            arch::Flow::Jump(arch::Destination::Address(back)) => Some(self.function(back)?.start),
            _ => Some(body.addresses.start),
        }
    }

    /// The `nop` of a note. A note that points at anything else is damaged, and not to be probed.
    pub fn nop_of(&self, usdt: &Usdt) -> Option<arch::Instruction> {
        let body = self.body(self.function(usdt.address)?.start)?;
        body.instructions.into_iter().find(|code| code.address() == usdt.address && code.is_nop())
    }
}
