//! The node affinity of a pod or a volume.

use serde::Deserialize;

use super::{Labels, Selector, Term, object::null_as_empty};

const NAME_FIELD: &str = "metadata.name";
const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
/// Label keys with these endings are shared by a whole zone or more.
const WIDE_KEYS: [&str; 6] =
    ["zone", "zone-id", "region", "/location", "kubernetes.io/os", "kubernetes.io/arch"];

/// A pod's `spec.affinity`. Only the node affinity that it requires is read.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    node_affinity: NodeAffinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeTerms>,
}

impl Affinity {
    pub fn required(&self) -> Option<&NodeTerms> {
        self.node_affinity.required.as_ref()
    }
}

/// Kubernetes' `NodeSelector`: a node fits if it fits any term.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerms {
    #[serde(deserialize_with = "null_as_empty")]
    node_selector_terms: Vec<NodeTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeTerm {
    match_expressions: Selector,
    match_fields: Selector,
}

impl NodeTerms {
    /// Every single condition, on labels and on fields.
    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.node_selector_terms.iter().flat_map(NodeTerm::conditions)
    }

    /// Whether the scheduler would accept this node.
    pub fn admit(&self, name: &str, labels: &Labels) -> bool {
        self.node_selector_terms.iter().any(|NodeTerm { match_expressions, match_fields }| {
            !(match_expressions.is_empty() && match_fields.is_empty())
                && match_expressions.matches(labels)
                && match_fields.matches_by(|field| (field == NAME_FIELD).then_some(name))
        })
    }

    /// The conditions that list particular nodes, by name or by a label that is narrower than a zone.
    pub fn narrow_terms(&self) -> impl Iterator<Item = &Term> {
        self.node_selector_terms.iter().flat_map(NodeTerm::narrow_conditions)
    }

    /// Whether every alternative is narrower than a zone.
    pub fn is_narrow(&self) -> bool {
        let terms = &self.node_selector_terms;
        !terms.is_empty() && terms.iter().all(|term| term.narrow_conditions().next().is_some())
    }

    /// Whether it offers a choice of nodes, in one list or in several alternatives.
    pub fn lists_several_nodes(&self) -> bool {
        let values = |term: &'_ NodeTerm| -> Vec<String> {
            term.narrow_conditions().flat_map(Term::values).cloned().collect()
        };
        self.narrow_terms().any(|term| term.values().len() > 1)
            || self.node_selector_terms.windows(2).any(|pair| values(&pair[0]) != values(&pair[1]))
    }

    /// Whether every alternative names the same single node.
    pub fn names_one_node(&self) -> bool {
        let named: Vec<_> = self.node_selector_terms.iter().map(NodeTerm::named_node).collect();
        named.first().is_some_and(|first| first.is_some() && named.iter().all(|other| other == first))
    }

    /// Whether this node's name is among the values that it lists.
    pub fn names(&self, name: &str) -> bool {
        self.narrow_terms().flat_map(Term::values).any(|value| value == name)
    }

    /// Whether the node has a name or a label that rules it out. A label that is merely absent does not.
    pub fn contradict(&self, name: &str, labels: &Labels) -> bool {
        self.narrow_terms().any(|term| {
            let actual = if term.is_on_name() { Some(name) } else { labels.get(term.key()) };
            actual.is_some_and(|actual| term.values().iter().all(|value| value != actual))
        })
    }
}

impl NodeTerm {
    fn conditions(&self) -> impl Iterator<Item = &Term> {
        self.match_expressions.terms().iter().chain(self.match_fields.terms())
    }

    fn named_node(&self) -> Option<&String> {
        let on_a_host = |term: &&Term| term.is_on_name() || term.key() == HOSTNAME_LABEL;
        self.narrow_conditions().filter(on_a_host).find(|term| term.values().len() == 1)?.values().first()
    }

    fn narrow_conditions(&self) -> impl Iterator<Item = &Term> {
        self.conditions().filter(|term| term.is_in() && !term.is_wide())
    }
}

impl Term {
    pub fn is_on_name(&self) -> bool {
        self.key() == NAME_FIELD
    }

    pub fn is_wide(&self) -> bool {
        WIDE_KEYS.iter().any(|ending| self.key().ends_with(ending))
    }
}
