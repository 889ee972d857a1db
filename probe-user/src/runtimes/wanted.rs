//! What the user asked for, as far as it changes the probes.

use std::path::PathBuf;

use super::CustomProbe;

#[derive(Clone, Default)]
pub struct Wanted {
    pub min_size: u64,
    pub frees: bool,
    pub debug_folders: Vec<PathBuf>,
    pub custom: Vec<CustomProbe>,
}
