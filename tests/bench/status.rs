//! `node-warden status` against `kubectl get nodes`, in turns, among 5,000 Nodes. Each prints a row for every node.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::leader::NODES;
use crate::report::{Report, note, percentile};
use crate::site::Site;
use crate::support::binary;
use crate::support::janitor::adopt;

const ROUNDS: usize = 7;

pub fn measure(report: &mut Report) {
    let site = Site::start();
    site.add_nodes(NODES);
    let status = || {
        let mut command = Command::new(binary::path());
        command.env_clear().args(["status", "--output=wide", "--kubeconfig"]).arg(site.kubeconfig());
        let output = adopt(&mut command).output().expect("run node-warden");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    };
    let kubectl = || site.kubectl(&["get", "nodes"]);

    // The first round fills kubectl's discovery cache.
    let (ours, theirs): (Vec<_>, Vec<_>) =
        (0..=ROUNDS).map(|_| (time(status), time(kubectl))).skip(1).unzip();
    let ours = percentile(&ours, 50);
    let theirs = percentile(&theirs, 50);
    note("node-warden status, median", ours, "ms");
    note("kubectl get nodes, median", theirs, "ms");
    report.at_most("status against kubectl", ours / theirs, "×", 1.0);
}

fn time(print_table: impl Fn() -> String) -> Duration {
    let start = Instant::now();
    let table = print_table();
    let elapsed = start.elapsed();
    assert!(table.lines().count() > NODES, "the table lacks nodes:\n{table:.2000}");
    elapsed
}
