//! The gates' taints that required pods do not tolerate, and the gates that therefore wait for each other.

use std::collections::BTreeSet;

use super::{findings::Findings, pods::Matches};
use crate::{
    api::{DaemonSet, Effect, Node, Taint, Toleration},
    gate::check::{DaemonSets, gate_taint, toleration},
    settings::{GateConfig, Gates, Requirement, gate_title},
};

/// One gate's taint, once for each value and effect that it has on some node.
pub struct GateTaints(Vec<Taint>);

impl GateTaints {
    pub fn of(nodes: &[Node], key: &str) -> Self {
        let mut taints = vec![gate_taint(&Node::default(), key)];
        for taint in nodes.iter().map(|node| gate_taint(node, key)) {
            if !taints.contains(&taint) {
                taints.push(taint);
            }
        }
        Self(taints)
    }

    pub fn are_tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        let tolerates = |taint: &Taint, effect: &Effect| {
            Taint::new(&taint.key, &taint.value, effect.clone()).is_tolerated_by(tolerations)
        };
        // One node has the effects in turn: `NoExecute` as registered, and `NoSchedule` after it has opened.
        self.0.iter().any(|taint| self.0.iter().all(|other| tolerates(taint, &other.effect)))
    }
}

/// What has to run for a requirement to be met.
struct Workload<'a> {
    title: String,
    tolerations: &'a [Toleration],
    daemonset: Option<&'a DaemonSet>,
}

pub struct Tolerations<'a> {
    pub gates: &'a Gates,
    pub nodes: &'a [Node],
    pub selectors: &'a [Matches<'a>],
    pub daemonsets: &'a DaemonSets,
}

impl<'a> Tolerations<'a> {
    pub fn check(&self, findings: &mut Findings) {
        let taints: Vec<_> =
            self.gates.iter().map(|gate| (gate, GateTaints::of(self.nodes, &gate.taint))).collect();
        let mut waits = BTreeSet::new();
        for gate in self.gates.iter() {
            for requirement in gate.requirements.leaves(None) {
                // One of several alternatives does not block its gate by itself.
                let is_needed = gate.requirements.all().any(|needed| needed == requirement);
                for workload in self.workloads(requirement) {
                    let lacking =
                        taints.iter().filter(|(_, taints)| !taints.are_tolerated_by(workload.tolerations));
                    for (other, _) in lacking {
                        if *other == gate {
                            own_taint(gate, &workload, is_needed, findings);
                        } else if self.meet(gate, requirement, &workload, other) {
                            others_taint(gate, &workload, other, findings);
                            waits.extend(is_needed.then_some((&*gate.name, &*other.name)));
                        }
                    }
                }
            }
        }
        for cycle in cycles(&waits) {
            findings.problem(
                format!("the gates {} wait for each other, so none of them can open", cycle.join(", ")),
                "add the tolerations that the warnings above name, for at least one of those gates",
            );
        }
    }

