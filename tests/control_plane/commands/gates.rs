//! `status`, `check`, `open` and `cleanup` with several gates.

use std::fs;

use super::*;

const GPU: &str = "example.com/gpu";

impl Cluster {
    fn document(&self, text: &str) -> String {
        let path = self.directory().join("gates.yaml");
        fs::write(&path, text).unwrap();
        format!("--config={}", path.display())
    }
}

#[test]
fn a_person_holds_a_gate_open_for_a_time_and_status_and_cleanup_know_every_gate() {
    let cluster = Cluster::start();
    cluster.new_node("n1").gated().register();
    cluster.new_node("never-kept").taint(GPU, "NoSchedule").register();
    let config = cluster.document("gates: [{name: gpu, taint: example.com/gpu, conditions: [{type: Gpu}]}]");
    let agent = cluster.agent("n1").args([&config, "--node-condition=Net", "--gate-mode=guarded"]).start();
    cluster.comes_to_say("status", &["n1", "gpu: Closed", "condition Gpu=True"]).says(&[
        "n1",
        " Closed",
        "condition Net",
    ]);
    cluster
        .run("status n1")
        .says(&["Requirements of the gate gpu"])
        .says(&["node-warden open n1 --gate gpu"]);
    cluster.run("open n1 --gate gup").exits(1).says(&["no agent keeps a gate gup", "default, gpu"]);
    cluster.run("open none").exits(1).says(&["no Node named none"]);
    cluster.run("open n1 --for 0").exits(0).says(&["Nobody holds"]);

    let held = format!("held open by {}", cluster.operator.user);
    cluster.run("open n1 --gate gpu").exits(0).says(&["the gate gpu is", &held]);
    assert!(!cluster.has_taint("n1", GPU) && cluster.is_gated("n1"));
    cluster.run("status -o wide").says(&["gpu: Open", &held]);
    let json = cluster.run("status n1 -o json").json();
    assert_eq!(json["nodes"][0]["gate"], "Closed");
    assert_eq!(json["nodes"][0]["gates"][0]["heldOpen"]["by"], cluster.operator.user);
    eventually("an Event", || {
        let says_who = |event: &Value| {
            event["reason"] == "GateOpenedManually" && event["message"].as_str().unwrap().contains(&held)
        };
        cluster.events("n1").iter().any(says_who)
    });
    cluster.run("open n1 --gate gpu --for 0").exits(0).says(&["Ended that"]);
    eventually("the gate to close", || cluster.has_taint("n1", GPU));
    cluster.run("open n1 --for 1s").exits(0);
    eventually("the time to run out", || cluster.is_gated("n1"));
    cluster.run("status").omits("held open");

    agent.terminate();
    cluster.run("cleanup --yes").exits(0).says(&[
        "n1",
        "taint example.com/gpu",
        "annotation node-warden/open",
    ]);
    assert!(cluster.taints("n1").is_empty() && cluster.has_taint("never-kept", GPU));
    cluster.run("cleanup --yes --gate-taint example.com/gpu").exits(0);
    assert!(cluster.taints("never-kept").is_empty());
}

