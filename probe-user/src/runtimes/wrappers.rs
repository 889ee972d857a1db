//! Generic code that allocates for someone else. The blame goes to its caller.

use crate::elf::Binary;

/// A function that only serves one or two others is as good a place to look as they are.
const FEWEST_CALLERS: usize = 3;

/// Starts of demangled names.
const PREFIXES: &[&str] = &[
    // C++
    "operator new",
    "std::",
    "__gnu_cxx::",
    "gc::operator new",
    "gc_allocator",
    // JNA, which may unpack its library under any name
    "Java_com_sun_jna_",
    // Rust
    "alloc::",
    "core::",
    "hashbrown::",
    "__rust_",
    "__rustc::",
    "__rdl_",
];

/// C's copying functions, and the checked allocators that many programs define.
const NAMES: &[&str] = &[
    "strdup",
    "strndup",
    "wcsdup",
    "asprintf",
    "vasprintf",
    "xmalloc",
    "xcalloc",
    "xrealloc",
    "xstrdup",
    "g_malloc",
    "g_malloc0",
    "g_realloc",
    "g_strdup",
];

/// Code that was compiled from a toolchain's or the system's installed sources is library code,
/// whatever its name. These folders hold such sources under any of `INSTALL_PREFIXES`.
const INSTALLED_FOLDERS: &[&str] = &["include", "lib", "lib64", "share"];
/// `*` is any one name: a package of its own, or an environment of conda's.
const INSTALL_PREFIXES: &[&str] = &["/usr", "/usr/local", "/nix/store/*", "/opt/conda", "envs/*"];
/// Standard libraries, wherever their toolchain is.
const LIBRARY_SOURCES: &[&str] = &[
    "/include/c++/",
    "/rustc/",
    "/share/crystal/",
    "/lib/crystal/",
    "<internal:",
    "/lib/python3.",
    "/lib/ruby/",
];

/// Starts of file names. `fopen` and `getline` allocate, and their caller is to blame.
const STANDARD_LIBRARIES: &[&str] = &[
    "libc.so",
    "libc-2.",
    "ld-linux",
    "ld-2.",
    "ld-musl",
    "libdl",
    "libffi.so",
    "libjava.so",
    "libjffi",
    "libjli.so",
    "libjnidispatch",
    "libnio.so",
    "libzip.so",
    "libstdc++",
    "libc++",
    "libgcc_s",
];

/// The first names of the import paths of Go's standard library, which no module can have.
const GO_PACKAGES: &str = "archive cmp container context database debug embed errors expvar flag go \
    hash html image index iter log math mime net os path plugin sort sync syscall text time unicode \
    unique vendor weak";

/// Of those packages that are not the runtime's own wrappers. A server's stack may have only these.
pub fn is_go_library(function: &str) -> bool {
    // Where a path has several names, a dot in the first makes it a module's.
    let path = function.split(['[', '(']).next().unwrap_or(function);
    let first = path.split(if path.contains('/') { '/' } else { '.' }).next();
    GO_PACKAGES.split(' ').any(|package| Some(package) == first)
}

pub fn is_standard_library(file_name: &str) -> bool {
    STANDARD_LIBRARIES.iter().any(|start| file_name.starts_with(start))
}

pub fn is_wrapper(function: &str, file: Option<&str>) -> bool {
    // A Rust method reads `<T as alloc::…>::name` or `<alloc::…>::name`.
    let generic_owner =
        function.split_once(" as ").filter(|(owner, _)| owner.len() <= "<&[T]".len());
    let path = generic_owner.map_or(function.trim_start_matches('<'), |(_, rest)| rest);
    NAMES.contains(&function.trim_start_matches("__GI_").trim_start_matches('_'))
        || function.contains(" as core::alloc::global::GlobalAlloc>")
        || PREFIXES.iter().any(|prefix| path.starts_with(prefix))
        || file.is_some_and(is_installed_source)
}

/// Whether a function is the program's own allocator: it is named like one, and many others call it.
pub fn is_own_allocator(binary: &Binary, function: &str, start: u64) -> bool {
    is_named_like_allocator(function) && binary.callers_of(start, 1).len() >= FEWEST_CALLERS
}

