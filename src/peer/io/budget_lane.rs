//! The order of the evictions under one disruption budget.
//!
//! Each eviction writes the budget's status, so several at once only conflict. They take turns.

use std::{pin::pin, sync::Mutex, time::Duration};

use futures_util::future::Either;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use crate::util::{backoff::Backoff, sync::lock};

/// After a conflict with the disruption controller, the API server sleeps for 500 ms before it tries an eviction
/// again. The next one need not wait for that, or for a slow webhook.
const TURN: Duration = Duration::from_millis(100);
const SPENT: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(2));

#[derive(Default)]
pub struct Lane {
    turn: tokio::sync::Mutex<()>,
    /// Held by one unanswered eviction. Any other overlaps it.
    first: tokio::sync::Mutex<()>,
    refusals: Mutex<Refusals>,
}

#[derive(Default)]
struct Refusals {
    in_a_row: u32,
    retry_at: Option<Instant>,
}

impl Lane {
    /// Starts the eviction once the one before it has its answer, or has had its turn and `overlaps` has a permit.
    pub async fn in_turn<T>(&self, overlaps: &Semaphore, eviction: impl Future<Output = T>) -> T {
        let turn = self.turn.lock().await;
        let _room = tokio::select! {
            biased;
            first = self.first.lock() => Either::Left(first),
            overlap = overlaps.acquire() => Either::Right(overlap),
        };
        let mut eviction = pin!(eviction);
        let within_its_turn = timeout(TURN, &mut eviction).await;
        drop(turn);
        match within_its_turn {
            Ok(answer) => answer,
            Err(_) => eviction.await,
        }
    }

    /// When the budget may be asked again, if it refused the last eviction.
    pub fn retry_at(&self) -> Option<Instant> {
        lock(&self.refusals).retry_at
    }

    pub fn learn(&self, is_refused: bool) {
        let mut refusals = lock(&self.refusals);
        refusals.in_a_row = if is_refused { refusals.in_a_row.saturating_add(1) } else { 0 };
        refusals.retry_at = is_refused.then(|| Instant::now() + SPENT.delay_after(refusals.in_a_row));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn evictions_take_turns_and_only_a_few_slow_ones_overlap() {
        // In milliseconds.
        for (durations, expected_starts) in [
            (vec![10, 10, 10], vec![0, 10, 20]),
            (vec![500, 10, 10], vec![0, 100, 110]),
            (vec![30_000; 5], vec![0, 100, 200, 30_000, 30_100]),
        ] {
            let lane = Lane::default();
            let overlaps = Semaphore::new(2);
            let began = Instant::now();
            let evict = async |duration| {
                let start = began.elapsed().as_millis();
                sleep(Duration::from_millis(duration)).await;
                start
            };
            let starts =
                join_all(durations.iter().map(|duration| lane.in_turn(&overlaps, evict(*duration)))).await;
            assert_eq!(starts, expected_starts, "{durations:?}");
        }
    }
}
