//! Counters whose series come and go.
//!
//! To Prometheus a series that is born with a value has not increased, and a storm that fits
//! between two scrapes would be lost. So a new series stays at 0 until it has been scraped.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::{counter, family::Family};
use rustc_hash::FxHashMap;

pub type Labels = Vec<(&'static str, String)>;
pub type Counter = counter::Counter<f64, AtomicU64>;

pub struct Counters {
    family: Family<Labels, Counter>,
    held_back: FxHashMap<Labels, f64>,
}

impl Counters {
    pub fn new(family: Family<Labels, Counter>) -> Self {
        Self { family, held_back: FxHashMap::default() }
    }

    pub fn add(&mut self, labels: &Labels, amount: f64) {
        if self.held_back.contains_key(labels) || self.family.get(labels).is_none() {
            _ = self.family.get_or_create(labels);
            *self.held_back.entry(labels.clone()).or_default() += amount;
        } else {
            self.family.get_or_create(labels).inc_by(amount);
        }
    }

    pub fn remove(&mut self, labels: &Labels) {
        self.family.remove(labels);
        self.held_back.remove(labels);
    }

    pub fn release(&mut self) {
        for (labels, amount) in self.held_back.drain() {
            self.family.get_or_create(&labels).inc_by(amount);
        }
    }
}
