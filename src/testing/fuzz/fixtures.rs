//! Every stored annotation, as a release wrote it. Each later release must read them whole.

use std::collections::BTreeSet;

use crate::{
    api::reboot::RebootReport,
    api::{
        drain::DrainRecord,
        interruption::Interruptions,
        stored::{Found, Stored},
    },
    changes::checkpoint::Reported,
    gate,
    peer::leader::work_orders::WorkOrders,
    peer::{
        leader::{
            nodes::record::PeerRecord,
            overrides::{ConfirmedDeleted, OrderList, Pause},
            summary::Summary,
            volumes::{claims::Retained, mark::Mark},
        },
        report::history::History,
    },
    startup::annotations::{ForBoot, HookAnnotation, Origin, TimedOut},
};

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/annotations");

/// Reads an annotation, and writes it again.
pub type Rewrite = fn(&str) -> Found<String>;

fn rewrite<T: Stored>(text: &str) -> Found<String> {
    T::decode(text).map(|value| value.encode())
}

/// By the key after `node-warden/`.
pub const FORMATS: [(&str, Rewrite); 9] = [
    ("gate", rewrite::<gate::record_format::GateRecord>),
    ("hook", rewrite::<ForBoot<HookAnnotation>>),
    ("leader", rewrite::<Summary>),
    ("orphaned", rewrite::<Mark>),
    ("peer", rewrite::<PeerRecord>),
    ("reported", rewrite::<Reported>),
    ("reported-by-leader", rewrite::<Reported>),
    ("startup", rewrite::<ForBoot<Origin>>),
    ("timeout", rewrite::<ForBoot<TimedOut>>),
];

/// The formats and fields in `tests/fixtures/later-annotations`.
const LATER_FORMATS: [(&str, Rewrite); 34] = [
    ("timeout-unresolved", rewrite::<ForBoot<TimedOut>>),
    ("leader-wrong-nodes", rewrite::<Summary>),
    ("peer-terminated", rewrite::<PeerRecord>),
    ("leader-troubles", rewrite::<Summary>),
    ("gate-value", rewrite::<gate::record_format::GateRecord>),
    ("reboot", rewrite::<RebootReport>),
    ("planned", rewrite::<WorkOrders>),
    ("drain-granted", rewrite::<DrainRecord>),
    ("peer-instance-ended", rewrite::<PeerRecord>),
    ("leader-terminating", rewrite::<Summary>),
    ("drain-over", rewrite::<DrainRecord>),
    ("leader-recovering", rewrite::<Summary>),
    ("orders", rewrite::<OrderList>),
    ("retained", rewrite::<Retained>),
    ("orphaned-strict", rewrite::<Mark>),
    ("peer-proven-off", rewrite::<PeerRecord>),
    ("confirmed-forced", rewrite::<ConfirmedDeleted>),
    ("leader-findings", rewrite::<Summary>),
    ("history", rewrite::<History>),
    ("leader-due", rewrite::<Summary>),
    ("drain", rewrite::<DrainRecord>),
    ("drain-condition", rewrite::<DrainRecord>),
    ("hook-round", rewrite::<ForBoot<HookAnnotation>>),
    ("interruption", rewrite::<Interruptions>),
    ("leader-replacements", rewrite::<Summary>),
    ("confirmed-deleted", rewrite::<ConfirmedDeleted>),
    ("gates", rewrite::<gate::node_annotations::NamedRecords>),
    ("open", rewrite::<gate::manual::ManualOpenings>),
    ("leader-handover", rewrite::<Summary>),
    ("leader-paused", rewrite::<Summary>),
    ("leader-targets", rewrite::<Summary>),
    ("orphaned-v2", rewrite::<Mark>),
    ("pause", rewrite::<Pause>),
    ("peer-confirmed", rewrite::<PeerRecord>),
];

pub fn later_fixture(name: &str) -> String {
    fixture(&format!("../later-annotations/{name}"))
}

pub fn fixture(name: &str) -> String {
    std::fs::read_to_string(format!("{DIRECTORY}/{name}.json")).unwrap().trim_end().to_owned()
}

#[test]
fn each_fixture_is_read_whole() {
    for (name, rewrite) in FORMATS {
        assert_eq!(rewrite(&fixture(name)), Found::Value(fixture(name)), "{name}");
    }
    for (name, rewrite) in LATER_FORMATS {
        assert_eq!(rewrite(&later_fixture(name)), Found::Value(later_fixture(name)), "{name}");
    }
    let files =
        std::fs::read_dir(DIRECTORY).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    assert_eq!(files.collect::<BTreeSet<_>>(), FORMATS.map(|(name, _)| format!("{name}.json")).into());
}

#[test]
fn a_new_field_is_ignored_and_a_new_version_or_a_cut_is_not_guessed_at() {
    for (name, rewrite) in FORMATS {
        let stored = fixture(name);
        assert!(rewrite(&stored.replace('{', r#"{"more":1.5,"#)).value().is_some(), "{name}");
        assert_eq!(rewrite(&stored.replace(r#""v":1"#, r#""v":1,"more":[]"#)), rewrite(&stored), "{name}");
        assert_eq!(rewrite(&stored.replace(r#""v":1"#, r#""v":3"#)), Found::Unreadable, "{name}");
        assert!((0..stored.len()).all(|cut| rewrite(&stored[..cut]) == Found::Unreadable), "{name}");
    }
}
