//! Applies the rules to every node in doubt, in a fair order.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    lanes::{Lane, Lanes},
    record::Proof,
    rules::context::NodeRules,
    state::NodeState,
    survey::{self, NodeStates},
    symptoms::tell_of_symptoms,
};
use crate::peer::leader::{
    action::Action,
    decision::Decision,
    guards::Guards,
    kubelet_lease,
    life::MachineFinding,
    operation::{EXPIRES_AFTER, Operation, OperationResult, Query, Subject, Work},
    orders,
    overrides::Order,
    plan::{News, Topic},
    probe::round::{ProbeKey, Suspect},
    refusal::RefusalReason,
    seen::SeenRecord,
    shared::Shared,
    silence::{KnownMachine, LastKnown, SilenceTracker},
    snapshot::Snapshot,
    termination::eligibility::Claimant,
    view::{NodeKey, NodeView, Nodes},
    waiting::Waiter,
};

/// After this long, work that needs no fencer goes ahead beside the reading, such as a taint on a person's word.
const READING_HOLDS_UP: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct NodePlanner {
    states: NodeStates,
}

/// How often to read each Lease and each fencer, which depends on how many nodes are in doubt.
#[derive(Clone, Copy)]
struct Pace {
    /// `None` if a watch brings the Leases.
    lease_period: Option<Duration>,
    polled: usize,
}

impl NodePlanner {
    /// Whether time can change anything.
    pub fn is_tracking(&self) -> bool {
        !self.states.is_empty()
    }

