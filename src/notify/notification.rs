//! What a duty has to tell.

use serde::Serialize;

use crate::settings::NotifyLevel;

#[derive(Clone, Debug, PartialEq)]
pub struct Notification {
    pub kind: NotificationKind,
    pub severity: NotifyLevel,
    /// The node that it is about, if it is about one.
    pub node: Option<String>,
    pub message: String,
}

impl Notification {
    /// With the usual severity of its kind.
    pub fn new(kind: NotificationKind, node: Option<&str>, message: String) -> Self {
        Self { kind, severity: kind.severity(), node: node.map(str::to_owned), message }
    }

    /// The end of a trouble reaches whoever was told of it.
    pub fn resolved(severity: NotifyLevel, node: &str, message: String) -> Self {
        Self { severity, ..Self::new(NotificationKind::Resolved, Some(node), message) }
    }
}

/// Receivers match on these names.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(strum::EnumMessage, strum::VariantArray))]
pub enum NotificationKind {
    /// A node is first seen silent, with what will happen and when. It is `info` for a planned reboot, and is not sent in a storm.
    NodeSilent,
    /// A node has been NotReady for `--not-ready-threshold`, and its kubelet is alive.
    NodeNotReady,
    /// The out-of-service taint is added.
    OutOfServiceAdded,
    /// It is removed.
    OutOfServiceRemoved,
    /// The leader has deleted a Node.
    NodeDeleted,
    /// It has deleted a claim.
    ClaimDeleted,
    /// A storm or a claim storm starts, or comes to block other failure domains.
    StormStarted,
    /// No storm of either kind is left.
    StormEnded,
    /// A machine is powered off.
    PoweredOff,
    /// It is powered on again.
    PoweredOn,
    /// Nothing shows that a silent machine is off.
    NoProof,
    /// A level in the fence file read off while its node was running.
    WrongTarget,
    /// A sign of life outweighs the proof.
    ProofContradicted,
    /// A node ran on after its fencer had said off, so a pod may have run twice.
    ProofDisproved,
    /// A timeout could give a volume a second writer, so the node waits.
    SingleWriter,
    /// A silent node's machine is back under another name.
    Renamed,
    /// A deleted Node's claims wait for a person.
    NotLost,
    /// An order from `fence` is not carried out.
    OrderDropped,
    /// A machine is back whose volumes were retained.
    MachineBack,
    /// A node has waited twice its threshold.
    Overdue,
    /// A node is out of service, and the pods that are named will never move.
    PodsTolerate,
    /// A pause starts, with who, why and until when.
    Paused,
    /// It ends.
    Resumed,
    /// A gate has not opened within `--startup-timeout`.
    StartupTimeout,
    /// Its launch is abandoned.
    LaunchAbandoned,
    /// No leader has taken up an instance's notice.
    InterruptionIgnored,
    /// A drain starts. It is a `warning` for a faulty condition.
    DrainStarted,
    /// A drain has passed `--drain-timeout`.
    DrainBlocked,
    /// A machine may stop soon, and is not drained.
    NotDrained,
    /// Workloads have not recovered from a drain.
    NotRecovered,
    /// Pods were deleted in spite of any budget, before a certain end.
    BudgetOverridden,
    /// A node is granted a reboot.
    RebootGranted,
    /// It is put back without one.
    RebootPutOff,
    /// A node is not back from planned work.
    NotBack,
    /// A node needs another reboot just after one.
    SentinelOutlived,
    /// An instance is replaced.
    InstanceTerminated,
    /// It has not ended within `--drain-timeout`.
    NotTerminated,
    /// An instance may not be replaced.
    InstanceSpared,
    /// Its group's replacements fail too.
    ReplacementsFailing,
    /// A node's trouble is over. It has that trouble's severity.
    Resolved,
    /// An error has lasted a minute.
    ErrorPersists,
    /// It has ended.
    ErrorCleared,
    /// Someone runs `notify-test`.
    Test,
}

impl NotificationKind {
    pub fn severity(self) -> NotifyLevel {
        match self {
            Self::DrainStarted | Self::RebootGranted | Self::Resolved | Self::Test => NotifyLevel::Info,
            Self::NodeSilent
            | Self::NodeNotReady
            | Self::OutOfServiceAdded
            | Self::OutOfServiceRemoved
            | Self::NodeDeleted
            | Self::ClaimDeleted
            | Self::PoweredOff
            | Self::PoweredOn
            | Self::WrongTarget
            | Self::NotLost
            | Self::OrderDropped
            | Self::MachineBack
            | Self::Paused
            | Self::Resumed
            | Self::StartupTimeout
            | Self::LaunchAbandoned
            | Self::InterruptionIgnored
            | Self::DrainBlocked
            | Self::NotRecovered
            | Self::BudgetOverridden
            | Self::RebootPutOff
            | Self::NotBack
            | Self::SentinelOutlived
            | Self::InstanceTerminated
            | Self::NotTerminated
            | Self::InstanceSpared
            | Self::ReplacementsFailing
            | Self::ErrorPersists
            | Self::ErrorCleared => NotifyLevel::Warning,
            Self::StormStarted
            | Self::StormEnded
            | Self::NoProof
            | Self::ProofContradicted
            | Self::ProofDisproved
            | Self::SingleWriter
            | Self::Renamed
            | Self::Overdue
            | Self::PodsTolerate
            | Self::NotDrained => NotifyLevel::Critical,
        }
    }
}
