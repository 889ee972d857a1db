//! Where a function's calls end. A `ret` may have to be single-stepped, which costs up to fifteen
//! emulated traps under a hypervisor. The stack protector's branch just before it does not.

use gcprobe_ebpf::Register;

use super::{
    Binary, Body,
    arch::{Flow, Instruction},
};

const STACK_SMASHED: &str = "__stack_chk_fail";

impl Binary {
    /// For each `ret` of a function and its tails, the cheapest instruction that runs whenever it does
    /// and sees the same `registers`. With it comes how much of the stack is yet to be released.
    pub fn exits(&self, bodies: &[Body], registers: &[Register]) -> Vec<(Instruction, u64)> {
        let targets = Vec::from_iter(bodies.iter().flat_map(Body::branch_targets));
        let cheapest = |body, exit: Instruction| {
            let guard = self.guard_before(body, exit, registers).filter(|(guard, _)| {
                let epilogue = guard.end()..exit.end();
                !exit.is_emulated() && !targets.iter().any(|target| epilogue.contains(target))
            });
            guard.unwrap_or((exit, 0))
        };
        bodies
            .iter()
            .flat_map(|body| body.returns().map(move |exit| cheapest(body, exit)))
            .collect()
    }

    fn guard_before(
        &self,
        body: &Body,
        exit: Instruction,
        registers: &[Register],
    ) -> Option<(Instruction, u64)> {
        let mut depth = 0;
        for &it in body.instructions.iter().rev().skip_while(|it| it.address() >= exit.address()) {
            match it.stack_release_keeping(registers) {
                Some(bytes) => depth += bytes,
                None => return self.guards_stack(body, it).then_some((it, depth)),
            }
        }
        None
    }

    /// Whether it is a branch that is taken only to abort the program.
    fn guards_stack(&self, body: &Body, instruction: Instruction) -> bool {
        let Flow::Branch(target) = instruction.flow() else { return false };
        let call = body.instructions.iter().find(|it| it.address() == target);
        let aborts =
            call.and_then(|it| self.callee(it.end())).is_some_and(|it| it.name == STACK_SMASHED);
        aborts && instruction.is_emulated() && instruction.refusal().is_none()
    }
}
