//! Damaged and hostile binaries, through everything that reads one: probe points, unwind rules,
//! names and lines.

use std::{fs, ops::Range, path::Path, process::Command, sync::Arc};

use gimli::UnwindSection;
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol};
use proptest::{
    prelude::*,
    sample::Index,
    test_runner::{Config, RngSeed},
};

use super::lines::Lines;
use crate::{
    elf::arch,
    runtimes::{Module, Modules, ProbeOptions},
};

/// An allocator and a loader in a few functions, with inlining, a tail call and an IFUNC.
const LIBRARY: &str = r#"
    static char heap[4096], *next = heap;
    static inline void *bump(unsigned long size) { next += size; return next - size; }
    const char *gnu_get_libc_version(void) { return "0"; }
    __attribute__((noipa)) void *malloc(unsigned long size) { return size > 99 ? 0 : bump(size); }
    void *calloc(unsigned long n, unsigned long size) { return n ? malloc(n * size) : 0; }
    void *realloc(char *old, unsigned long size) {
        char *new = malloc(size);
        while (new && size--) new[size] = old[size];
        return new;
    }
    static void *plain_dlsym(void *handle, char *name) { return *name ? bump(*name) : handle; }
    static void *choose(void) { return plain_dlsym; }
    void *dlsym(void *, char *) __attribute__((ifunc("choose")));
"#;

fn build(file_name: &str, source: &str, flags: &[&str]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(file_name), source).unwrap();
    let mut gcc = Command::new("gcc");
    gcc.args(["-O2", "-shared", "-fPIC", "-nostdlib", "-fno-builtin", file_name]).args(flags);
    // The same bytes each time, so that the same mutations are tried.
    gcc.arg(format!("-ffile-prefix-map={}=.", folder.path().display()));
    assert!(gcc.current_dir(&folder).status().unwrap().success());
    fs::read(folder.path().join("a.out")).unwrap()
}

fn examine(path: &Path) -> Option<Arc<Module>> {
    let mut modules = Modules::new(ProbeOptions { frees: true, ..ProbeOptions::default() });
    // Whatever the environment says, no server is asked.
    modules.debug_files = Default::default();
    modules.of_program(path).ok()?.into_iter().next()
}

/// The places in the file of all that it calls functions, read without gcprobe's help.
fn functions(bytes: &[u8]) -> Vec<Range<u64>> {
    let elf = object::File::parse(bytes).unwrap();
    let symbols = elf.symbols().chain(elf.dynamic_symbols());
    let mut functions = Vec::from_iter(symbols.map(|symbol| (symbol.address(), symbol.size())));
    if let Some(section) = elf.section_by_name(".eh_frame") {
        let frames = gimli::EhFrame::new(section.data().unwrap_or_default(), gimli::LittleEndian);
        let bases = gimli::BaseAddresses::default().set_eh_frame(section.address());
        let mut entries = frames.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            if let gimli::CieOrFde::Fde(partial) = entry {
                let entry = partial.parse(gimli::EhFrame::cie_from_offset);
                functions.extend(entry.map(|entry| (entry.initial_address(), entry.len())));
            }
        }
    }
    let in_file = |(address, size): (u64, u64)| {
        elf.segments().filter_map(move |segment| {
            let start =
                address.checked_sub(segment.address())?.checked_add(segment.file_range().0)?;
            Some(start..start.checked_add(size)?)
        })
    };
    functions.into_iter().flat_map(in_file).collect()
}

fn is_whole_instructions(bytes: &[u8], stretch: Range<u64>) -> bool {
    let code = bytes.get(stretch.start as usize..stretch.end as usize);
    let decoded_bytes = |code| arch::decode(code, 0).last().map_or(0, |last| last.end());
    code.is_some_and(|code| decoded_bytes(code) == code.len() as u64)
}

/// Gives the number of traps, each of which has been checked.
fn read_everything(bytes: &[u8]) -> usize {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let Some(module) = examine(file.path()) else { return 0 };
    let lines = Lines::read(&module, &mut Vec::new());
    for address in (0x1000..0x1100).step_by(5) {
        module.binary.frames.rule(address);
        module.binary.callee(address);
        assert!(!lines.frames(&module, address, true).is_empty());
    }
    let traps = Vec::from_iter(module.probes.iter().flat_map(|located| &located.traps));
    for offset in traps.iter().map(|trap| trap.file_offset) {
        let functions = functions(bytes);
        let is_whole = |stretch| is_whole_instructions(bytes, stretch);
        let mut around = functions.iter().filter(|code| code.contains(&offset)).peekable();
        let is_instruction = match around.peek() {
            Some(_) => {
                around.any(|code| [code.start..offset, offset..code.end].into_iter().all(is_whole))
            }
            // Code that nothing describes must follow on from a function.
            None => functions.iter().any(|code| is_whole(code.end..offset)),
        };
        assert!(is_instruction, "{offset:#x}");
    }
    traps.len()
}

