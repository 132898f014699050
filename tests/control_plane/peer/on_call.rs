//! What a person is shown and told.

use jiff::Timestamp;

use super::{drain::is_evicted, *};
use crate::support::{manifests::checkout, webhook::Webhook};

#[test]
fn status_opens_with_what_is_wrong_and_says_what_nodes_share_once() {
    let cluster = Cluster::start();
    let dead = ["d1", "d2", "d3", "d4", "d5"];
    cluster.dead(&dead);
    for node in dead {
        cluster.set_label(node, "rack", Some("r7"));
    }
    cluster.node_with_volume("spared");
    cluster.set_label("spared", "node-warden/skip", Some("true"));
    let status = cluster.run("status");
    assert!(status.starts_with("Nodes:   5 NotReady, 1 skipped (of 6)\n"), "{status}");
    assert!(status.contains("\nd1, d2, d3 +2   NotReady"), "{status}");
    assert!(cluster.run("status -o wide").contains("\nd5 "));

    let shown = cluster.run("confirm-off -l rack=r7 --yes");
    assert_eq!(shown.matches("The leader takes it out of service").count(), 1, "{shown}");
    assert!(shown.starts_with("d1, d2, d3, d4, d5:\n"), "{shown}");

    let narrow = format!("stty cols 80; NO_COLOR=1 '{}' status", binary::path().display());
    let mut script = Command::new("script");
    script.args(["-qec", &narrow, "/dev/null"]).env_clear();
    script.env("KUBECONFIG", cluster.kubeconfig()).env("PATH", std::env::var_os("PATH").unwrap());
    let _leader = cluster.peer("a").arg("--suspect-after=1s").start();
    cluster.comes_to_say("status", "5 out of service");
    let screen = manifests::run(&mut script);
    let table = screen.split_once("NAME").unwrap().1;
    assert!(table.contains("confirmed") && table.lines().all(|line| line.len() <= 80), "{screen}");
}

#[test]
fn status_names_the_claims_that_a_failover_leaves_behind() {
    let cluster = Cluster::start();
    cluster.node_with_volume("n1");
    assert!(!cluster.run("status n1").contains("cannot move"));
    cluster.add_taint("n1", OUT, "NoExecute");
    let status = cluster.run("status n1");
    assert!(
        status.contains("on this machine: default/n1") && status.contains("kubectl delete node n1"),
        "{status}"
    );
}

#[test]
fn the_end_of_a_trouble_is_told_at_its_severity_also_by_the_next_leader() {
    let cluster = Cluster::start();
    cluster.dead(&["n1", "planned"]);
    cluster.cordon("planned", true);
    let receiver = Webhook::start();
    let flags = ["--require-proof", "--notify-level=critical", "--notify-url", &receiver.url()];
    let leader = cluster.peer("a").args(flags).start();
    assert_eq!(receiver.notification("NoProof")["severity"], "critical");
    Cluster::waits(&leader, "planned", "PlannedReboot");
    leader.terminate();

    let _heartbeat = cluster.heartbeat("n1");
    cluster.regain("n1");
    let _leader = cluster.peer("b").args(flags).start();
    let end = receiver.notification("Resolved");
    assert_eq!((&end["message"], &end["severity"]), (&json!("n1 is well again"), &json!("critical")));
    assert!(receiver.received().iter().all(|told| told["node"] == "n1"), "{:?}", receiver.received());
}

#[test]
fn a_trouble_ends_when_its_node_is_skipped() {
    let cluster = Cluster::start();
    cluster.dead(&["n1"]);
    let receiver = Webhook::start();
    let _leader = cluster.peer("a").args(["--require-proof", "--notify-url", &receiver.url()]).start();
    receiver.notification("NoProof");
    cluster.set_label("n1", "node-warden/skip", Some("true"));
    assert_eq!(receiver.notification("Resolved")["message"], "n1 is now left alone by the leader");
}

#[test]
fn a_shared_row_has_the_nearest_deadline_and_advice_for_machines_that_are_going() {
    let cluster = Cluster::start();
    let nodes = ["s1", "s2", "s3", "s4"];
    let _heartbeats = nodes.map(|node| cluster.live(node));
    for (node, minutes) in nodes.into_iter().zip([40, 30, 20, 10]) {
        cluster.running(node, node, json!({}));
        cluster
            .notify(node, Some(json!({"kind": "spot", "deadline": Timestamp::now() + secs(minutes * 60)})));
    }
    let leader = cluster.peer("a").arg("--drain").start();
    let status = cluster.comes_to_say("status", "\ns4, s3, s2 +1 ");
    assert!(status.starts_with("Nodes:   4 draining (of 4)\n"), "{status}");
    cluster.comes_to_say("status", "its machine stops in 9m");
    let advice = cluster.run("status s4");
    assert!(advice.contains("Its machine is going") && !advice.contains("node-warden pause"), "{advice}");
    leader.terminate();
    cluster.comes_to_say("status s4", "Find out why no peer leads");
}

#[test]
fn a_node_is_in_maintenance_only_once_it_is_empty() {
    let cluster = Cluster::start();
    let _heartbeats = ["m1", "m2", "spare"].map(|node| cluster.live(node));
    let pods = ["m1", "m2"].map(|node| cluster.running(node, node, json!({})));
    let _leader = cluster.peer("a").arg("--drain").start();
    cluster.leads("a");
    cluster.run("maintenance m1 --for 1h");
    is_evicted(&pods[0]);
    cluster.run("maintenance m2 --for 1h");
    cluster.comes_to_say("status", "Nodes:   1 draining, 1 waiting for maintenance (of 3)\n");
    pods[0].delete();
    cluster.comes_to_say("status", "1 in maintenance");
}

#[test]
fn check_finds_that_no_peer_leads_and_what_agents_may_not_do() {
    let cluster = Plane::start();
    let check = || {
        let mut command = Command::new(binary::path());
        command.arg("check").env_clear().env("KUBECONFIG", cluster.kubeconfig());
        String::from_utf8(janitor::adopt(&mut command).output().unwrap().stdout).unwrap()
    };
    assert!(!check().contains("no peer leads"));
    cluster.kubectl(&["apply", "-k", checkout().join("daemonset/peers").to_str().unwrap()]);
    cluster.kubectl(&["apply", "-f", checkout().join("systemd/cluster-agents.yaml").to_str().unwrap()]);
    cluster.kubectl(&["delete", "clusterrole", "node-warden", "node-warden-host"]);
    let found = check();
    for problem in
        ["no peer leads", "kube-system:node-warden may not list", "node-warden:agents may not list"]
    {
        assert!(found.contains(problem), "{found}");
    }
    let leader = Agent::builder("a", cluster.kubeconfig()).arg("--peer").start();
    eventually("check to find the leader", || !check().contains("no peer leads"));
    leader.terminate();
    eventually("check to miss it", || check().contains("Problem: no peer leads"));
}
