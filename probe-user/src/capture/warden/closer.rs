//! Closes links, each on a thread of its own, since that can block long after its breakpoints
//! are gone.

use std::{collections::VecDeque, thread::JoinHandle};

use super::pace::Pace;
use crate::kernel::{self, Link};

pub struct OpenLink {
    pub link: Link,
    /// The CPU time that making it took. Closing it takes about the same.
    pub work_ns: u64,
}

#[derive(Default)]
pub struct Closer {
    pub pace: Pace,
    /// Of processes that have ended, so there is no hurry.
    pub leftovers: VecDeque<OpenLink>,
    threads: Vec<JoinHandle<()>>,
}

impl Closer {
    /// One that is not urgent waits for its turn, and is closed at ordinary priority.
    pub fn close(&mut self, OpenLink { link, work_ns }: OpenLink, is_urgent: bool) {
        if !is_urgent {
            self.pace.rest();
        }
        let close = move || {
            if !is_urgent {
                kernel::leave_real_time();
            }
            drop(link)
        };
        // If no thread can be had, the link is dropped here instead.
        self.threads.extend(std::thread::Builder::new().stack_size(64 << 10).spawn(close));
        self.threads.retain(|thread| !thread.is_finished());
        self.pace.book(work_ns);
    }

    /// Says whether there was one.
    pub fn close_a_leftover(&mut self) -> bool {
        self.leftovers.pop_front().map(|link| self.close(link, false)).is_some()
    }

    pub fn finish(&mut self) {
        while self.close_a_leftover() {}
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
