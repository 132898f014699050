//! What the leader shows of its work. It is written with each renewal of the Lease, so it costs no extra write.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    action_kind::ActionKind,
    handover::Handover,
    limits::storm::Storm,
    overrides::Pause,
    refusal::{Outcome, RefusalReason},
};
use crate::{
    api::{keys, stored::Stored},
    settings::NotifyLevel,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Summary {
    pub dry_run: bool,
    pub storm: Option<Storm>,
    /// The next leader counts these toward its own rate.
    pub actions_in_last_minute: u16,
    /// Those that need a person come first.
    pub waiting: Vec<SummaryEntry>,
    /// How many more are waiting than are listed.
    pub more_waiting: usize,
    /// The latest actions, oldest first.
    pub done: Vec<SummaryEntry>,
    pub warnings: Vec<String>,
    /// The pause that the leader is observing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim_storm: Option<Storm>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planned_work: Option<PlannedWorkDuties>,
    /// By node: the severity of the trouble that a person was told of, and has yet to hear the end of.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub troubles: BTreeMap<String, NotifyLevel>,
    /// As of the last step, so that the next leader can tell a person when a wrong target has been mended.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub nodes_with_wrong_targets: BTreeSet<String>,
    #[serde(flatten)]
    pub handover: Handover,
}

/// So that a command can tell whether the leader will carry out its order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PlannedWorkDuties {
    pub maintenance: bool,
    pub reboots: bool,
    pub node_selector: String,
}

impl Stored for Summary {
    const KEY: &'static str = keys::LEADER;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SummaryEntry {
    pub node: String,
    pub reason: EntryReason,
    pub message: String,
    pub since: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due: Option<Due>,
}

/// The end of a wait, if nothing changes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Due {
    pub outcome: Outcome,
    /// By the API server's clock.
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum EntryReason {
    Refusal(RefusalReason),
    Action(ActionKind),
    /// From a newer release. It can still be shown.
    Unknown(String),
}

impl EntryReason {
    pub fn name(&self) -> &str {
        match self {
            Self::Refusal(reason) => reason.name(),
            Self::Action(kind) => kind.into(),
            Self::Unknown(name) => name,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_read_whole() {
        let stored = r#"{"v":1,"dryRun":false,"storm":{"unhealthy":5,"joined":10,"limit":2},"actionsInLastMinute":1,"waiting":[{"node":"n1","reason":"Storm","message":"m","since":"2026-01-01T00:00:00Z"}],"moreWaiting":4,"done":[{"node":"n2","reason":"NodeDeleted","message":"m","since":"2026-01-01T00:00:00Z"}],"warnings":["w"]}"#;
        assert_eq!(Summary::decode(stored).value().unwrap().encode(), stored);
    }

    #[test]
    fn a_reason_is_typed_if_it_is_known_and_kept_if_not() {
        for (name, reason) in [
            ("Storm", EntryReason::Refusal(RefusalReason::Storm)),
            ("NodeDeleted", EntryReason::Action(ActionKind::NodeDeleted)),
            ("Novel", EntryReason::Unknown("Novel".to_owned())),
        ] {
            assert_eq!(serde_json::from_value::<EntryReason>(name.into()).unwrap(), reason);
            assert_eq!(reason.name(), name);
        }
    }
}
