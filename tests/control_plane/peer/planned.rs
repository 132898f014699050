//! Maintenance and rolling reboots.

use std::{fs, thread};

use super::{
    drain::{is_evicted, is_terminating},
    *,
};
use crate::support::{
    rebooting::RebootingMachine,
    webhook::{Reply, Webhook},
};

const AUTOSCALER: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const KARPENTER: &str = "karpenter.sh/do-not-disrupt";

impl Cluster {
    fn opt_outs(&self, node: &str) -> [bool; 2] {
        [AUTOSCALER, KARPENTER].map(|key| self.node(node)["metadata"]["annotations"][key] == "true")
    }

    #[track_caller]
    fn refuses_to(&self, line: &str, saying: &str) {
        wait_for(&format!("{line} to fail with {saying:?}"), || {
            let (status, text) = self.command(&line.split(' ').collect::<Vec<_>>(), "");
            assert_eq!(status, 1, "{text}");
            text.contains(saying).then_some(())
        });
    }
}

#[test]
fn maintenance_empties_a_node_leaves_it_alone_and_puts_it_back() {
    let cluster = Cluster::start();
    let (heartbeat, _spare) = (cluster.live("n1"), cluster.spare());
    cluster.annotate("n1", KARPENTER, Some("true"));
    let (web, bare) = (cluster.running("n1", "web", json!({})), cluster.pod_on("n1", "bare", json!({})));
    let unable = cluster.peer("a").start();
    cluster.leads("a");
    cluster.refuses_to("maintenance n1 --for 1h", "the leader runs without --drain");
    unable.terminate();
    cluster.refuses_to("maintenance n1 --for 1h", "no peer leads");

    let leader = cluster.peer("b").args(["--drain", "--cordoned-threshold=2s"]).start();
    cluster.leads("b");
    cluster.run("maintenance n1 --for 1h --reason disk");
    is_evicted(&web);
    web.delete();
    cluster.event("n1", "PodsLeft");
    assert!(!is_terminating(&bare));
    assert_eq!(cluster.opt_outs("n1"), [true, true]);
    thread::scope(|scope| {
        let waiting = scope.spawn(|| cluster.run("maintenance n1 --for 1h --reason disk --force --wait"));
        is_evicted(&bare);
        bare.delete();
        assert!(waiting.join().unwrap().ends_with("n1: it is empty\n"));
    });

    drop(heartbeat);
    cluster.lose("n1");
    Cluster::waits(&leader, "n1", "InMaintenance");
    holds_for(secs(8), "no taint", || !cluster.is_out("n1"));
    cluster.comes_to_say("status n1", "disk");
    cluster.comes_to_say("history", "admin");
    cluster.run("maintenance n1 --end");
    cluster.refuses(&leader, "n1", "NotBack");
    cluster.goes_out("n1");

    let _heartbeat = cluster.heartbeat("n1");
    cluster.regain("n1");
    assert_eq!(cluster.event("n1", "DrainEnded"), "the maintenance of n1 is over: uncordoned it");
    assert_eq!(cluster.opt_outs("n1"), [false, true]);
}

#[test]
fn nodes_reboot_in_turn_once_empty_and_the_roll_stops_for_one_that_is_not_back() {
    let cluster = Cluster::start();
    let _spare = cluster.spare();
    let [mut first, mut second] = ["n1", "n2"].map(|name| RebootingMachine::start(&cluster, name));
    let web = cluster.running("n1", "web", json!({}));
    first.need_a_reboot();
    cluster.event("n1", "RebootRequired");
    let forecast = cluster.run("check --peer --rolling-reboots");
    assert!(forecast.contains("a reboot") && forecast.contains("evict default/web"), "{forecast}");

    let receiver = Webhook::start();
    let peer = |node| cluster.peer(node).args(["--rolling-reboots", "--notify-url", &receiver.url()]);
    let leader = peer("a").start();
    is_evicted(&web);
    second.need_a_reboot();
    Cluster::waits(&leader, "n2", "RebootPending");
    assert!(!first.is_asked_to_reboot());
    web.delete();
    cluster.running("spare", "web", json!({}));
    first.go_down_on_request();
    cluster.comes_to_say("status", "1 rebooting, 1 waiting for a reboot");
    assert!(!cluster.comes_to_say("status n1", "Wait: it is being rebooted").contains("confirm-off"));

    leader.terminate();
    let _leader = peer("b").arg("--cordoned-threshold=2s").start();
    assert_eq!(receiver.notification("NotBack")["node"], "n1");
    assert!(!cluster.is_cordoned("n2"));
    first.boot();
    second.go_down_on_request();
    assert!(!cluster.is_cordoned("n1") && !first.is_asked_to_reboot());
    second.boot();
    assert_eq!(cluster.event("n2", "DrainEnded"), "n2 is back from its reboot: uncordoned it");
    assert_eq!(cluster.opt_outs("n2"), [false, false]);
    cluster.comes_to_say("history", "granted n2 one reboot");
    let told = || {
        let of_second = receiver.received().into_iter().filter(|told| told["node"] == "n2");
        let kinds = of_second.map(|told| format!("{} {}", told["kind"], told["severity"]).replace('"', ""));
        kinds
            .filter(|kind| !kind.starts_with("NodeSilent") && !kind.starts_with("NotBack"))
            .collect::<Vec<_>>()
    };
    eventually("the all-clear", || told().len() >= 3);
    assert_eq!(told()[..2], ["DrainStarted info", "RebootGranted info"]);
    assert!(told()[2].starts_with("Resolved"), "{:?}", told());
}