    /// The Nodes that may be dead, whether or not they are being probed.
    pub fn uids_in_doubt<'a>(&self, nodes: &'a Nodes) -> BTreeSet<&'a str> {
        self.states.keys().filter_map(|name| nodes.items.get(name)).map(|node| &*node.uid).collect()
    }

    pub fn awaits_a_first_reading(&self) -> bool {
        self.states.values().any(|state| state.place.lane == Some(Lane::UntriedFencer))
    }

    pub fn own_node_needs_acting_on(&self, shared: &Shared) -> bool {
        let refusal = self.states.get(shared.own_node.as_str()).and_then(|state| state.slot.refusal());
        refusal.is_some_and(|refusal| refusal.reason == RefusalReason::OwnNode)
    }

    pub fn waiters(&self) -> impl Iterator<Item = Waiter<'_>> {
        self.states.iter().flat_map(|(name, state)| {
            let waiter =
                |topic, refusal, threshold| Waiter { name, uid: &state.uid, topic, refusal, threshold };
            let pods = state.tolerant_pods.as_ref().and_then(|(refusal, _)| refusal.as_ref());
            let pods = pods.map(|refusal| waiter(Topic::Pods, refusal, None));
            let node = state
                .slot
                .refusal()
                .map(|refusal| waiter(Topic::Node, refusal, Some(state.silence.wait.usual)));
            pods.into_iter().chain(node)
        })
    }

    /// How much of each wait has been seen, for the next leader.
    pub fn silences(&self, snapshot: &Snapshot, shared: &Shared) -> Vec<SeenRecord> {
        let pace = self.pace(snapshot, shared);
        let record = |name: &str, state: &NodeState| {
            let known = NodeState::as_known(Some(state), snapshot.node(name, &state.uid)?, &shared.joined);
            let rules = rules(name, state, &known, pace, snapshot, shared);
            state.silence.record(&state.uid, state.episode(&known, rules.fencer), &rules.guards)
        };
        self.states.iter().filter_map(|(name, state)| record(name, state)).collect()
    }

    pub fn findings(&self, now: Instant) -> impl Iterator<Item = MachineFinding> {
        self.states
            .values()
            .filter_map(move |state| state.silence.finding(&state.uid, state.silence_id(), now))
    }

    /// Whether the node is out of service on a fencer's word from after the order, or a dry run has got that far.
    pub fn has_carried_out(&self, order: &Order, snapshot: &Snapshot) -> bool {
        let Some((state, node)) =
            self.states.get(order.node.as_str()).zip(snapshot.node(&order.node, &order.uid))
        else {
            return false;
        };
        let proven_at = match state.standing_proof(node) {
            Some((Proof::Reading, _)) if state.silence.has_read_off() => {
                state.silence.power.as_ref().map(|(_, at)| *at)
            }
            Some((Proof::PowerOff, _)) => {
                state.evidence.power_off.as_ref().filter(|(reply, _)| reply.result.is_ok()).map(|(_, at)| *at)
            }
            _ => None,
        };
        state.evidence.dry_run_ended || proven_at.is_some_and(|at| snapshot.server_time_at(at) >= order.at)
    }

    /// What is known of the machines whose Nodes are being deleted.
    pub fn last_known(&self, snapshot: &Snapshot) -> LastKnown {
        let of = |name: &str, state: &NodeState| {
            let node = snapshot.node(name, &state.uid).filter(|node| node.is_deleting())?;
            // Unless Leases are watched, a Ready node may have been renewing unseen.
            let has_stopped = snapshot.leases.is_some() || state.not_ready_since.is_some();
            let proof = state.standing_proof(node).filter(|_| state.silence.lease.is_some());
            let machine = KnownMachine {
                last_sign_of_life: has_stopped.then(|| state.silence.last_sign_of_life(snapshot)),
                is_confirmed_off: matches!(proof, Some((Proof::Person, _))) || state.is_confirmed_off(node),
                is_terminated: state.silence.is_terminated(),
                reads_on: state.silence.reads_on(),
                renewed_at: state.silence.renewal().and_then(|renewal| renewal.written_at),
            };
            Some((name.into(), machine))
        };
        self.states.iter().filter_map(|(name, state)| of(name, state)).collect()
    }

    fn pace(&self, snapshot: &Snapshot, shared: &Shared) -> Pace {
        let lease_period = kubelet_lease::read_period(shared.settings.not_ready_threshold, self.states.len());
        let is_polled =
            |state: &&NodeState| state.silence.power.is_some() && !state.fencer_health.is_failing();
        Pace {
            lease_period: snapshot.leases.is_none().then_some(lease_period),
            polled: self.states.values().filter(is_polled).count(),
        }
    }

    /// Finds the nodes in doubt, and what each waits for.
    pub fn observe(&mut self, snapshot: &Snapshot, shared: &mut Shared) {
        survey::review(&mut self.states, snapshot, shared);
        survey::survey(&mut self.states, snapshot, shared);
        let pace = self.pace(snapshot, shared);
        for (name, state) in &mut self.states {
            let Some(node) = snapshot.node(name, &state.uid) else { continue };
            let known = NodeState::as_known(Some(state), node, &shared.joined);
            let claimant = Claimant::Node {
                name,
                view: &known,
                is_own: shared.is_own(name),
                last_sign_of_life: state.silence.last_renewed_at(snapshot),
            };
            if let Some(spared) = state.evidence.termination.judge(claimant, snapshot, shared) {
                shared.plan.report((name, &state.uid), News::Declined(spared.refusal()));
            }
            let rules = rules(name, state, &known, pace, snapshot, shared);
            let is_recovering = rules.is_recovering();
            state.silence.wait = rules.wait();
            state.vacating_since = is_recovering.then(|| state.vacating_since.unwrap_or(snapshot.now));
            shared.void_if_restarted(&state.uid, &state.silence);
        }
    }

    /// Probes go on beside a node's other operations, so that a slow fencer leaves no gap.
    pub fn suspects<'a>(&'a mut self, snapshot: &Snapshot<'a>) -> impl Iterator<Item = Suspect<'a>> {
        self.states.iter_mut().filter_map(|(name, state)| {
            let node = snapshot.node(name, &state.uid)?;
            Some(Suspect {
                wait: state.silence.wait.probed_for?,
                key: ProbeKey::Node((name.clone(), node.uid.clone())),
                uid: &node.uid,
                endpoint: &node.endpoint,
                control_plane: node.control_plane,
                domain: node.domain.as_deref(),
                last_sign_of_life: state.silence.last_sign_of_life(snapshot),
                tracker: &mut state.silence.probes,
            })
        })
    }

    pub fn silence_of(&mut self, (name, uid): &NodeKey) -> Option<&mut SilenceTracker> {
        Some(&mut self.states.get_mut(name).filter(|state| state.uid == *uid)?.silence)
    }

    pub fn decide(&mut self, snapshot: &Snapshot, shared: &mut Shared) {
        let now = snapshot.now;
        let pace = self.pace(snapshot, shared);
        let running = |state: &NodeState| Some((state.place.lane?, state.slot.running()?.decided_at));
        let mut lanes = Lanes::of(self.states.values().filter_map(running), now);
        // A first try goes before a retry, and then the longest wait. The name only breaks a tie.
        let mut queue: Vec<_> = self.states.iter_mut().collect();
        queue.sort_by_key(|(_, state)| {
            let silent_since = state.silence.lease.as_ref().map(|lease| lease.unchanged_since);
            (state.is_retrying(), state.place.queued_since.unwrap_or(now), silent_since)
        });
        // Two passes, since taints go before deletes.
        for taints in [true, false] {
            let rate = &shared.limits.rate;
            let due =
                queue.iter().filter(|(name, state)| state.place.taint_is_due && !rate.has_spent_on(name));
            shared.limits.taints_due = due.count();
            for (name, state) in &mut queue {
                let Some(node) = snapshot.node(name, &state.uid) else { continue };
                let known = NodeState::as_known(Some(state), node, &shared.joined);
                if taints != known.may_be_tainted() {
                    continue;
                }
                let is_slow = |running: &Operation| {
                    running.work.reads_the_power() && now >= running.decided_at + READING_HOLDS_UP
                };
                let has_a_slow_reading = state.slot.running().is_some_and(is_slow);
                if state.slot.is_ready(Some(node), shared) || has_a_slow_reading {
                    let decision = match snapshot.why_unreadable(name) {
                        Some(why) => Decision::Wait(RefusalReason::Unreadable.because(why), None),
                        None => rules(name, state, &known, pace, snapshot, shared).decide(),
                    };
                    if !has_a_slow_reading || needs_no_fencer(&decision) {
                        carry_out(name, state, node, decision, &mut lanes, shared);
                    }
                }
                if !shared.is_expected_down(&known, snapshot) {
                    tell_of_symptoms(name, state, &known, shared);
                }
                state.place.taint_is_due &= taints;
            }
        }
    }

    pub fn finish(&mut self, operation: &Operation, result: OperationResult, shared: &mut Shared) {
        if let Some(state) = self.states.get_mut(operation.subject.name()) {
            state.learn(operation, result, shared);
        }
    }
}

