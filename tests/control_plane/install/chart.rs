//! What the chart renders from its values.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::manifests::{checkout, helm, run};
use crate::support::*;

pub fn try_render(values: &Value) -> Result<Vec<Value>, String> {
    let home = janitor::scratch("helm");
    fs::write(home.path().join("values.json"), values.to_string()).unwrap();
    let mut command = Command::new(helm());
    command.args([
        "template",
        "node-warden",
        "-n",
        "kube-system",
        "--kube-version=1.30.0",
        "-f",
        "values.json",
    ]);
    command.arg(checkout().join("daemonset/chart")).current_dir(&home).env_clear().env("HOME", home.path());
    let output = janitor::adopt(&mut command).output().unwrap();
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(serde_saphyr::from_multiple(&String::from_utf8(output.stdout).unwrap()).unwrap())
}

pub fn render(values: &Value) -> Vec<Value> {
    try_render(values).unwrap_or_else(|error| panic!("{values}: {error}"))
}

pub fn texts(list: &Value) -> impl Iterator<Item = &str> {
    items(list).iter().map(|item| item.as_str().unwrap())
}

/// Each like `list pods`, or `create jobs in hooks`.
fn grants(component: &str, values: &Value) -> BTreeSet<String> {
    let mut grants = BTreeSet::new();
    for role in render(values)
        .iter()
        .filter(|object| object["metadata"]["labels"]["app.kubernetes.io/component"] == component)
    {
        let scope =
            role["metadata"]["namespace"].as_str().map(|name| format!(" in {name}")).unwrap_or_default();
        for rule in items(&role["rules"]) {
            let name =
                texts(&rule["resourceNames"]).next().map(|name| format!("/{name}")).unwrap_or_default();
            for resource in texts(&rule["resources"]) {
                grants.extend(texts(&rule["verbs"]).map(|verb| format!("{verb} {resource}{name}{scope}")));
            }
        }
    }
    grants
}

#[track_caller]
fn assert_grants(actual: impl IntoIterator<Item = impl ToString>, expected: &str) {
    let actual: BTreeSet<_> = actual.into_iter().map(|grant| grant.to_string()).collect();
    assert_eq!(actual, expected.split_terminator(", ").map(String::from).collect());
}

pub fn pod<'a>(objects: &'a [Value], name: &str) -> &'a Value {
    let mut workloads = objects.iter().filter(|object| object["metadata"]["name"] == name);
    workloads.find_map(|object| object.pointer("/spec/template/spec")).unwrap()
}

#[test]
fn by_default_there_are_no_peers_no_requirements_and_a_guarded_gate() {
    let objects = render(&json!({}));
    assert!(!json!(objects).to_string().contains("node-warden-peer"));
    let args: Vec<_> = texts(&pod(&objects, "node-warden")["containers"][0]["args"]).collect();
    assert!(args.contains(&"--gate-mode=guarded") && args.contains(&"--unready-for=2m"), "{args:?}");
    assert_grants(
        grants("agent", &json!({})),
        "list nodes, watch nodes, patch nodes, create events in default, \
         list configmaps/node-warden in kube-system, watch configmaps/node-warden in kube-system",
    );
}

#[test]
fn each_agent_feature_adds_only_what_it_uses() {
    let base = grants("agent", &json!({}));
    let require = |kind: &str, entry| json!({"gate": {"requirements": {kind: [entry]}}});
    let cronjob = json!({"namespace": "hooks", "name": "relabel"});
    for (values, added) in [
        (require("selectors", json!({"namespace": "a", "labels": {"a": "b"}})), "list pods, watch pods"),
        (
            require("daemonsets", json!({"namespace": "a", "name": "b"})),
            "list pods, watch pods, get daemonsets",
        ),
        (require("daemonsets", json!({"selector": "a=b"})), "list pods, watch pods, list daemonsets"),
        (require("csiDrivers", json!({"name": "a"})), "list csinodes, watch csinodes"),
        (json!({"hooks": {"drainOn": ["spot"]}, "peers": {"enabled": true, "drain": {"enabled": true}}}), ""),
        (require("conditions", json!({"type": "A"})), ""),
        (json!({"reports": {"cronjob": cronjob}}), "get cronjobs/relabel in hooks, create jobs in hooks"),
        (json!({"reports": {"cronjob": cronjob, "local": false}, "peers": {"enabled": true}}), ""),
    ] {
        assert_grants(grants("agent", &values).difference(&base), added);
    }
}

