//! The matrix: every build in the manual's table of versions, attached to with no flags.
//!
//! `cargo xtask versions` installs the builds and runs it. It knows which ones a test needs by the
//! modules that the test is in: `python::python_3_13::sites` needs `python-3.13`.
//! CI runs those of the builds that are bold there, unless they are in a module named `long`.

// Tells clippy that the helpers are test code too, and may unwrap.
#![cfg(test)]

/// Makes a test of each function, which takes a `&Build`, for each build in front of it.
///
///     cells! {
///         python_3_9: sites;
///         python_3_14: sites, explicit_collections;
///     }
macro_rules! cells {
    ($($build:ident: $($test:ident),+;)+) => {$(
        mod $build {$(
            #[test]
            fn $test() {
                super::$test(&$crate::cell::Build::named(stringify!($build)));
            }
        )+}
    )+};
}

mod allocators;
mod cell;
mod go;
mod heap_node;
mod holders;
mod hotspot;
mod hotspot_heap;
mod hotspot_survivors;
mod kept;
mod mongodb;
mod node;
mod python;
mod reported;
mod ruby;
#[path = "../support/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the other end-to-end tests use the rest")]
mod support;