fn rules<'a>(
    name: &'a str,
    state: &'a NodeState,
    node: &'a NodeView,
    pace: Pace,
    snapshot: &Snapshot<'a>,
    shared: &'a Shared,
) -> NodeRules<'a> {
    let target = node.target(name);
    let fencer = snapshot.fencers.capabilities(target);
    NodeRules {
        settings: &shared.settings,
        guards: Guards {
            lease: state.silence.lease.as_ref(),
            inherited: shared.inherited.silences.get(&state.uid, || state.episode(node, fencer)),
            now: snapshot.now,
            ..shared.guards(name, node.domain.as_deref())
        },
        node,
        fencer,
        can_terminate: snapshot.fencers.can_terminate(target),
        state,
        lease_period: pace.lease_period,
        polled: pace.polled,
        order: orders::to_fence(&state.uid, snapshot, shared),
        is_trusted: orders::to_trust(&state.uid, snapshot),
        snapshot: *snapshot,
    }
}

fn carry_out(
    name: &str,
    state: &mut NodeState,
    node: &Arc<NodeView>,
    decision: Decision,
    lanes: &mut Lanes,
    shared: &mut Shared,
) {
    let now = shared.now;
    let ends_soon = matches!(decision, Decision::Wait(_, Some(at)) if at < now + EXPIRES_AFTER);
    let work = state.slot.admit(decision, Some(node), shared);
    let reason = state.slot.refusal().map(|refusal| refusal.reason);
    let is_rate_limited = reason == Some(RefusalReason::RateLimited);
    let place = &mut state.place;
    let Some(work) = work else {
        place.queued_since = is_rate_limited.then(|| place.queued_since.unwrap_or(now));
        place.taint_is_due = is_rate_limited || reason == Some(RefusalReason::Threshold) && ends_soon;
        return;
    };
    let lane = match &work {
        Work::Query(Query::Power) => Some(state.fencer_health.lane()),
        // A confirmation waits for no lane.
        Work::Query(Query::Poll) if node.confirmed_off => None,
        Work::Query(Query::Poll) => Some(Lane::Poll),
        Work::Query(Query::Instance) => Some(Lane::SlowFencer),
        Work::Query(_) => Some(Lane::Api),
        Work::Act(Action::PowerOff(..) | Action::PowerOn(_) | Action::Terminate(..)) => None,
        Work::Act(_) => Some(Lane::Write),
    };
    if lane.is_some_and(|lane| !lanes.enter(lane)) {
        place.queued_since.get_or_insert(now);
        return;
    }
    // A node that the rate is keeping keeps its place while it is polled.
    place.queued_since.take_if(|_| !is_rate_limited || matches!(work, Work::Act(_)));
    place.lane = lane;
    let subject = Subject::Node { name: name.into(), node: node.clone(), silence: state.current_silence() };
    state.slot.start(subject, work, shared);
}

fn needs_no_fencer(decision: &Decision) -> bool {
    matches!(
        decision,
        Decision::Query(Query::Lease | Query::Leftover)
            | Decision::Act(
                Action::Note(_)
                    | Action::Retract
                    | Action::Taint(_)
                    | Action::Confirm(_)
                    | Action::ForceDeletePods
                    | Action::Untaint(_)
            )
    )
}
