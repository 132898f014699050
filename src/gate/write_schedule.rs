//! When a gate writes to its Node. Every node of a fleet pays for each write, so they are kept few.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    check::BlockerReason,
    decide::is_leaving,
    record_format::{GateRecord, GateState},
    rivalry::Rivalry,
};
use crate::{
    api::{Effect, Node},
    util::backoff::{Backoff, Bucket},
};

/// Limits the fight with a controller that undoes each write.
const CORRECTIONS: Bucket = Bucket::new(10, Duration::from_secs(2));
const LONGEST_WAIT: Duration = Duration::from_mins(5);
const AFTER_REVERT: Backoff = Backoff::new(Duration::from_secs(5), LONGEST_WAIT);
const BETWEEN_FAULTS: Backoff = Backoff::new(Duration::from_secs(1), LONGEST_WAIT);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TaintChange {
    None,
    Add,
    Remove,
}

impl TaintChange {
    pub fn needed(node: &Node, record: &GateRecord, state: GateState) -> Self {
        let present = node.spec.taints.iter().filter(|taint| taint.key == record.taint);
        let effects: Vec<_> = present.map(|taint| &taint.effect).collect();
        // A registered `NoExecute` is left as it is, with any other effect beside it.
        let is_closed =
            record.closed_taint(node).effect == Effect::NoExecute || effects == [&Effect::NoSchedule];
        match state {
            GateState::Open if !effects.is_empty() => Self::Remove,
            GateState::Closed if !is_closed && !is_leaving(node) => Self::Add,
            _ => Self::None,
        }
    }
}

/// What the Node has, and what it should have.
#[derive(Clone, Copy)]
pub struct GateUpdate<'a> {
    pub resource_version: &'a str,
    pub stored: Option<&'a GateRecord>,
    pub record: &'a GateRecord,
    pub change: TaintChange,
    /// The record has something that would be lost if the agent restarted.
    pub must_store: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteDecision {
    UpToDate,
    WaitUntil(Instant),
    /// Only the explanation is out of date. It may go earlier, with another gate's write.
    ExplainAt(Instant),
    /// Another agent writes this record.
    GiveWayUntil(Instant),
    Write,
}

pub struct WriteSchedule {
    /// The version that the last write was based on, and how long to wait for the watch to bring a newer one.
    awaited: Option<(String, Instant)>,
    last_written: Option<GateRecord>,
    /// It may have landed, although no reply said so.
    last_sent: Option<GateRecord>,
    rivalry: Rivalry,
    reverted: Option<Reverted>,
    corrections: Bucket,
    explanations: Explanations,
}

/// A write that admission control undid. What is left of it changes the Node, so a new version is no
/// reason to try again.
struct Reverted {
    change: TaintChange,
    times: u32,
    until: Instant,
}

impl WriteSchedule {
    pub fn new() -> Self {
        Self {
            awaited: None,
            last_written: None,
            last_sent: None,
            rivalry: Rivalry::default(),
            reverted: None,
            corrections: CORRECTIONS,
            explanations: Explanations::default(),
        }
    }

    pub fn decide(&mut self, update: GateUpdate, now: Instant) -> WriteDecision {
        let GateUpdate { resource_version, stored, record, change, must_store } = update;
        let alike = stored.filter(|stored| stored.decides_like(record) && !must_store);
        self.reverted.take_if(|_| change == TaintChange::None && alike.is_some());
        if let Some(until) = self.blocked_until(resource_version, change, now) {
            return WriteDecision::WaitUntil(until);
        }
        if change == TaintChange::None && alike.is_some_and(|stored| stored.explains_like(record)) {
            self.forget_pending();
            return WriteDecision::UpToDate;
        }
        if self.is_anothers(stored)
            && let Some(until) = self.rivalry.gives_way(now)
        {
            return WriteDecision::GiveWayUntil(until);
        }
        let is_undisturbed = self.last_written.is_none() || self.last_written.as_ref() == stored;
        match (alike, change) {
            // A new decision goes out at once, unless someone has changed the last one.
            (None, _) if is_undisturbed => {
                self.explanations = Explanations::default();
                WriteDecision::Write
            }
            (Some(_), TaintChange::None) => self.explanations.decide(record, now),
            _ => self.correction(now),
        }
    }

