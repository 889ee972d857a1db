//! What a capture needs of the machine. Kernels and distributions differ in what each setting
//! forbids, so the last word is a trial: a probe on gcprobe itself.

use std::{fs, path::Path};

use anyhow::Result;
use gcprobe_ebpf::MAX_STACK_BYTES;
use nix::sys::resource::{Resource, getrlimit};

use super::{
    Anchors, Capability, Costs, Programs, RecordRing,
    features::{Features, missing_feature},
    privileges::may_run_in_real_time,
    programs::check_proc,
};
use crate::show;

/// Enough for the perf links of a hundred processes.
const AMPLE_FILES: u64 = 8192;
const GRANT: &str = "run it with sudo, or grant that as docs/safety.md shows";

pub struct Check {
    pub subject: &'static str,
    pub found: String,
    pub verdict: Verdict,
}

/// With the fix.
pub enum Verdict {
    Fine,
    Limits(&'static str),
    Prevents(&'static str),
}

use Verdict::{Fine, Limits, Prevents};

type Finding = (String, Verdict);

pub fn checks() -> Vec<Check> {
    let programs = Programs::load(MAX_STACK_BYTES, true);
    let has_multi = programs.as_ref().ok().map(|programs| programs.linker.for_multi.is_some());
    let findings = [
        ("kernel", Some(kernel())),
        ("BTF", Some(btf())),
        ("/proc", Some(proc())),
        ("capabilities", Some(capabilities())),
        ("deleted files", Some(deleted_files())),
        ("lockdown", Some(lockdown())),
        ("perf_event_paranoid", Some(perf_events())),
        ("ptrace scope", Some(ptrace_scope())),
        ("open files", Some(open_files())),
        ("real-time priority", Some(priority())),
        ("links", has_multi.map(links)),
        ("trial probe", Some(trial(programs))),
    ];
    let check = |(subject, finding): (_, Option<Finding>)| {
        finding.map(|(found, verdict)| Check { subject, found, verdict })
    };
    findings.into_iter().filter_map(check).collect()
}

fn setting(path: &str) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().into())
}

fn kernel() -> Finding {
    let release = setting("/proc/sys/kernel/osrelease").unwrap_or_default();
    match missing_feature() {
        Some(feature) => (
            format!("Linux {release} lacks {feature}"),
            Prevents("boot a distribution's kernel, Linux 5.10 or later"),
        ),
        None if !Path::new("/sys/bus/event_source/devices/uprobe").exists() => (
            format!("Linux {release}, and /sys shows no uprobes"),
            Limits("mount /sys, or boot a kernel built with CONFIG_UPROBE_EVENTS"),
        ),
        None => (format!("Linux {release}, with uprobes"), Fine),
    }
}

fn btf() -> Finding {
    match Path::new("/sys/kernel/btf/vmlinux").exists() {
        true => ("present".into(), Fine),
        false if Features::find().is_ok_and(|features| !features.has_task_registers) => {
            ("not in /sys, and not needed on this kernel".into(), Fine)
        }
        false => (
            "not in /sys; the kernel needs it to verify the CPU sampler".into(),
            Limits("mount /sys, or boot a kernel built with CONFIG_DEBUG_INFO_BTF"),
        ),
    }
}

fn proc() -> Finding {
    match check_proc() {
        Ok(()) => ("shows this pid namespace".into(), Fine),
        Err(_) => ("is not this pid namespace's".into(), Prevents("mount -t proc proc /proc")),
    }
}

/// Their names, if any is missing.
fn missing(needed: &[Capability]) -> Option<String> {
    let names = Vec::from_iter(needed.iter().filter(|one| !one.is_held()).map(|one| one.name));
    (!names.is_empty()).then(|| names.join(", "))
}

fn capabilities() -> Finding {
    let all = [Capability::BPF, Capability::PERFMON, Capability::SYS_PTRACE];
    match (missing(&all), missing(&all[..2])) {
        (None, _) => ("all that tracing needs".into(), Fine),
        (Some(names), Some(_)) => (format!("missing {names}"), Prevents(GRANT)),
        (Some(name), None) => {
            (format!("without {name}, only your own processes can be traced"), Limits(GRANT))
        }
    }
}

