//! What a pod is a replica of, and how many replicas are ready.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::Meta;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Workload {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

impl Workload {
    /// `None` for a pod with no controller. All the `ReplicaSet`s of one Deployment are one workload.
    pub fn of(pod: &Meta) -> Option<Self> {
        let owner = pod.owner_references.iter().find(|owner| owner.controller)?;
        let hash = pod.labels.get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
        let deployment = hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-'));
        let (kind, name) = deployment.map_or((&*owner.kind, &*owner.name), |name| ("Deployment", name));
        Some(Self {
            namespace: pod.namespace.clone().unwrap_or_default(),
            kind: kind.to_owned(),
            name: name.to_owned(),
        })
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replicas {
    /// Its pods that are ready and not terminating, each with its node.
    pub ready: BTreeMap<String, String>,
    /// How many of its pods have not ended.
    pub existing: usize,
    /// Its `spec.replicas`, if it is of a kind that the leader reads.
    pub specified: Option<usize>,
}

impl Replicas {
    pub fn wanted(&self) -> usize {
        self.specified.unwrap_or(self.existing)
    }

    /// Whether a replica that was ready on another node than `drained` is no longer ready.
    pub fn has_lost_one(&self, now: &Self, drained: &str) -> bool {
        self.ready.iter().any(|(pod, node)| node != drained && !now.ready.contains_key(pod))
    }

    pub fn is_short(&self) -> bool {
        self.ready.len() < self.wanted()
    }
}

pub type ReplicaCounts = BTreeMap<Workload, Replicas>;

/// A workload that an optional drain takes pods of, as the next leader learns of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TakenFrom {
    pub workload: Workload,
    /// The name and the UID of the Node that is drained.
    pub node: (Box<str>, Box<str>),
    /// How many replicas were ready before.
    pub ready: usize,
    /// When the drain came to it, or last took a pod. By the API server's clock.
    pub since: Timestamp,
}
