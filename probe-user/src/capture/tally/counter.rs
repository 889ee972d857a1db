//! One of a runtime's own running totals, and how much of it no row has yet.

/// Its slope is taken over at least this long, and is not trusted for longer than the second.
const SLOPE_SPAN_NS: u64 = 100_000_000;
const LONGEST_EXTRAPOLATION_NS: f64 = 1e9;

#[derive(Clone, Copy)]
struct Reading {
    at_ns: u64,
    value: f64,
}

#[derive(Default)]
pub struct Counter {
    latest: Option<Reading>,
    /// An earlier reading, from which the next slope is taken.
    anchor: Option<Reading>,
    per_ns: f64,
    /// The value up to which it has been given to rows.
    booked: f64,
}

impl Counter {
    pub fn read(&mut self, at_ns: u64, value: Option<u64>) {
        let Some(now) = value.map(|value| Reading { at_ns, value: value as f64 }) else { return };
        if self.latest.replace(now).is_none() {
            self.booked = now.value;
        }
        let anchor = self.anchor.get_or_insert(now);
        if at_ns >= anchor.at_ns + SLOPE_SPAN_NS {
            self.per_ns = (now.value - anchor.value).max(0.0) / (at_ns - anchor.at_ns) as f64;
            *anchor = now;
        }
    }

    pub fn count_from_zero(&mut self) {
        self.booked = 0.0;
    }

    pub fn was_read_since(&self, at_ns: u64) -> bool {
        self.latest.is_some_and(|latest| latest.at_ns >= at_ns)
    }

    /// A reading is never at a tick's very end, and a process takes its counters along when it ends.
    fn value_at(&self, at_ns: u64) -> Option<f64> {
        let latest = self.latest?;
        let ahead_ns = (at_ns as f64 - latest.at_ns as f64).min(LONGEST_EXTRAPOLATION_NS);
        Some(latest.value + self.per_ns * ahead_ns)
    }

    /// `None` if the runtime has no such counter.
    pub fn unbooked(&self, at_ns: u64) -> Option<f64> {
        Some((self.value_at(at_ns)? - self.booked).max(0.0))
    }

    /// Whether a fresh reading agrees with the rows, to the last whole one.
    pub fn is_all_booked(&self, at_ns: u64) -> bool {
        self.was_read_since(at_ns)
            && self.value_at(at_ns).is_some_and(|value| (value - self.booked).abs() < 0.5)
    }

    pub fn book(&mut self, amount: f64) {
        self.booked += amount;
    }

    /// For when every event was seen, so that any difference is only one of timing.
    pub fn settle(&mut self, at_ns: u64) {
        self.booked = self.value_at(at_ns).unwrap_or(0.0);
    }
}