fn deleted_files() -> Finding {
    match missing(&[Capability::DAC_READ_SEARCH, Capability::CHECKPOINT_RESTORE]) {
        None => ("can be read, and so can private ones".into(), Fine),
        Some(names) => {
            (format!("without {names}, a deleted binary has no probes or names"), Limits(GRANT))
        }
    }
}

fn lockdown() -> Finding {
    let modes = setting("/sys/kernel/security/lockdown").unwrap_or_default();
    match modes.split(['[', ']']).nth(1) {
        Some("confidentiality") => (
            "confidentiality, in which eBPF may not read a thread's registers".into(),
            Prevents("boot with lockdown=integrity"),
        ),
        mode => (mode.unwrap_or("none in sight").into(), Fine),
    }
}

fn this_cpu() -> u32 {
    // SAFETY: the call takes nothing.
    unsafe { libc::sched_getcpu() as u32 }
}

fn perf_events() -> Finding {
    let level = setting("/proc/sys/kernel/perf_event_paranoid").unwrap_or_else(|| "unknown".into());
    let Err(error) = RecordRing::of_process_changes(this_cpu()) else { return (level, Fine) };
    let fix = match error.raw_os_error() {
        _ if !Capability::PERFMON.is_held() => "run it with sudo, or grant CAP_PERFMON",
        Some(libc::EACCES) => "sysctl kernel.perf_event_paranoid=2, or grant CAP_SYS_ADMIN",
        _ => "allow perf_event_open in the seccomp profile, and raise `ulimit -l`",
    };
    (format!("{level}, and perf events are refused: {error}"), Prevents(fix))
}

fn ptrace_scope() -> Finding {
    match setting("/proc/sys/kernel/yama/ptrace_scope") {
        Some(scope) if scope == "3" => (
            "3: no command can be launched, and no runtime's counters read".into(),
            Limits("boot with kernel.yama.ptrace_scope at 2 or lower"),
        ),
        Some(scope) if scope != "0" && !Capability::SYS_PTRACE.is_held() => {
            (format!("{scope}: reading a running process takes CAP_SYS_PTRACE"), Limits(GRANT))
        }
        scope => (scope.unwrap_or_else(|| "not restricted".into()), Fine),
    }
}

fn open_files() -> Finding {
    let most = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(_, hard)| hard);
    match most >= AMPLE_FILES {
        true => (format!("up to {most}"), Fine),
        false => (
            format!("up to {most}, which a service with many workers can use up"),
            Limits("raise the hard limit: ulimit -Hn 65536, or LimitNOFILE= in a unit"),
        ),
    }
}

fn priority() -> Finding {
    match may_run_in_real_time() {
        true => ("allowed, so probes come out on time on a busy machine".into(), Fine),
        false => (
            "refused, so on a busy machine probes can stay in past the budget".into(),
            Limits("grant CAP_SYS_NICE or `ulimit -r 10`, in a cgroup that has real-time runtime"),
        ),
    }
}

fn links(has_multi: bool) -> Finding {
    match has_multi {
        true => ("uprobe_multi, which come out at once".into(), Fine),
        false => match Anchors::open() {
            Ok(_) => ("perf links, which come out at once with the help of tracefs".into(), Fine),
            Err(error) => (
                format!(
                    "perf links without tracefs ({error}), so a hot allocator is sampled rarely"
                ),
                Limits("run it as uid 0 with CAP_SYS_ADMIN, or boot Linux 6.10 or later"),
            ),
        },
    }
}

fn trial(programs: Result<Programs>) -> Finding {
    let costs = programs.and_then(|Programs { linker, mut maps, .. }| {
        maps.sample_cpu(this_cpu(), 1_000_000_000)?;
        Costs::measure(&linker, &mut maps)
    });
    match costs {
        Ok(Costs { emulated_ns, stepped_ns, .. }) => {
            let [least, most] = [emulated_ns, stepped_ns].map(|ns| show::duration(ns.into()));
            (format!("works; a hit costs {least} to {most}"), Fine)
        }
        Err(error) => {
            // A verifier's log has thousands of lines.
            let cause = error.root_cause().to_string();
            let fix = match Capability::BPF.is_held() && !Capability::SYS_ADMIN.is_held() {
                true => "mend what fails above; perf links also take CAP_SYS_ADMIN",
                false => {
                    "mend what fails above; a container must also allow bpf() and share the host's user namespace"
                }
            };
            (cause.lines().next().unwrap_or_default().into(), Prevents(fix))
        }
    }
}
