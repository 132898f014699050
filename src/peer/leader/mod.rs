//! What the leader decides. Nothing here does I/O or reads a clock.
//!
//! `Leader` turns a `snapshot` into a `plan`, and takes the result of each `operation`. It has a planner each for
//! `nodes`, `volumes`, `drain`, `instances` and the `audit`. They know nothing of each other, and meet only in
//! `shared`. Their rules use the same `guards`, each subject has a `slot`, and each `action` needs a `permit`.

pub mod action;
pub mod action_kind;
pub mod audit;
pub mod decision;
pub mod drain;
pub mod error;
pub mod guards;
pub mod handover;
pub mod identity;
pub mod instances;
pub mod inventory;
pub mod isolation;
pub mod joined;
pub mod kubelet_lease;
pub mod life;
pub mod limits;
pub mod nodes;
pub mod operation;
pub mod orders;
pub mod overdue;
pub mod overrides;
pub mod overview;
pub mod permit;
pub mod plan;
pub mod probe;
pub mod refusal;
pub mod seen;
pub mod shared;
pub mod sightings;
pub mod silence;
pub mod slot;
pub mod snapshot;
pub mod summary;
pub mod takeover;
pub mod termination;
pub mod view;
pub mod volumes;
pub mod waiting;
pub mod work_orders;

use std::time::Duration;

use audit::{auditor::Finding, planner::AuditPlanner};
use drain::planner::DrainPlanner;
use handover::Handover;
use instances::planner::InstancePlanner;
use isolation::Isolation;
use life::MachineFindings;
use limits::rate::RateKind;
use nodes::planner::NodePlanner;
use operation::{Answer, Operation, OperationResult, Query, Subject, Work};
use overdue::OverdueTracker;
use overrides::Spent;
use overview::{Overview, StepDown};
use plan::Plan;
use probe::{
    round::{Probe, ProbeKey, Prober},
    tracker::Reachability,
};
use shared::{Setup, Shared};
use snapshot::Snapshot;
use takeover::Takeover;
use tokio::time::Instant;
use volumes::planner::VolumePlanner;
use waiting::WaitingList;

/// Waits are added up in whole seconds, so not in every step.
const OVERDUE_PERIOD: Duration = Duration::from_millis(450);

/// Lasts for one term.
pub struct Leader {
    shared: Shared,
    nodes: NodePlanner,
    volumes: VolumePlanner,
    drains: DrainPlanner,
    instances: InstancePlanner,
    audit: AuditPlanner,
    prober: Prober,
    isolation: Isolation,
    waiting: WaitingList,
    overdue: OverdueTracker,
    next_overdue_step: Instant,
}

impl Leader {
    pub fn new(setup: Setup, takeover: &Takeover, now: Instant) -> Self {
        let handover = &takeover.summary.handover;
        Self {
            audit: AuditPlanner::new(setup.targets.clone(), &handover.targets, handover.audited_until),
            shared: Shared::new(setup, takeover, now),
            nodes: NodePlanner::default(),
            volumes: VolumePlanner::default(),
            drains: DrainPlanner::new(&handover.recovering, now),
            instances: InstancePlanner::new(&handover.terminating, now),
            prober: Prober::default(),
            isolation: Isolation::default(),
            waiting: WaitingList::default(),
            overdue: OverdueTracker::new(&handover.waited, now),
            next_overdue_step: now,
        }
    }

