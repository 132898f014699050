//! Draining, with the real eviction API and the real disruption controller. The test plays the kubelets.

use jiff::Timestamp;

use super::*;
use crate::support::aws::{Aws, SPOT};
use crate::support::webhook::Webhook;

const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

impl Cluster {
    pub(super) fn notify(&self, node: &str, notice: Option<Value>) {
        let uid = &self.node(node)["metadata"]["uid"];
        let text = notice.map(|notice| json!({"v": 1, "uid": uid, "notices": [notice]}).to_string());
        self.annotate(node, "node-warden/interruption", text.as_deref());
    }

    /// Its window opens in half an hour.
    pub(super) fn maintenance(&self, node: &str) {
        self.notify(node, Some(json!({"kind": "maintenance", "deadline": Timestamp::now() + secs(1800)})));
    }

    /// A node that can take the pods.
    pub(super) fn spare(&self) -> Heartbeat {
        self.live("spare")
    }

    pub(super) fn rebalance(&self, node: &str) {
        self.notify(node, Some(json!({"kind": "rebalance"})));
    }

    pub(super) fn is_cordoned(&self, node: &str) -> bool {
        self.node(node)["spec"]["unschedulable"] == true
    }

    pub(super) fn exclusion(&self, node: &str) -> Value {
        self.node(node)["metadata"]["labels"][EXCLUDED].clone()
    }

    /// Ready, with its name as its label `app` and as its controller's.
    pub(super) fn running(&self, node: &str, name: &str, spec: Value) -> Pod {
        let pod = self
            .new_pod("default", name)
            .on(node)
            .label("app", name)
            .controlled_by(name)
            .with(Value::from_iter([("spec", spec)]))
            .create();
        pod.set_ready();
        pod
    }

    /// Waits until the disruption controller has seen the pod.
    pub(super) fn protect(&self, budget: &str, app: &str) {
        self.protect_at_least(budget, app, 1);
    }

    fn protect_at_least(&self, budget: &str, app: &str, ready: usize) {
        let spec = json!({"minAvailable": ready, "selector": {"matchLabels": {"app": app}}});
        self.create(BUDGETS, json!({"metadata": {"name": budget}, "spec": spec}));
        eventually("the budget's status", || {
            self.get(&format!("{BUDGETS}/{budget}"))["status"]["currentHealthy"] == ready
        });
    }
}

pub fn is_terminating(pod: &Pod) -> bool {
    pod.get()["metadata"]["deletionTimestamp"].is_string()
}

#[track_caller]
pub fn is_evicted(pod: &Pod) {
    eventually(&format!("{} to be evicted", pod.name), || is_terminating(pod));
}

#[test]
fn a_spot_notice_moves_ordinary_pods_then_critical_ones_and_is_undone_when_withdrawn() {
    let cluster = Cluster::start();
    let _heartbeats = [cluster.live("n1"), cluster.spare()];
    let web = cluster.running("n1", "web", json!({}));
    let dns = cluster.running("n1", "dns", json!({"priorityClassName": "system-cluster-critical"}));
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "d", "uid": "u"}});
    let daemon = cluster.new_pod("default", "daemon").on("n1").owner(&owner).create();
    let mirror = json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}});
    let mirror = cluster.new_pod("default", "mirror").on("n1").with(mirror).create();
    let aws = Aws::start(None);
    let _agent = aws.serve(Agent::builder("n1", cluster.kubeconfig())).arg("--drain-on=spot").start();
    let leader = cluster.peer("a").arg("--drain").start();

    aws.give_spot_notice(secs(600));
    is_evicted(&web);
    assert_eq!((cluster.is_cordoned("n1"), cluster.exclusion("n1")), (true, json!("node-warden")));
    cluster.comes_to_say("status n1", "2 pods left; still terminating: default/web");
    assert!(!is_terminating(&dns));
    web.delete();
    is_evicted(&dns);
    dns.delete();
    assert_eq!(cluster.event("n1", "Drained"), "drained n1 of default/dns, default/web");
    assert!(!is_terminating(&daemon) && !is_terminating(&mirror));
    Cluster::waits(&leader, "n1", "Cordoned");

    aws.set_notice(SPOT, None);
    cluster.event("n1", "DrainEnded");
    assert_eq!((cluster.is_cordoned("n1"), cluster.exclusion("n1")), (false, Value::Null));
    assert_eq!(cluster.annotation("n1", "node-warden/drain"), None);
}

