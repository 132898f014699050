//! Whether each requirement is met on a node, and if not, why.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{node_annotations::Records, passing::passes, probes::ProbeError};
use crate::{
    api::{CsiNode, DaemonSet, Effect, Labels, Node, PodState, PodView, Taint},
    cluster::{ApiError, Freshness, Store},
    settings::{
        ConditionRule, DaemonSetRule, GateConfig, Gates, PodRule, Probe, Requirement, Requirements,
        gate_title,
    },
    util::text::clip,
};

/// How long after a boot the API server may still show the previous boot's pod statuses.
pub const OLD_STATUS_WINDOW: Duration = Duration::from_mins(5);
const NO_SUCH_POD: &str = "no such pod is on this node";

#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    pub name: String,
    pub outcome: CheckResult,
    pub pods: Option<AwaitedPods>,
}

/// The pods that a requirement waits for, so that `status` can say how to find them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AwaitedPods {
    pub namespace: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labels: Option<Labels>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub daemonset: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CheckResult {
    Met,
    /// It does not apply to this node.
    Excused(&'static str),
    /// The first read or probe has not finished.
    Pending,
    /// It cannot be read, which neither opens nor closes the gate.
    Unknown(String),
    Unmet(BlockerReason, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum BlockerReason {
    NoPod,
    PodNotReady,
    PodStuck,
    DaemonSetMissing,
    TaintNotTolerated,
    ConditionNotMet,
    CsiDriverMissing,
    ProbeFailed,
    LabelsNotMet,
    NoAlternativeMet,
    #[serde(other)]
    Unknown,
}

impl BlockerReason {
    /// Whether a person should look, as opposed to a stage that every boot goes through.
    pub fn is_fault(self) -> bool {
        matches!(self, Self::PodStuck | Self::DaemonSetMissing | Self::TaintNotTolerated)
    }
}

impl Check {
    pub fn new(name: String, outcome: CheckResult) -> Self {
        Self { name, outcome, pods: None }
    }

    pub fn is_met(&self) -> bool {
        matches!(self.outcome, CheckResult::Met | CheckResult::Excused(_))
    }

    pub fn reason(&self) -> Option<BlockerReason> {
        match self.outcome {
            CheckResult::Unmet(reason, _) => Some(reason),
            _ => None,
        }
    }
}

pub type DaemonSets = BTreeMap<DaemonSetRule, Result<Vec<DaemonSet>, ApiError>>;
pub type ProbeResults = BTreeMap<Probe, Result<(), ProbeError>>;

/// One gate on one node.
#[derive(Clone, Copy)]
pub struct GateOnNode<'a> {
    pub node: &'a Node,
    pub gate: &'a GateConfig,
    pub gates: &'a Gates,
    /// When this boot began, while that is within `OLD_STATUS_WINDOW`.
    pub recent_boot: Option<Timestamp>,
    /// The names of the requirements whose pods are known to have succeeded in this boot.
    pub succeeded: &'a BTreeSet<String>,
}

/// Everything that a gate's requirements are checked against.
pub struct GateEvidence<'a> {
    pub on: GateOnNode<'a>,
    pub pods: Option<&'a Store<PodView>>,
    pub csi_node: Option<&'a Store<CsiNode>>,
    pub daemonsets: &'a DaemonSets,
    pub probes: &'a ProbeResults,
}

impl GateEvidence<'_> {
    /// One check for each requirement, and for each DaemonSet that a selector finds.
    pub fn check(&self) -> Vec<Check> {
        self.check_all(&self.on.gate.requirements)
    }

    fn check_all(&self, requirements: &Requirements) -> Vec<Check> {
        let labels = &self.on.node.metadata.labels;
        let mut checks: Vec<Check> = Vec::new();
        for requirement in requirements.for_node(labels) {
            let only = |outcome| vec![Check::new(requirement.to_string(), outcome)];
            let of_pods = |rule: &PodRule, outcome| {
                let labels = Some(rule.labels.clone());
                let pods = AwaitedPods { namespace: rule.namespace.clone(), labels, daemonset: None };
                vec![Check { name: requirement.to_string(), outcome, pods: Some(pods) }]
            };
            let found = match requirement {
                Requirement::Pod(rule) => of_pods(rule, self.pod(rule)),
                Requirement::SucceededPod(rule) if self.on.succeeded.contains(&requirement.to_string()) => {
                    of_pods(rule, CheckResult::Met)
                }
                Requirement::SucceededPod(rule) => of_pods(rule, self.succeeded_pod(rule)),
                Requirement::NodeLabels(selector) if selector.matches(labels) => only(CheckResult::Met),
                Requirement::NodeLabels(_) => only(CheckResult::Unmet(
                    BlockerReason::LabelsNotMet,
                    "the Node does not match".to_owned(),
                )),
                Requirement::AnyOf(alternatives) => {
                    let checks = alternatives.iter().map(|alternative| self.check_all(alternative));
                    vec![any_of::judge(requirement.to_string(), checks.collect())]
                }
                Requirement::DaemonSet(rule) => self.daemonsets(rule).unwrap_or_else(only),
                Requirement::Condition(rule) => only(self.condition(rule)),
                Requirement::CsiDriver(name) => only(self.csi_driver(name)),
                Requirement::Probe(probe) => only(match self.probes.get(probe) {
                    None => CheckResult::Pending,
                    Some(Ok(())) => CheckResult::Met,
                    Some(Err(why)) => CheckResult::Unmet(BlockerReason::ProbeFailed, why.to_string()),
                }),
            };
            for check in found {
                match checks.iter_mut().find(|known| known.name == check.name) {
                    None => checks.push(check),
                    // Two probes can share a name, since it leaves out their secrets.
                    Some(known) if known.is_met() => *known = check,
                    Some(_) => {}
                }
            }
        }
        checks
    }

    fn pod(&self, rule: &PodRule) -> CheckResult {
        self.any_ready(|namespace, pod| rule.matches(namespace, &pod.labels), NO_SUCH_POD)
    }

    fn succeeded_pod(&self, rule: &PodRule) -> CheckResult {
        let pods = match live(self.pods) {
            Ok(pods) => pods,
            Err(outcome) => return outcome,
        };
        let mut unmet = (BlockerReason::NoPod, NO_SUCH_POD.to_owned());
        for (key, pod) in &pods.items {
            let Some((_, name)) =
                key.split_once('/').filter(|(namespace, _)| rule.matches(namespace, &pod.labels))
            else {
                continue;
            };
            let (reason, state) = match &pod.state {
                _ if has_succeeded_on(self.on.node, pod) => return CheckResult::Met,
                _ if pod.succeeded.is_some() => {
                    (BlockerReason::NoPod, "ran on an earlier Node of this name".to_owned())
                }
                PodState::Ended => (BlockerReason::PodStuck, "has failed".to_owned()),
                PodState::Stuck(reason) => (BlockerReason::PodStuck, format!("is in {reason}")),
                _ => (BlockerReason::PodNotReady, "has not finished".to_owned()),
            };
            if !unmet.0.is_fault() {
                unmet = (reason, format!("pod {name} {state}"));
            }
        }
        CheckResult::Unmet(unmet.0, unmet.1)
    }

    fn any_ready(&self, matches: impl Fn(&str, &PodView) -> bool, if_none: &str) -> CheckResult {
        let pods = match live(self.pods) {
            Ok(pods) => pods,
            Err(outcome) => return outcome,
        };
        // The API rounds a container's start down to the second.
        let is_old = |started: Timestamp| {
            self.on
                .recent_boot
                .is_some_and(|boot| boot.duration_since(started) > SignedDuration::from_secs(1))
        };
        let mut unmet = (BlockerReason::NoPod, if_none.to_owned());
        for (key, pod) in &pods.items {
            let Some((_, name)) = key.split_once('/').filter(|(namespace, _)| matches(namespace, pod)) else {
                continue;
            };
            let (reason, state) = match &pod.state {
                PodState::Ready(started) if !started.is_some_and(is_old) => return CheckResult::Met,
                PodState::Ready(_) => {
                    (BlockerReason::PodNotReady, "has not started since the reboot".to_owned())
                }
                PodState::Stuck(reason) => (BlockerReason::PodStuck, format!("is in {reason}")),
                PodState::NotReady => (BlockerReason::PodNotReady, "is not ready".to_owned()),
                PodState::NotStarted => (BlockerReason::PodNotReady, "has not started".to_owned()),
                PodState::Terminating => (BlockerReason::PodNotReady, "is terminating".to_owned()),
                PodState::Ended => (BlockerReason::PodNotReady, "has ended".to_owned()),
            };
            if !unmet.0.is_fault() {
                unmet = (reason, format!("pod {name} {state}"));
            }
        }
        CheckResult::Unmet(unmet.0, unmet.1)
    }

    /// The error is the outcome of the rule as a whole.
    fn daemonsets(&self, rule: &DaemonSetRule) -> Result<Vec<Check>, CheckResult> {
        let found = self.daemonsets.get(rule).ok_or(CheckResult::Pending)?;
        let found = found.as_ref().map_err(|error| CheckResult::Unknown(error.to_string()))?;
        let checks: Vec<_> = (found.iter().filter(|set| !set.metadata.is_deleting()))
            .map(|set| Check {
                name: format!("daemonset {}", set.metadata.key()),
                outcome: self.daemonset(set),
                pods: set.metadata.namespace.clone().map(|namespace| AwaitedPods {
                    namespace,
                    labels: None,
                    daemonset: Some(set.metadata.name.clone()),
                }),
            })
            .collect();
        match rule {
            _ if !checks.is_empty() => Ok(checks),
            DaemonSetRule::Named { .. } => Err(CheckResult::Unmet(
                BlockerReason::DaemonSetMissing,
                "the DaemonSet does not exist".to_owned(),
            )),
            DaemonSetRule::Selected { .. } => Err(CheckResult::Excused("no DaemonSet matches")),
        }
    }

    fn daemonset(&self, set: &DaemonSet) -> CheckResult {
        let key = &self.on.gate.taint;
        let owns = |_: &str, pod: &PodView| pod.daemonset.as_deref() == Some(&set.metadata.uid);
        // NoSchedule keeps a new pod away, but does not evict one that is already here.
        let has_pod = self.pods.is_some_and(|pods| pods.items.values().any(|pod| owns("", pod)));
        let repels = |taint: &Taint| {
            (taint.effect == Effect::NoExecute || taint.effect == Effect::NoSchedule && !has_pod)
                && !passes(&taint.key, self.on.node, self.on.gates)
                && !taint.is_tolerated_by(set.tolerations())
        };
        let excused = CheckResult::Excused("it would not run on this node");
        if !set.selects(self.on.node) {
            return excused;
        }
        if self.on.node.spec.taints.iter().any(repels) {
            return live(self.pods).map_or_else(|unknown| unknown, |_| excused);
        }
        match self.any_ready(owns, "it has no pod on this node") {
            CheckResult::Unmet(..) if !gate_taint(self.on.node, key).is_tolerated_by(set.tolerations()) => {
                CheckResult::Unmet(
                    BlockerReason::TaintNotTolerated,
                    format!(
                        "it does not tolerate the gate's taint, so it can never start here; add the toleration \
                     {}",
                        toleration(key)
                    ),
                )
            }
            CheckResult::Unmet(BlockerReason::NoPod, why) => {
                let mut untolerated =
                    self.on.node.spec.taints.iter().filter(|taint| !taint.is_tolerated_by(set.tolerations()));
                let behind = untolerated.find_map(|taint| self.on.gates.with_taint(&taint.key));
                let behind = behind
                    .map(|gate| format!(", and does not tolerate the taint of {}", gate_title(&gate.name)));
                CheckResult::Unmet(BlockerReason::NoPod, why + &behind.unwrap_or_default())
            }
            outcome => outcome,
        }
    }

    fn condition(&self, rule: &ConditionRule) -> CheckResult {
        let why = match self.on.node.condition(&rule.kind) {
            Some(found) if found.status == rule.status => return CheckResult::Met,
            Some(found) if found.reason.is_empty() => format!("it is {:?}", found.status),
            Some(found) => format!("it is {:?} ({})", found.status, clip(&found.reason, 64)),
            None if rule.is_met_if_absent => return CheckResult::Met,
            None => "the Node has no such condition".to_owned(),
        };
        CheckResult::Unmet(BlockerReason::ConditionNotMet, why)
    }

    fn csi_driver(&self, name: &str) -> CheckResult {
        // A CSINode can outlive its Node, and then describes the previous machine of this name.
        let is_ours = |csi: &&CsiNode| {
            csi.metadata.owner_uid("Node").is_none_or(|uid| uid == self.on.node.metadata.uid)
        };
        let why = match live(self.csi_node).map(|store| store.only().filter(is_ours)) {
            Err(outcome) => return outcome,
            Ok(Some(csi)) if csi.has_driver(name) => return CheckResult::Met,
            Ok(Some(_)) => "it is not registered in the CSINode",
            Ok(None) => "this node has no CSINode yet",
        };
        CheckResult::Unmet(BlockerReason::CsiDriverMissing, why.to_owned())
    }
}