#[test]
fn each_peer_feature_adds_only_what_it_uses() {
    let with = |key: &str, value: Value| {
        let mut peers = json!({"enabled": true, "outOfService": false, "liveness": false});
        peers[key] = value;
        grants("peer", &json!({"peers": peers}))
    };
    let base = with("enabled", json!(true));
    assert_grants(
        &base,
        "get nodes, list nodes, watch nodes, patch nodes, create events in default, \
         get leases in kube-node-lease, create leases in kube-system, \
         get leases/node-warden in kube-system, update leases/node-warden in kube-system, \
         get leases/node-warden-history in kube-system, update leases/node-warden-history in kube-system",
    );
    let heartbeats = "list leases in kube-node-lease, watch leases in kube-node-lease";
    let drain = format!(
        "{heartbeats}, list pods, create pods/eviction, list poddisruptionbudgets, \
         get deployments, get replicasets, get statefulsets, list persistentvolumes, list persistentvolumeclaims"
    );
    let node_deletion = "delete nodes, list persistentvolumes, list persistentvolumeclaims";
    let marks = "create events, get persistentvolumeclaims, \
        list persistentvolumeclaims, patch persistentvolumeclaims, \
        get persistentvolumes, list persistentvolumes, patch persistentvolumes";
    let volumes = format!("{marks}, delete persistentvolumeclaims, get storageclasses, list pods");
    for (key, value, added) in [
        (
            "outOfService",
            json!(true),
            "list pods, delete pods, list volumeattachments, list persistentvolumes, list persistentvolumeclaims",
        ),
        ("liveness", json!(true), node_deletion),
        ("deleteUnreachableAfter", json!("1h"), node_deletion),
        ("proof", json!({"fenceSecret": "bmcs"}), heartbeats),
        ("proof", json!({"fenceSecret": "bmcs", "fenceAgents": true, "powerOn": true}), heartbeats),
        ("proof", json!({"fenceCommand": "/fence"}), heartbeats),
        ("drain", json!({"onConditions": ["A"]}), &drain),
        ("drain", json!({"enabled": true}), &format!("{drain}, delete pods")),
        (
            "drain",
            json!({"enabled": true, "asgTerminationHook": "h"}),
            &format!("{drain}, delete pods, list volumeattachments"),
        ),
        ("ec2", json!({"cluster": "c"}), heartbeats),
        (
            "ec2",
            json!({"cluster": "c", "terminate": true}),
            &format!("{heartbeats}, list persistentvolumes, list persistentvolumeclaims"),
        ),
        ("localVolumes", json!({"release": true}), marks),
        ("localVolumes", json!({"provisioners": ["topolvm.io"]}), &volumes),
    ] {
        assert_grants(with(key, value).difference(&base), added);
    }
}

#[test]
fn a_dry_run_may_write_only_events_and_its_lease() {
    let mut values = everything("https://127.0.0.1:1");
    for (component, key) in [("agent", "agent"), ("peer", "peers")] {
        values[key]["dryRun"] = json!(true);
        for grant in grants(component, &values) {
            let allowed = ["get ", "list ", "watch ", "create events", "create leases", "update leases"];
            assert!(allowed.iter().any(|start| grant.starts_with(start)), "{component}: {grant}");
        }
    }
}

#[test]
fn the_proven_rate_and_the_failure_domain_are_passed_only_when_set() {
    let flags = |peers: Value| -> Vec<String> {
        let objects = render(&json!({"peers": peers}));
        texts(&pod(&objects, "node-warden-peer")["containers"][0]["args"])
            .filter(|arg| arg.contains("-per-minute") || arg.starts_with("--failure-domain"))
            .map(String::from)
            .collect()
    };
    assert_eq!(flags(json!({"enabled": true})), ["--max-actions-per-minute=10"]);
    assert_eq!(flags(json!({"enabled": true, "maxActionsPerMinute": 2})), ["--max-actions-per-minute=2"]);
    assert_eq!(
        flags(json!({"enabled": true, "maxProvenPerMinute": 600, "failureDomain": "example.com/rack"})),
        ["--failure-domain=example.com/rack", "--max-actions-per-minute=10", "--max-proven-per-minute=600"]
    );
}

