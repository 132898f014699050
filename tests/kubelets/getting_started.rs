//! The guide's commands in their order, and its samples. This cluster takes the place of kind's.

use std::collections::BTreeSet;

use crate::cluster::{BUSYBOX, Cluster, has_ready_condition};
use crate::support::*;

const GUIDE: &str = include_str!("../../docs/start/getting-started.md");
/// kind's name for each node, and this cluster's. Either worker may get the pod, so they read alike.
const NAMES: [(&[&str], &str); 2] =
    [(&["kind-worker2", "kind-worker", "n2", "n3"], "WORKER"), (&["kind-control-plane", "n1"], "CONTROL")];

/// A block of commands, and the samples of output that follow it.
struct Step {
    script: &'static str,
    samples: String,
}

fn steps() -> Vec<Step> {
    let mut steps = Vec::new();
    for block in GUIDE.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => steps.push(Step { script, samples: String::new() }),
            (_, sample) => steps.last_mut().unwrap().samples += sample,
        }
    }
    steps
}

/// Its lines, less what differs from run to run: the nodes' names, ages and the widths of columns.
fn gist(text: &str) -> BTreeSet<String> {
    let word = |word: &str| {
        let bare = word.trim_end_matches([',', ':']);
        let is_age = bare.starts_with(|c: char| c.is_ascii_digit()) && bare.ends_with(['s', 'm']);
        let name = NAMES.iter().find(|(names, _)| names.contains(&bare)).map(|(_, role)| *role);
        name.or(is_age.then_some("AGE")).unwrap_or(word).to_owned()
    };
    let lines = text.lines().filter(|line| *line != "...");
    lines.map(|line| line.split_whitespace().map(word).collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn each_step_prints_its_sample() {
    let cluster = Cluster::start(3, true);
    cluster.shell(&format!(
        "kubectl label node n1 node-role.kubernetes.io/control-plane=
         kubectl taint node n1 node-role.kubernetes.io/control-plane:NoSchedule {GATE_TAINT}-"
    ));
    let install = format!("helm install -f '{}'", cluster.boot_values().display());
    let busybox = format!("image: {BUSYBOX}, command: [/busybox, sleep");
    let mut node = String::new();
    let mut compared = 0;
    for Step { script, samples } in steps() {
        let script = script.replace("helm install", &install);
        let script = script.replace("image: busybox, command: [sleep", &busybox);
        // The cluster has its image already. `docker` only says what it was asked.
        let stand_ins = r#"cargo() { :; }; kind() { :; }; docker() { echo "docker $*"; }"#;
        let run = || cluster.shell(&format!("{stand_ins}; node={node}\n{script}"));
        let mut output = run();
        if !samples.is_empty() {
            within(secs(240), &format!("{script} to print\n{samples}"), || {
                output = run();
                gist(&samples).is_subset(&gist(&output))
            });
            compared += 1;
        }
        println!("{script}\n{output}");
        match output.split_whitespace().collect::<Vec<_>>()[..] {
            ["docker", "kill", name] => {
                cluster.machine(name).power_off();
                name.clone_into(&mut node);
            }
            ["docker", "start", name] => {
                cluster.await_that("the pod to run on the other worker", || {
                    let pod = cluster.try_get("/api/v1/namespaces/default/pods/web-0").unwrap_or_default();
                    pod["spec"]["nodeName"] != name && has_ready_condition(&pod)
                });
                cluster.machine(name).power_on();
            }
            _ => {}
        }
    }
    assert_eq!(compared, 5);
    assert!(!cluster.logs().contains("forbidden"), "{}", cluster.logs());
}
