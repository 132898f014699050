//! The words for each change that a drain makes to its Node.

use super::{action_event::ActionEvent, history::Evidence};
use crate::{
    api::{
        cause::{Cause, Over},
        drain::DrainRecord,
    },
    notify::NotificationKind,
    peer::leader::{
        action_kind::ActionKind,
        drain::change::{DrainChange, EndReason},
        snapshot::Snapshot,
    },
    settings::NotifyLevel,
};

/// `None` for mere bookkeeping, and for a change that is a deed of its own.
pub fn changed(
    change: DrainChange,
    record: &DrainRecord,
    node: &str,
    snapshot: &Snapshot,
) -> Option<ActionEvent> {
    let cause = &record.cause;
    let order = snapshot.nodes.items.get(node).and_then(|view| snapshot.order_for(cause, view));
    let ordered = order.map(|order| format!(", {order}")).unwrap_or_default();
    let with_evidence = |event: ActionEvent| match (order, cause) {
        (Some(order), _) => event.on_word_of(&order.by),
        (None, Cause::Interruption(_)) => event.on(Evidence::Interruption),
        (None, Cause::Condition(_)) => event.on(Evidence::Condition),
        (None, &Cause::REBOOT) => event.on(Evidence::Sentinel),
        (None, Cause::Planned(_)) => event.on(Evidence::Person),
    };
    Some(match change {
        DrainChange::Note | DrainChange::Relabel | DrainChange::Finish | DrainChange::TimeOut => return None,
        DrainChange::End(_) if !record.phase.is_cordoned() => return None,
        DrainChange::Begin if record.has_timed_out_before => with_evidence(ActionEvent::normal(
            ActionKind::DrainStarted,
            format!("draining {node} again for {cause}"),
        )),
        DrainChange::Begin => {
            let message = format!("cordoned {node}, and began to drain it for {cause}{ordered}");
            let event = if cause.is_planned() { ActionEvent::normal } else { ActionEvent::warning };
            let is_fault = matches!(cause, Cause::Condition(_));
            let severity = if is_fault { NotifyLevel::Warning } else { NotifyLevel::Info };
            with_evidence(
                event(ActionKind::DrainStarted, message)
                    .notifying_as(NotificationKind::DrainStarted, severity),
            )
        }
        DrainChange::Grant | DrainChange::GrantInPlace => {
            let event =
                ActionEvent::normal(ActionKind::RebootGranted, format!("granted {node} one reboot{ordered}"));
            with_evidence(event.notifying(NotificationKind::RebootGranted))
        }
        DrainChange::Withdraw => ActionEvent::normal(
            ActionKind::RebootWithdrawn,
            format!("withdrew the grant of a reboot, which {node} had not used"),
        ),
        DrainChange::Yield => ActionEvent::normal(
            ActionKind::DrainEnded,
            format!("ended the drain of {node}: someone uncordoned it"),
        ),
        DrainChange::End(reason) => ended(reason, record, node),
    })
}

fn ended(reason: EndReason, record: &DrainRecord, node: &str) -> ActionEvent {
    let cause = &record.cause;
    let why = match (reason, cause.policy().is_over) {
        (EndReason::CauseGone, _) if cause.is_maintenance() => format!("the maintenance of {node} is over"),
        (EndReason::CauseGone, Over::WhenHealthy) => format!("{node} no longer needs {cause}"),
        (EndReason::CauseGone, _) => format!("{node} no longer has {cause}"),
        (EndReason::Over, Over::AtNewBoot) => format!("{node} has rebooted since its maintenance began"),
        (EndReason::Over, _) => format!("nothing has come of {cause} for {node} within --drain-timeout"),
        (EndReason::CannotGoOn, _) if record.cordoned => {
            format!("no other node can take pods, so the drain of {node} is put off")
        }
        (EndReason::CannotGoOn, _) => format!("the drain of {node} is put off"),
        (EndReason::Rebooted, _) => format!("{node} is back from its reboot"),
        (EndReason::PutOff(why), _) => format!("the reboot of {node} is put off, since {why}"),
    };
    let cordon = if record.cordoned { "uncordoned it" } else { "left the cordon, which is someone else's" };
    let message = format!("{why}: {cordon}");
    match reason {
        EndReason::PutOff(_) => {
            ActionEvent::warning(ActionKind::DrainEnded, message).notifying(NotificationKind::RebootPutOff)
        }
        _ => ActionEvent::normal(ActionKind::DrainEnded, message),
    }
}
