use super::*;
use crate::elf::{
    Body,
    arch::{ArgumentPlace, Term},
    usdt::Usdt,
};

const START: u64 = 0x1000;

/// Assembles lines that are parted by `;`, as if they were at the start of a page.
fn assembled(source: &str) -> Vec<Instruction> {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"echo "$0" | tr ';' '\n' | aarch64-linux-gnu-as -march=armv8.5-a -o a.o - &&
        aarch64-linux-gnu-ld -Ttext=0x1000 -e 0x1000 --defsym=data=0x5000 -o a a.o &&
        aarch64-linux-gnu-objcopy -O binary -j .text a"#;
    let mut shell = std::process::Command::new("sh");
    assert!(shell.args(["-c", script, source]).current_dir(&folder).status().unwrap().success());
    decode(&std::fs::read(folder.path().join("a")).unwrap(), START).collect()
}

#[test]
fn an_entry_is_probed_only_where_the_kernel_does_it_right() {
    let cases = [
        ("paciasp; stp x29,x30,[sp,-32]!; mov x29,sp; cbz x0,1f; nop; 1: ret", Some((12, 32))),
        ("bti c; sub sp,sp,64; adrp x1,data; ret", Some((8, 64))),
        ("bti c; mov x0,1; ret", Some((4, 0))),
        ("mrs x0,tpidr_el0; ret", None),
        ("ldr x0,1f; ret; 1: .quad 0", None),
        ("1: ldxr x2,[x1]; adr x3,1b; stxr w3,x2,[x1]; cbnz w3,1b; ret", Some((12, 0))),
        ("bl .", None),
        ("retaa", None),
    ];
    for (source, expected) in cases {
        let instructions = assembled(source);
        let body = Body { addresses: START..instructions.last().unwrap().end(), instructions };
        let (entry, depth) = body.entry(&Register::ARGUMENTS[..1]);
        assert_eq!(
            entry.refusal().is_none().then_some((entry.address() - START, depth)),
            expected,
            "{source}"
        );
    }
}

#[test]
fn a_literal_is_no_instruction() {
    let flows = assembled("ldr w0,1f; ret; 1: ret").into_iter().map(|it| it.flow());
    assert!(flows.eq([Flow::Next, Flow::Return, Flow::Next]));
}

#[test]
fn an_address_is_followed_past_a_call_and_an_epilogue() {
    let code = assembled(
        "adrp x19,data; adrp x1,data; bl .; cbz x0,1f; ldr x19,[sp]; ret; 1: add x0,x19,8; add x0,x1,16",
    );
    assert!(code.iter().filter_map(Instruction::data_address).eq([0x5008]));
}

#[test]
fn every_way_to_compare_with_a_number_is_known() {
    let ways = [
        ("cmp x3,0x40,lsl 12", 0x40000),
        ("mov x1,0x7ffff; cmp x3,x1", 0x7ffff),
        ("mov x1,0x5678; movk x1,0x1234,lsl 16; cmp x3,x1", 0x1234_5678),
        ("lsr x1,x3,12; cmp x1,10", 0xafff),
    ];
    for (source, number) in ways {
        assert_eq!(
            assembled(source).last().unwrap().compares_with(number),
            Some(Register(3)),
            "{source}"
        );
    }
    assert_eq!(assembled("lsr x1,x3,12; mov x3,0; cmp x1,10")[2].compares_with(0xafff), None);
}

#[test]
fn counters_and_getters_are_read_through_the_got() {
    let slot = |address| (address == 0x5008).then_some(0x9000);
    let through = "adrp x1,data; ldr x1,[x1,8]";
    let counts = assembled(&format!(
        "{through}; ldr x2,[x1,16]; add x2,x2,1; str x2,[x1,16]; str x2,[x1,24]"
    ));
    assert!(incremented_variables(&counts, 8, slot).into_iter().eq([0x9010]));
    let getter = assembled(&format!("bti c; {through}; ldp x2,x0,[x1,16]; sub x0,x2,x0; ret"));
    let terms =
        [(0x9010, false), (0x9018, true)].map(|(address, subtracted)| Term { address, subtracted });
    assert_eq!(read_getter(&getter, slot).unwrap(), terms);
}

#[test]
fn any_word_can_be_decoded() {
    let mut bytes = vec![0; 1 << 20];
    fastrand::Rng::with_seed(18).fill(&mut bytes);
    let code = Vec::from_iter(decode(&bytes, u64::MAX - 0xfff));
    assert_eq!(code.len(), bytes.len() / 4);
    for instruction in code {
        let is_call = matches!(instruction.flow(), Flow::Call(_));
        assert!(
            !is_call || (instruction.refusal().is_some() && instruction.overwrites(Register::LINK))
        );
        assert!(instruction.stack_growth() == Some(0) || instruction.overwrites(Register::SP));
    }
}

#[test]
fn arguments_are_read_in_each_form_that_compilers_write() {
    let note =
        [&[0; 24], &b"vm\0start\0-4@[sp, 112] 8@x19 4@-3 8@[x1] 8@[x0, x1] 8@x31"[..]].concat();
    let usdt = Usdt::parse(&note, None).unwrap();
    let expected = [
        ArgumentPlace::Memory(Register::SP, 112),
        ArgumentPlace::Register(Register(19)),
        ArgumentPlace::Constant(-3),
        ArgumentPlace::Memory(Register(1), 0),
    ];
    assert!((0..7).filter_map(|index| usdt.argument(index)).map(|it| it.place).eq(expected));
}
