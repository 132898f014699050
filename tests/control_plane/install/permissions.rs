//! Each feature works with no more than the chart grants for it. `chart` shows that it grants no more.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::chart::{pod, render, texts};
use crate::support::*;

const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";

/// Installs the chart, and returns its objects once the roles of the workload `name` are in force.
fn install(plane: &Plane, name: &str, values: &Value) -> Vec<Value> {
    let objects = render(values);
    let manifest = plane.directory().join("chart.json");
    fs::write(&manifest, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()).unwrap();
    plane.kubectl(&["apply", "-f", manifest.to_str().unwrap()]);

    let workload = objects.iter().find(|o| o["kind"] == "ServiceAccount" && o["metadata"]["name"] == name);
    let labels = &workload.unwrap()["metadata"]["labels"];
    for role in objects.iter().filter(|o| o["rules"].is_array() && o["metadata"]["labels"] == *labels) {
        let rule = &role["rules"][0];
        let access = json!({
            "namespace": role["metadata"]["namespace"],
            "group": rule["apiGroups"][0],
            "resource": rule["resources"][0],
            "name": rule["resourceNames"][0],
            "verb": rule["verbs"][0],
        });
        let review = json!({"spec": {"user": user(name), "resourceAttributes": access}});
        eventually("the role to be in force", || {
            let answer = plane.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review.clone());
            answer["status"]["allowed"] == true
        });
    }
    objects
}

/// Installs the chart, and runs one of its workloads on `n1` with its own arguments and identity.
fn run_workload(plane: &Plane, name: &str, values: &Value) -> Agent {
    let objects = install(plane, name, values);
    let kubeconfig = super::kubeconfig(plane, &super::pod_token(plane, name, "n1"));
    let args = texts(&pod(&objects, name)["containers"][0]["args"]);
    Agent::builder("n1", kubeconfig).args(args).arg("--metrics-address=127.0.0.1:0").start()
}

fn user(account: &str) -> String {
    format!("system:serviceaccount:kube-system:{account}")
}

#[track_caller]
fn assert_never_refused(plane: &Plane, account: &str) {
    let requests = plane.audit(&user(account));
    // With no local provisioner, a leader asks once for an earlier one's marks, and takes no for an answer.
    let is_optional =
        |request: &AuditEntry| request.verb == "list" && request.resource == "persistentvolumeclaims";
    let refused: Vec<_> =
        requests.iter().filter(|request| request.code == 403 && !is_optional(request)).collect();
    assert!(!requests.is_empty() && refused.is_empty(), "{refused:#?}");
}

fn create_local_class(plane: &Plane) {
    let class = json!({"metadata": {"name": "local"}, "provisioner": "topolvm.io"});
    plane.create("/apis/storage.k8s.io/v1/storageclasses", class);
}

fn peers(mut values: Value) -> Value {
    values["enabled"] = json!(true);
    values["maxUnhealthy"] = json!("100%");
    json!({"peers": values})
}

#[test]
fn check_asks_for_nothing_that_the_chart_withholds() {
    for feature in [
        json!({"outOfService": true, "liveness": false}),
        json!({"outOfService": false, "liveness": true}),
        json!({"outOfService": false, "liveness": false, "drain": {"enabled": true}}),
        json!({"outOfService": false, "liveness": false, "drain": {"onConditions": ["Ready=False"]}}),
        json!({"outOfService": false, "liveness": false, "reboots": {"enabled": true}}),
        json!({"outOfService": false, "liveness": false, "localVolumes": {"provisioners": ["topolvm.io"]}}),
    ] {
        let plane = Plane::exclusive();
        plane.new_node("n1").register();
        create_local_class(&plane);
        let mut values = peers(feature.clone());
        values["agent"] = json!({"allowReboot": true});
        let objects = install(&plane, "node-warden-peer", &values);
        let args = texts(&pod(&objects, "node-warden-peer")["containers"][0]["args"]);
        let mut check = Command::new(binary::path());
        check.env_clear().env("KUBECONFIG", plane.kubeconfig());
        check.args(["check", "--as", &user("node-warden-peer")]).args(args);
        let output = janitor::adopt(&mut check).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success(), "{feature}: {report}{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn an_agent_times_out_gates_on_a_csi_driver_and_runs_a_job() {
    let plane = Plane::exclusive();
    plane.new_node("n1").gated().register();
    plane.create_namespace("hooks");
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "i"}]});
    let spec = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": {"template": {"spec": pod}}}});
    plane
        .create("/apis/batch/v1/namespaces/hooks/cronjobs", json!({"metadata": {"name": "a"}, "spec": spec}));
    let values = json!({
        "gate": {"startupTimeout": "1s", "requirements": {"csiDrivers": [{"name": "topolvm.io"}]}},
        "reports": {"cronjob": {"namespace": "hooks", "name": "a"}},
    });
    let _agent = run_workload(&plane, "node-warden", &values);
    let recorded = |name: &str| plane.annotation("n1", &format!("node-warden/{name}")).is_some();

    eventually("the timeout and the first report to be recorded", || {
        recorded("timeout") && recorded("reported")
    });
    let driver = json!({"name": "topolvm.io", "nodeID": "n1"});
    plane.create(
        "/apis/storage.k8s.io/v1/csinodes",
        json!({"metadata": {"name": "n1"}, "spec": {"drivers": [driver]}}),
    );
    eventually("the gate to open", || !plane.is_gated("n1"));
    plane.set_label("n1", "a", Some("b"));
    eventually("a Job", || !items(&plane.get("/apis/batch/v1/namespaces/hooks/jobs")["items"]).is_empty());
    assert_never_refused(&plane, "node-warden");
}

