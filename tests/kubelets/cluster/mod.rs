//! A cluster with real kubelets and containerd, in network namespaces that have no route out.
//!
//! The thread that starts a cluster moves into the control plane's network, and stays there.

// The suite and the benchmark each use their own part of this module.
#![allow(dead_code, unused_imports, clippy::unwrap_used)]

mod cgroups;
mod host;
mod images;
mod machine;
mod network;
mod plane;
mod rack;
mod sandbox;
mod workloads;

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

pub use cgroups::Caps;
pub use host::Host;
pub use images::BUSYBOX;
pub use machine::Machine;
pub use network::Network;
use plane::ControlPlane;
pub use rack::{Levels, Rack};
pub use sandbox::Sandbox;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::janitor::scratch;
use crate::support::manifests::{self, checkout, run};
use crate::support::{Api, assets, items, within};

/// Longer than a failover by timeout at default settings.
const SLOW: Duration = Duration::from_mins(8);

pub const USUAL_LEASE: u32 = 40;
/// That of the manual's recipe for a quick failover.
pub const SHORT_LEASE: u32 = 12;

pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
const PEER_LABEL: &str = "node-restriction.kubernetes.io/node-warden-peer";

/// Why no cluster can run here, if none can.
pub fn obstacle() -> Option<String> {
    if !rustix::process::geteuid().is_root() {
        return Some("real kubelets need root".into());
    }
    let on_path =
        |name| Command::new("sh").args(["-c", "command -v $0", name]).output().unwrap().status.success();
    let complete = ["buildah", "busybox", "containerd", "ip", "runc"].into_iter().all(on_path);
    (!complete || !Path::new("/usr/lib/cni/bridge").exists()).then(|| {
        "real kubelets need Debian's buildah, busybox-static, containerd, containernetworking-plugins, \
         iproute2 and runc"
            .into()
    })
}

/// Only two clusters run at a time, since a starved kubelet looks dead.
struct Turn;

static FREE_TURNS: Mutex<u8> = Mutex::new(2);
static TURN_FREED: Condvar = Condvar::new();

impl Turn {
    fn take() -> Self {
        *TURN_FREED.wait_while(FREE_TURNS.lock().unwrap(), |free| *free == 0).unwrap() -= 1;
        Self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *FREE_TURNS.lock().unwrap() += 1;
        TURN_FREED.notify_one();
    }
}

/// It derefs to an administrator's [`Api`].
pub struct Cluster {
    // Fields drop in this order, which matters.
    machines: Vec<Arc<Machine>>,
    plane: ControlPlane,
    network: Network,
    directory: TempDir,
    _turn: Turn,
}

impl Cluster {
    /// Starts `n1`, `n2` and so on, which register with the readiness taint if `gated`.
    pub fn start(nodes: u8, gated: bool) -> Self {
        Self::with_lease(nodes, gated, USUAL_LEASE)
    }

    /// `lease` is the kubelets' `nodeLeaseDurationSeconds`.
    pub fn with_lease(nodes: u8, gated: bool, lease: u32) -> Self {
        if let Some(obstacle) = obstacle() {
            panic!("{obstacle}");
        }
        let turn = Turn::take();
        // Download first: the cluster's network namespace has no route out.
        for program in ["kubelet", "kube-scheduler", "kube-controller-manager", "kubectl"] {
            assets::program(program);
        }
        manifests::helm();
        let images = images::archives();

        let directory = scratch("cluster");
        fs::create_dir(directory.path().join("shared")).unwrap();
        let network = Network::new();
        network.enter();
        network.ip(&format!(
            "link add br0 type bridge\naddr add {}/24 dev br0\nlink set br0 up",
            plane::ADDRESS
        ));
        let plane = ControlPlane::start(directory.path(), nodes);
        let machine =
            |number| Arc::new(Machine::new(number, directory.path(), &network, images, gated, lease));
        let machines = (1..=nodes).map(machine).collect();
        let cluster = Self { machines, plane, network, directory, _turn: turn };
        for machine in &cluster.machines {
            machine.power_on();
        }
        cluster.await_that("every node to be Ready", || cluster.names().all(|name| cluster.is_ready(name)));
        cluster.await_that("the controller manager to set up its namespaces", || {
            let has_account =
                |space| cluster.try_get(&format!("/api/v1/namespaces/{space}/serviceaccounts/default"));
            ["default", "kube-system"].into_iter().all(|space| has_account(space).is_some())
        });
        cluster
    }

    pub fn machine(&self, name: &str) -> &Arc<Machine> {
        self.machines.iter().find(|machine| machine.name == name).unwrap()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.machines.iter().map(|machine| machine.name.as_str())
    }

    /// Holds up every request for this long.
    pub fn freeze_api_server(&self, length: Duration) {
        self.plane.freeze_api_server(length);
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Every node has this directory at the same path.
    pub fn shared(&self) -> PathBuf {
        self.directory().join("shared")
    }

    #[track_caller]
    pub fn await_that(&self, what: &str, mut condition: impl FnMut() -> bool) {
        within(SLOW, what, || {
            self.machines.iter().for_each(|machine| machine.assert_no_crash());
            condition()
        });
    }

    pub fn is_ready(&self, node: &str) -> bool {
        self.try_get(&format!("/api/v1/nodes/{node}")).is_some_and(|node| has_ready_condition(&node))
    }

    /// Runs a script in the checkout, as an administrator with kubectl, helm and node-warden.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        run(&mut manifests::shell(&self.directory().join("admin.conf"), script))
    }

