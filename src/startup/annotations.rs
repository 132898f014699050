//! Node annotations that record what has been done in this boot, and the queue that writes them.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch::Sender,
    time::{Instant, sleep},
};

use super::launch::HookHistory;
use crate::{
    api::{
        Node, keys,
        stored::{Found, Stored},
    },
    cluster::NodePatch,
    context::Context,
    util::{backoff::Backoff, wait::until},
};

const TROUBLE: &str = "recording the start-up";

/// How far the launch hook has come.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct HookAnnotation {
    pub hook: String,
    #[serde(flatten)]
    pub history: HookHistory,
}

impl Stored for HookAnnotation {
    const KEY: &'static str = keys::HOOK;
}

/// The timeout has been reported.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TimedOut {
    pub at: Timestamp,
    /// Its end has yet to be told. That outlasts a reboot, which is the usual remedy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unresolved: bool,
}

impl Stored for TimedOut {
    const KEY: &'static str = keys::TIMEOUT;
}

/// Where an EC2 instance's start-up time is counted from.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub from: Timestamp,
}

impl Stored for Origin {
    const KEY: &'static str = keys::STARTUP;
}

/// An annotation's value, with the Node UID and the boot that it belongs to.
#[derive(Serialize, Deserialize)]
pub struct ForBoot<T> {
    #[serde(flatten)]
    note: T,
    uid: String,
    boot: String,
}

impl<T: Stored> Stored for ForBoot<T> {
    const KEY: &'static str = T::KEY;
    const VERSION: u32 = T::VERSION;
}

impl<T: Stored> ForBoot<T> {
    fn of(node: &Node) -> Found<Self> {
        Self::read(&node.metadata).filter(|found| found.uid == node.metadata.uid)
    }
}

#[derive(Clone)]
pub struct BootAnnotations {
    unwritten: Sender<BTreeMap<&'static str, Unwritten>>,
    boot: String,
    linger: Duration,
}

#[derive(Clone, PartialEq)]
struct Unwritten {
    uid: String,
    text: String,
    due: Instant,
}

impl BootAnnotations {
    /// A write is delayed by `linger`, so that another annotation can share it.
    pub fn new(context: &Context, linger: Duration) -> Self {
        Self { unwritten: Sender::default(), boot: context.boot.id.clone(), linger }
    }

    pub fn read<T: Stored>(&self, node: &Node) -> Found<T> {
        ForBoot::of(node).filter(|found| found.boot == self.boot).map(|found| found.note)
    }

    /// Like `read`, but accepts a value from an earlier boot of this Node.
    pub fn of_any_boot<T: Stored>(node: &Node) -> Found<T> {
        ForBoot::of(node).map(|found| found.note)
    }

    pub fn set<T: Stored>(&self, node: &Node, value: T) {
        self.queue(node, value, self.linger);
    }

    pub fn set_at_once<T: Stored>(&self, node: &Node, value: T) {
        self.queue(node, value, Duration::ZERO);
    }

    fn queue<T: Stored>(&self, node: &Node, value: T, linger: Duration) {
        let uid = node.metadata.uid.clone();
        let text = ForBoot { note: value, uid: uid.clone(), boot: self.boot.clone() }.encode();
        let entry = Unwritten { uid, text, due: Instant::now() + linger };
        self.unwritten.send_modify(|unwritten| drop(unwritten.insert(T::KEY, entry)));
    }

    /// Runs until the process stops, and writes what is left first.
    pub async fn write(self, mut context: Context) {
        let mut news = self.unwritten.subscribe();
        let guard = context.shutdown.guard();
        let mut backoff = Backoff::api();
        let mut stopping = false;
        let mut last_error = None;
        loop {
            let annotations = news.borrow_and_update().clone();
            let node = context.own_node.borrow_and_update().only().cloned();
            let due = node.as_ref().and(annotations.values().map(|note| note.due).min());
            if let (Some(node), Some(due)) = (node, due)
                && (stopping || due <= Instant::now())
            {
                let ours = annotations.iter().filter(|(_, note)| note.uid == node.metadata.uid);
                let patch = ours.fold(NodePatch::new(&node), |patch, (key, note)| {
                    patch.annotate(key, Some(note.text.clone()))
                });
                match patch.send(&context.client).await {
                    Ok(()) => {
                        self.unwritten.send_modify(|unwritten| {
                            unwritten.retain(|key, note| annotations.get(key) != Some(note))
                        });
                        last_error = None;
                        context.notifier.trouble(TROUBLE, None);
                    }
                    // The watch brings the newer Node.
                    Err(error) if error.is_stale() => drop(context.own_node.changed().await),
                    Err(error) => {
                        if last_error.replace(error.to_string()) != last_error {
                            tracing::warn!("{error}; trying again");
                        }
                        context.notifier.trouble(TROUBLE, last_error.clone());
                        sleep(backoff.next_delay() + error.retry_after()).await;
                    }
                }
            } else if stopping {
                return;
            } else {
                tokio::select! {
                    Ok(()) = news.changed() => {}
                    Ok(()) = context.own_node.changed(), if !annotations.is_empty() => {}
                    () = until(due) => {}
                    () = guard.stopping() => stopping = true,
                }
            }
        }
    }
}
