//! Peer mode. A leader looks at every Node, so each test has a control plane to itself.

mod admission;
mod claims;
mod controllers;
mod deletion;
mod drain;
mod ec2;
mod election;
mod evidence;
mod fence_agents;
mod incident;
mod isolation;
mod levels;
mod on_call;
mod optional_drain;
mod out_of_service;
mod planned;
mod plugs;
mod probes;
mod proof;
mod recovery;
mod redfish;
mod retained;
mod single_writers;
mod slow_evictions;
mod stalls;
mod storms;
mod timing;
mod upgrade;
mod volumes;
mod wrong_targets;

use std::{
    io::Write,
    ops::Deref,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use crate::support::*;

const OUT: &str = "node.kubernetes.io/out-of-service";
const RECORD: &str = "node-warden/peer";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/node-warden";

struct Cluster {
    identity: Identity,
    plane: ExclusivePlane,
}

impl Deref for Cluster {
    type Target = Plane;

    fn deref(&self) -> &Plane {
        &self.plane
    }
}

impl Cluster {
    fn start() -> Self {
        let plane = Plane::exclusive();
        Self { identity: plane.identity("peer", &peer_rules()), plane }
    }

    /// Quick to act, and blocked by neither a storm nor the rate.
    fn peer(&self, node: &str) -> AgentBuilder {
        Agent::builder(node, &self.identity.kubeconfig).args([
            "--peer",
            "--not-ready-threshold=2s",
            "--max-unhealthy=100%",
            "--max-actions-per-minute=100",
            "--retry-period=500ms",
        ])
    }

    /// Ready, with no address, and a Lease that nothing renews.
    fn join(&self, node: &str) {
        self.new_node(node).with(json!({"status": {"nodeInfo": {"bootID": "first"}}})).register();
        self.create_lease(node, 3);
    }

    fn lose(&self, node: &str) {
        self.set_condition(node, "Ready", "Unknown", "NodeStatusUnknown");
    }

    fn regain(&self, node: &str) {
        self.set_condition(node, "Ready", "True", "KubeletReady");
    }

    fn dead(&self, nodes: &[&str]) {
        for node in nodes {
            self.join(node);
            self.lose(node);
        }
    }

    fn cordon(&self, node: &str, cordoned: bool) {
        self.patch(&node_path(node), json!({"spec": {"unschedulable": cordoned}}));
    }

    fn annotate(&self, node: &str, key: &str, value: Option<&str>) {
        self.patch(&node_path(node), json!({"metadata": {"annotations": {key: value}}}));
    }

    fn is_out(&self, node: &str) -> bool {
        self.has_taint(node, OUT)
    }

    fn exists(&self, node: &str) -> bool {
        self.try_get(&node_path(node)).is_some()
    }

    #[track_caller]
    fn goes_out(&self, node: &str) {
        eventually(&format!("{node} to go out of service"), || self.is_out(node));
    }

    #[track_caller]
    fn comes_back(&self, node: &str) {
        eventually(&format!("{node} to be back in service"), || !self.is_out(node));
    }

    #[track_caller]
    fn event(&self, node: &str, reason: &str) -> String {
        let find = || self.events(node).into_iter().find(|event| event["reason"] == reason);
        wait_for(&format!("an Event {reason} on {node}"), find)["message"].as_str().unwrap().to_owned()
    }

    /// Waits for the leader to decide that the node must wait, as `/status` shows. Returns its message.
    #[track_caller]
    fn waits(leader: &Agent, node: &str, reason: &str) -> String {
        wait_for(&format!("{node} to wait for {reason}"), || {
            let status = leader.status();
            let found = items(&status["leader"]["waiting"])
                .iter()
                .find(|entry| entry["node"] == node && entry["reason"] == reason);
            Some(found?["message"].as_str()?.to_owned())
        })
    }

    /// Waits for a refusal to show in `/status`, an Event, the metrics and the log. Returns its message.
    #[track_caller]
    fn refuses(&self, leader: &Agent, node: &str, reason: &str) -> String {
        let message = Self::waits(leader, node, reason);
        self.event(node, reason);
        assert!(leader.metric(&format!("node_warden_refusals_total{{reason=\"{reason}\"}}")) > Some(0.0));
        assert!(leader.records().iter().any(|line| line["reason"] == reason && line["name"] == node));
        message
    }

    fn holder(&self) -> String {
        self.try_get(LEASE)
            .and_then(|lease| lease["spec"]["holderIdentity"].as_str().map(str::to_owned))
            .unwrap_or_default()
    }

    #[track_caller]
    fn leads(&self, node: &str) {
        eventually(&format!("{node} to lead"), || self.holder().starts_with(&format!("{node}_")));
    }

    /// The peers' writes to anything but Events and their Lease.
    fn writes(&self) -> Vec<String> {
        let writes = self.audit(&self.identity.user).into_iter().filter(AuditEntry::is_write);
        let writes = writes.filter(|entry| !matches!(entry.resource.as_str(), "events" | "leases"));
        writes.map(|entry| format!("{} {}/{}", entry.verb, entry.resource, entry.name)).collect()
    }

    /// Runs a command as the administrator, with `input` on its standard input.
    fn command(&self, args: &[&str], input: &str) -> (i32, String) {
        let mut command = Command::new(binary::path());
        command.args(args).env_clear().env("KUBECONFIG", self.kubeconfig());
        janitor::adopt(&mut command).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        // A command that asks nothing may have ended already.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    /// What a command prints, which must succeed.
    #[track_caller]
    fn run(&self, line: &str) -> String {
        let (status, text) = self.command(&line.split(' ').collect::<Vec<_>>(), "");
        assert_eq!(status, 0, "{text}");
        text
    }

    #[track_caller]
    fn comes_to_say(&self, line: &str, part: &str) -> String {
        wait_for(&format!("{line} to say {part:?}"), || {
            Some(self.run(line)).filter(|text| text.contains(part))
        })
    }

    fn pod_on(&self, node: &str, name: &str, spec: Value) -> Pod {
        self.new_pod("default", name).on(node).with(Value::from_iter([("spec", spec)])).create()
    }
}