/// With `--reuse-values`, Helm takes the defaults from the installed release.
#[test]
fn values_that_an_installed_release_lacks_have_their_defaults() {
    let lacking =
        json!({"enabled": true, "maxUnavailable": null, "maxProvenPerMinute": null, "failureDomain": null});
    assert_eq!(render(&json!({"peers": lacking})), render(&json!({"peers": {"enabled": true}})));
}

/// `--reuse-values` brings it along from 0.1.0, also for those who never set it.
#[test]
fn a_removed_value_that_is_empty_changes_nothing() {
    let reused = json!({"enabled": true, "proof": {"redfishSecret": ""}});
    assert_eq!(render(&json!({"peers": reused})), render(&json!({"peers": {"enabled": true}})));
}

#[test]
fn a_slip_in_the_values_is_named() {
    for (values, complaint) in [
        (json!({"gate": {"mod": "guarded"}}), "mod"),
        (json!({"gate": {"unreadyFor": 120}}), "unreadyFor"),
        (json!({"gate": {"taint": "node.kubernetes.io/out-of-service"}}), "taint"),
        (json!({"gate": {"requirements": {"selectors": [{"namespace": "a", "labels": {}}]}}}), "labels"),
        (json!({"gate": {"existingConfigMap": "a", "requirements": {"probes": [{"url": "a"}]}}}), "only one"),
        (json!({"hooks": {"asgLifecycleHook": "a", "asgAbandonOnTimeout": true}}), "startupTimeout"),
        (json!({"reports": {"cronjob": {"name": "a"}}}), "both a namespace and a name"),
        (json!({"reports": {"cronjob": {"name": "a", "namespace": "kube-system"}}}), "of its own"),
        (json!({"reports": {"local": false}}), "peers.enabled"),
        (json!({"peers": {"enabled": true, "port": 7979}}), "must differ"),
        (json!({"peers": {"maxUnavailable": "0%"}}), "maxUnavailable"),
        (json!({"peers": {"maxProvenPerMinute": 0}}), "maxProvenPerMinute"),
        (json!({"peers": {"maxProvenPerMinute": 65_536}}), "maxProvenPerMinute"),
        (json!({"peers": {"failureDomain": "zone=a"}}), "failureDomain"),
        (json!({"peers": {"proof": {"redfishSecret": "bmcs"}}}), "name it in peers.proof.fenceSecret"),
    ] {
        let error = try_render(&values).expect_err(complaint);
        assert!(error.contains(complaint), "{values}: {error}");
    }
}

fn everything(apiserver: &str) -> Value {
    json!({
        "apiServer": apiserver,
        "image": {"digest": format!("sha256:{}", "0".repeat(64)), "pullSecrets": ["pull"]},
        "nodeSelectors": ["example.com/pool in (a, b)"],
        "gate": {"startupTimeout": "10m", "readyFor": 0, "transientTaints": ["example.com/booting"]},
        "hooks": {"asgLifecycleHook": "launch", "asgAbandonOnTimeout": true, "startupMetrics": true},
        "reports": {
            "endpoint": net::closed_url(),
            "ignoreKeys": ["*.io/*"],
            "cronjob": {"namespace": "default", "name": "a"},
        },
        "notify": {"secret": "chat", "format": "slack"},
        "agent": {
            "serviceAccountAnnotations": {"a": "b"},
            "podLabels": {"a": "b"},
            "extraEnv": [{"name": "A", "value": "b"}],
        },
        "peers": {
            "enabled": true,
            "runAs": "Deployment",
            "tolerations": [{"key": "a", "operator": "Exists"}],
            "maxUnhealthy": 3,
            "failureDomain": "topology.kubernetes.io/zone",
            "maxProvenPerMinute": 100,
            "deleteUnreachableAfter": "24h",
            "localVolumes": {"provisioners": ["topolvm.io"]},
            "proof": {"fenceSecret": "bmcs", "fenceCommand": "/bin/false", "powerOn": true, "require": true},
        },
    })
}

