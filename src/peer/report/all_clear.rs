//! Follows each notification of trouble with a node by one of its end.

use std::time::Duration;

use tokio::time::Instant;

use super::reporter::Reporter;
use crate::{
    notify::{Notification, NotificationKind},
    peer::leader::{
        refusal::RefusalReason,
        snapshot::Snapshot,
        view::{NodeView, Scope, ServiceState},
    },
};

/// For a moment a node can look well: until the watch shows a write, or a new leader knows what it waits for.
const WELL_FOR: Duration = Duration::from_secs(5);

impl Reporter {
    /// Until a node's trouble is over, what is said of it has at least that trouble's severity.
    pub(super) fn tell(&self, mut notification: Notification) {
        use NotificationKind::{
            BudgetOverridden, ClaimDeleted, MachineBack, NodeDeleted, OrderDropped, OutOfServiceRemoved,
            ProofDisproved, RebootPutOff, WrongTarget,
        };
        if let Some(node) = &notification.node {
            let told = &mut self.state().summary.troubles;
            notification.severity = told.get(node).copied().into_iter().fold(notification.severity, Ord::max);
            match notification.kind {
                OutOfServiceRemoved | NodeDeleted => drop(told.remove(node)),
                // These are over as they happen, but for a wrong target, which outlasts the node's other troubles.
                BudgetOverridden | ClaimDeleted | MachineBack | OrderDropped | ProofDisproved
                | RebootPutOff | WrongTarget => {}
                _ => drop(told.insert(node.clone(), notification.severity)),
            }
        }
        self.context.notifier.send(notification);
    }

    pub(super) fn tell_of_ends(&self, snapshot: &Snapshot) {
        let mut state = self.state();
        let end_of = |name: &str| {
            let is_waiting = state.reasons(name).any(|reason| {
                !matches!(
                    reason,
                    RefusalReason::InMaintenance
                        | RefusalReason::RebootPending
                        | RefusalReason::MaintenanceAhead
                )
            });
            match snapshot.nodes.items.get(name) {
                Some(node) if node.scope != Scope::Included => Some("is now left alone by the leader"),
                _ if is_waiting => None,
                Some(node) if snapshot.is_hands_off(node) => Some("is empty and in maintenance"),
                Some(node) => (is_well(node) && !snapshot.is_late(name)).then_some("is well again"),
                None => snapshot
                    .why_unreadable(name)
                    .is_none()
                    .then_some("is gone, and the leader waits for nothing more"),
            }
        };
        let ends: Vec<_> =
            state.summary.troubles.keys().filter_map(|name| Some((name.clone(), end_of(name)?))).collect();
        let now = Instant::now();
        let before = std::mem::take(&mut state.well_since);
        for (name, how) in ends {
            let since = before.get(&name).copied().unwrap_or(now);
            if now < since + WELL_FOR {
                state.well_since.insert(name, since);
            } else if let Some(severity) = state.summary.troubles.remove(&name) {
                self.context.notifier.send(Notification::resolved(severity, &name, format!("{name} {how}")));
            }
        }
    }

    pub(super) fn tell_of_mended_targets(&self, wrong: impl IntoIterator<Item = String>) {
        let known = &mut self.state().summary.nodes_with_wrong_targets;
        let before = std::mem::replace(known, wrong.into_iter().collect());
        for name in before.difference(known) {
            let message = format!("{name} no longer has a wrong target");
            self.context.notifier.send(Notification::resolved(
                NotificationKind::WrongTarget.severity(),
                name,
                message,
            ));
        }
    }
}

fn is_well(node: &NodeView) -> bool {
    let is_drained = node.drain_record().is_some_and(|record| record.phase.is_cordoned());
    node.is_healthy() && node.service == ServiceState::In && !is_drained && !node.is_being_removed()
}
