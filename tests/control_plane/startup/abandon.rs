//! The timeout, and abandoning a launch.

use super::*;

#[test]
fn a_timeout_is_reported_once_with_its_blockers_and_abandons_nothing_by_itself() {
    let machine = Machine::ec2("Pending:Wait");
    let webhook = Webhook::start();
    let builder = machine.hooked().args(["--startup-timeout=1s", "--notify-url", &webhook.url()]);
    let agent = builder.start();
    let notification = webhook.nth(0);
    assert_eq!(
        (&notification["kind"], &notification["node"]),
        (&json!("StartupTimeout"), &json!(machine.node))
    );
    assert!(notification["message"].as_str().unwrap().contains("Net"), "{notification}");
    eventually("an Event", || {
        machine.plane.events(&machine.node).iter().any(|event| event["reason"] == "StartupTimeout")
    });
    agent.terminate();

    let agent = builder.start();
    eventually("the gauge", || agent.metric("node_warden_startup_overdue") == Some(1.0));
    machine.stays_uncalled(&agent);
    machine.set_net(true);
    assert_eq!(machine.outcome(), "Continued");
    assert_eq!(webhook.notification("Resolved")["message"], "the gate has opened");
    assert_eq!((webhook.received().len(), agent.metric("node_warden_startup_overdue")), (2, Some(0.0)));
}

#[test]
fn the_end_of_a_timeout_is_told_once_though_it_comes_in_a_later_boot() {
    let machine = Machine::new("", None);
    let webhook = Webhook::start();
    let start =
        |machine: &Machine, timeout| machine.agent().args([timeout, "--notify-url", &webhook.url()]).start();
    let agent = start(&machine, "--startup-timeout=1s");
    webhook.notification("StartupTimeout");
    assert_eq!(machine.note("timeout")["isUnresolved"], true);
    agent.terminate();

    machine.procfs.reboot(secs(1));
    let _agent = start(&machine, "--startup-timeout=1h");
    machine.set_net(true);
    assert_eq!(webhook.notification("Resolved")["message"], "the gate has opened");
    eventually("that to be stored", || machine.note("timeout")["isUnresolved"].is_null());
    assert_eq!(webhook.received().len(), 2);
}

#[test]
fn only_an_instance_in_pending_wait_is_abandoned() {
    let machine = Machine::ec2("Warmed:Pending:Wait");
    let _agent = machine.hooked().args(ABANDON).start();
    machine.wait_for_two_more_calls();
    assert!(machine.answers().is_empty());
    machine.aws.cloud().state = Some("Pending:Wait");
    assert_eq!(machine.outcome(), "Abandoned");
    assert_eq!(machine.answers(), ["ABANDON"]);

    let rebooted = Machine::ec2("InService");
    let _agent = rebooted.hooked().args(ABANDON).start();
    assert_eq!((rebooted.outcome().as_str(), rebooted.calls()), ("AlreadyLaunched", 1));
}

#[test]
fn a_gate_that_opened_and_closed_again_is_never_abandoned() {
    let machine = Machine::ec2("Pending:Wait");
    let agent = machine.agent().start();
    machine.set_net(true);
    machine.set_net(false);
    agent.kill();
    let _agent = machine.hooked().args(ABANDON).start();
    assert_eq!(machine.outcome(), "Continued");
}

#[test]
fn an_unreadable_record_rules_out_abandoning_across_restarts() {
    for (key, value) in [("node-warden/gate", "{\"v\":1,\"sta"), ("node-warden/hook", "{\"v\":2}")] {
        let machine = Machine::ec2("Pending:Wait");
        machine.annotate(key, value);
        let agent = machine.hooked().args(ABANDON).start();
        machine.note("timeout");
        eventually("the gate's record", || machine.note("gate")["state"] == "closed");
        agent.kill();
        let agent = machine.hooked().args(ABANDON).start();
        machine.stays_uncalled(&agent);
        machine.set_net(true);
        eventually("CONTINUE", || machine.answers() == ["CONTINUE"]);
    }
}

#[test]
fn a_watch_that_has_died_unnoticed_is_no_ground_for_abandoning() {
    let machine = Machine::ec2("Pending");
    let front = Front::start(machine.plane);
    let agent = machine.hooked().args(ABANDON).env("KUBECONFIG", front.kubeconfig(&machine.identity)).start();
    machine.note("timeout");
    front.silence_open();
    machine.plane.set_condition(&machine.node, "Net", "True", "Test");
    machine.aws.cloud().state = Some("Pending:Wait");
    assert_eq!(machine.outcome(), "Continued");
    assert_eq!(machine.answers(), ["CONTINUE"], "{}", agent.log());
}

