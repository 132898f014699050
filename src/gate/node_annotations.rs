//! The records of all the gates on a Node.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::record_format::GateRecord;
use crate::{
    api::{
        Node, keys, names,
        stored::{Found, Stored},
    },
    cluster::NodePatch,
    settings::{DEFAULT_GATE, GateConfig, Gates, Requirements},
};

/// The records of the named gates, by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NamedRecords {
    gates: BTreeMap<String, GateRecord>,
    /// A taint has come off with its gate, and that gate's record is gone. The node may have taken workloads.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    served: bool,
}

impl Stored for NamedRecords {
    const KEY: &'static str = keys::GATES;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Records {
    pub default: Found<GateRecord>,
    named: Found<NamedRecords>,
    /// The taints that named gates have had on this Node. The admission policy lets an agent list only a taint that it
    /// may add, and lets it remove any that is listed. So one can still come off after its gate has left the policy.
    pub taints: BTreeSet<String>,
}

impl Records {
    pub fn of(node: &Node) -> Self {
        let named = NamedRecords::read(&node.metadata).map(|mut named| {
            named.gates.retain(|name, record| record.uid == node.metadata.uid && is_a_named_gate(name));
            named
        });
        let taints = listed_taints(node).filter_map(|key| names::gate_taint(key).ok()).collect();
        Self { default: GateRecord::of(node), named, taints }
    }

    pub fn get(&self, gate: &str) -> Found<GateRecord> {
        match &self.named {
            _ if gate == DEFAULT_GATE => self.default.clone(),
            Found::Value(named) => named.gates.get(gate).cloned().map_or(Found::Nothing, Found::Value),
            Found::Nothing => Found::Nothing,
            Found::Unreadable => Found::Unreadable,
        }
    }

    /// A gate that has been renamed takes over the record of its taint.
    pub fn own_or_inherited(&self, gate: &GateConfig) -> Found<GateRecord> {
        match self.get(&gate.name) {
            Found::Nothing if !gate.is_default() => {
                let former = self.named().find(|(_, record)| record.taint == gate.taint);
                former.map_or(Found::Nothing, |(_, record)| Found::Value(record.clone()))
            }
            own => own,
        }
    }

    /// Whether a taint has ever come off this Node because its gate no longer applied.
    pub fn has_served_without_a_gate(&self) -> bool {
        self.named.value().is_some_and(|named| named.served)
    }

    pub fn note_removed_taint(&mut self) {
        self.named =
            Found::Value(NamedRecords { served: true, ..self.named.value().cloned().unwrap_or_default() });
    }

    pub fn named(&self) -> impl Iterator<Item = (&String, &GateRecord)> {
        self.named.value().into_iter().flat_map(|named| &named.gates)
    }

    pub fn with_taint(&self, key: &str) -> Option<&GateRecord> {
        self.named().map(|(_, record)| record).chain(self.default.value()).find(|record| record.taint == key)
    }

    pub fn are_named_unreadable(&self) -> bool {
        self.named == Found::Unreadable
    }

    /// The names of the requirements whose pods are recorded to have succeeded in this boot.
    pub fn succeeded(&self, boot_id: &str) -> BTreeSet<String> {
        let all = self.named().map(|(_, record)| record).chain(self.default.value());
        all.filter(|record| record.boot == boot_id).flat_map(|record| record.succeeded.clone()).collect()
    }

    /// What is known of the gates while no document is in force. `config` is the document's source.
    pub fn last_known_gates(&self, flags: &Gates, config: Option<&str>) -> Gates {
        let default = GateConfig { requirements: Requirements::default(), ..flags.default.clone() };
        let own = self.named().filter(|(_, record)| record.config.as_deref() == config);
        let own =
            own.filter(|(_, record)| self.taints.contains(&record.taint) && record.taint != default.taint);
        let gate = |(name, record): (&String, &GateRecord)| GateConfig {
            name: name.clone(),
            taint: record.taint.clone(),
            holds_launch: record.holds_launch,
            ..default.clone()
        };
        Gates { named: own.map(gate).collect(), default, transient_taints: Vec::new() }
    }

    /// Sets a gate's record, or removes it for `None`.
    pub fn set(&mut self, gate: &str, record: Option<&GateRecord>) {
        if gate == DEFAULT_GATE {
            self.default = record.cloned().map_or(Found::Nothing, Found::Value);
            return;
        }
        let mut named = self.named.value().cloned().unwrap_or_default();
        named.gates.remove(gate);
        named.gates.extend(record.map(|record| (gate.to_owned(), record.clone())));
        self.taints.extend(record.map(|record| record.taint.clone()));
        self.named = if named == NamedRecords::default() { Found::Nothing } else { Found::Value(named) };
    }

    /// Adds the annotations that differ from `before`.
    pub fn annotate<'a>(&self, before: &Self, mut patch: NodePatch<'a>) -> NodePatch<'a> {
        if self.default != before.default {
            patch = patch.annotate(GateRecord::KEY, self.default.value().map(Stored::encode));
        }
        if self.named != before.named {
            patch = patch.annotate(NamedRecords::KEY, self.named.value().map(Stored::encode));
        }
        if self.taints != before.taints {
            let list = self.taints.iter().map(String::as_str).collect::<Vec<_>>().join(",");
            patch = patch.annotate(keys::GATE_TAINTS, Some(list).filter(|list| !list.is_empty()));
        }
        patch
    }
}

pub fn listed_taints(node: &Node) -> impl Iterator<Item = &str> {
    node.annotation(keys::GATE_TAINTS).unwrap_or_default().split(',')
}

/// Any agent can write a record, and `status` puts a gate's name into commands.
fn is_a_named_gate(name: &str) -> bool {
    name != DEFAULT_GATE && names::gate(name).is_ok()
}
