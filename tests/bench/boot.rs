//! The writes of one ordinary boot: a new Node turns Ready, and three DaemonSets start on it one by one.
//! The second boot has two more gates, which each open at a time of their own. A Node registers with every gate's taint.

use std::thread::sleep;

use serde_json::json;

use crate::report::{Report, count, note};
use crate::site::Site;
use crate::support::{Agent, Procfs, eventually, secs};

const NODE: &str = "new";
const APPS: [&str; 3] = ["cni", "iam", "logs"];

const NAMED_TAINTS: [&str; 2] = ["example.com/network", "example.com/gpu"];
const NAMED_GATES: &str = "
gates:
- {name: network, taint: example.com/network, daemonsets: [{namespace: kube-system, name: cni}]}
- name: gpu
  taint: example.com/gpu
  nodeLabels: [{selector: 'gpus>0'}]
  selectors: [{namespace: kube-system, labels: {app: burn-in}, succeeded: true}]
";

pub fn measure(report: &mut Report) {
    let alone = writes("gates: []", &[]);
    report.at_most("writes in a boot of 36 s", alone, "", 6.0);
    report.at_most(
        "more for each of two more gates",
        (writes(NAMED_GATES, &NAMED_TAINTS) - alone) / 2.0,
        "",
        2.0,
    );
}

fn writes(document: &str, taints: &[&str]) -> f64 {
    let site = Site::start();
    site.set_config_map("kube-system", "gate", &[("pod_selectors", document)]);
    let daemonsets = APPS.map(|app| site.daemonset(app));
    site.register(NODE);
    for key in taints {
        site.add_taint(NODE, key, "NoSchedule");
    }
    site.set_condition(NODE, "Ready", "False", "KubeletNotReady");
    let _agent = Agent::builder(NODE, &site.identity.kubeconfig)
        .procfs(&Procfs::new(secs(20)))
        .args(APPS.map(|app| format!("--daemonset=kube-system/{app}")))
        .args(["--startup-timeout=10m", "--enable-node-startup-metrics"])
        .args(["--namespace=kube-system", "--pod-selector-configmap=gate"])
        .start();

    let pods = daemonsets.map(|daemonset| {
        let app = daemonset["metadata"]["name"].as_str().expect("it has a name");
        let pod = site.new_pod("kube-system", app).on(NODE).owner(&daemonset).create();
        pod.set_waiting("ContainerCreating");
        pod
    });
    // The sleeps are the boot itself: each image is pulled, and each readiness probe takes its time.
    let burn_in = site.new_pod("kube-system", "burn-in").on(NODE).label("app", "burn-in").create();
    for (number, pod) in pods.iter().enumerate() {
        sleep(secs(8));
        match number {
            0 => burn_in.set_ready(),
            1 => burn_in.patch_status(json!({"phase": "Succeeded"})),
            _ => site.set_label(NODE, "gpus", Some("8")),
        }
        pod.set_unready();
        sleep(secs(4));
        pod.set_ready();
        site.set_condition(NODE, "Ready", "True", "KubeletReady");
    }
    eventually("every gate to open", || {
        site.taints(NODE).iter().all(|taint| taint.key.starts_with("node.kubernetes.io/"))
    });
    sleep(secs(10));

    let requests = site.audit(&site.identity.user);
    let writes: Vec<_> = requests.iter().filter(|request| request.is_write()).collect();
    note("Events", count(writes.iter().filter(|write| write.resource == "events").count()), "");
    note("conflicts", count(writes.iter().filter(|write| write.code == 409).count()), "");
    note("reads", count(requests.len() - writes.len()), "");
    count(writes.len())
}
