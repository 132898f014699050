//! Whether node-warden's pods are running. An agent under systemd has none, and cannot be seen.

use super::list;
use crate::{
    api::{DaemonSet, Labels, Pod, PodState, PodView},
    cluster::{ApiError, Client, ListParams},
};

/// The commands that show the peers, whether they run as pods or as units.
pub const FIND_PEERS: &str =
    "kubectl get pods -A -l app.kubernetes.io/component=peer, or systemctl status node-warden-peer";

const OURS: (&str, &str) = ("app.kubernetes.io/name", "node-warden");
const AGENT: (&str, &str) = ("app.kubernetes.io/component", "agent");

fn has(labels: &Labels, (key, value): (&str, &str)) -> bool {
    labels.get(key) == Some(value)
}

pub fn ours() -> ListParams {
    ListParams::labelled(format!("{}={}", OURS.0, OURS.1).parse().expect("a fixed selector"))
}

pub async fn agent_sets(client: &Client) -> Result<Vec<DaemonSet>, ApiError> {
    let mut sets: Vec<DaemonSet> = list(client, &ours()).await?;
    sets.retain(|set| has(&set.metadata.labels, AGENT));
    Ok(sets)
}

/// What is wrong with the agent's pod on a node that should have one.
pub async fn agent_trouble(client: &Client, node: &str) -> Result<Option<String>, ApiError> {
    let mut trouble = Some("the agent's DaemonSet has no pod here".to_owned());
    let look_at = |pod: Pod| {
        let key = pod.metadata.key();
        let PodView { labels, state, .. } = pod.into();
        let how = match state {
            _ if !(has(&labels, OURS) && has(&labels, AGENT)) => return,
            PodState::Ready(_) => return trouble = None,
            PodState::Stuck(reason) => format!("is in {reason}"),
            _ => "is not ready".to_owned(),
        };
        trouble = trouble.take().map(|_| format!("the agent's pod {key} {how}"));
    };
    client.list(&ListParams::on_node(node), look_at).await?;
    Ok(trouble)
}

/// The running pods of both agents and peers.
pub async fn running_pods(client: &Client) -> Result<Vec<String>, ApiError> {
    let mut running = Vec::new();
    let look_at = |pod: Pod| {
        let key = pod.metadata.key();
        running.extend((PodView::from(pod).state != PodState::Ended).then_some(key));
    };
    client.list(&ours(), look_at).await?;
    Ok(running)
}
