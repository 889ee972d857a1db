//! The allowance of armed probes that follow blocks. It is paid for by the windows, so that these
//! probes never use up the credit that keeps a calm function's count exact.

use super::{Governor, Key};
use crate::capture::warden::{ProbeKind, schedule::MS};

/// Of the income.
pub const BLOCKS_SHARE: f64 = 0.3;
/// What they may cost at the start and after a disarming; and in a burst, once saved up.
pub const FIRST_BLOCKS_CREDIT_NS: f64 = 0.5 * MS;
const MAX_BLOCKS_CREDIT_NS: f64 = 3.0 * MS;

impl Governor {
    pub(super) fn follows_blocks(&self, key: &Key) -> bool {
        self.probes.get(key).is_some_and(|probe| probe.kind == ProbeKind::Blocks)
    }

    pub(super) fn pay_blocks(&mut self, income_ns: f64) {
        let credit_ns = self.blocks_credit_ns + BLOCKS_SHARE * income_ns;
        let has_any = self.armed.keys().any(|key| self.follows_blocks(key));
        self.blocks_credit_ns =
            if has_any { credit_ns.min(MAX_BLOCKS_CREDIT_NS) } else { FIRST_BLOCKS_CREDIT_NS };
    }

    pub(super) fn charge_blocks(&mut self, key: Key, cost_ns: f64) {
        self.armed.entry(key).and_modify(|recent_ns| *recent_ns += cost_ns);
        self.window_credit_ns -= cost_ns;
        self.blocks_credit_ns -= cost_ns;
        if self.blocks_credit_ns >= 0.0 {
            return;
        }
        let own = self.armed.iter().filter(|(key, _)| self.follows_blocks(key));
        if let Some((&costliest, _)) = own.max_by(|a, b| a.1.total_cmp(b.1)) {
            self.disarm(costliest);
            self.blocks_credit_ns = FIRST_BLOCKS_CREDIT_NS;
        }
    }
}
