//! Profiles that wait for their seconds. The one that would end last gives way to a newcomer, so
//! that no client keeps the others out by asking for long ones.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use tokio::{sync::oneshot, time::timeout};

use super::lock;

/// Far fewer than there may be connections, so that waiting profiles leave room for a scrape.
pub const MOST_WAITING: usize = 8;

/// When each ends. Dropping its sender turns it away.
#[derive(Default)]
pub struct Waiting(Mutex<Vec<(Instant, oneshot::Sender<()>)>>);

impl Waiting {
    /// Says whether it could wait to the end.
    pub async fn wait(&self, length: Duration) -> bool {
        let (place, turned_away) = oneshot::channel();
        {
            let mut places = lock(&self.0);
            places.retain(|(_, place)| !place.is_closed());
            places.push((Instant::now() + length, place));
            places.sort_by_key(|&(end, _)| end);
            places.truncate(MOST_WAITING);
        }
        timeout(length, turned_away).await.is_err()
    }
}
