//! A gate's record: its memory across restarts, and its explanation to people.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    check::{AwaitedPods, BlockerReason, Check, CheckResult},
    late::ExcusedRecord,
};
use crate::{
    api::{
        Effect, Node, Taint, keys, names,
        stored::{Found, Stored},
    },
    util::text::clip,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GateRecord {
    pub state: GateState,
    pub since: Timestamp,
    #[serde(default)]
    pub blockers: Vec<Blocker>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<String>,
    /// The requirements that apply to this node now.
    #[serde(default)]
    pub requirements: Vec<String>,
    /// The requirements that have ever been met on this Node, in any boot.
    #[serde(default)]
    pub met: Vec<String>,
    #[serde(flatten)]
    pub opening: OpeningHistory,
    #[serde(flatten)]
    pub service: ServiceHistory,
    /// Absent unless the gate was closed during the node's start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub startup: Option<Startup>,
    /// The config document that is known to have existed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<String>,
    /// Whether the gate would be closed, but for a person who holds it open.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held_open: bool,
    /// The requirements whose pods have run to success, as seen in `boot`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub succeeded: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excused: Option<ExcusedRecord>,
    /// Set only for a named gate, so that a broken document does not let the launch go on without it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holds_launch: bool,
    pub taint: String,
    /// The value that the taint last had, such as the one that the node registered it with.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub taint_value: String,
    pub uid: String,
    /// The boot in which `state` was last decided.
    pub boot: String,
}

impl Stored for GateRecord {
    const KEY: &'static str = keys::GATE;
}

/// What is known of the gate's openings in the record's boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OpeningHistory {
    /// Whether the gate has been open in that boot.
    #[serde(default)]
    pub opened: bool,
    /// Whether an unreadable record was replaced in that boot, so that an earlier opening may be forgotten.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub doubted: bool,
}

/// Whether the node may have workloads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceHistory {
    /// Whether this Node may ever have been without the taint, in any boot, and so taken workloads.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub served: bool,
    /// Whether the node was already in service when the gate first decided in the record's boot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub found_in_service: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GateState {
    Open,
    Closed,
    /// Too little is known, and the taint is left as it is.
    Undecided,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blocker {
    pub requirement: String,
    pub reason: BlockerReason,
    /// Starts with the requirement's name.
    pub message: String,
    /// The message without that name. Like `pods`, it is absent from a record that an older agent wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods: Option<AwaitedPods>,
}

/// Timings from the start of a boot to the gate's first opening.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Startup {
    /// The later of the boot and the Node's registration.
    pub began: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub booted: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opened: Option<Timestamp>,
    /// Seconds from `began` until each requirement was first met.
    #[serde(default)]
    pub took: BTreeMap<String, f64>,
}

impl GateRecord {
    /// What the Node has while the gate is closed. `NoExecute` stays only until the node may have taken workloads.
    pub fn closed_taint(&self, node: &Node) -> Taint {
        let registered = node
            .spec
            .taints
            .iter()
            .find(|taint| taint.key == self.taint && taint.effect == Effect::NoExecute);
        let registered = registered.filter(|_| !self.service.served).cloned();
        // The API server would refuse a taint whose value someone had damaged in the record.
        let value = names::label_value(&self.taint_value).unwrap_or_default();
        registered.unwrap_or_else(|| Taint::new(&self.taint, &value, Effect::NoSchedule))
    }
}

impl Blocker {
    pub fn of(check: &Check) -> Option<Self> {
        let (reason, why) = match &check.outcome {
            CheckResult::Unmet(reason, why) => (*reason, why),
            CheckResult::Unknown(why) => (BlockerReason::Unknown, why),
            CheckResult::Met | CheckResult::Excused(_) | CheckResult::Pending => return None,
        };
        let why = clip(why, 500);
        let message = format!("{}: {why}", clip(&check.name, 300));
        Some(Self {
            requirement: check.name.clone(),
            reason,
            message,
            why: Some(why),
            pods: check.pods.clone(),
        })
    }
}

/// Blockers as one line.
pub struct Blockers<'a>(pub &'a [Blocker]);

impl fmt::Display for Blockers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let messages: Vec<_> = self.0.iter().map(|blocker| blocker.message.as_str()).collect();
        f.write_str(&messages.join("; "))
    }
}

impl GateRecord {
    /// The default gate's. A Node restored from a backup carries the annotations of the old one, which do not count.
    pub fn of(node: &Node) -> Found<Self> {
        Self::read(&node.metadata).filter(|record| record.uid == node.metadata.uid)
    }

    /// Whether a restarted agent would act differently on `other`.
    pub fn decides_like(&self, other: &Self) -> bool {
        (self.state, &self.boot, &self.config, &self.taint)
            == (other.state, &other.boot, &other.config, &other.taint)
            && self.service == other.service
            && (self.held_open, self.holds_launch) == (other.held_open, other.holds_launch)
            && (self.state != GateState::Open || self.met == other.met)
    }

    pub fn explains_like(&self, other: &Self) -> bool {
        (&self.blockers, &self.hold, &self.requirements)
            == (&other.blockers, &other.hold, &other.requirements)
    }
}
