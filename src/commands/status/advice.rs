//! What to do next about one node.

use serde_json::json;

use super::{
    events::EventRow,
    gate_row::GateSummary,
    report::{LeaderRow, Report},
    row::{Row, Work},
};
use crate::{
    api::{
        Labels,
        cause::Cause,
        keys::{OWN_PREFIX, SKIP},
        names,
    },
    commands::presence::FIND_PEERS,
    gate::{
        check::{AwaitedPods, BlockerReason},
        record_format::Blocker,
    },
    peer::leader::{
        action_kind::ActionKind,
        nodes::record::InstanceOff,
        refusal::RefusalReason,
        summary::{EntryReason, SummaryEntry},
        view::OUT_OF_SERVICE,
    },
    util::text::some_of,
};

pub fn on(row: &Row, report: &Report, events: &[EventRow], stranded_claims: &[String]) -> Vec<String> {
    let leader = report.leader.as_ref();
    let name = &row.name;
    let agent = format!(
        "kubectl get pods -A -l app.kubernetes.io/name=node-warden --field-selector spec.nodeName={name}, or \
         systemctl status node-warden on the node"
    );
    let mut advice: Vec<_> = row.blockers().map(|blocker| on_blocker(blocker, name)).collect();
    advice.extend(match row.summary() {
        GateSummary::NoAgent => Some(format!(
            "Start the agent, or read its log: {agent}. If it is gone for good, run: node-warden cleanup"
        )),
        GateSummary::Unreadable => Some("Use the node-warden release that the agents run.".to_owned()),
        GateSummary::Closed | GateSummary::Undecided if row.blockers().next().is_none() => {
            Some(format!("Read the agent's log: {agent}."))
        }
        GateSummary::Closed => {
            Some(format!("If the blockers are no longer true, the agent has stopped: {agent}."))
        }
        GateSummary::Undecided | GateSummary::Open | GateSummary::Unmanaged => None,
    });
    for gate in row.all_gates() {
        let which = gate.name.as_ref().map(|gate| format!(" --gate {gate}")).unwrap_or_default();
        if gate.held_open.is_some() {
            advice.push(format!("To stop holding the gate open: node-warden open {name}{which} --for 0"));
        } else if gate.summary == GateSummary::Closed {
            advice.push(format!("To let pods in all the same: node-warden open {name}{which} --for 1h"));
        }
    }
    advice.extend(row.waiting.iter().filter_map(|entry| on_refusal(entry, row)));
    if leader.is_some_and(|leader| leader.node.is_none()) {
        advice.push(format!("Find out why no peer leads: {FIND_PEERS}"));
    }
    let is_leaderless = leader.is_none_or(|leader| leader.node.is_none());
    match &row.out_of_service {
        Some(out) if is_leaderless || !out.by_node_warden => advice.push(untaint(name)),
        Some(_) if row.waiting.is_empty() => advice.push(on_a_machine_that_is_down(row)),
        None if !row.ready && row.waiting.is_empty() => {
            advice.push(format!("Its kubelet is not Ready: kubectl describe node {name}"))
        }
        _ => {}
    }
    if !stranded_claims.is_empty() {
        advice.push(format!(
            "The pods that use these claims cannot move, since the data is on this machine: {}. If it is gone for \
             good, run: kubectl delete node {name}. A leader with --local-provisioner then frees its claims. Delete \
             any other yourself, with its pod.",
            some_of(stranded_claims)
        ));
    }
    advice.extend(on_deletion(row, leader));
    advice.extend(report.marked_claims.first().map(|_| on_marked_claims(name)).into_iter().flatten());
    advice.dedup();
    if advice.is_empty() {
        advice.push(for_lack_of_other(row, report, events, &agent));
    }
    advice
}