#[test]
fn evidence_that_is_out_of_date_is_no_ground_for_abandoning() {
    for kind in ["pods", "csinodes", "configmaps", "daemonsets"] {
        let machine = Machine::ec2("Pending");
        let plane = machine.plane;
        let name = machine.node.as_str();
        plane.create_namespace(name);
        plane.set_config_map(name, "c", &[("pod_selectors", "conditions: [{type: Net}]")]);
        let flag = match kind {
            "pods" => format!("--pod-selector={name}:a=b"),
            "csinodes" => "--csi-driver=d".to_owned(),
            "configmaps" => format!("--pod-selector-configmap={name}/c"),
            _ => format!("--daemonset={name}/d"),
        };
        // These watches end at once with no events, so the agent's view goes stale without an error.
        let front = Front::start(plane);
        front.rule(move |request| {
            if request.is_watch() && request.path.ends_with(kind) {
                Verdict::Answer(200, Vec::new(), String::new())
            } else {
                Verdict::Pass
            }
        });
        let agent = machine.bare_agent().args([&flag, "--asg-lifecycle-hook", HOOK]).args(ABANDON);
        let agent = agent.env("KUBECONFIG", front.kubeconfig(&machine.identity)).start();
        machine.note("timeout");
        match kind {
            "pods" => plane.new_pod(name, "p").on(name).label("a", "b").create().set_ready(),
            "csinodes" => {
                let csi =
                    json!({"metadata": {"name": name}, "spec": {"drivers": [{"name": "d", "nodeID": "i"}]}});
                plane.create("/apis/storage.k8s.io/v1/csinodes", csi);
            }
            "configmaps" => plane.set_config_map(name, "c", &[("pod_selectors", "conditions: []")]),
            _ => {
                let pod =
                    json!({"nodeSelector": {"other": "nodes"}, "containers": [{"name": "c", "image": "i"}]});
                let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": pod});
                let spec = json!({"selector": {"matchLabels": {"a": "b"}}, "template": template});
                let path = format!("/apis/apps/v1/namespaces/{name}/daemonsets");
                plane.create(&path, json!({"metadata": {"name": "d"}, "spec": spec}));
            }
        }
        machine.aws.cloud().state = Some("Pending:Wait");
        // The gate may read a DaemonSet again before the hook does.
        eventually("a decision", || {
            agent.log().contains("what blocked the gate no longer does") || !machine.answers().is_empty()
        });
        assert!(!machine.answers().contains(&"ABANDON".to_owned()), "{kind}");
    }
}

#[test]
fn a_node_that_has_been_untainted_or_on_standby_is_never_abandoned() {
    for past in ["untainted", "Standby"] {
        let machine = Machine::ec2(if past == "Standby" { past } else { "Pending" });
        if past == "untainted" {
            machine.plane.remove_taint(&machine.node, GATE_TAINT);
        }
        let agent = machine.hooked().args(ABANDON).start();
        machine.note("timeout");
        if past == "Standby" {
            assert_eq!(machine.note("hook")["spared"], true);
        }
        agent.kill();
        machine.procfs.reboot(secs(100));
        machine.aws.cloud().state = Some("Pending:Wait");
        let agent = machine.hooked().args(ABANDON).start();
        machine.stays_at_calls(machine.calls(), &agent);
        assert!(machine.answers().is_empty());
    }
}

#[test]
fn neither_another_instance_nor_a_node_without_its_document_is_abandoned() {
    for (own_id, flags, doubt) in [
        (Some("i-0b"), &[][..], "names another instance"),
        (None, &["--pod-selector-configmap=default/absent"], "the config document is missing"),
    ] {
        let machine = Machine::ec2("Pending:Wait");
        machine.aws.cloud().own_id = own_id;
        let agent = machine.hooked().args(ABANDON).args(flags).start();
        eventually(doubt, || agent.log().contains(doubt));
        assert!(machine.answers().is_empty());
    }
}

#[test]
fn an_abandoned_launch_is_reported_even_if_the_reply_is_lost_and_the_agent_killed() {
    for killed in [false, true] {
        let machine = Machine::ec2("Pending:Wait");
        let webhook = Webhook::start();
        machine.aws.cloud().completion_faults.extend(killed.then_some(Fault::LoseReplyAndGoDown));
        let builder = machine.hooked().args(ABANDON);
        if killed {
            let agent = builder.start();
            eventually("ABANDON", || !machine.answers().is_empty());
            agent.kill();
            machine.aws.cloud().outage = None;
        }
        let _agent = builder.args(["--notify-url", &webhook.url()]).start();
        assert_eq!(webhook.notification("LaunchAbandoned")["node"], machine.node);
        assert_eq!((machine.outcome().as_str(), machine.answers()), ("Abandoned", vec!["ABANDON".into()]));
        eventually("an Event", || {
            machine.plane.events(&machine.node).iter().any(|event| event["reason"] == "LaunchAbandoned")
        });
    }
}
