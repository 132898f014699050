//! The limits that all drains' calls share, and which budget's lane each pod is in.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use serde::Deserialize;
use tokio::sync::Semaphore;

use super::budget_lane::Lane;
use crate::{
    api::{LabelSelector, Meta, object},
    cluster::{ANY_VERSION, Client, ListParams},
    peer::leader::drain::pods::{Readiness, Resident},
    util::{recent::Recent, sync::lock},
};

const LISTS_AT_ONCE: usize = 16;
const EVICTIONS_AT_ONCE: usize = 64;
/// Less than all, so that a pod under a budget, which waits for its turn, never waits behind thousands of others.
const WITHOUT_A_BUDGET_AT_ONCE: usize = 48;
/// Of all budgets together, so that evictions which hang under some leave room for those under others.
const OVERLAPS_AT_ONCE: usize = 4;
const DELETIONS_AT_ONCE: usize = 32;
const BUDGETS_VALID_FOR: Duration = Duration::from_secs(10);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Budget {
    metadata: Meta,
    spec: BudgetSpec,
}
object!(Budget, "policy", "poddisruptionbudgets");

#[derive(Default, Deserialize)]
struct BudgetSpec {
    /// Without one, it covers no pod.
    selector: Option<LabelSelector>,
}

/// By namespace: each budget's UID and selector.
type Budgets = BTreeMap<Option<String>, Vec<(String, LabelSelector)>>;
/// The pods that the API server would answer alike: those of one readiness, under the budgets with these UIDs.
type LaneKey = (Vec<String>, Readiness);

pub struct EvictionQueue {
    pub lists: Semaphore,
    pub evictions: Semaphore,
    pub without_a_budget: Semaphore,
    pub overlaps: Semaphore,
    /// Evictions that hang must not hold these up.
    pub deletions: Semaphore,
    budgets: Recent<(), Budgets>,
    lanes: Mutex<BTreeMap<LaneKey, Arc<Lane>>>,
}

impl Default for EvictionQueue {
    fn default() -> Self {
        Self {
            lists: Semaphore::new(LISTS_AT_ONCE),
            evictions: Semaphore::new(EVICTIONS_AT_ONCE),
            without_a_budget: Semaphore::new(WITHOUT_A_BUDGET_AT_ONCE),
            overlaps: Semaphore::new(OVERLAPS_AT_ONCE),
            deletions: Semaphore::new(DELETIONS_AT_ONCE),
            budgets: Recent::new(BUDGETS_VALID_FOR),
            lanes: Mutex::default(),
        }
    }
}

impl EvictionQueue {
    /// Returns the pods that no budget covers, and those of each lane.
    pub async fn sort<'a>(
        &self,
        client: &Client,
        pods: &[&'a Resident],
    ) -> (Vec<&'a Resident>, Vec<(Arc<Lane>, Vec<&'a Resident>)>) {
        let budgets = self.budgets.share((), Box::pin(list_budgets(client))).await;
        let mut free = Vec::new();
        let mut by_lane = BTreeMap::<LaneKey, Vec<_>>::new();
        for pod in pods.iter().copied() {
            let of_namespace = budgets.get(&pod.meta.namespace).into_iter().flatten();
            let covering = of_namespace.filter(|(_, selector)| selector.matches(&pod.meta.labels));
            let uids: Vec<_> = covering.map(|(uid, _)| uid.clone()).collect();
            if uids.is_empty() {
                free.push(pod);
            } else {
                by_lane.entry((uids, pod.readiness)).or_default().push(pod);
            }
        }
        let mut lanes = lock(&self.lanes);
        (free, by_lane.into_iter().map(|(key, pods)| (lanes.entry(key).or_default().clone(), pods)).collect())
    }

    pub fn forget_old(&self) {
        self.budgets.forget_old();
        let is_recent = |lane: &Lane| lane.retry_at().is_some_and(|at| at.elapsed() < BUDGETS_VALID_FOR);
        lock(&self.lanes).retain(|_, lane| Arc::strong_count(lane) > 1 || is_recent(lane));
    }
}

/// The API server enforces the budgets, so without them a drain is only slower.
async fn list_budgets(client: &Client) -> Budgets {
    let mut budgets = Budgets::new();
    let keep = |Budget { metadata, spec }| {
        budgets
            .entry(metadata.namespace)
            .or_default()
            .extend(spec.selector.map(|selector| (metadata.uid, selector)));
    };
    if let Err(error) = client.list_since(&ListParams::default(), Some(ANY_VERSION), keep).await {
        tracing::warn!("{error}; evicting without an order under each budget");
    }
    budgets
}
