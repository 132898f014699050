//! Evictions that wait in an admission webhook.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering},
    mpsc::{Sender, channel},
};

use jiff::Timestamp;

use super::{
    drain::{BUDGETS, is_evicted, is_terminating},
    *,
};
use crate::support::admission::{Admission, AdmissionWebhook, WEBHOOK_CONFIGURATIONS};

/// The longest that the API server waits for a webhook.
const TIMEOUT_SECONDS: u64 = 30;

/// It allows each eviction, but only once it is released.
struct SlowWebhook {
    hold: Option<Sender<()>>,
    calls: Arc<AtomicUsize>,
    _webhook: AdmissionWebhook,
}

impl SlowWebhook {
    /// `condition` is CEL that picks the evictions.
    fn start(cluster: &Cluster, condition: &str) -> Self {
        let (hold, released) = channel();
        let released = Mutex::new(released);
        let calls = Arc::<AtomicUsize>::default();
        let counted = calls.clone();
        let webhook = AdmissionWebhook::start(move |_| {
            counted.fetch_add(1, Ordering::Relaxed);
            released.lock().unwrap().recv().unwrap_err();
            Admission::Allow
        });
        let condition = format!("request.userInfo.username == '{}' && {condition}", cluster.identity.user);
        let mut configuration = webhook.configuration(&unique("slow"), &condition);
        let hook = &mut configuration["webhooks"][0];
        hook["timeoutSeconds"] = TIMEOUT_SECONDS.into();
        hook["rules"][0]["operations"] = json!(["CREATE"]);
        hook["rules"][0]["resources"] = json!(["pods/eviction"]);
        cluster.create(WEBHOOK_CONFIGURATIONS, configuration);
        Self { hold: Some(hold), calls, _webhook: webhook }
    }

    fn calls(&self) -> usize {
        self.calls.load(Ordering::Relaxed)
    }

    fn release(&mut self) {
        self.hold = None;
    }
}

#[test]
fn a_pod_is_deleted_at_its_last_moment_while_its_eviction_hangs_and_the_election_has_its_own_connection() {
    let cluster = Cluster::start();
    let _heartbeats = ["n1", "n2"].map(|node| cluster.live(node));
    let web = cluster.running("n1", "web", json!({"terminationGracePeriodSeconds": 1}));
    let webhook = SlowWebhook::start(&cluster, "true");
    let proxy = Proxy::start(&cluster);
    let _leader =
        Agent::builder("a", proxy.kubeconfig(&cluster.identity)).args(["--peer", "--drain"]).start();
    cluster.leads("a");

    let deadline = Timestamp::now() + secs(12);
    cluster.notify("n1", Some(json!({"kind": "spot", "deadline": deadline})));
    assert!(cluster.event("n1", "BudgetOverridden").ends_with("default/web"));
    let ends: Timestamp = web.get()["metadata"]["deletionTimestamp"].as_str().unwrap().parse().unwrap();
    assert!(webhook.calls() > 0 && ends <= deadline, "it ends at {ends}, after {deadline}");
    assert_eq!(proxy.open_connections(), 2);
}

#[test]
fn an_eviction_that_hangs_holds_up_neither_its_own_budgets_pods_nor_a_budget_that_gains_room() {
    let cluster = Cluster::with_controllers();
    let _heartbeat = cluster.live("n1");
    let pod = |node, name, app| {
        let pod = cluster.new_pod("default", name).on(node).label("app", app).create();
        pod.set_ready();
        pod
    };
    let [_hanging, sibling] = ["db-0", "db-1"].map(|name| pod("n1", name, "db"));
    let web = pod("n1", "web-0", "web");
    pod("elsewhere", "db-2", "db");
    cluster.protect("web", "web");
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}});
    cluster.create(BUDGETS, json!({"metadata": {"name": "db"}, "spec": spec}));
    eventually("room", || cluster.get(&format!("{BUDGETS}/db"))["status"]["disruptionsAllowed"] == 2);
    let webhook = SlowWebhook::start(&cluster, "request.name == 'db-0'");
    let _leader = cluster.peer("a").arg("--drain").start();
    cluster.leads("a");

    cluster.notify("n1", Some(json!({"kind": "scale-in"})));
    is_evicted(&sibling);
    pod("elsewhere", "web-1", "web");
    is_evicted(&web);
    assert_eq!(webhook.calls(), 1, "the first call must still hang");
}

#[test]
fn an_optional_eviction_is_given_up_when_the_other_replica_fails() {
    let cluster = Cluster::with_controllers();
    let _heartbeats = ["n1", "n2"].map(|node| cluster.live(node));
    let [first, second] = cluster.deployment("web");
    first.set_ready();
    second.set_ready();
    let mut webhook = SlowWebhook::start(&cluster, "true");
    let leader = cluster.peer("a").arg("--drain").start();
    cluster.rebalance("n1");
    eventually("the eviction to wait", || webhook.calls() > 0);
    second.set_unready();
    leader.wait_log("giving up evictions that wait");
    webhook.release();
    holds_for(secs(2), "the last ready replica to stay", || !is_terminating(&first));
}