/// "Nothing" is said only when the page shows no trouble at all.
fn for_lack_of_other(row: &Row, report: &Report, events: &[EventRow], agent: &str) -> String {
    // No later Event says that these are over.
    let lasts = |event: &&EventRow| {
        matches!(&*event.reason, "ConfigBroken" | "GateContested" | "ProofDisproved" | "WrongTarget")
    };
    let failure = events.last().filter(|event| event.r#type == "Warning").or(events.iter().rfind(lasts));
    match (row.waiting.first(), failure) {
        (Some(entry), _) if entry.due.is_some() => "Wait: the leader goes on by itself.".to_owned(),
        (Some(entry), _) => {
            format!("Look up {} under Refusals in the manual's reference.", entry.reason.name())
        }
        (None, Some(event)) if event.reason == "ProofDisproved" => {
            "A pod may have run twice, so check its data. Then see that the fence file points at this machine.".to_owned()
        }
        (None, Some(event)) if event.reason == "WrongTarget" => format!(
            "If the warning above still names it, point the fence file at this machine. If it does so already: \
             node-warden trust {}",
            row.name
        ),
        (None, Some(event)) => {
            format!("See whether the warning {} still holds. The agent's log tells: {agent}.", event.reason)
        }
        _ if report.pause.is_some() || report.storm.is_some() || !report.warnings.is_empty() => {
            "This node is well, but see the lines under Leader.".to_owned()
        }
        _ => "Nothing.".to_owned(),
    }
}

pub fn on_marked_claims(node: &str) -> [String; 2] {
    [
        "To keep its claims, bring the machine back before they go. To gain time: node-warden pause"
            .to_owned(),
        format!(
            "If the machine is gone for good, and they wait for a person: node-warden confirm-off {node}"
        ),
    ]
}

/// What keeps a deleted Node, and how to free it.
pub fn on_deletion(row: &Row, leader: Option<&LeaderRow>) -> Option<String> {
    let Row { name, kept_by, .. } = row;
    kept_by.first()?;
    let explanation = format!("{name} is deleted, and waits for the finalizer {}.", kept_by.join(", "));
    let why = match leader.filter(|leader| leader.node.is_some()) {
        Some(leader) if leader.dry_run => "The leader is in a dry run, and removes no finalizer",
        Some(_) => return Some(explanation),
        None => "No peer leads",
    };
    // With another --node-finalizer, only the leader's refusal shows that the finalizer is node-warden's.
    let is_refused =
        |entry: &SummaryEntry| entry.reason == EntryReason::Refusal(RefusalReason::FinalizerKept);
    let renamed = (kept_by.len() == 1 && row.waiting.iter().any(is_refused)).then_some(0);
    let Some(index) = kept_by.iter().position(|name| name.starts_with(OWN_PREFIX)).or(renamed) else {
        return Some(explanation);
    };
    let pointer = format!("/metadata/finalizers/{index}");
    let patch =
        json!([{"op": "test", "path": pointer, "value": kept_by[index]}, {"op": "remove", "path": pointer}]);
    Some(format!(
        "{explanation} {why}. Run a peer without --dry-run, or free the Node and keep its claims: \
         kubectl patch node {name} --type=json -p '{patch}'"
    ))
}

/// Any agent can write its record, so a name goes into a command only if it is valid.
fn has_valid_names(pods: &AwaitedPods) -> bool {
    let is_label = |(key, value)| names::qualified(key).is_ok() && names::label_value(value).is_ok();
    names::namespace(&pods.namespace).is_ok()
        && pods.labels.iter().flat_map(Labels::iter).all(is_label)
        && pods.daemonset.iter().all(|name| names::object_name(name).is_ok())
}

fn on_blocker(Blocker { reason, pods, .. }: &Blocker, node: &str) -> String {
    let awaited = pods.as_ref().filter(|pods| has_valid_names(pods));
    let pods = awaited.and_then(|pods| Some(format!("-n {} -l {}", pods.namespace, pods.labels.as_ref()?)));
    let set = awaited.and_then(|pods| Some((&pods.namespace, pods.daemonset.as_ref()?)));
    let on_node = format!("--field-selector spec.nodeName={node}");
    match (reason, pods, set) {
        (BlockerReason::NoPod, Some(pods), _) => format!(
            "See whether the pod exists, and tolerates the taint: kubectl get pods {pods} -o wide. If none does, \
             check the selector: node-warden check"
        ),
        (BlockerReason::NoPod, _, Some((namespace, name))) => {
            format!("See why the DaemonSet has no pod here: kubectl describe daemonset -n {namespace} {name}")
        }
        (BlockerReason::PodNotReady | BlockerReason::PodStuck, pods, set) => {
            let scope = pods.or(set.map(|(namespace, _)| format!("-n {namespace}")));
            format!(
                "Find the pod, and describe it: kubectl get pods {} {on_node}",
                scope.as_deref().unwrap_or("-A")
            )
        }
        (BlockerReason::DaemonSetMissing, ..) => {
            "Install the DaemonSet, or take it off the requirements.".to_owned()
        }
        (BlockerReason::TaintNotTolerated, ..) => "Add that toleration to the DaemonSet.".to_owned(),
        (BlockerReason::ConditionNotMet, ..) => {
            format!("See what sets the condition: kubectl describe node {node}")
        }
        (BlockerReason::CsiDriverMissing, ..) => {
            format!(
                "See that the driver's node plugin runs here, and tolerates the taint: kubectl get pods -A {on_node}"
            )
        }
        (BlockerReason::LabelsNotMet, ..) => {
            format!("See what sets the label: kubectl get node {node} --show-labels")
        }
        (BlockerReason::NoAlternativeMet, ..) => "Mend any one of the alternatives.".to_owned(),
        (BlockerReason::ProbeFailed, ..) => "Try the probe's address from the node itself.".to_owned(),
        (BlockerReason::NoPod | BlockerReason::Unknown, ..) => {
            "Give the agent's flags to: node-warden check --as <the agent's identity>".to_owned()
        }
    }
}

fn on_a_machine_that_is_down(row: &Row) -> String {
    let is_terminated =
        row.out_of_service.as_ref().is_some_and(|out| out.instance == Some(InstanceOff::Terminated));
    let was_powered_on = row
        .last_action
        .as_ref()
        .is_some_and(|last| last.reason == EntryReason::Action(ActionKind::PoweredOn));
    if is_terminated {
        format!(
            "Its instance is gone for good. If nothing else deletes the Node: kubectl delete node {}",
            row.name
        )
    } else if row.out_of_service.as_ref().is_some_and(|out| out.is_booting) || was_powered_on {
        "It is booting. If its kubelet does not come back, look at its console.".to_owned()
    } else if row.out_of_service.as_ref().is_some_and(|out| out.proof.is_none()) {
        "Nothing shows that the machine is off, so look at it. Start it, or mend its network or its kubelet."
            .to_owned()
    } else {
        "Start the machine again.".to_owned()
    }
}

/// For a node that is meant to go down, the usual advice would work against that.
fn on_a_planned_end(reason: RefusalReason, row: &Row) -> Option<&'static str> {
    use RefusalReason::{Cordoned, DrainBlocked, Draining, HookWaiting, PlannedReboot, Rebooting, Watching};
    let is_going = row.drain.as_ref().is_some_and(Cause::is_certain);
    match reason {
        DrainBlocked | Draining | HookWaiting if is_going => Some(
            "Its machine is going. If its pods stay, make room for them, or mend their budgets: kubectl get pdb -A",
        ),
        Cordoned if is_going => Some("Nothing: it stays cordoned until its machine has gone."),
        Rebooting | PlannedReboot | Watching if row.work() == Some(Work::Rebooting) => {
            Some("Wait: it is being rebooted, and is put back once it returns.")
        }
        _ => None,
    }
}