#[test]
fn check_finds_gates_that_wait_for_each_other_and_the_tolerations_that_are_lacking() {
    let cluster = Cluster::start();
    cluster.new_node("n1").gated().taint(GPU, "NoSchedule").label("gpu", "yes").register();
    cluster.new_node("n2").register();
    let tolerating = |key: &str| json!([{"key": key, "operator": "Exists"}]);
    cluster.daemonset("cni", &json!({"app": "cni"}), &tolerating(GATE_TAINT));
    cluster.daemonset("driver", &json!({"app": "driver"}), &tolerating(GPU));
    cluster.daemonset("tolerant", &json!({"app": "tolerant"}), &tolerating(""));
    let check = |default: &str, gpu: &str| {
        let document = format!(
            "daemonsets: [{{namespace: kube-system, name: {default}}}]
gates: [{{name: gpu, taint: {GPU}, nodeSelector: gpu=yes, daemonsets: [{{namespace: kube-system, name: {gpu}}}]}}]"
        );
        cluster.run(&format!("check {}", cluster.document(&document)))
    };
    check("cni", "driver")
        .exits(1)
        .says(&["Gate gpu, on 1 node: 1 stays-closed"])
        .says(&["Problem: the gates default, gpu wait for each other"])
        .says(&["kube-system/cni does not tolerate the taint example.com/gpu"])
        .says(&["Fix:", "{key: example.com/gpu, operator: Exists}"]);
    check("tolerant", "driver")
        .exits(0)
        .says(&["Warning:", "so the gate gpu also waits for the gate default"]);
    check("tolerant", "cni")
        .exits(1)
        .says(&["Problem: daemonset kube-system/cni does not tolerate the taint of the gate gpu"]);

    let any_of = |names: [&str; 2]| {
        let alternatives =
            names.map(|name| json!({"daemonsets": [{"namespace": "kube-system", "name": name}]}));
        cluster.run(&format!("check {}", cluster.document(&json!({"anyOf": alternatives}).to_string())))
    };
    any_of(["calico", "tolerant"]).exits(0);
    any_of(["calico", "flannel"]).exits(1).says(&["has no alternative that matches anything"]);
    let clash = cluster.document(&format!("gates: [{{name: a, taint: {GATE_TAINT}, probes: []}}]"));
    cluster.run(&format!("check --offline {clash}")).exits(2).says(&["has the default gate's taint"]);
}

#[test]
fn check_warns_of_what_a_csi_driver_does_not_show_and_names_its_daemonset() {
    let cluster = Cluster::start();
    cluster.new_node("n1").register();
    let drivers = json!([{"name": "disks.example.com", "nodeID": "n1"}]);
    cluster.create(
        "/apis/storage.k8s.io/v1/csinodes",
        json!({"metadata": {"name": "n1"}, "spec": {"drivers": drivers}}),
    );
    let check = |more: &str| cluster.run(&format!("check --csi-driver=disks.example.com {more}"));
    check("").exits(0).says(&["Warning:", "outlives"]).says(&["Warning:", "was not found"]);

    cluster.daemonset("plugin", &json!({"app": "plugin"}), &json!([]));
    let edit = |spec: Value| {
        let path = "/apis/apps/v1/namespaces/kube-system/daemonsets/plugin";
        cluster.patch(path, json!({"spec": {"template": {"spec": spec}}}));
    };
    edit(
        json!({"volumes": [{"name": "socket", "hostPath": {"path": "/var/lib/kubelet/plugins/disks.example.com/"}}]}),
    );
    check("")
        .exits(0)
        .says(&["Fix: also require the DaemonSet kube-system/plugin"])
        .says(&["Warning: daemonset kube-system/plugin", "can never come back"]);
    edit(json!({"tolerations": [{"operator": "Exists"}]}));
    check("--daemonset=kube-system/plugin").exits(0).says(&["0 problems, 0 warnings"]);
}

#[test]
fn when_every_node_is_gated_the_pending_pods_that_lack_the_toleration_are_named() {
    let cluster = Cluster::start();
    cluster.new_node("n1").gated().register();
    cluster.new_node("control").taint("node-role.kubernetes.io/control-plane", "NoSchedule").register();
    cluster.cni_pod("n1");
    cluster.new_pod("kube-system", "operator").create();
    cluster
        .new_pod("kube-system", "tolerant")
        .with(json!({"spec": {"tolerations": [{"operator": "Exists"}]}}))
        .create();
    cluster.new_pod("default", "workload").create();
    let _agent = cluster.agent("n1").arg(CNI).start();
    let named = ["every node is gated", "tolerate that: kube-system/operator"];
    for line in ["status".to_owned(), format!("check {CNI}")] {
        cluster.comes_to_say(&line, &named).omits("kube-system/tolerant").omits("default/workload");
    }
    cluster.new_node("open").register();
    cluster.run("status").omits("every node is gated");
}
