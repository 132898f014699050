//! Claims whose data another node can reach, and many Nodes deleted at once.

use super::{
    volumes::{CLAIMS, FINALIZER, MARK},
    *,
};

impl Cluster {
    /// A bound claim that was placed on `n1`. With no `shelves`, its volume has no affinity.
    fn claim_on_shelves(&self, name: &str, shelves: &[&str]) {
        let term = json!({"matchExpressions": [{"key": "shelf", "operator": "In", "values": shelves}]});
        let spec = json!({
            "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
            "csi": {"driver": "topolvm.io", "volumeHandle": name},
            "nodeAffinity": shelves.first().map(|_| json!({"required": {"nodeSelectorTerms": [term]}})),
        });
        self.create("/api/v1/persistentvolumes", json!({"metadata": {"name": name}, "spec": spec}));
        self.claim(name, "n1", json!({"volumeName": name}));
    }

    fn use_claim_on(&self, node: &str, claim: &str) {
        self.pod_on(
            node,
            claim,
            json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}),
        );
    }

    fn deleted_with_a_volume(&self, node: &str, taints: &Value) {
        self.new_node(node)
            .with(json!({"metadata": {"finalizers": [FINALIZER]}, "spec": {"taints": taints}}))
            .register();
        self.local_volume(node, node, "topolvm.io");
        self.delete(&node_path(node));
    }
}

#[test]
fn a_claim_that_another_node_can_reach_is_kept_even_with_no_grace() {
    let cluster = Cluster::start();
    cluster.new_node("n1").label("shelf", "s1").register();
    cluster.new_node("twin").label("shelf", "s1").register();
    cluster.claim_on_shelves("shared-filesystem", &[]);
    cluster.claim_on_shelves("replicated", &["s1", "s2"]);
    cluster.claim_on_shelves("shared-shelf", &["s1"]);
    for (claim, user) in [("in-use", "twin"), ("used-here", "n1"), ("used-on-no-node", "absent")] {
        cluster.local_volume(claim, "n1", "topolvm.io");
        cluster.use_claim_on(user, claim);
    }
    let (_, forecast) = cluster.command(&["check", "--peer", "--local-provisioner=topolvm.io"], "");
    let leader = cluster.freeing_claims("0").start();
    cluster.remove_held("n1");

    assert_eq!(["used-here", "used-on-no-node"].map(|claim| cluster.claim_state(claim)), ["deleted"; 2]);
    assert!(forecast.contains("default/used-here, default/used-on-no-node: delete after 5m"), "{forecast}");
    for (claim, why) in [
        ("shared-filesystem", "its volume has no node affinity"),
        ("replicated", "its volume's affinity lists several nodes"),
        ("shared-shelf", "its volume's affinity fits the Node twin"),
        ("in-use", "the pod default/in-use uses it on twin"),
    ] {
        assert_eq!(cluster.claim_state(claim), "kept");
        leader.wait_log(&format!("default/{claim}: {why}"));
        assert!(forecast.contains(&format!("default/{claim}: keep, since {why}")), "{forecast}");
    }
}

#[test]
fn a_claim_is_checked_again_before_it_goes_and_a_version_1_mark_is_followed_through() {
    let cluster = Cluster::start();
    cluster.new_node("n1").label("shelf", "s1").register();
    cluster.claim_on_shelves("disks-moved", &["s1"]);
    cluster.local_volume("comes-into-use", "n1", "topolvm.io");
    let first = cluster.freeing_claims("1h").start();
    cluster.remove_held("n1");
    assert_eq!(["disks-moved", "comes-into-use"].map(|claim| cluster.claim_state(claim)), ["marked"; 2]);
    first.terminate();

    cluster.new_node("new").label("shelf", "s1").register();
    cluster.use_claim_on("new", "comes-into-use");
    cluster.local_volume("old-mark", "n0", "topolvm.io");
    let path = format!("{CLAIMS}/old-mark");
    let mark = json!({"v": 1, "node": "n0", "nodeUid": "u", "claimUid": cluster.get(&path)["metadata"]["uid"],
        "endpoint": {"hosts": [], "port": 10250}, "at": time_ago(secs(60)), "finalizer": FINALIZER});
    cluster.patch(&path, json!({"metadata": {"annotations": {MARK: mark.to_string()}}}));
    let (_, forecast) =
        cluster.command(&["check", "--peer", "--local-provisioner=topolvm.io", "--max-unhealthy=100%"], "");
    assert!(forecast.contains("n0: after 5m, delete its marked claim default/old-mark"), "{forecast}");
    assert!(forecast.contains("unmark its claim default/disks-moved"), "{forecast}");

    let _second = cluster.freeing_claims("1s").start();
    cluster.claim_becomes("disks-moved", "kept");
    cluster.claim_becomes("comes-into-use", "kept");
    cluster.claim_becomes("old-mark", "deleted");
}

