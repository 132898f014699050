//! Reports the leader's actions and refusals: in the log, Events, metrics, notifications and `/status`.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    sync::{Arc, LazyLock, Mutex, MutexGuard},
    time::Duration,
};

use jiff::Timestamp;
use prometheus::{IntCounterVec, IntGaugeVec};
use strum::VariantNames;
use tokio::time::Instant;

use super::{
    action_event::ActionEvent,
    flag_values::FlagValues,
    history::{Details, Entry, HistoryAction},
    history_writer::HistoryWriter,
};
use crate::{
    cluster::{Severity, Subject},
    context::Context,
    notify::{Notification, NotificationKind},
    peer::leader::{
        action_kind::ActionKind,
        handover::Handover,
        overrides::Pause,
        plan::Topic,
        refusal::{Refusal, RefusalReason},
        summary::{Due, EntryReason, PlannedWorkDuties, Summary, SummaryEntry},
    },
    settings::PeerSettings,
    telemetry::metrics::{self, Metric, PLAIN},
    util::{
        sync::lock,
        text::{clip, some_of},
        time::whole_seconds,
    },
};

/// Keeps the Lease small, since it is rewritten every few seconds.
const WAITING_ON_LEASE: usize = 50;
const WAITING_ON_STATUS: usize = 1000;
/// Keeps the Lease small too. For any further node, the next leader sends no all-clear.
const TROUBLES_ON_LEASE: usize = 200;
const DONE_KEPT: usize = 10;
/// What a notification says is failing.
const TROUBLE: &str = "the leader's work";

static ACTIONS: LazyLock<IntCounterVec> = LazyLock::new(|| metrics::counter(Metric::Actions));
static REFUSALS: LazyLock<IntCounterVec> = LazyLock::new(|| metrics::counter(Metric::Refusals));
static WAITING: LazyLock<IntGaugeVec> = LazyLock::new(|| metrics::gauge(Metric::NodesWaiting));
static STORM: LazyLock<IntGaugeVec> = LazyLock::new(|| metrics::gauge(Metric::Storm));
static PAUSED: LazyLock<IntGaugeVec> = LazyLock::new(|| metrics::gauge(Metric::Paused));
pub(super) static OVERDUE: LazyLock<IntGaugeVec> = LazyLock::new(|| metrics::gauge(Metric::NodesOverdue));
static WARNINGS: LazyLock<IntGaugeVec> = LazyLock::new(|| metrics::gauge(Metric::LeaderWarning));

/// The names are metric labels.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
pub enum LeaderWarning {
    Blind,
    ClaimStorm,
    ClaimsUnreadable,
    FencerFailing,
    GroupsUnreadable,
    ObjectsUnreadable,
    Overdue,
    ReplacementsFailing,
    TopoLVMFinalizer,
    WrongTarget,
}

/// Lasts for one term.
#[derive(Clone)]
pub struct Reporter {
    pub(super) context: Context,
    pub(super) values: FlagValues,
    history: HistoryWriter,
    state: Arc<Mutex<ReporterState>>,
}

#[derive(Default)]
pub(super) struct ReporterState {
    pub(super) summary: Summary,
    /// Since when each node's trouble has seemed to be over.
    pub(super) well_since: BTreeMap<String, Instant>,
    waiting: BTreeMap<(String, Topic), Wait>,
    warnings: BTreeMap<LeaderWarning, String>,
    changed: bool,
}

struct Wait {
    reason: RefusalReason,
    message: String,
    since: Timestamp,
    due: Option<Due>,
}

/// In whole seconds.
pub(super) fn time_until(at: Instant) -> Duration {
    Duration::from_secs((at.saturating_duration_since(Instant::now()) + Duration::from_millis(500)).as_secs())
}

