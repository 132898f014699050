//! The fields of a DaemonSet that decide where its pods run.

use serde::Deserialize;

use super::{Labels, Meta, Node, node_terms::Affinity, object, taint::Toleration};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DaemonSet {
    pub metadata: Meta,
    spec: DaemonSetSpec,
}
object!(DaemonSet, "apps", "daemonsets");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct DaemonSetSpec {
    template: Template,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Template {
    spec: Placement,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Placement {
    node_name: Option<String>,
    node_selector: Labels,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
}

impl DaemonSet {
    /// Whether its node name, node selector and required affinity all pick this node.
    pub fn selects(&self, node: &Node) -> bool {
        let Meta { name, labels, .. } = &node.metadata;
        let placement = &self.spec.template.spec;
        placement.node_name.as_ref().is_none_or(|only| only == name)
            && labels.contains_all(&placement.node_selector)
            && placement.affinity.required().is_none_or(|terms| terms.admit(name, labels))
    }

    pub fn tolerations(&self) -> &[Toleration] {
        &self.spec.template.spec.tolerations
    }
}