#[test]
fn a_peer_deletes_a_node_that_never_joined() {
    let plane = Plane::exclusive();
    plane.create("/api/v1/nodes", json!({"metadata": {"name": "n2"}}));
    let values = peers(json!({"outOfService": false, "livenessTimeout": "1s"}));
    let _peer = run_workload(&plane, "node-warden-peer", &values);
    eventually("the Node to be deleted", || plane.try_get(&node_path("n2")).is_none());
    assert_never_refused(&plane, "node-warden-peer");
}

#[test]
fn a_peer_takes_a_node_out_of_service_and_puts_it_back() {
    let plane = Plane::exclusive();
    plane.new_node("n2").register();
    plane.create_lease("n2", 3);
    plane.set_condition("n2", "Ready", "Unknown", "NodeStatusUnknown");
    let values = peers(json!({"liveness": false, "notReadyThreshold": "2s"}));
    let _peer = run_workload(&plane, "node-warden-peer", &values);
    let is_out_of_service = || Taint::is_on(&plane.node("n2"), "node.kubernetes.io/out-of-service");

    eventually("the taint", is_out_of_service);
    plane.set_condition("n2", "Ready", "True", "KubeletReady");
    eventually("the taint to be removed", || !is_out_of_service());
    assert_never_refused(&plane, "node-warden-peer");
}

#[test]
fn a_peer_deletes_a_node_that_stays_unreachable() {
    let plane = Plane::exclusive();
    plane.new_node("n2").register();
    plane.create_lease("n2", 3);
    plane.set_condition("n2", "Ready", "Unknown", "NodeStatusUnknown");
    let values = peers(json!({"liveness": false, "notReadyThreshold": "2s", "deleteUnreachableAfter": "1s"}));
    let _peer = run_workload(&plane, "node-warden-peer", &values);
    eventually("the Node to be deleted", || plane.try_get(&node_path("n2")).is_none());
    assert_never_refused(&plane, "node-warden-peer");
}

#[test]
fn a_peer_frees_a_deleted_nodes_claims() {
    let plane = Plane::exclusive();
    let labels = json!({"metadata": {"labels": {"topology.topolvm.io/node": "n2"}}});
    plane.new_node("n2").with(labels).register();
    create_local_class(&plane);
    let modes = ["ReadWriteOnce"];
    let size = json!({"storage": "1Gi"});
    let on_n2 = json!({"key": "topology.topolvm.io/node", "operator": "In", "values": ["n2"]});
    let volume = json!({
        "capacity": size,
        "accessModes": modes,
        "csi": {"driver": "topolvm.io", "volumeHandle": "a"},
        "claimRef": {"namespace": "default", "name": "bound"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_n2]}]}},
    });
    plane.create("/api/v1/persistentvolumes", json!({"metadata": {"name": "a"}, "spec": volume}));
    for (name, volume) in [("bound", "a"), ("unbound", "")] {
        let metadata = json!({"name": name, "annotations": {"volume.kubernetes.io/selected-node": "n2"}});
        let spec = json!({"accessModes": modes, "resources": {"requests": size}, "storageClassName": "local", "volumeName": volume});
        plane.create(CLAIMS, json!({"metadata": metadata, "spec": spec}));
    }
    let volumes = json!({"provisioners": ["topolvm.io"], "grace": "1s"});
    let values = peers(json!({"outOfService": false, "liveness": false, "localVolumes": volumes}));
    let _peer = run_workload(&plane, "node-warden-peer", &values);

    eventually("the finalizer", || plane.node("n2")["metadata"]["finalizers"].is_array());
    plane.delete(&node_path("n2"));
    eventually("both claims to be deleted", || {
        items(&plane.get(CLAIMS)["items"])
            .iter()
            .all(|claim| claim["metadata"]["deletionTimestamp"].is_string())
    });
    assert_never_refused(&plane, "node-warden-peer");
}

