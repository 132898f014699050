//! Drains for a rebalance notice, maintenance or a condition, which must never cost more than their cause.

use jiff::Timestamp;

use super::{
    drain::{is_evicted, is_terminating},
    *,
};
use crate::support::webhook::Webhook;

const PODS: &str = "/api/v1/namespaces/default/pods";

impl Cluster {
    /// With a replica on each of two nodes.
    pub(super) fn deployment(&self, name: &str) -> [Pod; 2] {
        let selector = json!({"matchLabels": {"app": name}});
        let apart = json!([{"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"}]);
        let pod = json!({
            "containers": [{"name": "main", "image": "none"}],
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}},
        });
        let spec = json!({"replicas": 2, "selector": selector, "template": {"metadata": {"labels": {"app": name}}, "spec": pod}});
        self.create(
            "/apis/apps/v1/namespaces/default/deployments",
            json!({"metadata": {"name": name}, "spec": spec}),
        );
        ["n1", "n2"].map(|node| self.replica_on(node, name))
    }

    fn replica_on(&self, node: &str, app: &str) -> Pod {
        let query = format!("{PODS}?labelSelector=app%3D{app}&fieldSelector=spec.nodeName%3D{node}");
        wait_for(&format!("a pod of {app} on {node}"), || {
            items(&self.get(&query)["items"]).first().map(|pod| Pod::of(self, pod))
        })
    }
}

#[test]
fn a_workload_that_has_not_recovered_holds_the_turn_and_then_its_other_pods_also_under_a_new_leader() {
    let cluster = Cluster::with_controllers();
    let _heartbeats = ["n1", "n2"].map(|node| cluster.live(node));
    let [first, second] = cluster.deployment("web");
    first.set_ready();
    second.set_ready();
    let other = cluster.running("n2", "other", json!({}));
    let _spare = cluster.spare();
    let receiver = Webhook::start();
    let peer = |node| cluster.peer(node).args(["--drain", "--notify-url", &receiver.url()]);
    let leader = peer("a").start();
    cluster.maintenance("n1");
    is_evicted(&first);
    cluster.maintenance("n2");
    first.delete();
    cluster.event("n1", "Drained");
    assert!(Cluster::waits(&leader, "n1", "Recovering").ends_with("Deployment default/web (1 of 2 ready)"));
    assert!(!cluster.is_cordoned("n2"));

    drop(leader);
    cluster.delete(&node_path("n1"));
    cluster.patch(LEASE, json!({"spec": {"holderIdentity": ""}}));
    let _leader = peer("b").arg("--drain-timeout=5s").start();
    assert!(receiver.notification("NotRecovered")["message"].as_str().unwrap().contains("default/web"));
    is_evicted(&other);
    cluster.comes_to_say("status n2", &format!("waiting for its workload: default/{}", second.name));
    cluster.replica_on("spare", "web").set_ready();
    is_evicted(&second);
}

#[test]
fn a_rebalance_leaves_and_names_what_cannot_come_back_and_ends_by_itself() {
    let cluster = Cluster::start();
    let _heartbeats = [cluster.live("n1"), cluster.spare()];
    let volume = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/data"}});
    cluster.create("/api/v1/persistentvolumes", json!({"metadata": {"name": "data"}, "spec": volume}));
    let claim = json!({"volumeName": "data", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    cluster.create(
        "/api/v1/namespaces/default/persistentvolumeclaims",
        json!({"metadata": {"name": "data"}, "spec": claim}),
    );
    let asks = json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}});
    let left = [
        cluster.pod_on("n1", "bare", json!({})),
        cluster.running(
            "n1",
            "db",
            json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}),
        ),
        cluster.new_pod("default", "job").on("n1").controlled_by("job").with(asks).create(),
    ];
    let web = cluster.running("n1", "web", json!({}));
    cluster.rebalance("n1");
    let names = "default/bare (it has no controller), default/db (its volume is pinned to the node), \
                 default/job (it asks not to be disrupted)";
    let forecast = cluster.run("check --peer --drain");
    assert!(forecast.contains(&format!("evict default/web, and leave {names}")), "{forecast}");

    let leader = cluster.peer("a").arg("--drain").start();
    is_evicted(&web);
    web.delete();
    assert!(cluster.event("n1", "PodsLeft").ends_with(names));
    leader.terminate();
    let _leader = cluster.peer("a").args(["--drain", "--drain-timeout=1s"]).start();
    assert!(cluster.event("n1", "DrainEnded").starts_with("nothing has come of a rebalance notice"));
    holds_for(secs(1), "no second drain", || !cluster.is_cordoned("n1") && cluster.exclusion("n1").is_null());
    assert!(!left.iter().any(is_terminating));
}

#[test]
fn maintenance_takes_over_a_cordon_that_someone_lifts_is_told_of_when_near_and_ends_with_a_new_boot() {
    let cluster = Cluster::start();
    let _heartbeats = [cluster.live("n1"), cluster.spare()];
    let boot = |id| {
        cluster.patch(&format!("{}/status", node_path("n1")), json!({"status": {"nodeInfo": {"bootID": id}}}))
    };
    boot("first");
    cluster.pod_on("n1", "bare", json!({}));
    cluster.set_label("spare", "node.kubernetes.io/exclude-from-external-load-balancers", Some(""));
    cluster.cordon("n1", true);
    let leader = cluster.peer("a").arg("--drain").start();
    cluster.notify("n1", Some(json!({"kind": "maintenance", "deadline": Timestamp::now() - secs(60)})));
    cluster.refuses(&leader, "n1", "NotDrained");
    cluster.event("n1", "PodsLeft");
    cluster.cordon("n1", false);
    eventually("its own cordon", || cluster.is_cordoned("n1"));
    assert_eq!(cluster.exclusion("n1"), Value::Null);
    boot("second");
    assert_eq!(
        cluster.event("n1", "DrainEnded"),
        "n1 has rebooted since its maintenance began: uncordoned it"
    );
}

#[test]
fn conditions_cordon_only_some_nodes_after_their_own_delay_and_never_the_last_worker() {
    let cluster = Cluster::start();
    let _heartbeats = ["n1", "n2", "n3"].map(|node| cluster.live(node));
    let web = cluster.running("n1", "web", json!({}));
    let deadlock = |node, status| cluster.set_condition(node, "KernelDeadlock", status, "Test");
    deadlock("n1", "True");
    let flags = ["--drain-on-condition=KernelDeadlock@1s", "--not-ready-threshold=1h", "--max-unhealthy=1"];
    let leader = cluster.peer("a").args(flags).start();
    is_evicted(&web);
    web.delete();
    deadlock("n2", "True");
    cluster.refuses(&leader, "n2", "TooManyCordoned");
    cluster.cordon("n3", true);
    cluster.refuses(&leader, "n2", "LastWorker");
    deadlock("n1", "False");
    eventually("the next drain", || !cluster.is_cordoned("n1") && cluster.is_cordoned("n2"));
}
