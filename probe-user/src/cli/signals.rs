//! What signals mean to a capture that has no screen.

use std::{
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
};

use anyhow::{Context, Result};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGXFSZ},
    iterator::{Handle, Signals},
    low_level::emulate_default_handler,
};

use crate::{
    feed::{Control, Feed},
    stdio,
};

/// Make it before attaching: signals are then held until there is a capture to stop cleanly.
pub struct SignalHandler {
    signals: Handle,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
struct State {
    control: Option<Arc<dyn Control>>,
    was_told_to_stop: bool,
    is_over: bool,
}

impl SignalHandler {
    /// Leaves out the signals that we inherited as ignored, as under nohup: a launched command
    /// must inherit that too.
    pub fn new() -> Result<Self> {
        let ignored = procfs::process::Process::myself()?.status()?.sigign;
        let handled = [SIGINT, SIGTERM, SIGHUP, SIGTSTP, SIGXFSZ].into_iter();
        let mut signals =
            Signals::new(handled.filter(|signal| ignored & (1 << (signal - 1)) == 0))?;
        let handler = Self { signals: signals.handle(), shared: Arc::default() };
        let shared = handler.shared.clone();
        thread::spawn(move || {
            // With SIGXFSZ a write fails too, and that says why.
            for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
                if signal != SIGTSTP {
                    stdio::stop_waiting();
                }
                let (state, directed) = &*shared;
                let state =
                    state.lock().and_then(|it| directed.wait_while(it, |it| it.control.is_none()));
                state.unwrap_or_else(PoisonError::into_inner).handle(signal);
            }
        });
        Ok(handler)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.shared.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// From now on signals stop or suspend this capture.
    pub fn direct_to(&self, feed: &Feed) -> Result<Arc<dyn Control>> {
        let control = feed.control.clone().context("a live capture has a control")?;
        // A script's background job starts with SIGINT ignored, and is still ended by `kill -INT`.
        self.signals.add_signal(SIGINT)?;
        let mut state = self.state();
        if state.was_told_to_stop {
            control.stop();
        }
        state.control = Some(control.clone());
        self.shared.1.notify_one();
        Ok(control)
    }

    pub fn was_told_to_stop(&self) -> bool {
        self.state().was_told_to_stop
    }

    /// From now on signals have their usual effect, since a launched command may be slow to end.
    pub fn end(&self) {
        self.state().is_over = true;
    }
}

impl State {
    fn handle(&mut self, signal: i32) {
        match self.control.as_ref().filter(|_| !self.is_over) {
            None => _ = emulate_default_handler(signal),
            Some(control) if signal == SIGTSTP => control.suspend(),
            Some(control) => {
                self.was_told_to_stop = true;
                control.stop();
            }
        }
    }
}
