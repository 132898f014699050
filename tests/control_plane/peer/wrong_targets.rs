//! Entries that point to a machine or an outlet that is not the node's.

use super::{fence_agents::Pdu, *};
use crate::support::webhook::Webhook;

impl Cluster {
    pub(super) fn stored_wrong_targets(&self) -> usize {
        let summary = self.get(LEASE)["metadata"]["annotations"]["node-warden/leader"].take();
        let summary: Value = serde_json::from_str(summary.as_str().unwrap_or("{}")).unwrap();
        summary["wrongTargets"].as_array().map_or(0, Vec::len)
    }
}

#[test]
fn a_wrong_target_is_reported_and_vouches_for_nothing_until_its_entry_changes() {
    let cluster = Cluster::start();
    let receiver = Webhook::start();
    let pdu = Pdu::new(&cluster);
    let ([bmc], mut nodes) = cluster.machines(["metal"]);
    bmc.set_power("Off");
    cluster.join("vm");
    nodes["vm"] = pdu.plug("another", "off");
    let heartbeats = ["metal", "vm"].map(|node| cluster.heartbeat(node));
    let mut file = json!({"nodes": nodes});
    let flag = cluster.fence_file(&file);
    let builder = cluster.peer("a").args([&flag, "--suspect-after=3s", "--fence-after=4s"]);
    let builder = builder.args(["--notify-url", &receiver.url()]);
    let first = builder.start();
    for node in ["metal", "vm"] {
        assert!(cluster.event(node, "WrongTarget").contains(&format!("level 1 of {node} is a wrong target")));
    }
    receiver.notification("WrongTarget");
    eventually("both to be stored", || cluster.stored_wrong_targets() == 2);
    assert!(cluster.command(&["status"], "").1.contains("is not used for metal, vm"));
    first.kill();
    drop(heartbeats);

    let (status, text) = cluster.command(&["check", "--peer", &flag, "--namespace=kube-system"], "");
    assert!(status == 1 && text.contains("node vm: cannot read its power: it is a wrong target"), "{text}");
    // Whatever the outlet does now, it is another machine's.
    cluster.lose("vm");
    pdu.set("another", "on");
    cluster.patch(LEASE, json!({"spec": {"holderIdentity": ""}}));
    let second = builder.start();
    for node in ["metal", "vm"] {
        assert!(cluster.refuses(&second, node, "NoProof").contains("it is a wrong target"));
    }
    holds_for(secs(2), "both to be left alone", || !cluster.is_out("metal") && !cluster.is_out("vm"));

    file["nodes"]["vm"] = pdu.plug("own", "on");
    cluster.fence_file(&file);
    cluster.goes_out("vm");
    assert_eq!(pdu.switches(), ["off own"]);
    eventually("the old entry to be forgotten", || cluster.stored_wrong_targets() == 1);

    let _heartbeat = cluster.heartbeat("metal");
    bmc.set_power("On");
    holds_for(secs(3), "a reading of on to clear nothing", || cluster.stored_wrong_targets() == 1);
    assert!(cluster.run("trust metal").contains("uses the targets of metal again"));
    assert!(cluster.event("metal", "TargetsTrusted").contains("vouched"));
    eventually("the BMC to be trusted again", || cluster.stored_wrong_targets() == 0);
    assert!(bmc.resets().is_empty());
}

#[test]
fn the_next_leader_tells_that_a_wrong_target_has_been_mended() {
    let cluster = Cluster::start();
    let receiver = Webhook::start();
    let pdu = Pdu::new(&cluster);
    cluster.join("vm");
    let _heartbeat = cluster.heartbeat("vm");
    let flag = cluster.fence_file(&json!({"nodes": {"vm": pdu.plug("another", "off")}}));
    let builder = cluster.peer("a").args([&flag, "--notify-url", &receiver.url()]);
    let first = builder.start();
    eventually("it to be stored", || cluster.stored_wrong_targets() == 1);
    first.terminate();
    cluster.fence_file(&json!({"nodes": {"vm": pdu.plug("own", "on")}}));
    let _second = builder.start();
    assert_eq!(receiver.notification("Resolved")["message"], "vm no longer has a wrong target");
}

#[test]
fn a_node_that_has_just_died_makes_no_target_wrong_and_one_that_joins_is_read() {
    let cluster = Cluster::start();
    let pdu = Pdu::new(&cluster);
    cluster.new_node("dead").register();
    cluster.create_lease("dead", 40);
    pdu.set("dead", "off");
    let file = json!({"groups": [{"nodeSelector": "!spare", "levels": [pdu.level("{name}")]}]});
    let _leader = cluster.peer("a").args([&cluster.fence_file(&file), "--suspect-after=5s"]).start();
    eventually("the audit's reading", || pdu.count("status dead") == 1);
    pdu.set("new", "on");
    cluster.join("new");
    let _heartbeat = cluster.heartbeat("new");
    cluster.goes_out("dead");
    eventually("the new node's reading", || pdu.count("status new") == 1);
    assert_eq!(cluster.stored_wrong_targets(), 0);
}
