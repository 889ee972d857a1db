//! A runtime's own count of allocated bytes, against the bytes that we have put down to a site.

#[derive(Default)]
pub struct Ledger {
    counter: Option<u64>,
    /// Negative when we are ahead, as the counter is read at other moments than events are.
    unexplained: i128,
}

impl Ledger {
    pub fn explain(&mut self, heap_bytes: u64) {
        self.unexplained -= i128::from(heap_bytes);
    }

    /// The bytes that no site has been given yet; `None` until there are two readings.
    pub fn read(&mut self, counter: Option<u64>) -> Option<u64> {
        let now = counter?;
        // It can fall a little: a collection takes back free lists that were handed out unused.
        match self.counter.replace(now) {
            Some(before) => self.unexplained += i128::from(now) - i128::from(before),
            None => return self.restart(counter),
        }
        Some(self.unexplained.clamp(0, u64::MAX.into()) as u64)
    }

    /// For when every call was seen, or a stretch can't be accounted for.
    pub fn restart(&mut self, counter: Option<u64>) -> Option<u64> {
        *self = Self { counter, unexplained: 0 };
        None
    }
}
