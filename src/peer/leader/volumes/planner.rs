//! Applies the rules for claims to every deleted Node.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    claims::ClaimKey, finalizer::Finalizers, locality::ClaimFacts, mark::Mark, orphan::OrphanState,
    returns::Returns, rules::OrphanRules,
};
use crate::{
    peer::leader::{
        action::Action,
        guards::Guards,
        kubelet_lease,
        life::MachineFinding,
        limits::storm::{Census, Storm, Tally},
        nodes::record::Proof,
        operation::{Answer, Operation, OperationResult, Query, Subject, Work},
        overview::ClaimsOverview,
        plan::{Deed, Topic},
        probe::round::{ProbeKey, Suspect},
        refusal::Refusal,
        seen::SeenRecord,
        shared::Shared,
        silence::{LastKnown, SilenceTracker},
        slot::Slot,
        snapshot::Snapshot,
        view::Scope,
        waiting::Waiter,
    },
    settings::PeerSettings,
};

/// With no grace, Nodes that are deleted one after the other would otherwise never add up to a storm.
const FREED_COUNTS_FOR: Duration = Duration::from_mins(1);
const MAX_OPERATIONS: usize = 32;
/// No claim is read while it waits, so a mark that a person removes is noticed only by listing them again.
const RELOAD_WHILE_BLOCKED: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct VolumePlanner {
    finalizers: Finalizers,
    /// By the part of their marks that a deleted Node's claims share.
    orphans: BTreeMap<Arc<Mark>, OrphanState>,
    /// The deleted Nodes whose claims went with no grace, and when.
    freed: BTreeMap<Arc<Mark>, Instant>,
    has_loaded_marks: bool,
    loading: Slot,
    reload_at: Option<Instant>,
    returns: Returns,
}

impl VolumePlanner {
    /// Whether time can change anything.
    pub fn is_tracking(&self) -> bool {
        !self.has_loaded_marks || !self.orphans.is_empty() || !self.finalizers.is_idle()
    }

    /// `None` until they have been listed.
    pub fn has_marked_claims(&self) -> Option<bool> {
        self.has_loaded_marks.then_some(!self.orphans.is_empty())
    }

    pub fn overview(&self, shared: &Shared) -> ClaimsOverview {
        match &shared.limits.claims.storm {
            _ if !self.has_loaded_marks => ClaimsOverview::NotListedYet,
            Some(storm) if self.orphans.keys().any(|mark| is_blocked(mark, shared)) => {
                ClaimsOverview::Storm(storm.clone())
            }
            _ => ClaimsOverview::Calm,
        }
    }

    pub fn findings(&self, now: Instant) -> impl Iterator<Item = MachineFinding> {
        self.orphans
            .iter()
            .filter_map(move |(mark, state)| state.silence.finding(&mark.node_uid, state.episode(mark), now))
    }

    /// The UIDs for which a person's word has been used up or disproved.
    pub fn spent_confirmations(&self, snapshot: &Snapshot) -> BTreeSet<String> {
        let confirmed = &snapshot.overrides.confirmed.nodes;
        if confirmed.is_empty() || !self.has_loaded_marks || !self.finalizers.is_idle() {
            return BTreeSet::new();
        }
        let standing = self.orphans.iter().filter(|(_, state)| !state.is_confirmation_disproved());
        let standing: BTreeSet<_> = standing.map(|(mark, _)| &mark.node_uid).collect();
        confirmed.keys().filter(|uid| !standing.contains(uid)).cloned().collect()
    }

    /// Why the marks could not be listed.
    pub fn load_failure(&self) -> Option<&Refusal> {
        self.loading.failure()
    }

