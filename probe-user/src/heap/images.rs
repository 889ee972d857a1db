//! The executable and the libraries of a process, where they are loaded.

use std::{ffi::CStr, ops::Range, sync::Arc, time::Duration};

use anyhow::{Context, Result};

use super::{memory::Memory, regions::Ranges, totals::variables_of};
use crate::{
    runtimes::{Code, Module, Modules},
    target::{Ceiling, Process},
};

pub struct Image {
    pub module: Arc<Module>,
    pub bias: u64,
    pub variables: Ranges,
    /// From its code to its last variable. Its constants lie between.
    pub addresses: Range<u64>,
}

/// In the order of their addresses.
#[derive(Default)]
pub struct Images(pub Vec<Image>);

impl Images {
    pub fn of(process: &Process, modules: &mut Modules) -> Result<Self> {
        let mappings = (Ceiling::new().during(|| process.mappings()))
            .with_context(|| format!("can't read the mappings of pid {}", process.pid))?;
        let mut images: Vec<Image> = Vec::new();
        // The vDSO has no file, and to read it would fault it in.
        for mapping in mappings.into_iter().filter(|mapping| mapping.inode != 0) {
            if let Code::Examined(Ok(Some(module))) =
                modules.mapped(process, &mapping, Duration::MAX)
                && let Some(bias) = module.binary.load_bias(&mapping.addresses, mapping.file_offset)
                && images.last().is_none_or(|last| (last.module.id, last.bias) != (module.id, bias))
            {
                let variables = variables_of(&module, bias);
                let end = variables.last().map_or(0, |last| last.end).max(mapping.addresses.end);
                images.push(Image {
                    module,
                    bias,
                    variables,
                    addresses: mapping.addresses.start..end,
                });
            }
        }
        Ok(Self(images))
    }

    #[inline]
    pub fn around(&self, address: u64) -> Option<&Image> {
        let after = self.0.partition_point(|image| image.addresses.start <= address);
        self.0[..after].last().filter(|image| address < image.addresses.end)
    }

    /// A page of a file that is not resident is read from the file, as it has not been written to.
    pub fn bytes(&self, memory: &mut Memory, address: u64, length: u64) -> Option<Vec<u8>> {
        let (end, mut bytes) = (address.checked_add(length)?, Vec::new());
        for word in (address & !7..end).step_by(8) {
            if memory.is_resident(word) {
                bytes.extend(memory.word(word).to_le_bytes());
            } else {
                let image = self.around(word)?;
                let own = word.wrapping_sub(image.bias);
                bytes.extend(image.module.binary.bytes_from(own, 8)?);
            }
        }
        Some(bytes.get((address % 8) as usize..)?.get(..length as usize)?.to_vec())
    }

    /// Up to a zero byte, which must come within `limit`.
    pub fn text(&self, memory: &mut Memory, address: u64, limit: usize) -> Option<String> {
        let mut text = Vec::new();
        while !text.contains(&0) && text.len() < limit {
            let next = address.checked_add(text.len() as u64)?;
            text.extend(self.bytes(memory, next, 8 - next % 8)?);
        }
        Some(CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?.into())
    }
}

impl Image {
    /// Where a symbol is in the process.
    pub fn symbol(&self, name: &str) -> Option<Range<u64>> {
        let own = self.module.binary.symbols.matching(name).next()?.addresses;
        Some(own.start.wrapping_add(self.bias)..own.end.wrapping_add(self.bias))
    }
}
