//! Which of a node's pods leave, and by when.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::workload::Workload;
use crate::{
    api::{
        Effect, Meta, Pod, PodState, Taint,
        cause::{Cause, Leaves},
        drain::DrainRecord,
    },
    peer::leader::volumes::claims::ClaimKey,
};

/// For the calls and the kubelet, on top of a pod's grace period.
const MARGIN: Duration = Duration::from_secs(5);
const USUAL_GRACE_SECONDS: i64 = 30;
/// The priority of `system-cluster-critical`. `system-node-critical` is higher.
const CRITICAL: i32 = 2_000_000_000;
const OWN_LABEL: (&str, &str) = ("app.kubernetes.io/name", "node-warden");
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
/// Karpenter's and the cluster autoscaler's.
const DO_NOT_DISRUPT: [(&str, &str); 2] =
    [("karpenter.sh/do-not-disrupt", "true"), ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")];
/// A drain's start is known only to the second, and the estimate of the API server's clock is up to one behind.
const START_KNOWN_TO: Duration = Duration::from_secs(2);
/// By then the cordon is written, and the scheduler has seen it.
const CORDON_TAKES: Duration = Duration::from_secs(30);

/// What one round of evictions is for.
#[derive(Clone, Debug, PartialEq)]
pub struct Orders {
    /// When the drain began, and when the machine is certain to stop. Both by the API server's clock.
    pub began: Timestamp,
    pub deadline: Option<Timestamp>,
    pub cause: Cause,
    pub takes: Takes,
    pub is_own_node: bool,
    /// The nodes that are about to stop or may have, though their pods still count as ready.
    pub going: BTreeSet<String>,
}

/// The pods that a round evicts. It deletes any pod whose last moment has come.
#[derive(Clone, Debug, PartialEq)]
pub enum Takes {
    Nothing,
    /// Those of these workloads, but for a last ready replica.
    Only(BTreeSet<Workload>),
    All,
}

impl Orders {
    /// For a look at the pods that are left.
    pub fn to_look(record: &DrainRecord) -> Self {
        Self {
            began: record.began(),
            deadline: None,
            cause: record.cause.clone(),
            takes: Takes::Nothing,
            is_own_node: false,
            going: BTreeSet::new(),
        }
    }

    pub fn leaves(&self) -> Leaves {
        self.cause.policy().leaves
    }

    /// It leaves a pod its grace period, or half the notice if that is less, so that budgets get the other half.
    fn last_moment(&self, grace: Duration) -> Option<Timestamp> {
        let deadline = self.deadline?;
        let notice = Duration::try_from(deadline.duration_since(self.began)).unwrap_or_default();
        Some(deadline.checked_sub(grace.min(notice / 2) + MARGIN).unwrap_or(Timestamp::MIN))
    }
}

/// Each waits until those before it are gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Ordinary,
    Critical,
    /// The leader's own pod, since the drain ends with it.
    Own,
}

/// Why an optional drain leaves a pod.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum LeaveReason {
    #[error("it has no controller")]
    NoController,
    #[error("it asks not to be disrupted")]
    DoNotDisrupt,
    #[error("its volume is pinned to the node")]
    PinnedVolume,
    #[error("it selects this node by name")]
    SelectsNode,
    #[error("its Job would lose its work")]
    Job,
    #[error("it came back in spite of the cordon")]
    CameBack,
    #[error("it matches a --blocking-pod-selector")]
    BlocksReboot,
    #[error("it is the last peer")]
    LastPeer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// It is to be evicted.
    Moves,
    Left(LeaveReason),
    /// Its controller put it here in spite of the cordon, and would put its successor here too.
    CameBack,
    Terminating,
    /// It is still there after its grace period.
    NeverStopped,
}

/// A budget treats each of these in its own way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    Pending,
    NotReady,
    Ready,
}

/// A pod that has yet to leave.
#[derive(Debug)]
pub struct Resident {
    /// With only its name, its UID and its labels.
    pub meta: Meta,
    pub workload: Option<Workload>,
    pub claims: Vec<ClaimKey>,
    /// Whether it can run only on this node. Its volumes are looked at only where that matters.
    pub is_pinned: bool,
    pub readiness: Readiness,
    pub standing: Standing,
    pub tier: Tier,
    /// When it must be told to stop, to be done before the deadline.
    pub last_moment: Option<Timestamp>,
}