/// A pod from before the Node was registered ran on an earlier machine of this name.
pub fn has_succeeded_on(node: &Node, pod: &PodView) -> bool {
    pod.succeeded.is_some() && pod.succeeded >= node.metadata.creation_timestamp
}

/// The toleration of a gate's taint, as a person would write it. It leaves out `effect`, since a registered
/// `NoExecute` later becomes `NoSchedule`.
pub fn toleration(key: &str) -> String {
    format!("{{key: {key}, operator: Exists}}")
}

/// The taint that a required pod must tolerate: the one that the Node has, or else the one that it would get.
pub fn gate_taint(node: &Node, key: &str) -> Taint {
    let present = node.taint(key).filter(|taint| taint.effect != Effect::PreferNoSchedule).cloned();
    let recorded = || Records::of(node).with_taint(key).map(|record| record.closed_taint(node));
    present.or_else(recorded).unwrap_or_else(|| Taint::new(key, "", Effect::NoSchedule))
}

fn live<V>(store: Option<&Store<V>>) -> Result<&Store<V>, CheckResult> {
    let store = store.ok_or(CheckResult::Pending)?;
    match &store.freshness {
        Freshness::Live => Ok(store),
        Freshness::Loading => Err(CheckResult::Pending),
        Freshness::Lost(why) => Err(CheckResult::Unknown(why.clone())),
    }
}

mod any_of;
#[cfg(test)]
mod tests;
