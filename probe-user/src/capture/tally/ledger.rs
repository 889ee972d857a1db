//! A runtime's own count of allocated bytes, against the bytes that we have put down to a site.

use super::pool::Weighed;

const RATE_SPAN_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Ledger {
    counter: Option<u64>,
    /// Negative when we are ahead, as the counter is read at other moments than events are.
    unexplained: i128,
    /// The times and values of a recent reading, and of one some way before it.
    marks: Option<[(u64, u64); 2]>,
    /// What the counter must have been when the process ended, and took it along.
    last_value: Option<u64>,
    /// Some of the samples that last had a share, for what is still owed when the process ends.
    pub heirs: Vec<Weighed>,
}

impl Ledger {
    pub fn explain(&mut self, heap_bytes: u64) {
        self.unexplained -= i128::from(heap_bytes);
    }

    /// The bytes that no site has been given yet; `None` until there are two readings.
    pub fn read(&mut self, counter: Option<u64>) -> Option<u64> {
        let now = counter.or(self.last_value)?;
        // It can fall a little: a collection takes back free lists that were handed out unused.
        match self.counter.replace(now) {
            Some(before) => self.unexplained += i128::from(now) - i128::from(before),
            None => return self.restart(counter),
        }
        Some(self.owed_bytes())
    }

    /// A reading that also tells how fast the counter grows.
    pub fn read_at(&mut self, counter: Option<u64>, at_ns: u64) {
        let Some(now) = counter.map(|counter| (at_ns, counter)) else { return };
        self.read(counter);
        let [older, newer] = self.marks.unwrap_or([now; 2]);
        self.marks = Some([if at_ns > older.0 + RATE_SPAN_NS { newer } else { older }, now]);
    }

    /// Lets the counter run on at its recent rate, for when it can't be read any more. A window
    /// alone could be wrong by far more, as one that falls between two collections is.
    pub fn run_on(&mut self, until_ns: u64) {
        self.last_value = self.marks.zip(self.counter).map(|([older, newer], last_read)| {
            let rate = newer.1.saturating_sub(older.1) as f64
                / newer.0.saturating_sub(older.0).max(1) as f64;
            let unread_ns = until_ns.saturating_sub(newer.0).min(RATE_SPAN_NS);
            last_read.max(newer.1.saturating_add((rate * unread_ns as f64) as u64))
        });
    }

    /// What `read` gave, as of the last reading.
    pub fn owed_bytes(&self) -> u64 {
        self.unexplained.clamp(0, u64::MAX.into()) as u64
    }

    /// For when every call was seen, or a stretch can't be accounted for.
    pub fn restart(&mut self, counter: Option<u64>) -> Option<u64> {
        (self.counter, self.unexplained) = (counter, 0);
        None
    }
}