#[test]
fn a_reboot_waits_for_its_window_its_pods_and_its_queries() {
    let cluster = Cluster::start();
    let _spare = cluster.spare();
    let mut machine = RebootingMachine::start(&cluster, "n1");
    let backup = cluster.running("n1", "backup", json!({}));
    let prometheus = Webhook::replying(Reply::Status(500));
    let far_off = (jiff::Timestamp::now() + secs(12 * 3600)).strftime("--reboot-window=%H:00-%H:30");
    let leader = cluster
        .peer("a")
        .args(["--rolling-reboots", &far_off.to_string(), "--blocking-pod-selector=app=backup"])
        .args([r#"--blocking-query=ALERTS{a="b&c"}"#, "--prometheus-url", &prometheus.url()])
        .start();
    cluster.leads("a");
    cluster.refuses_to("reboot spare", "spare has no agent with --allow-reboot");
    cluster.run("reboot n1");
    cluster.comes_to_say("status n1", "no window is open");
    cluster.run("reboot n1 --now");
    cluster.comes_to_say("status n1", "status 500");
    let query = prometheus.requests()[0].query("query");
    assert_eq!(query.as_deref(), Some(r#"ALERTS{a="b&c"}"#));
    prometheus.reply(Reply::Body(r#"{"status":"success","data":{"result":[{}]}}"#));
    cluster.comes_to_say("status n1", "has a result");
    prometheus.reply(Reply::Body(r#"{"status":"success","data":{"result":[]}}"#));
    cluster.comes_to_say("status n1", "the pod default/backup matches");
    assert!(!cluster.is_cordoned("n1"));
    backup.delete();
    machine.go_down_on_request();
    machine.boot();
    cluster.event("n1", "DrainEnded");
    holds_for(secs(2), "one reboot for one order", || !cluster.is_cordoned("n1"));
    assert!(!leader.log().contains(webhook::URL_SECRET));
}

#[test]
fn a_dry_run_grants_nothing_and_a_node_whose_agent_cannot_write_is_not_drained() {
    let cluster = Cluster::start();
    let _spare = cluster.spare();
    let machine = RebootingMachine::start(&cluster, "n1");
    machine.need_a_reboot();
    let dry = cluster.peer("a").args(["--rolling-reboots", "--drain", "--dry-run"]).start();
    assert!(cluster.event("n1", "RebootGranted").starts_with("dry run:"));
    assert!(cluster.writes().is_empty() && !machine.is_asked_to_reboot());
    dry.terminate();

    fs::remove_dir_all(machine.directory()).unwrap();
    assert!(cluster.event("n1", "RebootImpossible").starts_with("cannot write in"));
    let _leader = cluster.peer("b").arg("--rolling-reboots").start();
    cluster.leads("b");
    cluster.refuses_to("reboot n1", "cannot write in");
    assert!(!cluster.is_cordoned("n1"));
}

#[test]
fn an_agent_that_may_reboot_writes_nothing_while_it_waits() {
    let cluster = Cluster::start();
    let machine = RebootingMachine::start(&cluster, "n1");
    machine.need_a_reboot();
    cluster.event("n1", "RebootRequired");
    let writes = || {
        let is_the_agents = |entry: &AuditEntry| entry.is_write() && entry.resource != "leases";
        cluster.audit("admin").into_iter().filter(is_the_agents).count()
    };
    let before = writes();
    assert!(before > 0);
    holds_for(secs(3), "no write in fifteen of its intervals", || writes() == before);
}

#[test]
fn a_control_plane_node_waits_for_the_others_etcd_and_a_drain_spares_a_pod_that_comes_to_block() {
    let cluster = Cluster::start();
    let _spare = cluster.spare();
    let machine = RebootingMachine::start(&cluster, "n1");
    cluster.set_label("n1", "node-role.kubernetes.io/control-plane", Some(""));
    let mirror = json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}});
    let etcd = cluster
        .new_pod("kube-system", "etcd")
        .on("spare")
        .label("tier", "control-plane")
        .with(mirror)
        .create();
    let first = cluster.running("n1", "web", json!({}));
    let last = cluster.running("n1", "db", json!({"priorityClassName": "system-cluster-critical"}));
    machine.need_a_reboot();
    let _leader = cluster.peer("a").args(["--rolling-reboots", "--blocking-pod-selector=backup"]).start();
    cluster.comes_to_say("status n1", "kube-system/etcd is not ready");
    assert!(!cluster.is_cordoned("n1"));
    etcd.set_ready();
    is_evicted(&first);
    cluster.patch(&last.path, json!({"metadata": {"labels": {"backup": "running"}}}));
    first.delete();
    assert!(cluster.event("n1", "PodsLeft").ends_with("default/db (it matches a --blocking-pod-selector)"));
    assert!(!is_terminating(&last) && !machine.is_asked_to_reboot());
}
