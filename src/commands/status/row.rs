//! What one Node says of its gates and of the leader's work on it.

use std::iter;

use jiff::Timestamp;
use serde::Serialize;

use super::{
    events::EventRow,
    gate_row::{GateRow, GateSummary},
};
use crate::{
    api::{
        DaemonSet, Node,
        cause::Cause,
        drain::{DrainRecord, Phase},
        stored::{Found, Stored},
    },
    commands::stranded::Barriers,
    gate::{manual::ManualOpenings, node_annotations::Records, record_format::Blocker},
    peer::leader::{
        nodes::record::{InstanceOff, Proof},
        summary::SummaryEntry,
        view::{Health, Projection, Scope, ServiceState},
    },
    settings::DEFAULT_GATE,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub ready: bool,
    pub cordoned: bool,
    #[serde(flatten)]
    pub planned: WorkFlags,
    /// What it is cordoned for, if a drain has begun.
    pub drain: Option<Cause>,
    #[serde(flatten)]
    pub default_gate: GateRow,
    /// The named ones.
    pub gates: Vec<GateRow>,
    pub out_of_service: Option<OutOfService>,
    /// The finalizers of a Node that has been deleted.
    pub kept_by: Vec<String>,
    pub waiting: Vec<SummaryEntry>,
    pub last_action: Option<SummaryEntry>,
    /// For a node that was asked for by name.
    #[serde(flatten)]
    pub detail: Option<Detail>,
    #[serde(skip)]
    drain_stage: Option<Work>,
    #[serde(skip)]
    pub uid: String,
    #[serde(skip)]
    pub boot: String,
    #[serde(skip)]
    pub expects_agent_pod: bool,
    #[serde(skip)]
    pub barriers: Barriers,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OutOfService {
    pub by_node_warden: bool,
    pub since: Option<Timestamp>,
    pub proof: Option<Proof>,
    pub confirmed_by: Option<String>,
    pub instance: Option<InstanceOff>,
    /// It was seen to be switched on, and its kubelet is not back yet.
    #[serde(skip)]
    pub is_booting: bool,
}

/// How far a drain or planned work has come on a node.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Work {
    Draining,
    Drained,
    #[strum(to_string = "in maintenance")]
    InMaintenance,
    Rebooting,
    #[strum(to_string = "waiting for maintenance")]
    WaitingForMaintenance,
    #[strum(to_string = "waiting for a reboot")]
    WaitingForReboot,
}