    /// Call it when the cluster changes, after a result, at `Plan::wake`, and about once a second while it is tracking.
    pub fn step(&mut self, snapshot: &Snapshot) -> Plan {
        let for_failover = self.for_failover(snapshot);
        let shared = &mut self.shared;
        shared.observe(snapshot);
        orders::review(|order| self.nodes.has_carried_out(order, snapshot), &for_failover, shared);
        self.nodes.observe(&for_failover, shared);
        // The audit decides first, so that no fencer is used before its clashes and wrong targets are known.
        self.audit.decide(self.volumes.has_marked_claims() == Some(false), &for_failover, shared);
        self.volumes.observe(&self.nodes.last_known(&for_failover), &for_failover, shared);
        self.probe(&for_failover);

        // This is also the order in which they get the rate.
        let shared = &mut self.shared;
        self.nodes.decide(&for_failover, shared);
        self.volumes.decide(&for_failover, shared);
        self.instances.decide(&self.drains.pretended(snapshot), snapshot, shared);
        self.drains.decide(snapshot, shared);
        self.report_waits();
        std::mem::take(&mut self.shared.plan)
    }

    /// Turning drains on, which has the Leases watched, must not change when a node fails over or what is a storm.
    fn for_failover<'a>(&self, snapshot: &Snapshot<'a>) -> Snapshot<'a> {
        Snapshot { leases: snapshot.leases.filter(|_| self.shared.settings.proof.has_method()), ..*snapshot }
    }

    fn probe(&mut self, snapshot: &Snapshot) {
        let Shared { settings, own_node, plan, .. } = &mut self.shared;
        if !settings.reachability_check {
            return;
        }
        let in_doubt = self.nodes.uids_in_doubt(snapshot.nodes);
        let orphans = self.volumes.suspects(snapshot, settings.domain_label());
        let mut suspects: Vec<_> = self.nodes.suspects(snapshot).chain(orphans).collect();
        if settings.failure_domain.is_none() {
            for suspect in &mut suspects {
                suspect.domain = None;
            }
        }
        let (probes, wake) = self.prober.round(suspects, snapshot.nodes, &in_doubt, own_node, snapshot.now);
        plan.probes = probes;
        plan.wake_by(wake);
    }

    fn report_waits(&mut self) {
        let Shared { settings, plan, now, .. } = &mut self.shared;
        let drains = self.drains.waiters(settings.drain.drain_timeout);
        let others = self.nodes.waiters().chain(self.volumes.waiters()).chain(self.instances.waiters());
        let waiters: Vec<_> = drains.chain(others).collect();
        self.waiting.update(&waiters, plan);
        if *now >= self.next_overdue_step {
            self.next_overdue_step = *now + OVERDUE_PERIOD;
            self.overdue.step(&waiters, plan, *now);
        }
    }

    pub fn finish(&mut self, operation: &Operation, result: OperationResult, now: Instant) {
        let shared = &mut self.shared;
        shared.now = now;
        match &result {
            Ok(Answer::Power(Ok(_)) | Answer::Target(Finding { power: Ok(_), .. })) => {
                self.isolation.read_a_fencer()
            }
            Ok(Answer::Power(Err(_)))
                if operation.subject.node().is_some_and(|node| node.may_be_tainted()) =>
            {
                self.isolation.reached_no_fencer(now);
                // A dead machine's BMC is often dead too. A running one's shows whose fault it is.
                self.audit.auditor.read_a_witness(now);
            }
            _ => {}
        }
        self.instances.see_result(operation, &result, shared);
        match (&operation.subject, &operation.work) {
            (Subject::Node { .. }, _) => self.nodes.finish(operation, result, shared),
            (Subject::Drain { .. }, _) | (_, Work::Query(Query::Replicas(_))) => {
                self.drains.finish(operation, result, shared)
            }
            (_, Work::Query(Query::Target(check, node))) => self.audit.finish(check, node, result, shared),
            (Subject::Instance { .. }, _) | (_, Work::Query(Query::Groups(_) | Query::Attachments(_))) => {
                self.instances.finish(operation, result, shared)
            }
            (Subject::Finalizer(_) | Subject::Orphan { .. } | Subject::Cluster, _) => {
                self.volumes.finish(operation, result, shared)
            }
        }
    }

    pub fn finish_probe(&mut self, probe: &Probe, found: Reachability, now: Instant) {
        if matches!(found, Reachability::Doubtful | Reachability::Unsent) {
            self.isolation.found_no_witness(now);
        } else {
            self.isolation.reached_a_machine();
        }
        let silence = match &probe.key {
            ProbeKey::Node(key) => self.nodes.silence_of(key),
            ProbeKey::Orphan(mark) => self.volumes.silence_of(mark),
        };
        if let Some(silence) = silence {
            silence.probes.record(found, probe.sent, now);
        }
    }

    /// The break lasts until the next step.
    pub fn lose_contact(&mut self, since: Instant) {
        self.shared.limits.contact.lose(since);
    }

    /// Whether time can change anything, beside a watched Lease going quiet.
    pub fn is_tracking(&self) -> bool {
        self.nodes.is_tracking()
            || self.volumes.is_tracking()
            || self.drains.is_tracking()
            || self.instances.is_tracking()
    }

    pub fn reasons_to_step_down(&self) -> impl Iterator<Item = StepDown> {
        // Fence agents wait their turn, and one that has not had it yet may well answer.
        let is_cut_off =
            self.isolation.is_cut_off(&self.shared.settings) && !self.nodes.awaits_a_first_reading();
        let reasons = [
            self.nodes.own_node_needs_acting_on(&self.shared).then_some(StepDown::OwnNode),
            self.drains.drains_own_node().then_some(StepDown::OwnDrain),
            is_cut_off.then_some(StepDown::CutOff),
        ];
        reasons.into_iter().flatten()
    }

    pub fn overview(&self, snapshot: &Snapshot) -> Overview<'_> {
        let limits = &self.shared.limits;
        Overview {
            storm: limits.nodes.storm.as_ref(),
            claims: self.volumes.overview(&self.shared),
            actions: (limits.rate.count(RateKind::Unproven), limits.rate.count(RateKind::Proven)),
            overdue: &self.overdue.overdue,
            marks_failure: self.volumes.load_failure(),
            groups_failure: self.instances.failure(),
            halted_groups: limits.replacements.halted(),
            nodes_with_wrong_targets: self.audit.auditor.nodes_with_wrong_targets(),
            failing_fencers: self.audit.auditor.failing(),
            spent: Spent {
                confirmations: self.volumes.spent_confirmations(snapshot),
                orders: self.shared.spent_orders.clone(),
                work: snapshot.finished_work(),
            },
        }
    }

    /// What the next leader goes on with.
    pub fn handover(&self, snapshot: &Snapshot) -> Handover {
        let for_failover = &self.for_failover(snapshot);
        let shared = &self.shared;
        let Shared { limits, inherited, .. } = shared;
        let now = snapshot.now;
        let silences =
            [self.nodes.silences(for_failover, shared), self.volumes.silences(for_failover, shared)];
        Handover {
            joined: shared.joined.record(snapshot.nodes),
            disproved: inherited.disproved.clone(),
            unheard: inherited.unheard.clone(),
            findings: MachineFindings::of(self.nodes.findings(now).chain(self.volumes.findings(now))),
            told_of_returns_until: inherited.told_of_returns_until,
            proven_in_last_minute: limits.rate.count(RateKind::Proven),
            seconds_since_action: limits.rate.seconds_since_action(now),
            fenced_and_deleted: limits.fenced_and_deleted.clone(),
            drained_and_deleted: limits.drained_and_deleted.clone(),
            recovering: self.drains.recovering(),
            resumed_at: limits.resumed_at,
            silences: inherited.silences.pass_on(silences.concat(), now),
            unprobed: !shared.settings.reachability_check,
            waited: self.overdue.pass_on(),
            conditions: inherited.conditions.pass_on(self.drains.conditions_seen(snapshot, shared), now),
            replacements: limits.replacements.clone(),
            terminating: self.instances.terminating(),
            audited_until: self.audit.auditor.cursor,
            targets: self.audit.doubted(),
        }
    }
}
