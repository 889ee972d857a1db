//! Generic code that allocates for someone else. The blame goes to its caller.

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

/// Inlined code may have only a bare name, and is known by its source file.
const LIBRARY_SOURCES: &[&str] = &["/include/c++/", "/rustc/"];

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
    "libstdc++",
    "libc++",
    "libgcc_s",
];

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
        || file.is_some_and(|file| LIBRARY_SOURCES.iter().any(|folder| file.contains(folder)))
}

#[cfg(test)]
mod tests {
    use super::*;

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
}
