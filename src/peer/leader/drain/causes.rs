//! Why one node is drained now, by when it must be empty, and when each cause is over.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::context::DrainRules;
use crate::{
    api::{
        cause::{Cause, MachineEnd, Over, PlannedWork},
        drain::{DrainRecord, Phase},
        interruption::{Interruption, InterruptionKind},
        stored::Found,
    },
    peer::leader::{
        decision::{Step, refuse},
        inventory::HookState,
        refusal::{Refusal, RefusalReason},
        shared::Vitality,
        view::Scope,
        work_orders::Task,
    },
    settings::duration::spell,
    util::time::whole_seconds,
};

/// For a spot notice whose time cannot be read.
const SPOT_NOTICE: Duration = Duration::from_mins(2);

impl DrainRules<'_> {
    /// The most pressing reason to drain now. One that a drain has begun for needs no new wait.
    pub(super) fn cause(&self) -> Option<Cause> {
        let begun = self.begun().map(|record| &record.cause);
        let has_begun = |cause: &Cause| begun == Some(cause);
        let due = self
            .view
            .open_interruptions()
            .filter(|interruption| self.starts_at(interruption) <= self.guards.now);
        let interruptions = due.map(|interruption| Cause::Interruption(interruption.kind));
        // Until the groups have been listed, a scale-in that an earlier leader saw goes on.
        let is_inherited = self.hook == HookState::Unknown && has_begun(&Cause::SCALE_IN);
        let hook = (self.hook == HookState::Waiting || is_inherited).then_some(Cause::SCALE_IN);
        let conditions =
            self.view.conditions.iter().map(|condition| Cause::Condition(condition.name.clone()));
        let applies = |cause: &Cause| match cause {
            _ if has_begun(cause) => true,
            Cause::Interruption(_) => self.settings().on_interruptions,
            // Its checks come before its drain, so it takes over no other.
            &Cause::REBOOT => begun.is_none(),
            Cause::Planned(_) => true,
            Cause::Condition(name) => self.has_lasted(name).is_continue(),
        };
        let reboot = (self.node.grant().is_some() || self.wants_a_reboot()).then_some(Cause::REBOOT);
        // A granted reboot gives way only to a certain end, or to maintenance unless the host is about to go down.
        let yields = |cause: &Cause| match cause {
            _ if cause.is_maintenance() => self.is_about_to_reboot(),
            _ => self.node.grant().is_some() && !cause.is_certain() && !cause.is_planned(),
        };
        let present = interruptions.chain(hook).chain(self.maintenance()).chain(conditions).chain(reboot);
        let present = present.filter(|cause| applies(cause) && !yields(cause));
        let fading = begun.filter(|cause| self.calm_until(cause).is_some()).cloned();
        present
            .chain(fading)
            .min_by_key(|cause| (cause.rank(), self.calm_until(cause).is_some(), !has_begun(cause)))
    }

    /// Its agent has asked the host, which has yet to go down.
    fn is_about_to_reboot(&self) -> bool {
        let is_used = self
            .node
            .grant()
            .zip(self.node.reboot_report())
            .is_some_and(|(grant, report)| grant.is_used(report));
        is_used
            && self.node.is_healthy()
            && self.shared.back_by(self.node, self.snapshot) > Some(self.guards.now)
    }

    fn maintenance(&self) -> Option<Cause> {
        let is_forced =
            matches!(self.snapshot.maintenance(self.node)?.task, Task::Maintenance { force: true, .. });
        Some(Cause::Planned(if is_forced {
            PlannedWork::ForcedMaintenance
        } else {
            PlannedWork::Maintenance
        }))
    }

    /// Whether a person has ordered this work after the record was written.
    pub(super) fn is_ordered_anew(&self, cause: &Cause, record: &DrainRecord) -> bool {
        let order = self.snapshot.order_for(cause, self.node);
        order.is_some_and(|order| whole_seconds(order.at) > record.since)
    }

    pub(super) fn starts_at(&self, interruption: &Interruption) -> Instant {
        let window =
            interruption.deadline.filter(|_| interruption.kind.policy().end == MachineEnd::Scheduled);
        let ahead = window.map_or(Duration::ZERO, |opens| self.time_until(opens));
        self.guards.now + ahead.saturating_sub(self.settings().maintenance_lead)
    }

    /// The condition must have been seen for its delay, with no storm and no pause.
    pub(super) fn has_lasted(&self, condition: &str) -> Step {
        let delay = self.shared.settings.condition_delay(condition);
        let waiting =
            RefusalReason::ConditionThreshold.because(format!("{condition} must last {}", spell(delay)));
        let Some((since, inherited)) = self.state.conditions.get(condition) else { return refuse(waiting) };
        self.guards.elapsed(*since, delay.saturating_sub(*inherited), waiting)
    }

    /// If the drain's condition has gone, but not yet for long enough: when it will have. A detector that restarts
    /// reports health for a moment.
    pub(super) fn calm_until(&self, cause: &Cause) -> Option<Instant> {
        let Cause::Condition(name) = cause else { return None };
        if self.view.has_condition(name) {
            return None;
        }
        let seen = self.state.calm_since.map_or(Duration::ZERO, |since| self.guards.observed(since));
        let left =
            self.shared.settings.condition_delay(name).checked_sub(seen).filter(|left| !left.is_zero())?;
        Some(self.guards.now + left)
    }

    /// When a drain ends by itself, if its cause has such a limit.
    pub(super) fn expiry(&self, record: &DrainRecord) -> Option<Instant> {
        let expires = record.cause.policy().is_over == Over::AtTimeout && record.phase.is_cordoned();
        expires.then(|| self.snapshot.after(record.began(), self.settings().drain_timeout))
    }

    fn window(&self) -> Option<&Interruption> {
        self.view
            .open_interruptions()
            .find(|interruption| interruption.kind.policy().is_over == Over::AtNewBoot)
    }

    pub(super) fn boot_before_window(&self) -> Option<String> {
        let is_open = self.window()?.deadline <= Some(self.snapshot.server_time);
        let noted = self.view.record.value().and_then(|record| record.boot.clone()).filter(|_| is_open);
        noted.or_else(|| Some(self.node.boot.to_string())).filter(|boot| !boot.is_empty())
    }

    /// The record with what is now known of the node.
    pub(super) fn brought_up_to_date(&self, record: &DrainRecord) -> DrainRecord {
        if self.view.interruptions == Found::Unreadable {
            return record.clone();
        }
        let boot = self.boot_before_window();
        let is_over = |interruption: &&Interruption| match interruption.kind.policy().is_over {
            _ if record.over.contains(interruption) => true,
            Over::AtNewBoot => boot.as_ref().is_some_and(|boot| **boot != *self.node.boot),
            Over::AtTimeout => self.expiry(record).is_some_and(|at| at <= self.guards.now),
            Over::WhenWithdrawn | Over::WhenStaying | Over::AfterCalm | Over::WhenHealthy => false,
        };
        let over = self.view.interruptions().iter().filter(is_over).copied().collect();
        let is_put_off = |until: &Timestamp| {
            *until > self.snapshot.server_time
                && self.wants_a_reboot()
                && !self.is_ordered_anew(&Cause::REBOOT, record)
        };
        DrainRecord {
            boot,
            over,
            opt_outs: if record.phase.is_cordoned() { self.opt_outs(&record.cause) } else { Vec::new() },
            no_reboot_until: record.no_reboot_until.filter(is_put_off),
            ..record.clone()
        }
    }

    /// For a cause that is no longer there. A dead node's conditions, and a terminated instance's hook, go without all
    /// being well.
    pub(super) fn is_all_well(&self, cause: &Cause) -> bool {
        match (cause.policy().is_over, self.hook, self.vitality) {
            (Over::AfterCalm, _, vitality) => vitality != Vitality::Dead,
            (Over::WhenStaying, HookState::NotListed, Vitality::Alive(renewed)) => {
                Some(renewed) > self.state.scale_in_seen
            }
            (Over::WhenHealthy, _, vitality) => {
                self.node.is_healthy() && matches!(vitality, Vitality::Alive(_))
            }
            (Over::WhenStaying, hook, _) => hook == HookState::Staying,
            (Over::WhenWithdrawn | Over::AtNewBoot | Over::AtTimeout, ..) => true,
        }
    }

    /// When the machine is certain to stop, for a drain that began then.
    pub(super) fn deadline(&self, began: Timestamp) -> Option<Timestamp> {
        let of_notice = |interruption: &Interruption| match interruption.kind {
            InterruptionKind::Spot => interruption.deadline.or_else(|| began.checked_add(SPOT_NOTICE).ok()),
            kind => interruption.deadline.filter(|_| kind.is_certain()),
        };
        let of_hook = self.state.at_hook_since.and_then(|since| {
            let at = self.shared.hook_deadline(since, self.begun(), self.snapshot);
            self.snapshot.server_time.checked_add(at.saturating_duration_since(self.guards.now)).ok()
        });
        self.view.interruptions().iter().filter_map(of_notice).chain(of_hook).min()
    }

    /// For a person, if the machine is about to stop with its pods on it and the leader can do no more.
    pub fn warning(&self) -> Option<Refusal> {
        let is_empty = self.begun().is_some_and(|record| record.phase == Phase::Drained);
        if is_empty || self.node.scope != Scope::Included || !self.settings().on_interruptions {
            return None;
        }
        if let Some(cause) = self.cause().filter(Cause::is_certain) {
            let why = format!("it has {cause}, and the leader is paused");
            return self.guards.limits.paused.then(|| RefusalReason::NotDrained.because(why));
        }
        let near = self.settings().drain_timeout.min(self.settings().maintenance_lead / 2);
        let window = self
            .window()
            .filter(|window| window.deadline.is_some_and(|opens| self.time_until(opens) <= near))?;
        let why = match self.state.evictions.round().filter(|_| self.begun().is_some()) {
            Some(round) => round.to_string(),
            None => self
                .state
                .slot
                .refusal()
                .filter(|refusal| refusal.reason != RefusalReason::MaintenanceAhead)?
                .to_string(),
        };
        Some(RefusalReason::NotDrained.because(format!("it has {window}; {why}")))
    }
}
