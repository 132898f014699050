//! Carries out one round of a drain.

use std::{collections::BTreeSet, sync::Mutex, time::Duration};

use futures_util::{
    StreamExt,
    future::{join, join_all},
    stream,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{budget_lane::Lane, executor::Executor, replicas};
use crate::{
    peer::leader::{
        drain::{
            pods::{Orders, Resident, Takes},
            round::Round,
            workload::ReplicaCounts,
        },
        error::OperationError,
        operation::Subject,
        permit::Permit,
    },
    util::{sync::lock, wait::until},
};

/// For one node. All nodes together have the queue's limits.
const AT_ONCE: usize = 16;
const CHECK_PERIOD: Duration = Duration::from_millis(500);
/// An optional drain evicts no pod on an older count of its replicas.
const REPLICAS_VALID_FOR: Duration = Duration::from_secs(5);
/// How often the replicas are counted again while an optional eviction has no answer.
const RECOUNT_PERIOD: Duration = Duration::from_secs(2);

enum Outcome {
    Evicted,
    Deleted,
    Protected,
}

struct RunningRound<'a> {
    executor: &'a Executor,
    permit: &'a Permit,
    subject: &'a Subject,
    /// In an optional drain, no eviction starts after this.
    start_by: Option<Instant>,
    /// The pods whose first call has yet to end. The next round waits for them.
    unanswered: watch::Sender<BTreeSet<String>>,
    round: Mutex<Round>,
}

/// It is cut short when another pod's time is up or the Node changes, so that no slow call costs a pod its grace.
pub async fn run(
    executor: &Executor,
    permit: &Permit,
    subject: &Subject,
    orders: &Orders,
    pods: &[Resident],
    replicas: &ReplicaCounts,
) -> Round {
    let now = executor.context.client.now();
    let (round, choice) = Round::choose(pods, replicas, orders, now);
    let next_due =
        round.next_due.and_then(|due| Instant::now().checked_add(due.duration_since(now).try_into().ok()?));
    let start_by = (orders.takes != Takes::All).then(|| Instant::now() + REPLICAS_VALID_FOR);
    let chosen = choice.to_evict.iter().chain(&choice.to_delete);
    let unanswered = watch::Sender::new(chosen.map(|pod| pod.meta.key()).collect());
    let running = RunningRound { executor, permit, subject, start_by, unanswered, round: Mutex::new(round) };
    let deletions = side_by_side(choice.to_delete.iter().map(|pod| running.request_deletion(pod)).collect());
    tokio::select! {
        _ = join(deletions, running.evict_all(&choice.to_evict)) => {}
        () = until(next_due) => {}
        () = running.is_outdated() => {}
        () = running.has_lost_a_replica(&choice.to_evict, replicas), if running.is_optional() => {
            tracing::warn!(node = subject.name(), "giving up evictions that wait: a replica elsewhere may have failed");
        }
    }
    let mut round = std::mem::take(&mut *lock(&running.round));
    round.deleted.sort();
    round.protected.sort();
    round
}

async fn side_by_side(calls: Vec<impl Future<Output = ()>>) {
    stream::iter(calls).buffer_unordered(AT_ONCE).collect().await
}

