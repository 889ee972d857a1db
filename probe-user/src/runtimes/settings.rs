//! The settings that bound each runtime's memory, and where a process keeps them.
//!
//! Only numbers are taken from its environment and its command line, which may hold secrets.

use std::sync::Arc;

use super::Module;
use crate::{
    profile::{Limit, LimitKind},
    target::Process,
};

const MIB: u64 = 1 << 20;
/// Runtimes say "no limit" with the largest number of their type.
const UNLIMITED_FROM: u64 = 1 << 60;

struct Setting {
    runtime: &'static str,
    name: &'static str,
    kind: LimitKind,
    /// The first that gives a value counts.
    sources: &'static [Source],
    default: Option<u64>,
    enforced_by: Option<&'static str>,
}

enum Source {
    /// The environment variable of the setting's name.
    Variable,
    /// An entry of `GLIBC_TUNABLES`.
    Tunable(&'static str),
    /// The option of the setting's name, in MiB, on the command line or in `NODE_OPTIONS`.
    NodeOption,
    /// A 64-bit variable, where 0 means unset. It has the value in effect, however that was chosen.
    Word(&'static str),
    /// A field of Go's pacer, which the program may set as it runs.
    Pacer { offset: u64, bits: u32 },
}

const fn setting(
    runtime: &'static str,
    name: &'static str,
    kind: LimitKind,
    sources: &'static [Source],
) -> Setting {
    Setting { runtime, name, kind, sources, default: None, enforced_by: None }
}

impl Setting {
    const fn usually(self, value: u64) -> Self {
        Self { default: Some(value), ..self }
    }
}

const SETTINGS: &[Setting] = {
    use LimitKind::*;
    use Source::*;
    &[
        setting("go", "GOMEMLIMIT", Heap, &[Pacer { offset: 8, bits: 64 }, Variable]),
        setting("go", "GOGC", GrowthPercent, &[Pacer { offset: 0, bits: 32 }, Variable])
            .usually(100),
        setting("hotspot", "-Xmx", Heap, &[Word("MaxHeapSize")]),
        Setting {
            enforced_by: Some("java.nio.Bits.reserveMemory"),
            ..setting(
                "hotspot",
                "-XX:MaxDirectMemorySize",
                OffHeap,
                &[Word("MaxDirectMemorySize"), Word("MaxHeapSize")],
            )
        },
        setting("node", "--max-old-space-size", Heap, &[NodeOption]),
        setting("node", "--max-semi-space-size", Interval, &[NodeOption]).usually(16 * MIB),
        setting("ruby", "RUBY_GC_MALLOC_LIMIT_MAX", Interval, &[Variable]).usually(32 * MIB),
        setting("ruby", "RUBY_GC_OLDMALLOC_LIMIT_MAX", Interval, &[Variable]).usually(128 * MIB),
        setting("boehm", "GC_MAXIMUM_HEAP_SIZE", Heap, &[Variable]),
        setting(
            "glibc",
            "MALLOC_TRIM_THRESHOLD_",
            Release,
            &[Tunable("glibc.malloc.trim_threshold"), Variable],
        ),
        setting(
            "glibc",
            "MALLOC_MMAP_THRESHOLD_",
            Release,
            &[Tunable("glibc.malloc.mmap_threshold"), Variable],
        ),
    ]
};

/// The limits of the runtimes in these modules, each of which comes with its load bias.
pub fn limits<'a>(
    process: &Process,
    modules: impl Iterator<Item = &'a (Arc<Module>, u64)>,
) -> Vec<Limit> {
    let (environment, arguments) = (process.strings("environ"), process.strings("cmdline"));
    let variable = |name| value_in(environment.iter().map(String::as_str), name);
    let mut limits = Vec::<Limit>::new();
    for (module, bias) in modules {
        let word = |symbol, offset| {
            process.word(module.address_of(symbol)?.wrapping_add(*bias).wrapping_add(offset))
        };
        let read = |name, source: &Source| match *source {
            Source::Variable => number(variable(name)?),
            Source::Tunable(key) => number(value_in(variable("GLIBC_TUNABLES")?.split(':'), key)?),
            Source::NodeOption => {
                let options = variable("NODE_OPTIONS").unwrap_or_default().split(' ');
                let options = options.chain(arguments.iter().map(String::as_str));
                let options = Vec::from_iter(options.map(|option| option.replace('_', "-")));
                number(value_in(options.iter().map(String::as_str), name)?)?.checked_mul(MIB)
            }
            Source::Word(symbol) => word(symbol, 0).filter(|&value| value > 0),
            // The two fields came to lead the pacer with this function, in Go 1.19.
            Source::Pacer { offset, bits } => {
                module.address_of("runtime.(*gcControllerState).memoryLimitHeapGoal")?;
                let spare = u64::BITS - bits;
                Some(((word("runtime.gcController", offset)? << spare) as i64 >> spare) as u64)
            }
        };
        let is_there = |it: &&Setting| module.runtimes.iter().any(|r| r.runtime.name == it.runtime);
        for &Setting { name, kind, sources, default, enforced_by, .. } in
            SETTINGS.iter().filter(is_there)
        {
            let value = sources.iter().find_map(|source| read(name, source));
            if let Some(value) = value.filter(|&value| value < UNLIMITED_FROM)
                && limits.iter().all(|known| &*known.name != name)
            {
                let enforced_by = enforced_by.map(Into::into);
                limits.push(Limit { name: name.into(), kind, value, default, enforced_by });
            }
        }
    }
    limits.extend(process.memory_limit_bytes().filter(|&it| it < UNLIMITED_FROM).map(|value| {
        let name = "the cgroup's memory limit".into();
        Limit { name, kind: LimitKind::Memory, value, default: None, enforced_by: None }
    }));
    limits
}

/// Of the last `name=value`.
fn value_in<'a>(entries: impl Iterator<Item = &'a str>, name: &str) -> Option<&'a str> {
    entries.filter_map(|entry| entry.strip_prefix(name)?.strip_prefix('=')).last()
}

/// `100`, `64m`, `100MiB`
fn number(text: &str) -> Option<u64> {
    let digits = text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    let unit = unit.trim_end_matches('B').trim_end_matches('i').to_ascii_lowercase();
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit)?;
    number.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_with_a_known_unit_is_taken() {
        assert_eq!(["100", "100MiB", "2g"].map(number), [100, 100 * MIB, 2 << 30].map(Some));
        assert_eq!(["", "off", "12hunter2", "é", "99999999999T"].map(number), [None; 5]);
        assert_eq!(value_in(["GOGC=1", "GOGC=2", "GOGC_X=3"].into_iter(), "GOGC"), Some("2"));
    }
}
