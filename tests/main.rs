//! End-to-end tests: real probes on real programs, compared with the programs' own accounts.
//!
//! They need root. `cargo xtask test` runs them; CONTRIBUTING.md says how to add one.

// Tells clippy that the helpers are test code too, and may unwrap.
#![cfg(test)]

mod allocators;
mod architectures;
mod binaries;
mod boehm;
mod budget;
mod causes;
mod container_sources;
mod containers;
mod counters;
mod custom;
mod debug_files;
mod debuginfod;
mod errors;
mod findings;
mod glibc;
mod go;
mod guile;
mod hardships;
mod heap;
mod installed;
mod instructions;
mod jruby;
mod jvm;
mod kernels;
mod leaks;
mod loader;
mod memory;
mod nginx;
mod node;
mod privileges;
mod processes;
mod python;
mod released;
mod repeats;
mod reports;
mod reports_live;
mod reports_page;
mod ruby;
mod safety;
mod selection;
mod serve;
mod services;
mod soak;
mod support;
mod tui;
mod verdict;
mod warden;
mod wrappers;