#[test]
fn a_stolen_agent_token_can_have_only_its_own_node_drained() {
    let plane = Plane::exclusive();
    plane.new_node("n1").register();
    let [own, other] = ["stolen", "other"].map(|node| {
        plane.new_node(node).register();
        plane.new_pod("default", node).on(node).create()
    });
    let mut values = peers(json!({"drain": {"enabled": true}}));
    values["hooks"] = json!({"drainOn": ["spot"]});
    let _leader = run_workload(&plane, "node-warden-peer", &values);
    let thief = Api::new(plane.url(), plane.ca_file(), &super::pod_token(&plane, "node-warden", "stolen"));
    let annotate = |node: &str, query: &str, key: &str, value: &Value| {
        let patch = json!({"metadata": {"annotations": {key: value.to_string()}}});
        thief.request("PATCH", &(node_path(node) + query), MERGE_PATCH, patch)
    };
    let key = "node-warden/interruption";
    let notice =
        |node| json!({"v": 1, "uid": plane.node(node)["metadata"]["uid"], "notices": [{"kind": "spot"}]});
    eventually("the policy to be in force", || {
        annotate("other", "?dryRun=All", key, &notice("other")).1.to_string().contains("only its own Node")
    });

    assert_eq!(annotate("other", "", key, &notice("other")).0, 403);
    assert_eq!(annotate("stolen", "", "node-warden/drain", &json!({})).0, 403);
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "other"}});
    assert_eq!(thief.request("POST", &format!("{}/eviction", other.path), JSON, eviction).0, 403);
    assert_eq!(annotate("stolen", "", key, &notice("other")).0, 200);
    assert_eq!(annotate("stolen", "", key, &notice("stolen")).0, 200);

    eventually("its own pod to be evicted", || own.get()["metadata"]["deletionTimestamp"].is_string());
    assert!(other.get()["metadata"]["deletionTimestamp"].is_null());
    assert!(plane.node("other")["spec"]["unschedulable"].is_null());
    assert_never_refused(&plane, "node-warden-peer");
}

#[test]
fn a_viewer_can_only_look_and_an_operator_can_run_an_incident() {
    let plane = Plane::start();
    plane.new_node("n1").register();
    plane.create_lease("n1", 40);
    let _leader = run_workload(&plane, "node-warden-peer", &peers(json!({"drain": {"enabled": true}})));
    let output_of = |role: &str, line: &str| {
        let token = super::token(&plane, role, &json!({}));
        let mut command = Command::new(binary::path());
        command.env_clear().env("KUBECONFIG", super::kubeconfig(&plane, &token)).args(line.split(' '));
        let output = janitor::adopt(&mut command).output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    for role in ["viewer", "operator"] {
        plane.kubectl(&["create", "serviceaccount", "-n", "kube-system", role]);
        let binding =
            [format!("--clusterrole=node-warden-{role}"), format!("--serviceaccount=kube-system:{role}")];
        plane.kubectl(&["create", "clusterrolebinding", role, &binding[0], &binding[1]]);
    }
    let looks = ["status", "status n1", "history", "volumes"].map(|line| ("viewer", line));
    let acts = ["pause --for 1h", "resume", "maintenance n1 --for 1h", "confirm-off n1 --yes"];
    for (role, line) in looks.into_iter().chain(acts.map(|line| ("operator", line))) {
        eventually(&format!("the {role} to run {line}"), || {
            let (has_succeeded, text) = output_of(role, line);
            has_succeeded && !text.contains("forbidden")
        });
    }
    let (has_succeeded, text) = output_of("viewer", "pause --for 1h");
    assert!(!has_succeeded && text.contains("forbidden"), "{text}");
    let (_, text) = output_of("operator", "check");
    assert!(text.contains("what is installed could not be checked") && text.contains("1 problem,"), "{text}");
}

#[test]
fn the_notes_give_units_their_settings() {
    let plane = Plane::exclusive();
    let values =
        "agent.runAs=systemd,gate.transientTaints={a,b},notify.secret=urls,agent.extraArgs={--interval,5s}";
    let script =
        format!("helm install --dry-run node-warden daemonset/chart -n kube-system --set '{values}'");
    let notes = manifests::run(&mut manifests::shell(&plane.kubeconfig(), &script));
    assert!(
        notes.contains("NODE_WARDEN_TRANSIENT_TAINT=\"a;b\"") && notes.contains("notify.secret is for pods"),
        "{notes}"
    );
    assert!(notes.contains("each as one argument:\n  --interval\n  5s\n"), "{notes}");
    let lines = notes.lines().filter(|line| line.starts_with("NODE_WARDEN_"));
    let variables =
        lines.map(|line| line.split_once('=').unwrap()).map(|(name, value)| (name, value.trim_matches('"')));
    manifests::run(Command::new(binary::path()).env_clear().envs(variables).args(["check", "--offline"]));
}