impl RunningRound<'_> {
    fn is_optional(&self) -> bool {
        self.start_by.is_some()
    }

    async fn is_outdated(&self) {
        loop {
            sleep(CHECK_PERIOD).await;
            if self.executor.extend(self.permit, self.subject).await.is_err_and(|error| error.is_outdated()) {
                return;
            }
        }
    }

    /// An eviction that waits, as in a webhook, must not land once its workload has lost a replica on another node.
    async fn has_lost_a_replica(&self, pods: &[&Resident], before: &ReplicaCounts) {
        loop {
            sleep(RECOUNT_PERIOD).await;
            let waiting = pods.iter().filter(|pod| self.unanswered.borrow().contains(&pod.meta.key()));
            let workloads = waiting.filter_map(|pod| pod.workload.clone()).collect();
            let Ok(now) = Box::pin(replicas::count(&self.executor.context.client, workloads)).await else {
                return;
            };
            let has_lost = |(workload, now)| {
                before.get(workload).is_some_and(|before| before.has_lost_one(now, self.subject.name()))
            };
            if now.iter().any(has_lost) {
                return;
            }
        }
    }

    async fn evict_all(&self, pods: &[&Resident]) {
        if pods.is_empty() {
            return;
        }
        let queue = &self.executor.evictions;
        let (free, lanes) = queue.sort(&self.executor.context.client, pods).await;
        let free = side_by_side(free.iter().map(|pod| self.evict_without_a_budget(pod)).collect());
        let in_lanes =
            lanes.iter().flat_map(|(lane, pods)| pods.iter().map(|pod| self.evict_in_lane(lane, pod)));
        join(free, join_all(in_lanes.collect::<Vec<_>>())).await;
    }

    async fn evict_without_a_budget(&self, pod: &Resident) {
        let _turn = self.executor.evictions.without_a_budget.acquire().await;
        self.note(pod, self.request_eviction(pod).await);
    }

    /// Before a certain end, a budget is asked again while another pod's slow call holds up the next round.
    async fn evict_in_lane(&self, lane: &Lane, pod: &Resident) {
        loop {
            let outcome =
                lane.in_turn(&self.executor.evictions.overlaps, self.ask_the_budget(lane, pod)).await;
            let may_ask_again = matches!(outcome, Ok(Outcome::Protected)) && !self.is_optional();
            self.note(pod, outcome);
            if !may_ask_again || !self.is_held_up().await {
                return;
            }
        }
    }

    /// Waits a moment, and returns whether some pod still has no answer.
    async fn is_held_up(&self) -> bool {
        timeout(CHECK_PERIOD, self.unanswered.subscribe().wait_for(BTreeSet::is_empty)).await.is_err()
    }

    async fn ask_the_budget(&self, lane: &Lane, pod: &Resident) -> Result<Outcome, OperationError> {
        if lane.retry_at().is_some_and(|at| Instant::now() < at) {
            return Ok(Outcome::Protected);
        }
        let outcome = self.request_eviction(pod).await;
        lane.learn(matches!(outcome, Ok(Outcome::Protected)));
        outcome
    }

    async fn request_eviction(&self, pod: &Resident) -> Result<Outcome, OperationError> {
        let _turn = self.executor.evictions.evictions.acquire().await;
        if self.start_by.is_some_and(|by| by < Instant::now()) {
            return Err(OperationError::Outdated);
        }
        let permit = Box::pin(self.executor.extend(self.permit, self.subject)).await?;
        match Box::pin(self.executor.evict_pod(&permit, &pod.meta)).await {
            Ok(()) => Ok(Outcome::Evicted),
            Err(error) if error.is_disruption_budget() => Ok(Outcome::Protected),
            Err(error) => Err(error.into()),
        }
    }

    async fn request_deletion(&self, pod: &Resident) {
        let _turn = self.executor.evictions.deletions.acquire().await;
        let outcome = Box::pin(async {
            self.executor
                .stop_pod(&self.executor.extend(self.permit, self.subject).await?, &pod.meta)
                .await?;
            Ok(Outcome::Deleted)
        });
        self.note(pod, outcome.await);
    }

    fn note(&self, pod: &Resident, outcome: Result<Outcome, OperationError>) {
        let pod = pod.meta.key();
        self.unanswered.send_if_modified(|unanswered| unanswered.remove(&pod));
        let mut round = lock(&self.round);
        round.protected.retain(|other| *other != pod);
        match outcome {
            Ok(Outcome::Evicted) => {
                tracing::info!(node = self.subject.name(), pod, "evicted a pod");
                round.evicted.push(pod);
            }
            Ok(Outcome::Deleted) => round.deleted.push(pod),
            Ok(Outcome::Protected) => round.protected.push(pod),
            Err(error) if error.is_outdated() => {}
            Err(error) => drop(round.failure.get_or_insert_with(|| format!("pod {pod}: {error}"))),
        }
    }
}