#[test]
fn a_pod_that_budgets_protect_is_deleted_with_its_grace_just_before_the_deadline() {
    let cluster = Cluster::with_controllers();
    let _heartbeat = cluster.live("n1");
    let grace = json!({"terminationGracePeriodSeconds": 5});
    let pods = ["once", "twice"].map(|name| cluster.running("n1", name, grace.clone()));
    for (budget, app) in [("a", "once"), ("b", "twice"), ("c", "twice")] {
        cluster.protect(budget, app);
    }
    let receiver = Webhook::start();
    let _leader = cluster.peer("a").args(["--drain", "--notify-url", &receiver.url()]).start();
    cluster.leads("a");
    let deadline = Timestamp::now() + secs(22);
    cluster.notify("n1", Some(json!({"kind": "spot", "deadline": deadline})));
    for pod in &pods {
        is_evicted(pod);
        let metadata = &pod.get()["metadata"];
        let ends: Timestamp = metadata["deletionTimestamp"].as_str().unwrap().parse().unwrap();
        assert!(
            ends >= deadline - secs(6),
            "{} would have ended at {ends}, long before {deadline}",
            pod.name
        );
        assert_eq!(metadata["deletionGracePeriodSeconds"], 5);
    }
    assert!(receiver.notification("BudgetOverridden")["message"].as_str().unwrap().contains("default/"));
}

#[test]
fn with_no_deadline_a_budget_holds_and_the_drain_gives_up_its_turn_to_the_next_leaders_next_node() {
    let cluster = Cluster::with_controllers();
    let _heartbeats = ["n1", "n2", "spare"].map(|node| cluster.live(node));
    let db = cluster.running("n1", "db", json!({}));
    let web = cluster.running("n2", "web", json!({}));
    cluster.protect("a", "db");
    let receiver = Webhook::start();
    let peer = |node| cluster.peer(node).args(["--drain", "--notify-url", &receiver.url()]);
    let first = peer("a").start();
    cluster.maintenance("n1");
    cluster.comes_to_say("status n1", "a disruption budget protects default/db");
    cluster.maintenance("n2");
    cluster.refuses(&first, "n2", "DrainQueued");
    assert!(!cluster.is_cordoned("n2"));

    first.terminate();
    let second = peer("b").arg("--drain-timeout=5s").start();
    // The time may run out before this leader has asked the budget.
    assert!(receiver.notification("DrainBlocked")["message"].as_str().unwrap().ends_with("default/db"));
    is_evicted(&web);
    Cluster::waits(&second, "n1", "DrainBlocked");
    assert!(!is_terminating(&db) && cluster.is_cordoned("n1"));
}

#[test]
fn a_persons_cordon_and_label_outlast_a_drain_and_cleanup_undoes_only_its_own() {
    let cluster = Cluster::start();
    let _heartbeats = ["theirs", "ours", "spare"].map(|node| cluster.live(node));
    cluster.cordon("theirs", true);
    cluster.set_label("theirs", EXCLUDED, Some(""));
    let leader = cluster.peer("a").arg("--drain").start();
    for node in ["theirs", "ours"] {
        cluster.rebalance(node);
        cluster.event(node, "Drained");
    }
    cluster.notify("theirs", None);
    cluster.event("theirs", "DrainEnded");
    leader.terminate();
    cluster.run("cleanup --yes");
    assert_eq!((cluster.is_cordoned("theirs"), cluster.exclusion("theirs")), (true, json!("")));
    assert_eq!((cluster.is_cordoned("ours"), cluster.exclusion("ours")), (false, Value::Null));
}

#[test]
fn a_leader_hands_over_before_its_own_node_is_drained_and_alone_evicts_its_own_pod_last_and_only_before_a_certain_end()
 {
    let cluster = Cluster::start();
    let _heartbeats = ["n1", "n2", "spare"].map(|node| cluster.live(node));
    let first = cluster.peer("n1").arg("--drain").start();
    cluster.leads("n1");
    let second = cluster.peer("n2").arg("--drain").start();
    cluster.rebalance("n1");
    second.wait_log("drained n1");

    drop(first);
    let dns = cluster.running("n2", "dns", json!({"priorityClassName": "system-node-critical"}));
    let own = cluster
        .new_pod("default", "peer")
        .on("n2")
        .label("app.kubernetes.io/name", "node-warden")
        .controlled_by("peer")
        .create();
    cluster.rebalance("n2");
    is_evicted(&dns);
    second.wait_log("stepping down: this node is to be drained");
    cluster.comes_to_say("status n2", "still terminating: default/dns");
    dns.delete();
    assert!(cluster.event("n2", "PodsLeft").ends_with("default/peer (it is the last peer)"));
    assert!(!is_terminating(&own));
    cluster.notify("n2", Some(json!({"kind": "spot"})));
    is_evicted(&own);
}

