//! Ticks as they arrive, from a live capture or a recording.

use std::sync::{Arc, mpsc::Receiver};

use anyhow::Result;

use crate::profile::{Header, Tick};

pub struct Feed {
    pub header: Header,
    /// Disconnects after the last tick. An error is the last item, and the ticks before it hold.
    pub ticks: Receiver<Result<Tick>>,
    /// `None` for a recording.
    pub control: Option<Arc<dyn Control>>,
}

/// What a front end may do to a live capture.
pub trait Control: Send + Sync {
    /// Ends the capture. One last tick follows.
    fn stop(&self);

    /// Its tables of stacks are half full. Once they are full, new stacks are all `(other)`.
    fn is_half_full(&self) -> bool;

    /// Removes every probe, stops gcprobe as Ctrl-Z does, and returns once it is continued.
    fn suspend(&self);
}