    pub fn waiters(&self) -> impl Iterator<Item = Waiter<'_>> {
        let orphans = self.orphans.iter().filter_map(|(mark, state)| {
            Some(Waiter {
                name: &mark.node,
                uid: &mark.node_uid,
                topic: Topic::Claims,
                refusal: state.slot.refusal()?,
                threshold: Some(state.silence.wait.usual),
            })
        });
        self.finalizers.waiters().chain(orphans)
    }

    /// How much of each grace has been seen, for the next leader.
    pub fn silences(&self, snapshot: &Snapshot, shared: &Shared) -> Vec<SeenRecord> {
        let record = |(mark, state): (&Arc<Mark>, &OrphanState)| {
            let guards = rules(mark, state, 0, snapshot, shared).guards;
            state.silence.record(&mark.node_uid, state.episode(mark), &guards)
        };
        self.orphans.iter().filter_map(record).collect()
    }

    /// Finds the deleted Nodes, what each waits for, and whether they make a storm.
    pub fn observe(&mut self, last_known: &LastKnown, snapshot: &Snapshot, shared: &mut Shared) {
        let now = snapshot.now;
        self.finalizers.observe(last_known, snapshot, shared);
        for (claim, mark) in std::mem::take(&mut self.finalizers.marked) {
            self.adopt(claim, &mark, now);
        }
        self.orphans.retain(|_, state| state.claims.first().is_some() || state.slot.is_busy());
        for (mark, state) in &mut self.orphans {
            state.see(mark, snapshot);
            if let Some(who) = state.see_confirmation(mark, snapshot) {
                shared.plan.did((&mark.node, &mark.node_uid), Deed::ConfirmedOff(who.to_owned()));
            }
            if mark.says_proven_off() && state.silence.seen_running_at().is_some() {
                shared.inherited.disproved.insert(mark.node_uid.clone());
            }
            if state.silence.is_unheard() {
                shared.inherited.unheard.insert(mark.node_uid.clone());
            } else if state.silence.probes.answered_at().is_some() {
                shared.inherited.unheard.remove(&mark.node_uid);
            }
            if !shared.inherited.findings.is_empty() && state.silence.lease.is_some() {
                let episode = state.episode(mark);
                state.silence.inherit(&mut shared.inherited.findings, &mark.node_uid, || episode, now);
            }
        }
        if self.has_loaded_marks {
            let is_marked = |uid: &String| self.orphans.keys().any(|mark| mark.node_uid == *uid);
            shared.inherited.disproved.retain(is_marked);
            shared.inherited.unheard.retain(is_marked);
        }
        let judged = self.judge_storm(snapshot, &shared.settings);
        shared.limits.claims.count(judged, now);
        self.returns.observe(snapshot, shared);
        self.freed.retain(|_, at| now < *at + FREED_COUNTS_FOR);
        self.load_marks(shared);
        for (mark, state) in &mut self.orphans {
            state.was_in_a_storm |= is_blocked(mark, shared);
            state.silence.wait = rules(mark, state, 0, snapshot, shared).wait();
            shared.void_if_restarted(&mark.node_uid, &state.silence);
        }
    }

    fn adopt(&mut self, claim: ClaimKey, mark: &Mark, now: Instant) {
        let state =
            self.orphans.entry(Arc::new(mark.shared_part())).or_insert_with(|| OrphanState::new(mark, now));
        state.claims.add(claim);
        state.grown_at = now;
    }

    /// Off is not lost. So a machine counts unless a person, an autoscaler or EC2 accounts for it, and a deleted Node with
    /// marked claims counts even if a person does.
    fn judge_storm(&self, snapshot: &Snapshot, settings: &PeerSettings) -> (Census, Option<Storm>) {
        let orphans = self.orphans.iter().filter(|(_, state)| !state.silence.is_terminated());
        let marks = orphans
            .map(|(mark, _)| mark)
            .chain(self.freed.keys())
            .map(|mark| &**mark)
            .chain(self.finalizers.coming_marks());
        let is_replaced = |mark: &Mark| {
            snapshot.nodes.items.get(mark.node.as_str()).is_some_and(|node| *node.uid != *mark.node_uid)
        };
        let deleted: BTreeMap<_, _> = marks
            .filter(|mark| mark.counts_toward_storm() && !is_replaced(mark))
            .map(|mark| (&*mark.node_uid, mark))
            .collect();
        if deleted.is_empty() {
            return (Census::default(), None);
        }
        let mut tally = Tally::default();
        for node in snapshot.nodes.items.values().filter(|node| !deleted.contains_key(&*node.uid)) {
            let is_confirmed = node.tainted().is_some_and(|tainted| tainted.proof == Some(Proof::Person));
            if node.has_joined() && node.scope != Scope::Skipped && !is_confirmed {
                tally.add(node.domain.as_deref(), !node.is_healthy());
            }
        }
        for mark in deleted.values() {
            tally.add(mark.label(settings.domain_label()), true);
        }
        tally.judge(settings)
    }

    fn load_marks(&mut self, shared: &mut Shared) {
        let now = shared.now;
        let may_be_stale = self
            .orphans
            .values()
            .any(|state| state.slot.refusal().is_some_and(|refusal| !refusal.reason.is_routine()));
        self.reload_at = may_be_stale.then(|| self.reload_at.unwrap_or(now + RELOAD_WHILE_BLOCKED));
        if !self.has_loaded_marks || self.reload_at.is_some_and(|at| at <= now) {
            self.loading.start_list(Query::Marks, shared);
        }
    }

    pub fn suspects<'a>(&'a mut self, snapshot: &Snapshot, domain_label: &str) -> Vec<Suspect<'a>> {
        let suspect = |(mark, state): (&'a Arc<Mark>, &'a mut OrphanState)| {
            Some(Suspect {
                wait: state.silence.wait.probed_for?,
                key: ProbeKey::Orphan(mark.clone()),
                uid: &mark.node_uid,
                endpoint: &mark.endpoint,
                control_plane: mark.machine.as_ref().is_some_and(|machine| machine.control_plane),
                domain: mark.label(domain_label),
                last_sign_of_life: state.silence.last_sign_of_life(snapshot),
                tracker: &mut state.silence.probes,
            })
        };
        self.orphans.iter_mut().filter_map(suspect).collect()
    }

    pub fn silence_of(&mut self, mark: &Mark) -> Option<&mut SilenceTracker> {
        Some(&mut self.orphans.get_mut(mark)?.silence)
    }

    pub fn decide(&mut self, snapshot: &Snapshot, shared: &mut Shared) {
        let has_no_grace = shared.settings.volume_grace.is_zero();
        // The storm can be judged only once every deleted Node's claims are known. A grace leaves time for that.
        if self.has_loaded_marks && (self.finalizers.knows_all_claims() || !has_no_grace) {
            self.decide_for_orphans(snapshot, shared);
        }
        let is_unhindered = |state: &OrphanState| !state.was_in_a_storm && state.slot.refusal().is_none();
        let going = self.orphans.iter().filter(|(_, state)| has_no_grace && is_unhindered(state));
        let in_progress = going.map(|(mark, _)| mark.node_uid.as_str()).collect();
        self.finalizers.decide(&in_progress, snapshot, shared);
        if !self.finalizers.marked.is_empty() {
            shared.plan.wake_by(Some(snapshot.now));
        }
    }

    fn decide_for_orphans(&mut self, snapshot: &Snapshot, shared: &mut Shared) {
        let count = self.orphans.len();
        let mut running = self.orphans.values().filter(|state| state.slot.is_busy()).count();
        for (mark, state) in &mut self.orphans {
            if running >= MAX_OPERATIONS || !state.slot.is_ready(None, shared) {
                continue;
            }
            let decision = rules(mark, state, count, snapshot, shared).decide();
            if let Some(work) = state.slot.admit(decision, None, shared) {
                running += 1;
                let subject = Subject::Orphan { mark: mark.clone(), lease: state.silence.lease.clone() };
                state.slot.start(subject, work, shared);
            }
        }
    }

    pub fn finish(&mut self, operation: &Operation, result: OperationResult, shared: &mut Shared) {
        match (&operation.subject, &operation.work) {
            (Subject::Finalizer(key), _) => self.finalizers.finish(key, operation, result, shared),
            (Subject::Orphan { mark, .. }, _) => self.finish_for_orphan(mark, operation, result, shared),
            (_, Work::Query(Query::Marks)) => self.finish_loading(operation, result, shared),
            (_, Work::Query(Query::RetainedVolumes)) => self.returns.finish(operation, result, shared),
            _ => self.finalizers.finish_finding(operation, result, shared),
        }
    }

    fn finish_loading(&mut self, operation: &Operation, result: OperationResult, shared: &mut Shared) {
        self.loading.finish(operation, &result, shared);
        let Ok(Answer::Marks(mut marks)) = result else { return };
        let started = operation.decided_at;
        marks.retain(|(_, mark)| mark.finalizer == shared.settings.node_finalizer);
        let listed: BTreeSet<_> = marks.iter().map(|(claim, _)| claim).collect();
        for state in self.orphans.values_mut().filter(|state| state.grown_at < started) {
            state.claims.retain(|claim| listed.contains(claim));
        }
        for (claim, mark) in marks {
            self.adopt(claim, &mark, started);
        }
        self.has_loaded_marks = true;
        self.reload_at = None;
    }

    fn finish_for_orphan(
        &mut self,
        mark: &Arc<Mark>,
        operation: &Operation,
        result: OperationResult,
        shared: &mut Shared,
    ) {
        let Some(state) = self.orphans.get_mut(mark) else { return };
        let now = shared.now;
        state.slot.finish(operation, &result, shared);
        match (&operation.work, result) {
            (_, Ok(Answer::Lease(renewal))) => drop(state.silence.see_lease(renewal, now)),
            (_, Ok(Answer::Power(power))) => state.silence.see_power(power, now),
            (Work::Query(Query::Claim(claim)), Ok(Answer::Claim(facts))) => {
                if facts.is_none() {
                    let deleted_it =
                        |action: &Action| matches!(action, Action::DeleteClaim(lost) if lost.key() == *claim);
                    state.slot.confirm_lost(deleted_it, shared);
                }
                // A person may have changed its mark, or removed it after its volume was retained.
                let needs_more = |facts: &ClaimFacts| {
                    facts.claim.mark().map_or(facts.retained().is_some(), |own| own.shared_part() == **mark)
                };
                state.claims.see(claim, facts.filter(|facts| needs_more(facts)), now);
            }
            (Work::Act(Action::RetainVolume(volume, record)), Ok(Answer::Done)) => {
                state.claims.has_retained = true;
                self.returns.add(&volume.metadata.name, record);
            }
            (Work::Act(Action::UnmarkClaim(claim, reason)), Ok(Answer::Unmarked(unmarked))) => {
                state.claims.remove(claim);
                if let Some(claim) = unmarked {
                    shared.plan.did(operation.subject.key(), Deed::Unmarked(claim, reason.clone()));
                }
            }
            (Work::Act(Action::DeleteClaim(claim)), Ok(Answer::Done)) => {
                state.claims.remove(&claim.key());
                if shared.settings.volume_grace.is_zero() {
                    self.freed.insert(mark.clone(), now);
                }
            }
            (_, Err(_)) => state.claims.move_first_to_back(),
            (_, Ok(_)) => {}
        }
    }
}

/// `orphans` is how many share the reads of Leases.
fn rules<'a>(
    mark: &'a Mark,
    state: &'a OrphanState,
    orphans: usize,
    snapshot: &Snapshot<'a>,
    shared: &'a Shared,
) -> OrphanRules<'a> {
    OrphanRules {
        guards: Guards {
            lease: state.silence.lease.as_ref(),
            inherited: shared.inherited.silences.get(&mark.node_uid, || state.episode(mark)),
            now: snapshot.now,
            ..shared.guards(&mark.node, mark.label(shared.settings.domain_label()))
        },
        mark,
        state,
        is_unheard: shared.inherited.unheard.contains(&mark.node_uid),
        snapshot: *snapshot,
        is_confirmed_off: state.is_confirmed_off()
            || mark.says_proven_off() && !shared.inherited.disproved.contains(&mark.node_uid),
        fencer: snapshot.fencers.capabilities(mark.target()),
        lease_period: kubelet_lease::read_period(shared.settings.volume_grace, orphans),
    }
}

fn is_blocked(mark: &Mark, shared: &Shared) -> bool {
    shared.limits.claims.blocks(mark.label(shared.settings.domain_label()))
}