/// A word of it ends in `alloc`, as in `zmalloc_usable` or `PoolAllocZero`, but not `alloc_row`.
fn is_named_like_allocator(function: &str) -> bool {
    let name = function.rsplit("::").next().unwrap_or(function).as_bytes();
    name.windows(5).enumerate().any(|(at, word)| {
        let next = name.get(at + 5);
        word.eq_ignore_ascii_case(b"alloc")
            && !next.is_some_and(u8::is_ascii_lowercase)
            && (at > 0 || next.is_none())
    })
}

/// A shared library of the system's, or an interpreter's own module.
pub fn is_installed_library(binary: &Binary) -> bool {
    let path = binary.path.to_string_lossy();
    !binary.is_program
        && (is_installed_source(&path)
            || path.starts_with("/lib")
            || path.contains("/lib-dynload/"))
}

pub fn is_installed_source(file: &str) -> bool {
    // The empty first name of an absolute path anchors a prefix at the root.
    let names: Vec<_> = file.split('/').collect();
    let is_under = |prefix: &&str| {
        let prefix: Vec<_> = prefix.split('/').collect();
        names.windows(prefix.len() + 1).any(|names| {
            prefix.iter().zip(names).all(|(wanted, name)| *wanted == "*" || wanted == name)
                && INSTALLED_FOLDERS.contains(&names[prefix.len()])
        })
    };
    // Python has some of its own modules built in.
    file.starts_with("<frozen ")
        || INSTALL_PREFIXES.iter().any(is_under)
        || LIBRARY_SOURCES.iter().any(|it| file.contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allocator_is_told_by_the_form_of_its_name() {
        for name in ["zmalloc_usable", "palloc0", "MemoryContextAllocZero", "Arena::alloc"] {
            assert!(is_named_like_allocator(name), "{name}");
        }
        for name in ["alloc_row", "allocate", "Allocator::stats", "alloc::vec::push", "é"] {
            assert!(!is_named_like_allocator(name), "{name}");
        }
    }

    #[test]
    fn library_code_is_told_from_the_programs_own() {
        for wrapper in [
            "operator new[]",
            "std::vector<int>::_M_realloc_insert",
            "<alloc::string::String as core::clone::Clone>::clone",
            "<T as alloc::slice::ConvertVec>::to_vec",
            "<mimalloc::MiMalloc as core::alloc::global::GlobalAlloc>::alloc",
            "__strdup",
        ] {
            assert!(is_wrapper(wrapper, None), "{wrapper}");
        }
        for own in ["<app::Row as core::clone::Clone>::clone", "allocate_row", "standard::new"] {
            assert!(!is_wrapper(own, Some("/src/app.rs")), "{own}");
        }
    }

    #[test]
    fn gos_standard_library_is_told_by_its_import_paths() {
        for function in ["time.NewTimer", "net/http.(*conn).serve", "database/sql.(*Rows).Scan"] {
            assert!(is_go_library(function), "{function}");
        }
        for own in
            ["main.serve", "timers.New", "shop/time.Now", "go.uber.org/zap.New", "net.io/x.F"]
        {
            assert!(!is_go_library(own), "{own}");
        }
    }

    #[test]
    fn installed_sources_are_library_code_whatever_their_names() {
        for installed in [
            "/usr/lib/lang/text.x",
            "/usr/include/boost/vector.hpp",
            "/usr/local/share/lang/src/text.x",
            "/nix/store/abc-boost-1.81-dev/include/boost/vector.hpp",
            "/home/ann/miniforge3/envs/app/include/fmt/format.h",
            "/home/ann/.pyenv/versions/3.11.7/lib/python3.11/json/decoder.py",
        ] {
            assert!(is_wrapper("grow", Some(installed)), "{installed}");
        }
        for own in
            ["/usr/src/app/lib/row.c", "/home/ann/usr/lib/row.c", "/opt/app/lib/row.c", "lib/row.c"]
        {
            assert!(!is_wrapper("grow", Some(own)), "{own}");
        }
    }
}
