//! A Pod as it is read, and the little of it that the agent keeps.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};

use super::{
    ConditionStatus, Labels, Meta, NodeTerms, Toleration, node::Condition, node_terms::Affinity, object,
};
use crate::util::text::clip;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta,
    pub spec: PodSpec,
    status: PodStatus,
}
object!(Pod, "", "pods");

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    node_selector: NodeSelector,
    #[serde(deserialize_with = "affinity_if_known")]
    affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub priority: i32,
    pub termination_grace_period_seconds: Option<i64>,
    pub volumes: Vec<PodVolume>,
}

impl PodSpec {
    /// Whether it names the only node on which it can run.
    pub fn names_one_node(&self) -> bool {
        self.node_selector.hostname.is_some()
            || self.affinity.required().is_some_and(NodeTerms::names_one_node)
    }
}

/// An operator that a later Kubernetes adds must not make the whole pod unreadable.
fn affinity_if_known<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Affinity, D::Error> {
    let affinity = serde_json::Value::deserialize(deserializer)?;
    Ok(Affinity::deserialize(affinity).unwrap_or_default())
}

#[derive(Debug, Default, Deserialize)]
struct NodeSelector {
    #[serde(rename = "kubernetes.io/hostname")]
    hostname: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodVolume {
    pub persistent_volume_claim: Option<ClaimSource>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClaimSource {
    pub claim_name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: ContainerState,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<StateDetail>,
    running: Option<StateDetail>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StateDetail {
    reason: String,
    started_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodView {
    pub labels: Labels,
    /// The UID of the DaemonSet that owns it.
    pub daemonset: Option<Box<str>>,
    pub state: PodState,
    /// When it came to its node, if it has run to success.
    pub succeeded: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodState {
    /// With the start of its oldest running container.
    Ready(Option<Timestamp>),
    /// A container waits for something that is not part of an ordinary start.
    Stuck(Box<str>),
    NotReady,
    NotStarted,
    Terminating,
    Ended,
}

impl From<Pod> for PodView {
    fn from(pod: Pod) -> Self {
        Self {
            state: pod.state(),
            succeeded: pod.has_succeeded().then(|| pod.placed_at()),
            daemonset: pod.metadata.owner_uid("DaemonSet").map(Box::from),
            labels: pod.metadata.labels,
        }
    }
}

impl Pod {
    /// Whether none of its containers will run again.
    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn is_pending(&self) -> bool {
        self.status.phase == "Pending"
    }

    /// A pod that is deleted while it runs also ends as Succeeded, if it stops cleanly.
    pub fn has_succeeded(&self) -> bool {
        self.status.phase == "Succeeded" && !self.metadata.is_deleting()
    }

    /// The later of its creation and its scheduling.
    fn placed_at(&self) -> Timestamp {
        let scheduled = self.status.conditions.iter().find(|condition| condition.r#type == "PodScheduled");
        let scheduled = scheduled.and_then(|condition| condition.last_transition_time.as_ref()?.parse().ok());
        scheduled.max(self.metadata.creation_timestamp).unwrap_or(Timestamp::MAX)
    }

    pub fn state(&self) -> PodState {
        let status = &self.status;
        let containers = || status.init_container_statuses.iter().chain(&status.container_statuses);
        let is_ready =
            |condition: &Condition| condition.r#type == "Ready" && condition.status == ConditionStatus::True;
        let mut waits = containers().filter_map(|container| container.state.waiting.as_ref());
        if self.metadata.is_deleting() {
            PodState::Terminating
        } else if self.has_ended() {
            PodState::Ended
        } else if status.conditions.iter().any(is_ready) {
            PodState::Ready(
                containers().filter_map(|container| container.state.running.as_ref()?.started_at).min(),
            )
        } else if let Some(wait) =
            waits.find(|wait| !matches!(&*wait.reason, "" | "ContainerCreating" | "PodInitializing"))
        {
            PodState::Stuck(clip(&wait.reason, 64).into())
        } else if containers().any(|container| container.state.running.is_some()) {
            PodState::NotReady
        } else {
            PodState::NotStarted
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_names_one_node_only_if_every_alternative_of_its_affinity_does() {
        let term =
            |key, operator, values: &[&str]| json!([{"key": key, "operator": operator, "values": values}]);
        let host =
            |operator, values| json!({"matchExpressions": term("kubernetes.io/hostname", operator, values)});
        let pool = json!({"matchExpressions": term("pool", "In", &["a"])});
        for (terms, expected) in [
            (json!([host("In", &["a"])]), true),
            (json!([{"matchFields": term("metadata.name", "In", &["a"])}, host("In", &["a"])]), true),
            (json!([host("In", &["a", "b"])]), false),
            (json!([host("In", &["a"]), host("In", &["b"])]), false),
            (json!([host("In", &["a"]), pool]), false),
            (json!([host("NotIn", &["a"])]), false),
            (json!([host("OfALaterRelease", &["a"])]), false),
            (json!([pool]), false),
            (json!([]), false),
        ] {
            let required =
                json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            let spec = PodSpec::deserialize(json!({"affinity": {"nodeAffinity": required}})).unwrap();
            assert_eq!(spec.names_one_node(), expected, "{terms}");
        }
    }

    #[test]
    fn only_the_ready_condition_makes_a_pod_ready() {
        let ready = json!([{"type": "Ready", "status": "True"}]);
        let unready =
            json!([{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": "True"}]);
        let running = |at| json!({"ready": true, "state": {"running": {"startedAt": at}}});
        let waiting = |reason| json!([{"state": {"waiting": {"reason": reason}}}]);
        let early = "2026-01-01T00:00:00Z";
        let late = "2026-01-02T00:00:00Z";
        for (pod, state) in [
            (json!({}), PodState::NotStarted),
            (json!({"status": {"containerStatuses": waiting("ContainerCreating")}}), PodState::NotStarted),
            (
                json!({"status": {"initContainerStatuses": waiting("ErrImagePull")}}),
                PodState::Stuck("ErrImagePull".into()),
            ),
            (
                json!({"status": {"conditions": unready, "containerStatuses": [running(late)]}}),
                PodState::NotReady,
            ),
            (
                json!({"status": {"conditions": ready, "containerStatuses": [running(late), running(early)]}}),
                PodState::Ready(early.parse().ok()),
            ),
            (
                json!({"metadata": {"deletionTimestamp": late}, "status": {"conditions": ready}}),
                PodState::Terminating,
            ),
            (json!({"status": {"phase": "Failed", "conditions": ready}}), PodState::Ended),
        ] {
            assert_eq!(serde_json::from_value::<Pod>(pod.clone()).unwrap().state(), state, "{pod}");
        }
    }
}
