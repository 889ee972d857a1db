//! Wakes this process if someone stops it, since that would leave a window open or a command held.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use nix::{
    sys::{
        signal::{SigEvent, SigevNotify, Signal},
        timer::{Expiration, Timer, TimerSetTimeFlags},
    },
    time::ClockId,
};

/// How long after it is due each timer goes off. A stop discards a SIGCONT that is waiting for a
/// slow system call to end, and the kernel then never repeats that timer. So later ones back it up.
const GRACES: [Duration; 3] =
    [Duration::from_millis(5), Duration::from_millis(101), Duration::from_millis(2003)];

/// Timers that send SIGCONT, which the kernel delivers even to a stopped process.
pub struct Alarm(Vec<Timer>);

impl Alarm {
    pub fn new() -> Result<Self> {
        // The kernel does not repeat a timer whose signal is ignored.
        signal_hook::flag::register(libc::SIGCONT, Arc::default())?;
        let notify = SigevNotify::SigevSignal { signal: Signal::SIGCONT, si_value: 0 };
        let timer = |_| Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(notify));
        Ok(Self(GRACES.iter().map(timer).collect::<Result<_, _>>()?))
    }

    pub fn every(period: Duration) -> Result<Self> {
        let mut alarm = Self::new()?;
        for (timer, grace) in alarm.0.iter_mut().zip(GRACES) {
            timer.set(Expiration::Interval((period + grace).into()), TimerSetTimeFlags::empty())?;
        }
        Ok(alarm)
    }

    /// It goes off only if it has not been set again soon after this sleep.
    pub fn set(&mut self, sleep: Duration) -> Result<()> {
        for (timer, grace) in self.0.iter_mut().zip(GRACES) {
            let expiration = Expiration::IntervalDelayed((sleep + grace).into(), grace.into());
            timer.set(expiration, TimerSetTimeFlags::empty())?;
        }
        Ok(())
    }
}
