//! DaemonSets as requirements.

use serde_json::json;

use super::*;

impl Site<'_> {
    fn daemonsets(&self) -> String {
        format!("/apis/apps/v1/namespaces/{}/daemonsets", self.node)
    }

    pub(super) fn daemonset(&self, name: &str, mut pod_spec: Value) -> Value {
        pod_spec["containers"] = json!([{"name": "c", "image": "none"}]);
        let labels = json!({"app": name, "tier": self.node});
        let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod_spec}});
        self.plane
            .create(&self.daemonsets(), json!({"metadata": {"name": name, "labels": labels}, "spec": spec}))
    }

    pub(super) fn pod_of(&self, daemonset: &Value) -> Pod {
        self.plane.new_pod(&self.node, &unique("p")).on(&self.node).owner(daemonset).create()
    }

    fn daemonset_agent(&self) -> AgentBuilder {
        self.agent().args(["--daemonset", &format!("{}/cni", self.node)])
    }
}

pub(super) fn tolerant() -> Value {
    json!({"tolerations": [{"key": GATE_TAINT, "operator": "Exists"}]})
}

#[test]
fn a_named_daemonset_must_exist_and_own_a_ready_pod() {
    let site = Site::gated();
    site.plane.add_taint(&site.node, "node.cilium.io/agent-not-ready", "NoExecute");
    let agent = site.daemonset_agent().start();
    assert!(site.event("GateBlocked").contains("the DaemonSet does not exist"));
    let daemonset = site.daemonset("cni", tolerant());
    site.ready_pod("cni");
    let pod = site.pod_of(&daemonset);
    site.stays(true, &agent, "has not started");
    pod.set_ready();
    site.opens();
}

#[test]
fn a_gate_closes_again_for_a_daemonset_that_tolerates_only_its_value() {
    let site = Site::gated();
    let taint = |effect| json!({"key": GATE_TAINT, "value": "pending", "effect": effect});
    let taints = || site.plane.node(&site.node)["spec"]["taints"].clone();
    let both = json!([taint("NoSchedule"), taint("NoExecute")]);
    site.plane.patch(&node_path(&site.node), json!({"spec": {"taints": both}}));
    let pod = site
        .pod_of(&site.daemonset("cni", json!({"tolerations": [{"key": GATE_TAINT, "value": "pending"}]})));
    let agent = site.daemonset_agent().start();
    site.stays(true, &agent, "has not started");
    assert_eq!(taints(), both);
    pod.set_ready();
    site.opens();
    pod.set_unready();
    eventually("the gate to close", || taints() == json!([taint("NoSchedule")]));

    pod.set_ready();
    site.opens();
    let mut record = site.plane.annotation(&site.node, "node-warden/gate").unwrap();
    record["taintValue"] = json!("not valid!");
    let annotations = json!({"node-warden/gate": record.to_string()});
    site.plane.patch(&node_path(&site.node), json!({"metadata": {"annotations": annotations}}));
    site.plane
        .patch(&format!("{}/cni", site.daemonsets()), json!({"spec": {"template": {"spec": tolerant()}}}));
    pod.set_unready();
    eventually("it to close with no value", || {
        taints() == json!([{"key": GATE_TAINT, "effect": "NoSchedule"}])
    });
}

#[test]
fn a_selector_requires_each_daemonset_that_would_run_here() {
    let site = Site::gated();
    let here = site.daemonset("here", tolerant());
    let gpu = json!({"nodeSelector": {"gpu": "yes"}, "tolerations": [{"operator": "Exists"}]});
    site.daemonset("gpu", gpu);
    site.pod_of(&here).set_ready();
    let _agent = site.agent().args(["--daemonset-selector", &format!("tier={}", site.node)]).start();
    site.opens();
    site.plane.set_label(&site.node, "gpu", Some("yes"));
    site.closes();
    assert_eq!(site.record()["blockers"][0]["requirement"], format!("daemonset {}/gpu", site.node));
    site.plane.delete(&format!("{}/gpu", site.daemonsets()));
    site.opens();
}

#[test]
fn a_daemonset_that_cannot_start_keeps_a_gate_closed_but_closes_none() {
    let site = Site::gated();
    let daemonset = site.daemonset("cni", json!({}));
    let agent = site.daemonset_agent().start();
    let message = site.event("GateBlocked");
    assert!(
        message.contains(&format!("add the toleration {{key: {GATE_TAINT}, operator: Exists")),
        "{message}"
    );
    assert!(site.is_gated());
    let pod = site.pod_of(&daemonset);
    pod.set_ready();
    site.opens();
    pod.delete();
    site.stays(false, &agent, "WouldDeadlock");
}

#[test]
fn a_daemonset_is_neither_watched_nor_read_at_each_interval() {
    let site = Site::gated();
    site.pod_of(&site.daemonset("cni", tolerant())).set_ready();
    let agent = site.daemonset_agent().arg("--interval=50ms").start();
    site.opens();
    site.event("GateOpened");
    let requests = || agent.metric("node_warden_api_requests_total").unwrap().to_string();
    let at_rest = requests();
    site.plane.patch(&format!("{}/cni/status", site.daemonsets()), json!({"status": {"numberReady": 7}}));
    // Longer than the pause between reads for a gate that is blocked.
    holds_for(secs(3), "no request at rest", || requests() == at_rest);
    assert!(site.requests().iter().all(|entry| entry.resource != "daemonsets" || entry.verb == "get"));
}

#[test]
fn a_daemonset_that_cannot_be_read_moves_nothing_and_is_read_again() {
    let site = Site::gated();
    let front = Front::start(site.plane);
    site.pod_of(&site.daemonset("cni", tolerant())).set_ready();
    front.rule(|request| {
        if request.path.contains("daemonsets") {
            Verdict::failure(503, "ServiceUnavailable")
        } else {
            Verdict::Pass
        }
    });
    let agent = site.daemonset_agent().env("KUBECONFIG", front.kubeconfig(&site.identity)).start();
    site.stays(true, &agent, "cannot get daemonsets.apps");
    front.pass_all();
    site.opens();
}
