//! Reads Ruby's own objects: strings, and the names of classes.

use crate::{
    profile::Name,
    runtimes::interpreter::{MAX_TEXT_BYTES, Remote},
};

pub const TYPE_MASK: u64 = 0x1f;
const CLASS: u64 = 0x02;
const STRING: u64 = 0x05;
pub const ARRAY: u64 = 0x07;

/// What follows an object's header.
pub const CONTENTS: u16 = 16;
const STRING_BYTES: u16 = 24;
const STRING_IS_OUTSIDE: u64 = 1 << 13;
const STRING_LENGTH_SHIFT: u32 = 14;

const MAX_CLASS_BYTES: u16 = 320;
/// How many of a class's variables are searched for its name.
const MAX_VARIABLES: u16 = 32;
/// The same in an array, whose length is not known. A `Struct` has three before its name.
const MAX_BEFORE_NAME: u16 = 5;
/// From a class to its table of variables, whose entries are a hash, a key and a value.
const TABLE: [u16; 3] = [24, 8, 48];
const ENTRY_BYTES: u16 = 24;

pub fn flags_if(object: Remote, kind: u64) -> Option<u64> {
    object.word(0).filter(|flags| object.1.is_multiple_of(8) && flags & TYPE_MASK == kind)
}

pub fn is_class(object: Remote) -> bool {
    flags_if(object, CLASS).is_some()
}

#[derive(Clone, Copy)]
pub struct Strings {
    /// Before 3.2 a short string has its length in its flags, and its bytes right after the header.
    pub are_packed: bool,
}

impl Strings {
    pub fn read(self, object: Remote) -> Option<Name> {
        let flags = flags_if(object, STRING)?;
        let (start, offset, length) = match flags & STRING_IS_OUTSIDE {
            0 if self.are_packed => (object, CONTENTS, flags >> STRING_LENGTH_SHIFT & 0x1f),
            0 => (object, STRING_BYTES, object.word(CONTENTS)?),
            _ => (object.follow(STRING_BYTES)?, 0, object.word(CONTENTS)?),
        };
        Some(String::from_utf8_lossy(&start.bytes(offset, length, MAX_TEXT_BYTES)?).into())
    }
}

/// Where a class keeps its name.
#[derive(Clone, Copy)]
pub enum NamePlace {
    /// At this offset, from 3.3 on.
    Field(u16),
    /// In 3.2, among the variables in an array that this offset points to.
    Array(u16),
    /// In 3.1, under this key in a table of variables.
    Table(u64),
}

impl NamePlace {
    /// Wherever classes whose names are known have them.
    pub fn find(strings: Strings, known: [(Remote, &str); 2]) -> Option<Self> {
        let offsets = || (CONTENTS..MAX_CLASS_BYTES).step_by(8);
        // A search that began at another array could run on into the right one.
        let begins_with_name = |&offset: &u16| {
            let first = known[0].0.follow(offset).and_then(|variables| variables.follow(0));
            first.is_some_and(|first| flags_if(first, STRING).is_some())
        };
        let arrays = offsets().filter(begins_with_name).map(Self::Array);
        let keys = table(known[0].0).map(|(key, _)| Self::Table(key));
        let mut places = offsets().map(Self::Field).chain(arrays).chain(keys);
        places.find(|place| {
            known.iter().all(|&(class, name)| place.read(strings, class).as_deref() == Some(name))
        })
    }

    pub fn read(self, strings: Strings, class: Remote) -> Option<Name> {
        match self {
            Self::Field(offset) => strings.read(class.follow(offset)?),
            Self::Array(offset) => {
                let variables = class.follow(offset)?;
                let values = (0..MAX_BEFORE_NAME).map_while(|index| variables.follow(8 * index));
                // Only a class that was made without a name has other variables before it.
                values.filter_map(|value| strings.read(value)).find(|text| is_class_name(text))
            }
            Self::Table(wanted) => strings.read(table(class).find(|&(key, _)| key == wanted)?.1),
        }
    }
}

fn table(class: Remote<'_>) -> impl Iterator<Item = (u64, Remote<'_>)> {
    let entries = TABLE.iter().try_fold(class, |at, &offset| at.follow(offset));
    (0..MAX_VARIABLES).map_while(move |index| {
        Some((entries?.word(index * ENTRY_BYTES + 8)?, entries?.follow(index * ENTRY_BYTES + 16)?))
    })
}

fn is_class_name(text: &str) -> bool {
    text.split("::").all(|part| {
        part.starts_with(char::is_uppercase)
            && part.chars().all(|c| c.is_alphanumeric() || c == '_')
    })
}
