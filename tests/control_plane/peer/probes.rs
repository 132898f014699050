//! Probes throughout a wait, witnesses, and shared addresses.

use std::time::Instant;

use super::*;

#[test]
fn an_answer_early_in_the_wait_starts_it_again() {
    let cluster = Cluster::start();
    cluster.join("witness");
    let _witness = cluster.kubelet_port("witness");
    cluster.dead(&["n1"]);
    let mut port = cluster.kubelet_port("n1").silent();
    let leader = cluster.peer("a").arg("--not-ready-threshold=8s").start();
    cluster.refuses(&leader, "n1", "Threshold");
    port.answer();
    cluster.refuses(&leader, "n1", "MachineAnswers");
    let silent_from = Instant::now();
    port.go_silent();
    cluster.goes_out("n1");
    assert!(silent_from.elapsed() >= secs(8));
}

#[test]
fn only_another_worker_is_a_workers_witness_while_there_is_one() {
    let cluster = Cluster::start();
    cluster.dead(&["n1"]);
    for node in ["worker", "control-plane", "a"] {
        cluster.join(node);
    }
    cluster.set_label("control-plane", "node-role.kubernetes.io/control-plane", Some(""));
    let _behind_a_firewall = ["n1", "worker"].map(|node| cluster.kubelet_port(node).silent());
    let _answering = ["control-plane", "a"].map(|node| cluster.kubelet_port(node));
    let leader = cluster.peer("a").start();
    cluster.refuses(&leader, "n1", "NoWitness");
    assert!(!cluster.is_out("n1"));
    cluster.delete(&node_path("worker"));
    cluster.goes_out("n1");
}

#[test]
fn a_worker_that_gives_the_leaders_address_in_another_spelling_is_no_witness() {
    let cluster = Cluster::start();
    cluster.dead(&["n1"]);
    for node in ["worker", "borrower", "a"] {
        cluster.join(node);
    }
    let _behind_a_firewall = ["n1", "worker"].map(|node| cluster.kubelet_port(node).silent());
    let own = cluster.kubelet_port("a");
    let respelled = format!("[::ffff:{}]:{}", own.address.ip(), own.address.port());
    cluster.set_kubelet_address("borrower", respelled.parse().unwrap());
    let leader = cluster.peer("a").start();
    cluster.refuses(&leader, "n1", "NoWitness");
    assert!(!cluster.is_out("n1"));
}

#[test]
fn a_shared_address_spares_the_machine_unless_it_has_passed_to_a_newer_node() {
    let cluster = Cluster::start();
    for node in ["older", "behind-nat"] {
        cluster.join(node);
    }
    cluster.lose("behind-nat");
    let older = cluster.kubelet_port("older");
    cluster.dead(&["disputed", "replaced"]);
    cluster.set_kubelet_address("disputed", older.address);
    let reused = cluster.kubelet_port("replaced");
    let silent = cluster.kubelet_port("behind-nat").silent();
    let [internal, external] = [&silent, &older].map(|port| port.address.ip().to_string());
    cluster.set_addresses(
        "behind-nat",
        &[("InternalIP", "fe80::1"), ("InternalIP", &internal), ("ExternalIP", &external)],
    );
    let leader = cluster.peer("a").start();
    assert!(cluster.refuses(&leader, "disputed", "MachineAnswers").contains("has that address too"));
    cluster.refuses(&leader, "replaced", "MachineAnswers");
    cluster.goes_out("behind-nat");

    cluster.join("replacement");
    cluster.set_kubelet_address("replacement", reused.address);
    cluster.goes_out("replaced");
    assert!(!cluster.is_out("disputed"));
}

#[test]
fn in_a_storm_an_old_answer_stops_no_confirmation_and_a_new_one_still_stops_the_taint() {
    let cluster = Cluster::start();
    cluster.dead(&["n1"]);
    let mut port = cluster.kubelet_port("n1");
    let leader = cluster.peer("a").args(["--max-unhealthy=1", "--suspect-after=1s"]).start();
    cluster.refuses(&leader, "n1", "MachineAnswers");
    cluster.dead(&["n2"]);
    cluster.refuses(&leader, "n1", "Storm");
    eventually("the answer to lapse", || cluster.command(&["confirm-off", "n1", "--yes"], "").0 == 0);
    cluster.refuses(&leader, "n1", "ProofContradicted");
    assert!(!cluster.is_out("n1"));
    port.go_silent();
    cluster.goes_out("n1");
}