#[test]
fn a_mutated_binary_yields_only_whole_instructions_of_whole_functions() {
    for flags in [&["-g"][..], &["-g", "-gz", "-fno-asynchronous-unwind-tables"], &["-s"]] {
        let original = build("library.c", LIBRARY, flags);
        assert!(read_everything(&original) >= 8);
        // Most of so small a file is padding.
        let is_near_content =
            |&at: &usize| original[at.saturating_sub(8)..=at].iter().any(|&b| b != 0);
        let places = Vec::from_iter((0..original.len()).filter(is_near_content));
        let value = prop_oneof![any::<u8>(), Just(0), Just(0xff), Just(0x7f)];
        let edits = prop::collection::vec((any::<Index>(), value, 1..=8usize), 1..12);
        let config = Config {
            cases: 700,
            rng_seed: RngSeed::Fixed(6),
            failure_persistence: None,
            ..Config::default()
        };
        proptest!(config, |(edits in edits, cut in prop::option::weighted(0.05, any::<Index>()))| {
            let mut bytes = original.clone();
            for (place, value, length) in edits {
                let length = if value == 0xff { length } else { 1 };
                bytes[*place.get(&places)..].iter_mut().take(length).for_each(|byte| *byte = value);
            }
            bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(original.len())));
            read_everything(&bytes);
        });
    }
}

/// One function, and DWARF 4 for it in which `units` units each hold `entries`.
fn with_dwarf(units: usize, entries: &str) -> Vec<u8> {
    let source = format!(
        r#".text
        function: .fill 256, 1, 0xc3
        .section .debug_abbrev
        .byte 1,0x11,1, 0x55,0x17, 0,0       # a unit with a list of ranges
        .byte 2,0x2e,1, 0x11,1,0x12,0x0b,3,8, 0,0  # a function: address, size and name
        .byte 3,0x1d,1, 0,0, 0               # an inlined call
        .section .debug_ranges
        .rept 100000; .quad function, function + 255; .endr; .quad 0, 0
        .section .debug_info
        .rept {units}
        .long 2f - 1f
        1: .short 4; .long 0; .byte 8, 1; .long 0
        {entries}
        2:
        .endr
        "#
    );
    build("library.s", &source, &[])
}

/// The name at the start of the code, and the notes from reading the lines.
fn first_frame(bytes: &[u8]) -> (String, Vec<String>) {
    let (folder, mut notes) = (tempfile::tempdir().unwrap(), Vec::new());
    fs::write(folder.path().join("library"), bytes).unwrap();
    let module = examine(&folder.path().join("library")).unwrap();
    let frames = Lines::read(&module, &mut notes).frames(&module, 0x1000, true);
    (frames[0].function.to_string(), notes)
}

#[test]
fn dwarf_that_nests_without_end_does_not_overflow_the_stack() {
    let frames = |depth| {
        let entries = format!(
            ".byte 2; .quad function; .byte 255; .asciz \"named\"; .fill {depth}, 1, 3; .fill {depth} + 2, 1, 0"
        );
        first_frame(&with_dwarf(1, &entries)).0
    };
    assert_eq!([frames(10), frames(1_000_000)], ["named", "library+0x1000"]);
}

/// Read in full, this would be 10,000,000,000 ranges.
#[test]
fn dwarf_whose_units_all_share_one_long_list_is_given_up() {
    let notes = |units| first_frame(&with_dwarf(units, ".byte 0")).1;
    assert!(notes(2).is_empty() && notes(100_000)[0].contains("damaged or too large"));
}

#[test]
fn a_table_of_a_terabyte_in_a_sparse_file_is_refused() {
    let mut bytes = build("library.c", LIBRARY, &[]);
    let table = object::File::parse(&*bytes).unwrap().section_by_name(".symtab").unwrap().index();
    let headers = u64::from_le_bytes(bytes[0x28..0x30].try_into().unwrap()) as usize;
    let size_field = headers + table.0 * 64 + 32;
    bytes[size_field..][..8].copy_from_slice(&(24u64 << 35).to_le_bytes());
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file.as_file().set_len(1 << 40).unwrap();
    assert!(examine(file.path()).is_none());
}