#[test]
fn check_and_a_dry_run_say_what_would_be_evicted_and_a_pause_holds_even_a_spot_drain() {
    let cluster = Cluster::start();
    let _heartbeat = cluster.live("n1");
    let web = cluster.running("n1", "web", json!({}));
    cluster.notify("n1", Some(json!({"kind": "spot"})));
    let forecast = cluster.run("check --peer --drain");
    assert!(
        forecast.contains("drain it for a spot notice") && forecast.contains("evict default/web"),
        "{forecast}"
    );

    let dry = cluster.peer("a").args(["--drain", "--dry-run"]).start();
    assert_eq!(cluster.event("n1", "Drained"), "dry run: drained n1 of default/web");
    assert_eq!(cluster.writes(), [""; 0]);
    cluster.run("pause");
    dry.terminate();
    let receiver = Webhook::start();
    let leader = cluster.peer("a").args(["--drain", "--notify-url", &receiver.url()]).start();
    cluster.refuses(&leader, "n1", "Paused");
    assert!(
        receiver.notification("NotDrained")["message"].as_str().unwrap().ends_with("the leader is paused")
    );
    assert!(!cluster.is_cordoned("n1") && !is_terminating(&web));
    cluster.run("resume");
    is_evicted(&web);
}

#[test]
fn a_spent_budget_is_asked_about_for_one_pod_at_a_time_and_still_lets_an_unready_pod_go() {
    let cluster = Cluster::with_controllers();
    let _heartbeat = cluster.live("n1");
    let pods: Vec<_> = (0..20)
        .map(|number| {
            cluster.new_pod("default", &format!("web-{number:02}")).on("n1").label("app", "web").create()
        })
        .collect();
    let (unready, ready) = pods.split_last().unwrap();
    ready.iter().for_each(Pod::set_ready);
    unready.set_unready();
    cluster.protect_at_least("web", "web", ready.len());
    let _leader = cluster.peer("a").arg("--drain").start();
    cluster.notify("n1", Some(json!({"kind": "scale-in"})));
    is_evicted(unready);

    let count = |is_it: fn(&AuditEntry) -> bool| {
        cluster.audit(&cluster.identity.user).into_iter().filter(is_it).count()
    };
    let rounds = || count(|entry| entry.verb == "list" && entry.resource == "pods");
    eventually("a few rounds", || rounds() > 3);
    let refused = count(|entry| entry.subresource == "eviction" && entry.code == 429);
    assert!((1..=rounds()).contains(&refused), "{refused} refusals");
}

#[test]
fn a_record_that_cannot_be_read_is_left_and_costs_no_pod_its_grace_before_a_certain_end() {
    let cluster = Cluster::start();
    let _heartbeat = cluster.live("n1");
    let web = cluster.running("n1", "web", json!({"terminationGracePeriodSeconds": 1}));
    cluster.annotate("n1", "node-warden/drain", Some(r#"{"v": 99}"#));
    let _leader = cluster.peer("a").arg("--drain").start();
    cluster.leads("a");
    cluster.notify("n1", Some(json!({"kind": "spot", "deadline": Timestamp::now() + secs(10)})));
    is_evicted(&web);
    assert_eq!(cluster.annotation("n1", "node-warden/drain"), Some(json!({"v": 99})));
}

#[test]
fn a_namespace_that_is_being_deleted_is_no_missing_permission() {
    let cluster = Cluster::start();
    let _heartbeat = cluster.live("n1");
    let namespace = unique("ending");
    cluster.create_namespace(&namespace);
    let pod = cluster.new_pod(&namespace, "job").on("n1").create();
    cluster.delete(&format!("/api/v1/namespaces/{namespace}"));
    let _leader = cluster.peer("a").arg("--drain").start();
    cluster.notify("n1", Some(json!({"kind": "spot"})));
    let status = cluster.comes_to_say("status n1", "because it is being terminated");
    assert!(!status.contains("permission"), "{status}");
    pod.delete();
}