    /// When to remove the taints and records of gates that no longer exist.
    pub fn decide_removal(&mut self, resource_version: &str, now: Instant) -> WriteDecision {
        match self.blocked_until(resource_version, TaintChange::Remove, now) {
            Some(until) => WriteDecision::WaitUntil(until),
            None => {
                self.rivalry.gives_way(now).map_or_else(|| self.correction(now), WriteDecision::GiveWayUntil)
            }
        }
    }

    fn correction(&mut self, now: Instant) -> WriteDecision {
        self.corrections.take(now).map_or_else(WriteDecision::WaitUntil, |()| WriteDecision::Write)
    }

    fn blocked_until(&self, resource_version: &str, change: TaintChange, now: Instant) -> Option<Instant> {
        let awaited =
            self.awaited.as_ref().filter(|(version, _)| version == resource_version).map(|(_, until)| *until);
        let reverted = self
            .reverted
            .as_ref()
            .filter(|reverted| reverted.change == change)
            .map(|reverted| reverted.until);
        [awaited, reverted].into_iter().flatten().find(|until| now < *until)
    }

    fn is_anothers(&self, stored: Option<&GateRecord>) -> bool {
        stored.is_some()
            && self.last_written.is_some()
            && ![&self.last_written, &self.last_sent].iter().any(|own| own.as_ref() == stored)
    }

    pub fn written(&mut self, update: GateUpdate, now: Instant) {
        self.rivalry.wrote(self.is_anothers(update.stored), now);
        self.last_written = Some(update.record.clone());
        self.reverted = None;
        self.forget_pending();
    }

    pub fn unanswered(&mut self, record: &GateRecord) {
        self.last_sent = Some(record.clone());
    }

    /// Notes a removal. `is_a_repeat` means that the last one removed the same things, so someone has put them
    /// back.
    pub fn removed(&mut self, is_a_repeat: bool, now: Instant) {
        self.rivalry.wrote(is_a_repeat, now);
        self.reverted = None;
    }

    /// Another gate has written its explanation. They share that allowance, so that more gates cost no more writes.
    pub fn share_explanation(&mut self, now: Instant) {
        self.explanations.recent = self.explanations.recent.max(1);
        self.explanations.last = Some(now);
    }

    /// Returns whether this is the first of a series.
    pub fn reverted(&mut self, change: TaintChange, now: Instant) -> bool {
        let times = self.reverted.as_ref().map_or(1, |reverted| reverted.times + 1);
        self.reverted = Some(Reverted { change, times, until: now + AFTER_REVERT.delay_after(times) });
        times == 1
    }

    /// After any attempt: the same version is not written over again before `until`.
    pub fn await_newer_than(&mut self, resource_version: &str, until: Instant) {
        self.awaited = Some((resource_version.to_owned(), until));
    }

    pub fn forget_pending(&mut self) {
        self.explanations.outdated_since = None;
    }
}

/// Delays the writes that only change the explanation.
#[derive(Default)]
struct Explanations {
    outdated_since: Option<Instant>,
    recent: u32,
    last: Option<Instant>,
}