impl Reporter {
    pub fn open(
        context: &Context,
        settings: &PeerSettings,
        history: HistoryWriter,
        inherited: Summary,
    ) -> Self {
        let duties = PlannedWorkDuties {
            maintenance: settings.drain.on_interruptions,
            reboots: settings.reboot.rolling_reboots,
            node_selector: context.node_selector.to_string(),
        };
        let summary = Summary {
            dry_run: context.dry_run,
            planned_work: (duties.maintenance || duties.reboots).then_some(duties),
            waiting: Vec::new(),
            more_waiting: 0,
            warnings: Vec::new(),
            ..inherited
        };
        // Alerts on an increase need the zero before it.
        for action in ActionKind::VARIANTS {
            ACTIONS.with_label_values(&[*action, &context.dry_run.to_string()]);
        }
        for reason in RefusalReason::VARIANTS {
            REFUSALS.with_label_values(&[reason]);
        }
        Self {
            context: context.clone(),
            values: FlagValues::new(settings, &context.node_selector),
            history,
            state: Arc::new(Mutex::new(ReporterState { summary, changed: true, ..ReporterState::default() })),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, ReporterState> {
        lock(&self.state)
    }

    pub(super) fn edit<T>(&self, change: impl FnOnce(&mut ReporterState) -> T) -> T {
        let mut state = self.state();
        state.changed = true;
        change(&mut state)
    }

    pub fn waiting(&self, node: Subject, topic: Topic, refusal: &Refusal) {
        let reason = refusal.reason;
        let now = self.context.client.now();
        let due = refusal
            .due
            .and_then(|(outcome, at)| Some(Due { outcome, at: now.checked_add(time_until(at)).ok()? }));
        let is_new = self.edit(|state| {
            let key = (node.name.clone(), topic);
            let since =
                state.waiting.get(&key).filter(|known| known.reason == reason).map(|known| known.since);
            // A pause or a storm holds up several things at once, and is told of once.
            let is_new = !state.reasons(&node.name).any(|known| known == reason);
            let message = self.values.fill_in(&refusal.to_string());
            state.waiting.insert(key, Wait { reason, message, since: since.unwrap_or(now), due });
            is_new
        });
        if is_new && !reason.is_quiet() {
            self.declined(node, refusal);
        }
    }

    /// Tells of a refusal once, with nothing left to wait for.
    pub fn declined(&self, node: Subject, refusal: &Refusal) {
        let reason = refusal.reason;
        let message = match reason {
            RefusalReason::PodsTolerate => format!("{} is out of service, but {refusal}", node.name),
            RefusalReason::InstanceSpared
            | RefusalReason::ReplacementsFailing
            | RefusalReason::NoNode
            | RefusalReason::NotDrained
            | RefusalReason::NotRecovered
            | RefusalReason::NotTerminated
            | RefusalReason::NotBack
            | RefusalReason::SentinelOutlived => {
                format!("{}: {refusal}", node.name)
            }
            _ => format!("not acting on {}: {refusal}", node.name),
        };
        let message = self.values.fill_in(&message);
        REFUSALS.with_label_values(&[reason.name()]).inc();
        let kind = match reason {
            RefusalReason::NoProof => Some(NotificationKind::NoProof),
            RefusalReason::PodsTolerate => Some(NotificationKind::PodsTolerate),
            RefusalReason::ProofContradicted => Some(NotificationKind::ProofContradicted),
            RefusalReason::SingleWriter => Some(NotificationKind::SingleWriter),
            RefusalReason::Renamed => Some(NotificationKind::Renamed),
            RefusalReason::NotLost => Some(NotificationKind::NotLost),
            RefusalReason::NotDrained => Some(NotificationKind::NotDrained),
            RefusalReason::NotRecovered => Some(NotificationKind::NotRecovered),
            RefusalReason::NotTerminated => Some(NotificationKind::NotTerminated),
            RefusalReason::NotBack => Some(NotificationKind::NotBack),
            RefusalReason::SentinelOutlived => Some(NotificationKind::SentinelOutlived),
            RefusalReason::OrderDropped => Some(NotificationKind::OrderDropped),
            RefusalReason::InstanceSpared | RefusalReason::NoNode => Some(NotificationKind::InstanceSpared),
            RefusalReason::ReplacementsFailing => Some(NotificationKind::ReplacementsFailing),
            _ => None,
        };
        if let Some(kind) = kind {
            self.tell(Notification::new(kind, Some(&node.name), message.clone()));
        }
        let severity = if reason.is_routine() { Severity::Normal } else { Severity::Warning };
        self.context.events.report(node, severity, reason, &message);
    }

    pub(super) fn record(&self, action: HistoryAction, node: Option<&str>, message: &str, details: Details) {
        let Context { client, node_name, dry_run, .. } = &self.context;
        let now = client.now();
        self.history.add(Entry {
            at: whole_seconds(now),
            action,
            node: node.map(str::to_owned),
            message: message.to_owned(),
            details,
            leader: node_name.clone(),
            dry_run: *dry_run,
        });
    }

    pub fn no_longer_waiting(&self, node: &str, topic: Topic) {
        let mut state = self.state();
        state.changed |= state.waiting.remove(&(node.to_owned(), topic)).is_some();
    }

    pub fn did(
        &self,
        subject: &Subject,
        ActionEvent { act, severity, notification, message, details, claim }: ActionEvent,
    ) {
        let node = &*subject.name;
        let message = self.values.fill_in(&message);
        self.record(HistoryAction::Leader(act), Some(node), &message, details);
        let reason: &'static str = act.into();
        ACTIONS.with_label_values(&[reason, &self.context.dry_run.to_string()]).inc();
        self.context.events.report(claim.unwrap_or_else(|| subject.clone()), severity, act, &message);
        if let Some((kind, severity)) = notification {
            self.tell(Notification { kind, severity, node: Some(node.to_owned()), message: message.clone() });
        }
        self.edit(|ReporterState { summary, .. }| {
            summary.done.push(SummaryEntry {
                node: node.to_owned(),
                reason: EntryReason::Action(act),
                message,
                since: self.context.client.now(),
                due: None,
            });
            summary.done.drain(..summary.done.len().saturating_sub(DONE_KEPT));
        });
    }

    /// For planners that start again within a term, and so report each wait anew.
    pub fn forget_waits(&self) {
        self.edit(|state| state.waiting.clear());
    }

    pub fn actions_in_last_minute(&self, unproven: u16, proven: u16) {
        let mut state = self.state();
        let summary = &mut state.summary;
        let is_same =
            summary.actions_in_last_minute == unproven && summary.handover.proven_in_last_minute == proven;
        summary.actions_in_last_minute = unproven;
        summary.handover.proven_in_last_minute = proven;
        if !is_same {
            // The age follows with the next handover.
            summary.handover.seconds_since_action = 0;
        }
        state.changed |= !is_same;
    }

    pub fn hand_over(&self, handover: Handover) {
        let mut state = self.state();
        state.changed |= state.summary.handover != handover;
        state.summary.handover = handover;
    }

    /// Returns whether the warning is new.
    pub fn warn(&self, reason: LeaderWarning, message: Option<&str>) -> bool {
        let mut state = self.state();
        let before = match message {
            Some(message) => state.warnings.insert(reason, message.to_owned()),
            None => state.warnings.remove(&reason),
        };
        state.changed |= before.as_deref() != message;
        before.is_none() && message.is_some()
    }

    /// For the Lease.
    pub fn summary(&self) -> Summary {
        self.publish();
        self.state().summary(WAITING_ON_LEASE)
    }

    /// Brings `/status` and the gauges up to date. It is kept out of each change, as a storm makes thousands.
    pub fn publish(&self) {
        let mut state = self.state();
        if !std::mem::take(&mut state.changed) {
            return;
        }
        self.context.telemetry.publish("leader", &state.summary(WAITING_ON_STATUS));
        STORM.with_label_values(PLAIN).set(state.summary.storm.is_some().into());
        WAITING.reset();
        for wait in state.waiting.values() {
            WAITING.with_label_values(&[wait.reason.name()]).inc();
        }
        WARNINGS.reset();
        for reason in state.warnings.keys() {
            WARNINGS.with_label_values(&[<&str>::from(reason)]).set(1);
        }
        PAUSED.reset();
        if let Some(Pause { by, reason, until, .. }) = &state.summary.pause {
            let until = until.map(|until| format!("{until:.0}")).unwrap_or_default();
            PAUSED.with_label_values(&[clip(by, 200), clip(reason, 200), until]).set(1);
        }
        let mut failures = state.waiting.iter().filter(|(_, wait)| wait.reason.is_failure());
        let message = failures.next().map(|((node, _), Wait { message: why, .. })| {
            let others: Vec<_> = failures.map(|((node, _), _)| node).collect();
            let also = if others.is_empty() {
                String::new()
            } else {
                format!(" (also failing: {})", some_of(&others))
            };
            format!("{node}: {why}{also}")
        });
        self.context.notifier.trouble(TROUBLE, message);
    }

    pub fn close(&self) {
        self.context.telemetry.publish("leader", &());
        self.context.notifier.trouble(TROUBLE, None);
        for gauge in [&STORM, &WAITING, &WARNINGS, &PAUSED, &OVERDUE] {
            gauge.reset();
        }
    }
}

impl ReporterState {
    /// What the leader waits for on this node.
    pub(super) fn reasons(&self, node: &str) -> impl Iterator<Item = RefusalReason> {
        let waits = self.waiting.range((node.to_owned(), Topic::Node)..);
        waits.take_while(move |((name, _), _)| name == node).map(|(_, wait)| wait.reason)
    }

    fn summary(&self, limit: usize) -> Summary {
        let listed =
            |routine| self.waiting.iter().filter(move |(_, wait)| wait.reason.is_routine() == routine);
        let waiting = listed(false).chain(listed(true)).take(limit).map(|((node, _), wait)| SummaryEntry {
            node: node.clone(),
            reason: EntryReason::Refusal(wait.reason),
            message: clip(&wait.message, 600),
            since: wait.since,
            due: wait.due,
        });
        let mut troubles = Vec::from_iter(self.summary.troubles.clone());
        troubles.sort_by_key(|(_, severity)| Reverse(*severity));
        let with_wrong_targets = self.summary.nodes_with_wrong_targets.iter();
        Summary {
            troubles: troubles.into_iter().take(TROUBLES_ON_LEASE).collect(),
            nodes_with_wrong_targets: with_wrong_targets.take(TROUBLES_ON_LEASE).cloned().collect(),
            waiting: waiting.collect(),
            more_waiting: self.waiting.len().saturating_sub(limit),
            warnings: self.warnings.values().cloned().collect(),
            ..self.summary.clone()
        }
    }
}
