//! Tells of the start and the end of storms and pauses.

use super::{
    history::{Details, HistoryAction},
    reporter::{LeaderWarning, Reporter},
};
use crate::{
    notify::{Notification, NotificationKind},
    peer::leader::{
        limits::storm::{Census, Storm},
        overrides::Pause,
    },
};

impl Reporter {
    /// A storm that the last leader announced is not announced again, but its end is.
    pub fn storm(&self, storm: Option<&Storm>) {
        if self.state().summary.storm.as_ref() == storm {
            return;
        }
        let before = self.edit(|state| std::mem::replace(&mut state.summary.storm, storm.cloned()));
        match (before, storm) {
            (Some(before), Some(storm)) if before.confined_to() == storm.confined_to() => {}
            (_, Some(storm)) => self.announce(NotificationKind::StormStarted, format!("a storm: {storm}")),
            (_, None) => {
                self.storm_ended("the storm has ended; each node that it blocked gets a fresh threshold")
            }
        }
    }

    /// A storm that blocks only the deletion of claims.
    pub fn claim_storm(&self, storm: Option<&Storm>) {
        let message = storm.map(|storm| {
let Census { unhealthy, joined, limit } = storm.census;
let what = match storm.confined_to() {
Some(domains) => format!("too many nodes in {} are deleted or unhealthy, so no claim there", domains.join(", ")),
None => format!("{unhealthy} of {joined} nodes are deleted or unhealthy, over the limit of {limit}, so no claim"),
};
format!("{what} is deleted without a person's word")
});
        let was_storm = std::mem::replace(&mut self.state().summary.claim_storm, storm.cloned()).is_some();
        self.warn(LeaderWarning::ClaimStorm, message.as_deref());
        match (was_storm, message) {
            (false, Some(message)) => {
                self.announce(NotificationKind::StormStarted, format!("a storm: {message}"))
            }
            (true, None) => self.storm_ended("no storm blocks the deletion of claims now"),
            _ => {}
        }
    }

    /// Both kinds of storm start with the same kind of notification, so only the last to end sends an end.
    fn storm_ended(&self, message: &str) {
        let has_another = {
            let summary = &self.state().summary;
            summary.storm.is_some() || summary.claim_storm.is_some()
        };
        if has_another {
            tracing::warn!("{message}");
        } else {
            self.announce(NotificationKind::StormEnded, message.to_owned());
        }
    }

    /// `ended` is the last pause, if that is over. One that the last leader announced is not announced again.
    pub fn pause(&self, pause: Option<Pause>, ended: Option<&Pause>) {
        if self.state().summary.pause == pause {
            return;
        }
        let resumed_by = ended.and_then(|ended| ended.resumed_by.clone());
        let (kind, action, message) = match (&pause, &resumed_by) {
            (Some(pause), _) => {
                (NotificationKind::Paused, HistoryAction::Paused, format!("the leader is {pause}"))
            }
            (None, who) => {
                let how = who
                    .as_ref()
                    .map_or("the pause has ended".to_owned(), |who| format!("{who} ended the pause"));
                (
                    NotificationKind::Resumed,
                    HistoryAction::Resumed,
                    format!("{how}; every timeout starts afresh"),
                )
            }
        };
        let by = pause.as_ref().map(|pause| pause.by.clone()).or(resumed_by);
        self.record(action, None, &message, Details { by, ..Details::default() });
        self.announce(kind, message);
        self.edit(|state| state.summary.pause = pause);
    }

    fn announce(&self, kind: NotificationKind, message: String) {
        tracing::warn!(reason = ?kind, "{message}");
        self.context.notifier.send(Notification::new(kind, None, message));
    }
}
