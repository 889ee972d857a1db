//! A compiler's own account of its code, which stays when symbols and debug information are gone.

use std::ops::Range;

use gcprobe_ebpf::Register;

use crate::{
    elf::{Binary, Rule},
    profile::Frame,
};

/// The error says why this binary can't be traced as that runtime.
pub type ReadCodeTable = fn(&Binary) -> Result<Box<dyn CodeTable>, String>;

/// Addresses are the file's own. The table is the target's data, so nothing in it is trusted.
pub trait CodeTable: Send + Sync {
    /// They become the binary's symbols.
    fn functions(&self) -> Vec<(&[u8], Range<u64>)>;

    /// Innermost first, with the functions that were inlined; `None` for code that is not its own.
    fn frames(&self, address: u64) -> Option<Vec<Frame>>;

    fn rule(&self, address: u64) -> Option<Rule>;

    /// Where its functions take their first integer arguments.
    fn arguments(&self) -> [Register; 6];
}
