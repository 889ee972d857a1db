//! The libraries that a program will load, worked out without running it or its loader.

use std::{
    env::consts::ARCH,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::selector::{find_program, read_binary};
use crate::elf::Binary;

const MAX_LIBRARIES: usize = 512;

/// The program first. A library that is not in the usual places is left out.
pub fn binary_with_libraries(typed: &Path) -> Result<Vec<Binary>> {
    let mut binaries = vec![read_binary(&find_program(typed)?)?];
    let mut seen = Vec::new();
    let mut next = 0;
    while let Some(binary) = binaries.get(next).filter(|_| seen.len() < MAX_LIBRARIES) {
        let origin = binary.path.parent().unwrap_or(Path::new("/")).to_string_lossy();
        let own =
            binary.search_path.join(":").replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin);
        let inherited = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
        let folders = format!(
            "{inherited}:{own}:/usr/local/lib:/lib/{ARCH}-linux-gnu:/usr/lib/{ARCH}-linux-gnu:\
            /lib64:/usr/lib64:/lib:/usr/lib:/usr/lib/{ARCH}-linux-musl"
        );
        let mut found = Vec::new();
        for name in binary.needed.iter().take(MAX_LIBRARIES) {
            if !seen.contains(name) {
                seen.push(name.clone());
                let mut paths = folders
                    .split(':')
                    .filter(|f| !f.is_empty())
                    .map(|f| PathBuf::from(f).join(name));
                found.extend(paths.find_map(|path| read_binary(&path).ok()));
            }
        }
        binaries.extend(found);
        next += 1;
    }
    Ok(binaries)
}