    fn workloads(&self, requirement: &Requirement) -> Vec<Workload<'a>> {
        match requirement {
            Requirement::Pod(rule) | Requirement::SucceededPod(rule) => {
                let matches = self.selectors.iter().find(|matches| matches.rule == rule);
                let owners = matches.into_iter().flat_map(|matches| matches.owners.values());
                let is_meant_to_end = matches!(requirement, Requirement::SucceededPod(_));
                let scheduled =
                    owners.filter(|owner| !owner.is_static && (is_meant_to_end || !owner.has_ended));
                let workloads = scheduled.map(|owner| Workload {
                    title: format!("pod {}, which {requirement} requires,", owner.pod),
                    tolerations: &owner.tolerations,
                    daemonset: None,
                });
                workloads.collect()
            }
            Requirement::DaemonSet(rule) => {
                let sets = self.daemonsets.get(rule).into_iter().flatten().flatten();
                let workloads = sets.map(|set| Workload {
                    title: format!("daemonset {}", set.metadata.key()),
                    tolerations: set.tolerations(),
                    daemonset: Some(set),
                });
                workloads.collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether the workload is needed on a node that has the other gate too.
    fn meet(
        &self,
        gate: &GateConfig,
        requirement: &Requirement,
        workload: &Workload,
        other: &GateConfig,
    ) -> bool {
        let has_nodes = |gate: &GateConfig| self.nodes.iter().any(|node| gate.selects(node));
        // For a pool that is scaled to zero, only the selectors can tell.
        if !has_nodes(gate) || !has_nodes(other) {
            let (own, others) = (&gate.node_selector, &other.node_selector);
            return own.is_empty() || others.is_empty() || own == others;
        }
        self.nodes.iter().filter(|node| gate.selects(node) && other.selects(node)).any(|node| {
            gate.requirements.leaves(Some(&node.metadata.labels)).contains(&requirement)
                && workload.daemonset.is_none_or(|set| set.selects(node))
        })
    }
}

fn own_taint(gate: &GateConfig, workload: &Workload, is_needed: bool, findings: &mut Findings) {
    let taint = if gate.is_default() {
        "the gate's taint".to_owned()
    } else {
        format!("the taint of {}", gate_title(&gate.name))
    };
    let what = format!("{} does not tolerate {taint}, so it can never start on a gated node", workload.title);
    let fix = format!("add the toleration {}", toleration(&gate.taint));
    if is_needed { findings.problem(what, fix) } else { findings.warning(what, fix) }
}

fn others_taint(gate: &GateConfig, workload: &Workload, other: &GateConfig, findings: &mut Findings) {
    findings.warning(
        format!(
            "{} does not tolerate the taint {}, so the gate {} also waits for the gate {}",
            workload.title, other.taint, gate.name, other.name
        ),
        format!("unless that order is intended, add the toleration {}", toleration(&other.taint)),
    );
}

/// Each set of gates that wait for each other, directly or through others.
fn cycles<'n>(waits: &BTreeSet<(&'n str, &'n str)>) -> BTreeSet<Vec<&'n str>> {
    let mut reaches = waits.clone();
    for (through, _) in waits {
        let into: Vec<_> = reaches.iter().filter(|(_, to)| to == through).map(|(from, _)| *from).collect();
        let onward: Vec<_> = reaches.iter().filter(|(from, _)| from == through).map(|(_, to)| *to).collect();
        reaches.extend(into.iter().flat_map(|from| onward.iter().map(|to| (*from, *to))));
    }
    let with = |gate| {
        reaches
            .iter()
            .filter(|(from, to)| *from == gate && reaches.contains(&(to, from)))
            .map(|(_, to)| *to)
            .collect()
    };
    reaches.iter().filter(|(from, to)| from == to).map(|(gate, _)| with(*gate)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_registered_no_execute_needs_a_toleration_of_both_effects() {
        for (registered, toleration, is_enough) in [
            ("NoSchedule", json!({"key": "k", "value": "v", "effect": "NoSchedule"}), true),
            ("NoExecute", json!({"key": "k", "operator": "Exists", "effect": "NoSchedule"}), false),
            ("NoExecute", json!({"key": "k", "operator": "Exists", "effect": "NoExecute"}), false),
            ("NoExecute", json!({"key": "k", "operator": "Exists"}), true),
        ] {
            let node = json!({"spec": {"taints": [{"key": "k", "value": "v", "effect": registered}]}});
            let taints = GateTaints::of(&[serde_json::from_value(node).unwrap()], "k");
            let tolerations = [serde_json::from_value(toleration.clone()).unwrap()];
            assert_eq!(taints.are_tolerated_by(&tolerations), is_enough, "{registered}: {toleration}");
        }
    }

    #[test]
    fn only_gates_that_wait_in_a_circle_are_found() {
        for (waits, expected) in
            [("ab bc", ""), ("ab ba", "ab"), ("ab bc ca cd", "abc"), ("ab ba bc cd dc", "ab cd")]
        {
            let edges = waits.split(' ').map(|wait| wait.split_at(1)).collect();
            let found: Vec<_> = cycles(&edges).iter().map(|cycle| cycle.concat()).collect();
            assert_eq!(found.join(" "), expected, "{waits}");
        }
    }
}