#[test]
fn the_api_server_and_the_binary_accept_every_feature() {
    let plane = Plane::exclusive();
    let home = janitor::scratch("chart");
    let [manifest, fence_file] = ["manifest", "fence"].map(|name| home.path().join(name));
    fs::write(&fence_file, json!({"nodes": {"n2": {"url": net::closed_url()}}}).to_string()).unwrap();
    for local in [true, false] {
        let mut values = everything(plane.url());
        values["reports"]["local"] = json!(local);
        let objects = render(&values);
        fs::write(&manifest, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())
            .unwrap();
        plane.kubectl(&["apply", "--dry-run=server", "--validate=strict", "-f", manifest.to_str().unwrap()]);

        for name in ["node-warden", "node-warden-peer"] {
            let args = texts(&pod(&objects, name)["containers"][0]["args"])
                .map(|arg| arg.replace("/etc/node-warden/fence/fence.yaml", fence_file.to_str().unwrap()));
            let agent =
                Agent::builder("n1", plane.kubeconfig()).args(args).arg("--metrics-address=127.0.0.1:0");
            assert!(agent.start().terminate().success());
        }
    }
}

#[test]
fn only_peers_get_the_fence_file() {
    let values = everything("https://127.0.0.1:1");
    let objects = render(&values);
    assert_eq!(pod(&objects, "node-warden-peer")["volumes"][0]["secret"]["secretName"], "bmcs");
    assert!(!pod(&objects, "node-warden").to_string().contains("bmcs"));
    assert!(grants("agent", &values).iter().all(|grant| !grant.contains("secrets")));
}

#[test]
fn only_peers_get_the_fence_agents_and_their_file() {
    let proof = json!({"fenceSecret": "fence", "fenceAgents": true, "maxFenceAgents": 8});
    let objects = render(&json!({"image": {"tag": "1"}, "peers": {"enabled": true, "proof": proof}}));
    let peer = pod(&objects, "node-warden-peer");
    let container = &peer["containers"][0];
    assert_eq!(peer["volumes"][0]["secret"]["secretName"], "fence");
    assert_eq!(container["volumeMounts"][0]["mountPath"], "/etc/node-warden/fence");
    assert_eq!(container["image"], "localhost/node-warden:1-fence-agents");
    for flag in ["--fence-config=/etc/node-warden/fence/fence.yaml", "--max-fence-agents=8"] {
        assert!(items(&container["args"]).contains(&json!(flag)), "{flag}");
    }
    assert!(!pod(&objects, "node-warden").to_string().contains("fence"));
}

#[test]
fn the_pod_monitor_selects_agents_and_peers() {
    let objects =
        render(&json!({"podMonitor": {"enabled": true, "labels": {"a": "b"}}, "peers": {"enabled": true}}));
    let monitor = objects.iter().find(|object| object["kind"] == "PodMonitor").unwrap();
    assert_eq!(monitor["metadata"]["labels"]["a"], "b");
    let selected = objects.iter().filter_map(|object| object.pointer("/spec/template")).filter(|pod| {
        let mut wanted = monitor["spec"]["selector"]["matchLabels"].as_object().unwrap().iter();
        wanted.all(|(key, value)| pod["metadata"]["labels"][key] == *value)
            && pod["spec"]["containers"][0]["ports"][0]["name"]
                == monitor["spec"]["podMetricsEndpoints"][0]["port"]
    });
    assert_eq!(selected.count(), 2);
}

#[test]
fn the_chart_has_the_crates_version() {
    let text = fs::read_to_string(checkout().join("daemonset/chart/Chart.yaml")).unwrap();
    let chart: Value = serde_saphyr::from_str(&text).unwrap();
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
}

#[test]
fn one_file_sets_the_image_of_every_kustomization_and_only_one_is_a_dry_run() {
    let copy = janitor::scratch("kustomize");
    run(Command::new("cp").arg("-r").arg(checkout().join("daemonset/.")).arg(copy.path()));
    let file = copy.path().join("image/kustomization.yaml");
    let edited = fs::read_to_string(&file).unwrap().replace("newName: localhost", "newName: example.com");
    fs::write(file, edited).unwrap();
    for (directory, workloads, dry_runs) in [(".", 1, 0), ("peers", 2, 0), ("peers-dry-run", 2, 1)] {
        let mut kubectl = Command::new(assets::program("kubectl"));
        let text = run(kubectl.args(["kustomize", directory]).current_dir(&copy));
        let counts = ["image: example.com/node-warden:", "--dry-run"].map(|part| text.matches(part).count());
        assert_eq!(counts, [workloads, dry_runs], "{directory}");
    }
}

