//! Any sign of life outweighs proof that a machine is off. Taints, pods and claims all go by this one rule.

use std::{fmt, ops::ControlFlow::Continue};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    decision::{Step, refuse, refuse_if},
    guards::Guards,
    kubelet_lease::Renewal,
    probe::tracker::Reachability,
    refusal::RefusalReason,
    seen::{EpisodeId, MAX_ENTRIES, NodeId},
    silence::SilenceTracker,
};
use crate::fencing::PowerState;

/// What says that a machine is off.
#[derive(Clone, Copy, Debug)]
pub enum Testimony {
    /// With what messages call the fencer.
    Reading(&'static str),
    /// A power-off that succeeded.
    PowerOff,
    Person,
    /// A person who was shown the signs of life, and insists.
    Forced,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum SignOfLife {
    #[error("its machine answers at the kubelet's port")]
    Answers,
    #[error("its fencer reads On")]
    ReadsOn,
}

impl fmt::Display for Testimony {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reading(fencer) => write!(f, "{fencer} reads Off"),
            Self::PowerOff => f.write_str("the fence command succeeded"),
            Self::Person | Self::Forced => f.write_str("a person confirmed that it is off"),
        }
    }
}

impl SilenceTracker {
    /// The sign that stands, if one does, and when it was last looked for.
    pub fn sign_of_life(&self) -> Option<(SignOfLife, Option<Instant>)> {
        match self.probes.standing_answer() {
            // A terminated instance's address soon goes to a pod.
            _ if self.is_terminated() => None,
            Some(sent) => Some((SignOfLife::Answers, Some(sent))),
            None => self.reads_on().then(|| (SignOfLife::ReadsOn, self.power.as_ref().map(|(_, at)| *at))),
        }
    }

    /// Whether its machine has answered between two readings of off.
    pub fn answers_while_off(&self) -> bool {
        let Some((SignOfLife::Answers, answered)) = self.sign_of_life() else { return false };
        let read_at = self.power.as_ref().map(|(_, at)| *at);
        self.has_read_off() && self.reading.map(|(_, since)| since) <= answered && answered <= read_at
    }

    /// Goes on unless a sign of life stands against testimony that was given at `since`.
    pub fn no_sign_of_life(&self, testimony: Testimony, since: Instant, guards: &Guards) -> Step {
        if matches!(testimony, Testimony::Forced) || self.is_terminated() {
            return Continue(());
        }
        match self.sign_of_life() {
            Some((sign, looked_at)) if looked_at >= Some(since) => {
                refuse(RefusalReason::ProofContradicted.because(format!("{testimony}, but {sign}")))
            }
            // The machine may have gone off since that sign, which the next look will show.
            Some(_) => refuse(RefusalReason::Probing),
            None => {
                // A machine that has answered against this very testimony is not off just because a few packets are lost.
                if let Some(answered_at) = self.probes.answered_at().filter(|at| *at > since) {
                    let waits = guards.settings.proof.waits(self.renewal().map(Renewal::period));
                    guards.elapsed(answered_at, waits.suspect_after, RefusalReason::Probing)?;
                }
                let is_probed = self.probes.is_current(self.alive_at, guards.now);
                refuse_if(guards.settings.reachability_check && !is_probed, RefusalReason::Probing)
            }
        }
    }

    /// It leaves out an old probe, since a storm stops the probes of a machine that has no fencer.
    pub fn finding(&self, uid: &str, episode: EpisodeId, now: Instant) -> Option<MachineFinding> {
        let is_probed = self.probes.latest().is_some_and(|latest| *latest != Reachability::Unsent);
        let answers = matches!(self.sign_of_life(), Some((SignOfLife::Answers, _)));
        let answers = (answers || is_probed && !self.is_terminated()).then_some(answers);
        let answers = answers.filter(|_| self.probes.is_current(None, now));
        let reads_off = self.reading.is_some_and(|(reading, _)| reading.power == PowerState::Off);
        let reads_on = (self.reads_on() || reads_off).then_some(!reads_off);
        answers.or(reads_on).map(|_| MachineFinding(NodeId::of(uid), episode, answers, reads_on))
    }

    /// The last leader's reading of on stands until this one has a reading of its own.
    pub fn inherit(
        &mut self,
        findings: &mut MachineFindings,
        uid: &str,
        episode: impl FnOnce() -> EpisodeId,
        now: Instant,
    ) {
        let Some(MachineFinding(_, seen_in, _, reads_on)) = findings.take(uid) else { return };
        if reads_on == Some(true) && seen_in == episode() {
            self.reading.get_or_insert((PowerState::On.into(), now));
        }
    }
}

/// Whether a silent machine answers its probes, and whether it reads on. Each is `None` if that is not known.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MachineFinding(NodeId, EpisodeId, Option<bool>, Option<bool>);

impl MachineFinding {
    pub fn sign_of_life(self) -> Option<SignOfLife> {
        match self {
            Self(_, _, Some(true), _) => Some(SignOfLife::Answers),
            Self(.., Some(true)) => Some(SignOfLife::ReadsOn),
            Self(..) => None,
        }
    }
}

impl fmt::Display for MachineFinding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let probes = match self.2 {
            Some(true) => "its machine answers at the kubelet's port",
            Some(false) => "its machine answers no probe",
            None => "its machine is not being probed",
        };
        let power = match self.3 {
            Some(true) => "its fencer reads On",
            Some(false) => "its fencer reads Off",
            None => "no fencer reads it as on or off",
        };
        write!(f, "{probes}, and {power}")
    }
}

/// What the leader has found of the silent machines, for `confirm-off` and for the next leader.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MachineFindings(pub Vec<MachineFinding>);

impl MachineFindings {
    /// Where not all fit, the signs of life are kept.
    pub fn of(findings: impl Iterator<Item = MachineFinding>) -> Self {
        let mut findings: Vec<_> = findings.collect();
        findings.sort_by_key(|finding| finding.sign_of_life().is_none());
        findings.truncate(MAX_ENTRIES);
        Self(findings)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, uid: &str) -> Option<MachineFinding> {
        Some(self.0[self.position(uid)?])
    }

    fn take(&mut self, uid: &str) -> Option<MachineFinding> {
        Some(self.0.swap_remove(self.position(uid)?))
    }

    fn position(&self, uid: &str) -> Option<usize> {
        let node = NodeId::of(uid);
        self.0.iter().position(|finding| finding.0 == node)
    }
}