fn on_refusal(SummaryEntry { node, reason, .. }: &SummaryEntry, row: &Row) -> Option<String> {
    let confirm = format!("If you know that it is off: node-warden confirm-off {node}");
    let EntryReason::Refusal(reason) = reason else { return None };
    if let Some(advice) = on_a_planned_end(*reason, row) {
        return Some(advice.to_owned());
    }
    Some(match reason {
        RefusalReason::NoProof
        | RefusalReason::NoWitness
        | RefusalReason::Threshold
        | RefusalReason::PlannedReboot => format!("Look at the machine. {confirm}"),
        RefusalReason::Storm => {
            format!("Look for a fault that these nodes share, such as the network. {confirm}")
        }
        RefusalReason::SingleWriter => format!("Power the machine off by hand. {confirm}"),
        RefusalReason::ProofContradicted => {
            format!(
                "The machine may be running. See that its fencer and its address are its own: node-warden check. To insist that it is off: node-warden confirm-off --force {node}"
            )
        }
        RefusalReason::Renamed => format!(
            "Give the machine its old name again, or move its pods by deleting this Node: kubectl delete node {node}"
        ),
        RefusalReason::NothingToMove => {
            format!("Wait for it to come back. To power it off all the same: node-warden fence {node}")
        }
        RefusalReason::MachineAnswers => {
            format!(
                "The machine may be running, so look at its kubelet: kubectl describe node {node}. If it has a fencer, this powers it off: node-warden fence {node}"
            )
        }
        RefusalReason::KubeletAlive | RefusalReason::Watching => {
            format!("The machine may be running, so look at its kubelet: kubectl describe node {node}")
        }
        RefusalReason::Paused => "When the reason for the pause is over: node-warden resume".to_owned(),
        RefusalReason::WriteReverted => {
            "Find the admission webhook that undoes it: kubectl get mutatingwebhookconfigurations".to_owned()
        }
        RefusalReason::PodsTolerate => {
            "If you know that the machine is off, delete those pods with: kubectl delete pod --force"
                .to_owned()
        }
        RefusalReason::DrainBlocked => {
            format!(
                "Make room for its pods, or mend their budgets: kubectl get pdb -A. To keep the node: kubectl uncordon {node}"
            )
        }
        RefusalReason::Draining | RefusalReason::DrainQueued | RefusalReason::HookWaiting => {
            "To stop every drain: node-warden pause".to_owned()
        }
        RefusalReason::Recovering | RefusalReason::NotRecovered => {
            "See why the new pods are not ready: kubectl get pods -A --field-selector status.phase=Pending"
                .to_owned()
        }
        RefusalReason::NotDrained => {
            format!("End any pause, or move its pods yourself: kubectl drain {node} --ignore-daemonsets")
        }
        RefusalReason::TooManyCordoned => "Mend or replace the nodes that are cordoned.".to_owned(),
        RefusalReason::InMaintenance => {
            format!("When the work is done: node-warden maintenance {node} --end")
        }
        RefusalReason::NotBack => {
            format!("Look at the machine. If it needs more time: node-warden maintenance {node} --for 2h")
        }
        RefusalReason::CannotReboot => {
            "Give its agent --allow-reboot, and run on its host: install.sh reboot".to_owned()
        }
        RefusalReason::SentinelOutlived => "See what creates the sentinel again at each boot.".to_owned(),
        RefusalReason::ControlPlaneAway => "Bring that node back first.".to_owned(),
        RefusalReason::LastWorker => "Add a node, or uncordon one.".to_owned(),
        RefusalReason::Cordoned => format!("To use the node all the same: kubectl uncordon {node}"),
        RefusalReason::ConditionThreshold => {
            format!("See what sets the condition: kubectl describe node {node}")
        }
        RefusalReason::InstanceSpared => "Mend the machine, or terminate it yourself.".to_owned(),
        RefusalReason::NotTerminated => {
            "See its group's activity history, and terminate it yourself.".to_owned()
        }
        RefusalReason::ReplacementsFailing => {
            "Mend the group's launch template, and replace an instance yourself.".to_owned()
        }
        RefusalReason::HookNotWaiting => {
            "Compare --asg-termination-hook with the hooks of its group.".to_owned()
        }
        RefusalReason::StillDown => on_a_machine_that_is_down(row),
        RefusalReason::ManualRecovery | RefusalReason::NotRebooted => untaint(node),
        RefusalReason::Skipped => format!("To let the leader act: kubectl label node {node} {SKIP}-"),
        RefusalReason::Failed
        | RefusalReason::Unreadable
        | RefusalReason::RecordUnreadable
        | RefusalReason::OwnNode => "Read the leader's log, and see that another peer runs.".to_owned(),
        _ => return None,
    })
}

fn untaint(node: &str) -> String {
    format!("Once the machine is back and healthy: kubectl taint node {node} {OUT_OF_SERVICE}-")
}