impl Work {
    fn of(record: &DrainRecord) -> Option<Self> {
        match record.phase {
            _ if record.grant.is_some() => Some(Self::Rebooting),
            Phase::Drained if record.cause.is_maintenance() => Some(Self::InMaintenance),
            Phase::Drained => Some(Self::Drained),
            phase => phase.is_cordoned().then_some(Self::Draining),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkFlags {
    pub skipped: bool,
    pub in_maintenance: bool,
    pub needs_reboot: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Detail {
    pub events: Vec<EventRow>,
    /// Those whose volumes are pinned to it, if it is out of service.
    #[serde(rename = "strandedClaims")]
    pub stranded_claims: Vec<String>,
    pub advice: Vec<String>,
}

impl Row {
    pub fn of(node: &Node, default_taint: &str, agent_sets: &[DaemonSet]) -> Self {
        let records = Records::of(node);
        let openings = ManualOpenings::of(node);
        let row = |name: Option<&str>, found, usual_taint| GateRow {
            held_open: openings.gates.get(name.unwrap_or(DEFAULT_GATE)).cloned(),
            ..GateRow::of(node, name, &found, usual_taint)
        };
        let default_gate = row(None, records.default.clone(), default_taint);
        let mut gates: Vec<_> =
            records.named().map(|(name, _)| row(Some(name), records.get(name), "")).collect();
        if records.are_named_unreadable() {
            gates.extend(records.taints.iter().map(|key| row(Some("?"), Found::Unreadable, key)));
        }
        let all = || iter::once(&default_gate).chain(&gates);
        let barriers = Barriers::of(node, |key| all().any(|gate| gate.taint.as_deref() == Some(key)));
        let needs_an_agent = all().any(|gate| gate.summary <= GateSummary::Closed);

        let view = Projection::default().view(node);
        let drain = DrainRecord::read(&node.metadata).filter(|record| record.uid == node.metadata.uid);
        let by_node_warden = view.service == ServiceState::OutByUs;
        let tainted = view.record.value().and_then(|record| record.taint.as_ref()).filter(|_| by_node_warden);
        Self {
            name: node.metadata.name.clone(),
            ready: view.health == Health::Ready,
            cordoned: view.cordoned,
            planned: WorkFlags {
                skipped: view.scope == Scope::Skipped,
                in_maintenance: false,
                needs_reboot: view.needs_a_reboot(),
            },
            drain: drain
                .value()
                .filter(|record| record.phase.is_cordoned())
                .map(|record| record.cause.clone()),
            drain_stage: drain.value().and_then(Work::of),
            uid: node.metadata.uid.clone(),
            boot: node.status.node_info.boot_id.clone(),
            default_gate,
            gates,
            barriers,
            out_of_service: (view.service != ServiceState::In).then(|| OutOfService {
                by_node_warden,
                since: tainted.map(|tainted| tainted.at),
                proof: tainted.and_then(|tainted| tainted.proof),
                confirmed_by: tainted.and_then(|tainted| tainted.confirmed_by.clone()),
                instance: tainted.and_then(|tainted| tainted.instance),
                is_booting: view.record.value().is_some_and(|record| record.booting.is_some()),
            }),
            kept_by: if view.is_deleting() { node.metadata.finalizers.clone() } else { Vec::new() },
            waiting: Vec::new(),
            last_action: None,
            detail: None,
            expects_agent_pod: needs_an_agent && agent_sets.iter().any(|set| set.selects(node)),
        }
    }

    pub fn work(&self) -> Option<Work> {
        self.drain_stage
            .or(self.planned.in_maintenance.then_some(Work::WaitingForMaintenance))
            .or(self.planned.needs_reboot.then_some(Work::WaitingForReboot))
    }

    /// When the first of its waits ends.
    pub fn next_due(&self) -> Option<Timestamp> {
        self.waiting.iter().filter_map(|entry| Some(entry.due?.at)).min()
    }

    /// The default gate comes first.
    pub fn all_gates(&self) -> impl Iterator<Item = &GateRow> {
        iter::once(&self.default_gate).chain(&self.gates)
    }

    pub fn all_gates_mut(&mut self) -> impl Iterator<Item = &mut GateRow> {
        iter::once(&mut self.default_gate).chain(&mut self.gates)
    }

    pub fn blockers(&self) -> impl Iterator<Item = &Blocker> {
        self.all_gates().flat_map(|gate| &gate.blockers)
    }

    /// The state of its worst gate.
    pub fn summary(&self) -> GateSummary {
        self.gates.iter().map(|gate| gate.summary).fold(self.default_gate.summary, Ord::min)
    }

    /// Lower is worse.
    pub fn trouble(&self) -> impl Ord + use<> {
        let needs_a_person = self.summary() < GateSummary::Closed
            || self.out_of_service.is_some()
            || !self.waiting.is_empty()
            || !self.kept_by.is_empty()
            || self.blockers().any(|blocker| blocker.reason.is_fault());
        (!needs_a_person, self.summary().min(GateSummary::Open), self.ready, self.blockers().next().is_none())
    }

    /// What nodes that share a row have in common. Times and the names of pods may differ.
    pub fn state(&self) -> impl PartialEq {
        let gate = |gate: &'_ GateRow| {
            let blockers: Vec<_> =
                gate.blockers.iter().map(|blocker| (blocker.requirement.clone(), blocker.reason)).collect();
            (gate.name.clone(), gate.summary, blockers, gate.remark())
        };
        let last_action = self.last_action.as_ref().filter(|_| self.out_of_service.is_none());
        let reasons: Vec<_> = self.waiting.iter().chain(last_action).map(|entry| &entry.reason).collect();
        let out = self.out_of_service.clone().map(|out| OutOfService { since: None, ..out });
        (
            self.ready,
            self.cordoned,
            self.planned,
            &self.drain,
            out,
            reasons,
            self.all_gates().map(gate).collect::<Vec<_>>(),
        )
    }

    /// As kubectl puts it.
    pub fn status(&self) -> String {
        let ready = if self.ready { "Ready" } else { "NotReady" };
        format!("{ready}{}", if self.cordoned { ",SchedulingDisabled" } else { "" })
    }
}
