//! What reports say of memory: each process's account, and the sites that hold the most.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::Report;
use crate::{
    profile::{Accuracy, Process, SiteId, SiteTotal, Vitals},
    show,
};

/// Of the largest processes.
const MOST_ACCOUNTS: usize = 4;

pub struct Account {
    pub title: String,
    pub parts: Vec<PartRow>,
    pub remarks: Vec<String>,
}

pub struct PartRow {
    pub key: &'static str,
    pub name: &'static str,
    pub size: String,
    /// Of the RSS.
    pub share: f64,
    pub share_text: String,
    pub change: String,
}

impl<'a> Report<'a> {
    pub(super) fn accounts(&self) -> Vec<Account> {
        let mut processes = Vec::from_iter(self.totals.processes.values());
        processes.sort_by_key(|process| Reverse(process.rss_bytes));
        processes.into_iter().filter_map(|it| self.account(it)).take(MOST_ACCOUNTS).collect()
    }

    fn account(&self, process: &Process) -> Option<Account> {
        let (vitals, memory) = (&process.vitals, process.vitals.memory?);
        let parts = memory.parts().into_iter().filter_map(|(part, bytes)| {
            let (bytes, mark) = (bytes.filter(|&bytes| bytes > 0)?, show::mark(part.accuracy()));
            let change = vitals.first_memory.and_then(|first| memory.change(part, &first));
            let share = show::ratio(bytes, memory.rss_bytes());
            Some(PartRow {
                key: part.key(),
                name: show::part(part, &memory),
                size: format!("{mark}{}", show::bytes(bytes as f64)),
                share,
                share_text: format!("{mark}{}", show::percent(share)),
                change: change
                    .filter(|&by| by != 0.0)
                    .map(|by| show::change(part, by))
                    .unwrap_or_default(),
            })
        });
        let advice = self.catalog.fragmentation_advice(&process.runtimes);
        let fragmentation = show::fragmentation(&memory)
            .map(|sentence| format!("{sentence} {}", show::against_fragmentation(advice)));
        let swapped = (memory.swapped_bytes > 0)
            .then(|| format!("Another {} is in swap.", show::bytes(memory.swapped_bytes as f64)));
        Some(Account {
            title: format!("pid {}: RSS {}", process.pid, show::bytes(memory.rss_bytes() as f64)),
            parts: parts.collect(),
            remarks: [show::growth(vitals), fragmentation, swapped].into_iter().flatten().collect(),
        })
    }

    /// The sites that have live bytes, the largest first.
    pub(super) fn keepers(&self) -> Vec<(SiteId, &'a SiteTotal, Accuracy)> {
        let totals = self.totals;
        let kept = totals.sites.iter().filter(|(_, total)| total.live_bytes > 0);
        let labelled =
            |(&site, total)| Some((site, total, totals.live_accuracy(self.catalog, site)?));
        let mut kept: Vec<(_, &SiteTotal, _)> = kept.filter_map(labelled).collect();
        kept.sort_unstable_by_key(|&(site, total, _)| (Reverse(total.live_bytes), site));
        kept
    }
}

/// Null where nothing was read.
pub fn to_json(vitals: &Vitals) -> Value {
    let Some(memory) = vitals.memory else { return Value::Null };
    let parts = memory.parts().map(|(part, bytes)| {
        let change = vitals.first_memory.and_then(|first| memory.change(part, &first));
        let change_bytes = change.map(|by| by as i64);
        let row =
            json!({"bytes": bytes, "change_bytes": change_bytes, "accuracy": part.accuracy()});
        (part.key().to_owned(), row)
    });
    let growing = vitals.first_memory.and_then(|first| memory.growing_part(&first));
    json!({
        "rss_bytes": memory.rss_bytes(),
        "swapped_bytes": memory.swapped_bytes,
        "parts": serde_json::Map::from_iter(parts),
        "grew_most": growing.map(|(part, _)| part.key()),
        "fragmented": memory.is_fragmented(),
    })
}
