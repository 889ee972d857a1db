//! What this kernel's eBPF can do. Distributions backport so much that its version does not say,
//! so each feature is tried.

use aya::{
    maps::MapType,
    programs::{ProgramError, ProgramType},
    sys::{BpfHelper, is_helper_supported, is_map_supported},
};

/// Those that the programs can do without.
#[derive(Clone, Copy)]
pub(super) struct Features {
    pub has_cookies: bool,
    pub has_task_registers: bool,
}

impl Features {
    pub fn find() -> Result<Self, ProgramError> {
        Ok(Self {
            has_cookies: is_helper_supported(
                ProgramType::KProbe,
                BpfHelper::BPF_FUNC_get_attach_cookie,
            )?,
            has_task_registers: is_helper_supported(
                ProgramType::PerfEvent,
                BpfHelper::BPF_FUNC_task_pt_regs,
            )?,
        })
    }
}

/// The first that they can't do without and that the kernel lacks, with what brings it. A trial that
/// is refused shows nothing.
pub(super) fn missing_feature() -> Option<&'static str> {
    let lacks = |helper| matches!(is_helper_supported(ProgramType::KProbe, helper), Ok(false));
    let needs = [
        (
            lacks(BpfHelper::BPF_FUNC_ktime_get_ns),
            "eBPF programs for uprobes (CONFIG_BPF_EVENTS and CONFIG_UPROBE_EVENTS)",
        ),
        (matches!(is_map_supported(MapType::RingBuf), Ok(false)), "eBPF ring buffers (Linux 5.8)"),
        (
            lacks(BpfHelper::BPF_FUNC_probe_read_kernel),
            "bpf_probe_read_kernel, which lockdown's confidentiality mode takes away",
        ),
        (lacks(BpfHelper::BPF_FUNC_probe_read_user), "bpf_probe_read_user (Linux 5.5)"),
    ];
    needs.into_iter().find_map(|(is_missing, feature)| is_missing.then_some(feature))
}
