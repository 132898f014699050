//! Reports a node whose gate has not opened in time, once in a boot, and tells of the end of that.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    StartupEvent,
    annotations::{BootAnnotations, TimedOut},
    phase::Phase,
    phase_watcher::PhaseWatcher,
};
use crate::{
    api::Node,
    cluster::Severity,
    notify::{Notification, NotificationKind},
    settings::duration::spell,
    telemetry::metrics::{self, Metric, PLAIN},
};

const KIND: NotificationKind = NotificationKind::StartupTimeout;

/// A timeout whose end has yet to be told.
struct Unresolved {
    uid: String,
    at: Timestamp,
}

enum Change {
    /// With what blocks the gate.
    Overdue(String),
    Opened,
    RegisteredAnew,
}

pub async fn run(mut watcher: PhaseWatcher, annotations: BootAnnotations, timeout: Duration) {
    let overdue = metrics::gauge(Metric::StartupOverdue).with_label_values(PLAIN);
    let mut unresolved = watcher.wait_for(|node, _| Some(Unresolved::stored_on(node))).await;
    let mut is_overdue = false;
    loop {
        let change = |node: &Node, phase: &Phase| match (&unresolved, phase) {
            (Some(told), _) if told.uid != node.metadata.uid => Some(Change::RegisteredAnew),
            (Some(_), _) if phase.has_opened() => Some(Change::Opened),
            (_, Phase::Overdue { why, .. }) if !is_overdue => Some(Change::Overdue(why.clone())),
            _ => None,
        };
        let (node, change) = watcher.wait_for(|node, phase| Some((node.clone(), change(node, phase)?))).await;
        is_overdue = matches!(change, Change::Overdue(_));
        overdue.set(is_overdue.into());
        let context = &watcher.context;
        let resolve = |how: &str| {
            context.notifier.send(Notification::resolved(
                KIND.severity(),
                &node.metadata.name,
                how.to_owned(),
            ))
        };
        match (change, unresolved.take()) {
            (Change::Overdue(why), _) => {
                let stored = annotations.read::<TimedOut>(&node).value().map(|stored| stored.at);
                let at = stored.unwrap_or_else(Timestamp::now);
                if stored.is_none() {
                    let message = format!("the gate has not opened within {}: {why}", spell(timeout));
                    context.tell(&node, Severity::Warning, StartupEvent::StartupTimeout, &message);
                    context.notifier.send(Notification::new(KIND, Some(&node.metadata.name), message));
                    annotations.set(&node, TimedOut { at, is_unresolved: true });
                }
                unresolved = Some(Unresolved { uid: node.metadata.uid.clone(), at });
            }
            (Change::Opened, Some(Unresolved { at, .. })) => {
                resolve("the gate has opened");
                annotations.set(&node, TimedOut { at, is_unresolved: false });
            }
            _ => resolve("the Node is registered anew"),
        }
    }
}

impl Unresolved {
    fn stored_on(node: &Node) -> Option<Self> {
        let stored = BootAnnotations::of_any_boot::<TimedOut>(node);
        let at = stored.value().filter(|stored| stored.is_unresolved)?.at;
        Some(Self { uid: node.metadata.uid.clone(), at })
    }
}