#[test]
fn named_gates_bring_their_permissions_and_may_not_have_kubernetes_own_taints() {
    let text = fs::read_to_string(checkout().join("tests/fixtures/gates.yaml")).unwrap();
    let mut requirements: Value = serde_saphyr::from_str(&text).unwrap();
    let alternatives = requirements.as_object_mut().unwrap().remove("anyOf").unwrap();
    requirements["gates"][0]["anyOf"] = alternatives;
    requirements["gates"][0]["csiDrivers"] = json!([{"name": "a.b"}]);
    let added = grants("agent", &json!({"gate": {"requirements": requirements}}));
    let added: Vec<_> = added.difference(&grants("agent", &json!({}))).cloned().collect();
    assert_eq!(added, ["get daemonsets", "list csinodes", "list pods", "watch csinodes", "watch pods"]);

    for taint in
        ["node.kubernetes.io/out-of-service", "node-role.kubernetes.io/control-plane", "a' || true || '"]
    {
        let gates = json!([{"name": "a", "taint": taint, "probes": []}]);
        for gate in [json!({"extraTaints": [taint]}), json!({"requirements": {"gates": gates}})] {
            assert!(try_render(&json!({"gate": gate})).is_err(), "{gate}");
        }
    }
    let gates = json!([{"name": "a", "taint": GATE_TAINT, "probes": []}]);
    let error = try_render(&json!({"gate": {"requirements": {"gates": gates}}})).unwrap_err();
    assert!(error.contains("another gate's name or taint"), "{error}");
}

#[test]
fn units_get_the_rights_of_the_shipped_manifests_and_reboots_mount_one_directory() {
    let on_hosts = json!({"agent": {"runAs": "systemd"}, "peers": {"enabled": true, "runAs": "systemd"}});
    assert!(grants("peer", &on_hosts).contains("watch leases in kube-node-lease"));
    assert_eq!(
        grants("agent", &on_hosts),
        grants("agent", &json!({"gate": {"existingConfigMap": "node-warden"}}))
    );

    let page = fs::read_to_string(checkout().join("docs/guides/planned-work.md")).unwrap();
    let values = page.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let objects = render(&serde_saphyr::from_str(values).unwrap());
    let host_path = json!({"path": "/run/node-warden", "type": "DirectoryOrCreate"});
    assert_eq!(pod(&objects, "node-warden")["volumes"], json!([{"name": "reboot", "hostPath": host_path}]));
    for name in ["node-warden", "node-warden-peer"] {
        let args = texts(&pod(&objects, name)["containers"][0]["args"]);
        run(Command::new(binary::path()).env_clear().args(["check", "--offline"]).args(args));
    }
}

#[test]
fn an_existing_account_is_bound_and_held_to_the_policy_and_extra_objects_are_templates() {
    let extra =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "{{ .Release.Name }}-extra"}});
    let objects = render(&json!({"agent": {"serviceAccountName": "own"}, "extraObjects": [extra]}));
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind);
    assert_eq!(of_kind("ServiceAccount"), None);
    assert_eq!(pod(&objects, "node-warden")["serviceAccountName"], "own");
    assert_eq!(of_kind("ClusterRoleBinding").unwrap()["subjects"][0]["name"], "own");
    assert!(of_kind("ValidatingAdmissionPolicy").unwrap().to_string().contains("kube-system:own'"));
    assert_eq!(of_kind("Secret").unwrap()["metadata"]["name"], "node-warden-extra");
    let shared =
        json!({"agent": {"serviceAccountName": "a"}, "peers": {"enabled": true, "serviceAccountName": "a"}});
    assert!(try_render(&shared).unwrap_err().contains("different ServiceAccounts"));
}

#[test]
fn a_format_reaches_pods_that_get_their_url_from_elsewhere() {
    let objects = render(&json!({"notify": {"format": "slack"}}));
    let args = &pod(&objects, "node-warden")["containers"][0]["args"];
    assert!(items(args).contains(&json!("--notify-format=slack")), "{args}");
}
