//! End-to-end tests: real probes on real programs, compared with the programs' own accounts.
//!
//! They need root. `cargo xtask test` runs them; CONTRIBUTING.md says how to add one.

// Tells clippy that the helpers are test code too, and may unwrap.
#![cfg(test)]

mod allocators;
mod binaries;
mod boehm;
mod budget;
mod containers;
mod custom;
mod debug_files;
mod debuginfod;
mod errors;
mod findings;
mod glibc;
mod go;
mod guile;
mod installed;
mod jruby;
mod jvm;
mod kernels;
mod leaks;
mod loader;
mod nginx;
mod node;
mod privileges;
mod processes;
mod python;
mod reports;
mod reports_live;
mod reports_page;
mod ruby;
mod safety;
mod selection;
mod serve;
mod support;
mod tui;
