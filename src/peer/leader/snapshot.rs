//! The cluster as the leader's watches show it, at one moment.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    kubelet_lease::{self, ObservedRenewal},
    overrides::Overrides,
    view::{NodeView, Nodes},
    work_orders::{WorkItem, WorkOrder},
};
use crate::{
    api::{cause::Cause, stored::Found},
    cluster::Store,
    fencing::Coverage,
    settings::fence_file::FenceFile,
};

#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub nodes: &'a Nodes,
    /// Every kubelet's Lease, if `PeerSettings::watches_leases`. If not, a suspect's Lease is read on demand.
    pub leases: Option<&'a Store<ObservedRenewal>>,
    pub fencers: &'a dyn Coverage,
    /// The one whose targets are audited.
    pub fence_file: Option<&'a Arc<FenceFile>>,
    pub overrides: &'a Overrides,
    pub now: Instant,
    pub server_time: Timestamp,
}

impl<'a> Snapshot<'a> {
    /// `None` if the Node of this name is another one now.
    pub fn node(&self, name: &str, uid: &str) -> Option<&'a Arc<NodeView>> {
        self.nodes.items.get(name).filter(|node| *node.uid == *uid)
    }

    /// `None` if it has none, or the Leases are not watched.
    pub fn lease(&self, name: &str) -> Option<&'a ObservedRenewal> {
        self.leases?.items.get(kubelet_lease::key(name).as_str())
    }

    /// A machine that has just died is still Ready, and its Lease has yet to run out.
    pub fn is_late(&self, name: &str) -> bool {
        self.lease(name).is_some_and(|lease| self.now > lease.at + lease.renewal.period() * 2)
    }

    /// Why this node's Node or Lease cannot be read, if one cannot.
    pub fn why_unreadable(&self, name: &str) -> Option<&String> {
        let lease = || self.leases?.unreadable.get(kubelet_lease::key(name).as_str());
        self.nodes.unreadable.get(name).or_else(lease)
    }

    /// The order for this node's maintenance, if one is in force.
    pub fn maintenance(&self, node: &NodeView) -> Option<&'a WorkOrder> {
        self.overrides.work.value()?.maintenance(&node.uid, self.server_time)
    }

    pub fn reboot_order(&self, node: &NodeView) -> Option<&'a WorkOrder> {
        self.overrides.work.value()?.reboot(&node.uid, &node.boot)
    }

    /// The person's order that this cause of a drain stems from, if there is one.
    pub fn order_for(&self, cause: &Cause, node: &NodeView) -> Option<&'a WorkOrder> {
        match cause {
            &Cause::REBOOT => self.reboot_order(node),
            _ => self.maintenance(node).filter(|_| cause.is_maintenance()),
        }
    }

    /// Whether it is in maintenance and empty. Orders that cannot be read end no maintenance.
    pub fn is_hands_off(&self, node: &NodeView) -> bool {
        let is_ordered = || self.maintenance(node).is_some() || self.overrides.work == Found::Unreadable;
        node.drained_for().is_some_and(Cause::is_maintenance) && is_ordered()
    }

    /// What the leader can take off its Lease. A Node that cannot be read may be any of them.
    pub fn finished_work(&self) -> Vec<WorkItem> {
        let Some(work) = self
            .overrides
            .work
            .value()
            .filter(|work| !work.orders.is_empty() && self.nodes.unreadable.is_empty())
        else {
            return Vec::new();
        };
        let boots: BTreeMap<_, _> = self.nodes.items.values().map(|node| (&*node.uid, &*node.boot)).collect();
        let finished = work.orders.iter().flat_map(|order| {
            let stands =
                |uid: &str| boots.get(uid).is_some_and(|boot| order.stands(uid, boot, self.server_time));
            order.nodes.keys().filter(move |uid| !stands(uid)).map(|uid| (order.at, uid.clone()))
        });
        finished.collect()
    }

    /// When `span` will have passed since a time by the API server's clock.
    pub fn after(&self, start: Timestamp, span: Duration) -> Instant {
        let elapsed = Duration::try_from(self.server_time.duration_since(start)).unwrap_or_default();
        // Both times were rounded down to the second.
        self.now + (span + Duration::from_secs(1)).saturating_sub(elapsed)
    }

    /// The latest that an earlier moment can have been by the API server's clock.
    pub fn server_time_at(&self, at: Instant) -> Timestamp {
        // The estimate is up to a second behind.
        self.server_time + Duration::from_secs(1) - self.now.saturating_duration_since(at)
    }
}