impl Resident {
    /// `None` for a pod that no drain concerns. `own_pod` is this process's host name, which outside the node's
    /// network is its pod's name.
    pub fn of(pod: Pod, orders: &Orders, own_pod: &str, now: Timestamp) -> Option<Self> {
        let meta = &pod.metadata;
        if meta.is_per_node_pod() || pod.has_ended() {
            return None;
        }
        let is_own = meta.name == own_pod || meta.labels.get(OWN_LABEL.0) == Some(OWN_LABEL.1);
        let tier = match pod.spec.priority {
            _ if orders.is_own_node && is_own => Tier::Own,
            CRITICAL.. => Tier::Critical,
            _ => Tier::Ordinary,
        };
        let workload = Workload::of(meta);
        let spares = orders.leaves() >= Leaves::Irreplaceable;
        let is_pinned = pod.spec.names_one_node();
        let is_of_a_job = workload.as_ref().is_some_and(|workload| workload.kind == "Job");
        let has_come_back = workload.is_some() && has_ignored_the_cordon(&pod, orders.began);
        let standing = match meta.deletion_timestamp {
            // That time is the end of its grace period.
            Some(ends) if now.duration_since(ends).try_into().is_ok_and(|late: Duration| late >= MARGIN) => {
                Standing::NeverStopped
            }
            Some(_) => Standing::Terminating,
            None if spares && workload.is_none() => Standing::Left(LeaveReason::NoController),
            None if spares && asks_not_to_be_disrupted(meta) => Standing::Left(LeaveReason::DoNotDisrupt),
            None if orders.leaves() >= Leaves::Pinned && is_pinned => {
                Standing::Left(LeaveReason::SelectsNode)
            }
            None if orders.leaves() >= Leaves::Jobs && is_of_a_job => Standing::Left(LeaveReason::Job),
            // A leader drains its own node only if no other peer has taken over.
            None if orders.leaves() >= Leaves::LastPeer && tier == Tier::Own => {
                Standing::Left(LeaveReason::LastPeer)
            }
            // Planned work stops a machine only once nothing runs on it.
            None if has_come_back && spares && orders.cause.is_planned() => {
                Standing::Left(LeaveReason::CameBack)
            }
            None if has_come_back => Standing::CameBack,
            None => Standing::Moves,
        };
        let seconds = pod.spec.termination_grace_period_seconds.unwrap_or(USUAL_GRACE_SECONDS);
        let last_moment = orders.last_moment(Duration::from_secs(seconds.try_into().unwrap_or(0)));
        let readiness = match pod.state() {
            PodState::Ready(_) => Readiness::Ready,
            _ if pod.is_pending() => Readiness::Pending,
            _ => Readiness::NotReady,
        };
        let Meta { name, namespace, uid, labels, .. } = pod.metadata;
        let sources = pod.spec.volumes.into_iter().filter_map(|volume| volume.persistent_volume_claim);
        let key = |name| ClaimKey { namespace: namespace.clone().unwrap_or_default(), name };
        let claims = sources.map(|source| key(source.claim_name)).collect();
        let meta = Meta { name, namespace, uid, labels, ..Meta::default() };
        Some(Self { meta, workload, claims, is_pinned, readiness, standing, tier, last_moment })
    }

    /// Whether it has not been told to stop.
    pub fn is_running(&self) -> bool {
        !matches!(self.standing, Standing::Terminating | Standing::NeverStopped)
    }

    /// Whether the drain has done all that it can about it.
    pub fn lingers(&self) -> bool {
        matches!(self.standing, Standing::CameBack | Standing::NeverStopped)
    }

    /// Whether it matters that one of its claims is pinned to the node.
    pub fn matters_if_pinned(&self, orders: &Orders) -> bool {
        (orders.leaves() >= Leaves::Pinned || orders.cause.is_maintenance())
            && matches!(self.standing, Standing::Moves | Standing::CameBack)
    }

    pub fn pin(&mut self, orders: &Orders) {
        self.is_pinned = true;
        if orders.leaves() >= Leaves::Pinned {
            self.standing = Standing::Left(LeaveReason::PinnedVolume);
        }
    }
}

fn asks_not_to_be_disrupted(pod: &Meta) -> bool {
    let asks = |(key, value): &(&str, &str)| {
        pod.annotations.get(*key).is_some_and(|found| found.eq_ignore_ascii_case(value))
    };
    DO_NOT_DISRUPT.iter().any(asks)
}

/// A pod gets past a cordon if it tolerates that, or names its node.
fn has_ignored_the_cordon(pod: &Pod, began: Timestamp) -> bool {
    let tolerates = Taint::new(CORDON_TAINT, "", Effect::NoSchedule).is_tolerated_by(&pod.spec.tolerations);
    let cordoned_by = began.checked_add(if tolerates { START_KNOWN_TO } else { CORDON_TAKES });
    pod.metadata.creation_timestamp.zip(cordoned_by.ok()).is_some_and(|(created, by)| created > by)
}