#[test]
fn a_mass_deletion_is_a_storm_for_claims_alone_which_a_persons_word_lifts() {
    let cluster = Cluster::start();
    let deleted: Vec<_> = (0..40).map(|n| format!("n{n:02}")).collect();
    for node in &deleted {
        cluster.deleted_with_a_volume(node, &json!([]));
    }
    cluster.dead(&["dead"]);
    let receiver = webhook::Webhook::start();
    let leader =
        cluster.freeing_claims("1s").args(["--max-unhealthy=20%", "--notify-url", &receiver.url()]).start();
    eventually("every Node to be released", || !deleted.iter().any(|node| cluster.exists(node)));
    let audit = cluster.audit(&cluster.identity.user);
    let lists =
        audit.iter().filter(|entry| entry.verb == "list" && entry.resource == "persistentvolumeclaims");
    assert_eq!(lists.count(), 2, "one list for the marks, and one for all the Nodes");

    cluster.refuses(&leader, "n39", "Storm");
    assert!(
        receiver.notification("StormStarted")["message"].as_str().unwrap().contains("no claim is deleted")
    );
    cluster.goes_out("dead");
    assert!(
        cluster
            .run("confirm-off -l kubernetes.io/hostname=n07 --yes")
            .contains("1 claim, even in a storm, and retains the data: default/n07")
    );
    cluster.claim_becomes("n07", "deleted");
    assert_eq!(cluster.event("n07", "ConfirmedOff"), "admin confirmed that n07 is off");
    assert_eq!(cluster.writes().iter().filter(|write| write.starts_with("delete")).count(), 1);
    eventually("the word to be used up", || {
        cluster.get(LEASE)["metadata"]["annotations"]["node-warden/confirmed-deleted"]
            == r#"{"v":1,"nodes":{}}"#
    });
}

#[test]
fn nodes_whose_removal_was_expected_make_no_storm() {
    let cluster = Cluster::start();
    let keys = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption"];
    let nodes = ["n0", "n1", "n2"];
    for (node, key) in nodes.into_iter().zip(keys) {
        cluster.deleted_with_a_volume(node, &json!([{"key": key, "effect": "NoSchedule"}]));
    }
    let _leader = cluster.freeing_claims("1s").arg("--max-unhealthy=0").start();
    for claim in nodes {
        cluster.claim_becomes(claim, "deleted");
    }
}

#[test]
fn status_says_how_to_free_a_node_that_a_dry_run_leaves_on_its_finalizer() {
    let cluster = Cluster::start();
    cluster.deleted_with_a_volume("n1", &json!([]));
    let leader = cluster.freeing_claims("1s").arg("--dry-run").start();
    cluster.refuses(&leader, "n1", "FinalizerKept");
    let text = cluster.comes_to_say("status", "The leader is in a dry run");
    let patch =
        text.split_once("kubectl patch node n1 --type=json -p '").unwrap().1.split_once('\'').unwrap().0;
    assert_eq!(cluster.writes(), [""; 0]);
    cluster.kubectl(&["patch", "node", "n1", "--type=json", "-p", patch]);
    assert!(!cluster.exists("n1") && cluster.claim_state("n1") == "kept");
}

#[test]
fn of_two_storms_only_the_last_to_end_sends_an_end() {
    let cluster = Cluster::start();
    for node in ["n1", "n2"] {
        cluster.deleted_with_a_volume(node, &json!([]));
    }
    cluster.dead(&["d1", "d2"]);
    let receiver = webhook::Webhook::start();
    let leader =
        cluster.freeing_claims("1s").args(["--max-unhealthy=1", "--notify-url", &receiver.url()]).start();
    cluster.refuses(&leader, "d1", "Storm");
    cluster.refuses(&leader, "n1", "Storm");
    let _heartbeats = ["d1", "d2"].map(|node| cluster.heartbeat(node));
    for node in ["d1", "d2"] {
        cluster.regain(node);
    }
    leader.wait_log("the storm has ended");
    cluster.run("confirm-off n1 n2 --yes");
    assert_eq!(receiver.notification("StormEnded")["message"], "no storm blocks the deletion of claims now");
}
