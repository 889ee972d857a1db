//! Which instructions stand in for those that would be single-stepped.

use gcprobe_ebpf::Register;

/// Of its three ways out, only the first is guarded and can be reached in no other way.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn sample_with_exits() {
    std::arch::naked_asm!(
        "inc qword ptr [rdi]",
        "mov rsi, 1",
        "je 3f",
        "jne 5f",
        "add rsp, 24",
        "pop rbx",
        "ret",
        "jne 5f",
        "3:",
        "pop rbx",
        "ret",
        "jne 3b",
        "ret",
        "5:",
        "call qword ptr [rip + __stack_chk_fail@GOTPCREL]",
    )
}

#[test]
fn only_a_branch_that_sees_the_same_calls_and_values_stands_in() {
    std::hint::black_box(sample_with_exits as extern "C" fn());
    let (binary, start) = super::own_function("sample_with_exits");
    let bodies = [binary.body(start).unwrap()];
    let code = &bodies[0].instructions;
    let index = |address| code.iter().position(|it| it.address() == address).unwrap();
    let exits = |kept| {
        let exits = binary.exits(&bodies, &[kept]).into_iter();
        Vec::from_iter(exits.map(|(exit, depth)| (index(exit.address()), depth)))
    };
    assert_eq!(exits(Register::RAX), [(3, 32), (9, 0), (11, 0)]);
    assert_eq!(exits(Register::RBX), [(6, 0), (9, 0), (11, 0)]);
    let after = |kept| bodies[0].emulated_after(code[0], &[kept]).map(|it| index(it.address()));
    assert_eq!([after(Register::RDI), after(Register::RSI)], [Some(2), None]);
}
