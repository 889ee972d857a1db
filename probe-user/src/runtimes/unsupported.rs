//! Runtimes with a heap of their own that gcprobe recognises, but can't watch.

use crate::{elf::Binary, profile::Unseen};

/// A name, symbols that its stripped builds export, and where its own figures are.
const UNSUPPORTED: &[(&str, &[&str], &str)] = &[
    (
        ".NET",
        &["coreclr_initialize", "DotNetRuntimeInfo", "DotNetRuntimeDebugHeader"],
        "dotnet-counters or dotnet-trace",
    ),
    ("Mono", &["mono_gc_collect"], "MONO_LOG_LEVEL=debug with MONO_LOG_MASK=gc"),
    ("BEAM", &["enif_alloc_env"], "msacc or erlang:system_monitor/2"),
    ("PHP", &["zend_gc_collect_cycles"], "gc_status() and memory_get_usage()"),
    ("LuaJIT", &["luaJIT_setmode"], "luajit -jp=v and collectgarbage(\"count\")"),
    ("Lua", &["lua_rawlen"], "collectgarbage(\"count\")"),
    ("OpenJ9", &["J9_CreateJavaVM"], "-verbose:gc"),
    ("GraalVM native image", &["graal_create_isolate"], "-XX:+PrintGC"),
    ("PyPy", &["pypy_main_startup"], "gc.get_stats()"),
    ("OCaml", &["caml_gc_full_major"], "OCAMLRUNPARAM=v=0x400"),
    ("Haskell", &["hs_perform_gc"], "+RTS -s"),
    ("Julia", &["jl_gc_collect", "ijl_gc_collect"], "GC.enable_logging(true)"),
];

/// Its name, and where its own figures are.
pub fn unsupported_runtime(binary: &Binary) -> Option<(&'static str, &'static str)> {
    let is_there = |symbols: &[&str]| symbols.iter().any(|symbol| binary.symbols.has(symbol));
    let &(name, _, tool) = UNSUPPORTED.iter().find(|(_, symbols, _)| is_there(symbols))?;
    Some((name, tool))
}

pub(super) fn unsupported_in(binary: &Binary) -> Option<Unseen> {
    let (name, tool) = unsupported_runtime(binary)?;
    Some(Unseen::new(
        format!("the {name} heap and its collections"),
        format!(
            "gcprobe does not support this runtime, and sees only its native calls. Use {tool}."
        ),
    ))
}