    /// `kubectl apply -k` on a directory of the checkout, with more arguments for the named workloads.
    #[track_caller]
    pub fn apply(&self, base: &str, more_args: &[(&str, &[&str])]) {
        let overlay = scratch("overlay");
        std::os::unix::fs::symlink(checkout(), overlay.path().join("checkout")).unwrap();
        let (volume, mount) = boot_volume();
        let add = |path: &str, value: Value| {
            let path = format!("/spec/template/spec/{path}");
            json!({"op": "add", "path": path, "value": value})
        };
        let patch = |name: &str, changes: Vec<Value>| {
            let changes = json!(changes).to_string();
            json!({"target": {"kind": "DaemonSet", "name": name}, "patch": changes})
        };
        let boot = vec![
            add("volumes", json!([volume])),
            add("containers/0/volumeMounts", json!([mount])),
            add("containers/0/args/-", json!(PROCFS)),
        ];
        let mut patches = vec![patch(".*", boot)];
        for (name, args) in more_args {
            patches
                .push(patch(name, args.iter().map(|arg| add("containers/0/args/-", json!(arg))).collect()));
        }
        let kustomization = json!({"resources": [format!("checkout/{base}")], "patches": patches});
        fs::write(overlay.path().join("kustomization.yaml"), kustomization.to_string()).unwrap();
        self.shell(&format!("kubectl apply -k '{}'", overlay.path().display()));
    }

    /// A file of chart values that every install on these machines needs.
    pub fn boot_values(&self) -> PathBuf {
        let (volume, mount) = boot_volume();
        let boot = json!({"extraArgs": [PROCFS], "extraVolumes": [volume], "extraVolumeMounts": [mount]});
        let path = self.directory().join("boot.json");
        fs::write(&path, json!({"agent": boot, "peers": boot}).to_string()).unwrap();
        path
    }

    /// Installs or upgrades the chart, and waits for its pods.
    #[track_caller]
    pub fn helm(&self, values: &Value) {
        let chosen = self.directory().join("values.json");
        fs::write(&chosen, values.to_string()).unwrap();
        self.shell(&format!(
            "helm upgrade --install node-warden daemonset/chart -n kube-system -f '{}' -f '{}'",
            self.boot_values().display(),
            chosen.display()
        ));
        self.await_rollout();
    }

    /// Until every pod of node-warden is of the latest version, and ready.
    #[track_caller]
    pub fn await_rollout(&self) {
        self.shell(
            "kubectl -n kube-system rollout status daemonset,deployment --timeout=4m \
             -l app.kubernetes.io/name=node-warden",
        );
    }

    /// Lets the peers' DaemonSet run there.
    pub fn allow_peer(&self, node: &str) {
        self.set_label(node, PEER_LABEL, Some("true"));
    }

    /// The DaemonSet then stops its peer there.
    pub fn forbid_peer(&self, node: &str) {
        self.set_label(node, PEER_LABEL, None);
    }

    /// The node of the peer that holds the leader's Lease.
    pub fn leader(&self) -> Option<String> {
        let lease = self.try_get("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/node-warden")?;
        let (node, _) = lease["spec"]["holderIdentity"].as_str()?.split_once('_')?;
        Some(node.into())
    }

    #[track_caller]
    pub fn await_leader(&self) {
        self.await_that("a peer to lead", || self.leader().is_some());
    }

    /// The agent's record of its gate.
    pub fn gate(&self, node: &str) -> Value {
        self.annotation(node, "node-warden/gate").unwrap_or_default()
    }

    #[track_caller]
    pub fn await_open_gates(&self) {
        self.await_that("every gate to be open", || {
            self.names().all(|node| self.gate(node)["state"] == "open" && !self.is_gated(node))
        });
    }

    /// What every pod of node-warden has logged.
    pub fn logs(&self) -> String {
        self.machines.iter().map(|machine| machine.warden_logs()).collect()
    }
}

const PROCFS: &str = "--procfs=/boot";

/// A pod's own /proc shows the host's boot ID, not the simulated node's.
fn boot_volume() -> (Value, Value) {
    (
        json!({"name": "boot", "hostPath": {"path": "/run/boot"}}),
        json!({"name": "boot", "mountPath": "/boot", "readOnly": true}),
    )
}

pub fn has_ready_condition(object: &Value) -> bool {
    items(&object["status"]["conditions"]).iter().any(|c| c["type"] == "Ready" && c["status"] == "True")
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.plane.api
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = "kubectl get nodes,pods -A -o wide; kubectl get events -A | tail -n 50";
            if let Ok(output) = manifests::shell(&self.directory().join("admin.conf"), script).output() {
                eprintln!("--- the cluster:\n{}", String::from_utf8_lossy(&output.stdout));
            }
            eprintln!("--- node-warden's logs:\n{}", self.logs());
            for machine in &self.machines {
                eprintln!("--- the log of {} ends:\n{}", machine.name, machine.log_tail());
            }
        } else {
            // By now each node runs the test's pods too.
            self.machines.iter().for_each(|machine| machine.assert_capped());
        }
        // A mock BMC may still have a reference to a machine, so dropping is not enough.
        for machine in &self.machines {
            machine.power_off();
        }
    }
}