impl Explanations {
    fn decide(&mut self, record: &GateRecord, now: Instant) -> WriteDecision {
        if self.last.is_some_and(|last| now > last + LONGEST_WAIT * 2) {
            self.recent = 0;
        }
        let any =
            |test: fn(BlockerReason) -> bool| record.blockers.iter().any(|blocker| test(blocker.reason));
        let wait = if any(BlockerReason::is_fault) {
            BETWEEN_FAULTS.delay_after(self.recent + 1)
        } else if self.recent > 0 {
            Duration::from_mins(1)
        } else if any(|reason| reason == BlockerReason::Unknown) {
            // After an outage the watches come back one by one, within this time.
            Duration::from_secs(20)
        } else {
            Duration::from_secs(5)
        };
        let due = *self.outdated_since.get_or_insert(now) + wait;
        if due > now {
            return WriteDecision::ExplainAt(due);
        }
        *self = Self { outdated_since: None, recent: self.recent + 1, last: Some(now) };
        WriteDecision::Write
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `open`, or the reason for which it is closed.
    fn record(word: &str) -> GateRecord {
        let state = if word == "open" { "open" } else { "closed" };
        let blockers = json!([{"requirement": "r", "reason": word, "message": word}]);
        let record = json!({"state": state, "since": "2026-01-01T00:00:00Z", "blockers": blockers, "taint": "t",
            "uid": "u", "boot": "b"});
        serde_json::from_value(record).unwrap()
    }

    /// How many seconds each wanted record waits. With `undone`, someone deletes each one once it is written.
    fn delays(wanted: &str, undone: bool) -> Vec<Option<u64>> {
        let mut schedule = WriteSchedule::new();
        let mut now = Instant::now();
        let mut stored = None;
        let mut delays = Vec::new();
        for record in wanted.split(' ').map(record) {
            let start = now;
            let update = GateUpdate {
                resource_version: "1",
                stored: stored.as_ref(),
                record: &record,
                change: TaintChange::None,
                must_store: false,
            };
            let delay = loop {
                match schedule.decide(update, now) {
                    WriteDecision::UpToDate => break None,
                    WriteDecision::WaitUntil(at)
                    | WriteDecision::ExplainAt(at)
                    | WriteDecision::GiveWayUntil(at) => now = at,
                    WriteDecision::Write => break Some((now - start).as_secs()),
                }
            };
            delays.push(delay);
            schedule.written(update, now);
            stored = (!undone).then_some(record);
        }
        delays
    }

    #[test]
    fn a_decision_is_written_at_once_and_an_explanation_after_a_delay() {
        for (wanted, expected) in [
            ("NoPod open NoPod", &[Some(0), Some(0), Some(0)][..]),
            ("NoPod NoPod", &[Some(0), None]),
            ("NoPod PodNotReady NoPod", &[Some(0), Some(5), Some(60)]),
            ("NoPod Unknown", &[Some(0), Some(20)]),
            ("NoPod PodStuck DaemonSetMissing PodStuck", &[Some(0), Some(1), Some(2), Some(4)]),
        ] {
            assert_eq!(delays(wanted, false), expected, "{wanted}");
        }
    }

    #[test]
    fn a_write_that_keeps_being_undone_slows_down() {
        assert_eq!(delays(&["open"; 13].join(" "), true)[10..], [Some(0), Some(2), Some(2)]);
    }

    #[test]
    fn a_reverted_change_waits_longer_each_time_and_another_change_does_not() {
        let mut schedule = WriteSchedule::new();
        let now = Instant::now();
        let record = &record("open");
        let update =
            |change| GateUpdate { resource_version: "1", stored: None, record, change, must_store: false };
        for (seconds, is_first) in [(5, true), (10, false), (20, false)] {
            assert_eq!(schedule.reverted(TaintChange::Remove, now), is_first);
            let until = now + Duration::from_secs(seconds);
            assert_eq!(schedule.decide(update(TaintChange::Remove), now), WriteDecision::WaitUntil(until));
        }
        assert_eq!(schedule.decide(update(TaintChange::Add), now), WriteDecision::Write);
    }

    #[test]
    fn one_version_is_not_written_over_twice_before_the_watch_has_had_time() {
        let now = Instant::now();
        let until = now + Duration::from_secs(1);
        let mut schedule = WriteSchedule::new();
        schedule.await_newer_than("1", until);
        let record = &record("open");
        for (resource_version, at, decision) in [
            ("1", now, WriteDecision::WaitUntil(until)),
            ("2", now, WriteDecision::Write),
            ("1", until, WriteDecision::Write),
        ] {
            let update = GateUpdate {
                resource_version,
                stored: None,
                record,
                change: TaintChange::Remove,
                must_store: false,
            };
            assert_eq!(schedule.decide(update, at), decision);
        }
    }
}
