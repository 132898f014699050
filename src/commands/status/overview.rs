//! The table of all nodes, and what goes above it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use strum::VariantArray;

use super::{
    advice,
    gate_row::GateRow,
    report::{LeaderRow, MarkedClaim, Report},
    row::{OutOfService, Row, Work},
};
use crate::{
    commands::{
        page::{Page, Tone},
        table::{self, Cell},
        words::{age, count, deadline},
    },
    peer::leader::{
        nodes::record::Proof,
        refusal::RefusalReason,
        summary::{EntryReason, SummaryEntry},
    },
    util::text::clip,
};

const COLUMNS: [&str; 8] = ["NAME", "STATUS", "GATE", "FOR", "MET", "STARTUP", "BLOCKED BY", "LEADER"];
const WIDE_ONLY: std::ops::Range<usize> = 4..6;
const NARROW_TEXT: usize = 72;
/// How many of the nodes that share a row are named.
const NAMED: usize = 3;

pub fn show(page: &mut Page, report: &Report, wide: bool, now: Timestamp) {
    let mut gates = BTreeMap::new();
    for row in &report.nodes {
        *gates.entry(row.summary()).or_insert(0) += 1;
    }
    let gates: Vec<_> = gates.iter().map(|(gate, nodes)| format!("{nodes} {}", gate.name())).collect();
    let (tone, troubles) = troubles(&report.nodes);
    page.put(Tone::Heading, "Nodes:   ").put(tone, &troubles).line("");
    if !gates.is_empty() {
        page.put(Tone::Heading, "Gates:   ").line(&gates.join(", "));
    }
    cluster_wide(page, report, now);
    page.section(
        "Deleted Nodes that are still there:",
        report.nodes.iter().filter_map(|row| advice::on_deletion(row, report.leader.as_ref())),
    );
    let is_gone = |action: &&SummaryEntry| report.nodes.iter().all(|row| row.name != action.node);
    let elsewhere = report.actions.iter().filter(is_gone);
    page.section("Done to other nodes:", elsewhere.map(|action| done(action, now)));
    let shared = report.shared_blockers.iter();
    page.section(
        "Shared blockers:",
        shared.map(|shared| {
            format!("{}: {} ({:?})", count(shared.nodes, "node"), shared.requirement, shared.reason)
        }),
    );
    if !report.nodes.is_empty() {
        page.gap();
        let groups =
            if wide { report.nodes.iter().map(|row| vec![row]).collect() } else { by_state(&report.nodes) };
        let rows = groups
            .iter()
            .flat_map(|group| group[0].all_gates().map(|gate| fitted(cells(group, gate, wide, now), wide)));
        table::draw(page, "", &fitted(COLUMNS.to_vec(), wide), rows);
    }
}

fn troubles(rows: &[Row]) -> (Tone, String) {
    let count = |what: &str, is_meant: &dyn Fn(&Row) -> bool| {
        let nodes = rows.iter().filter(|row| is_meant(row)).count();
        (nodes > 0).then(|| format!("{nodes} {what}"))
    };
    let down =
        [count("NotReady", &|row| !row.ready), count("out of service", &|row| row.out_of_service.is_some())];
    let tone = if down.iter().any(Option::is_some) { Tone::Bad } else { Tone::Doubtful };
    let work = Work::VARIANTS.iter().map(|work| count(&work.to_string(), &|row| row.work() == Some(*work)));
    let skipped = count("skipped", &|row| row.planned.skipped);
    let counts: Vec<_> = down.into_iter().chain(work).chain([skipped]).flatten().collect();
    match (rows.len(), counts.is_empty()) {
        (0, _) => (Tone::Plain, "none".to_owned()),
        (all, true) => (Tone::Good, format!("all {all} Ready")),
        (all, false) => (tone, format!("{} (of {all})", counts.join(", "))),
    }
}

/// Keeps the order of the states. Up to three nodes keep their own rows, which say more.
fn by_state(rows: &[Row]) -> Vec<Vec<&Row>> {
    let mut groups: Vec<(_, Vec<_>)> = Vec::new();
    for row in rows {
        let state = row.state();
        match groups.iter_mut().find(|(known, _)| *known == state) {
            Some((_, group)) => group.push(row),
            None => groups.push((state, vec![row])),
        }
    }
    // The first node speaks for its group, so it must have the nearest deadline.
    for (_, group) in &mut groups {
        group.sort_by_key(|row| row.next_due().unwrap_or(Timestamp::MAX));
    }
    let size = |group: &[_]| if group.len() <= NAMED { 1 } else { group.len() };
    groups.iter().flat_map(|(_, group)| group.chunks(size(group))).map(<[_]>::to_vec).collect()
}

fn names(group: &[&Row]) -> String {
    let named: Vec<_> = group.iter().take(NAMED).map(|row| &*row.name).collect();
    match group.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} +{more}", named.join(", ")),
    }
}

fn fitted<T>(mut columns: Vec<T>, wide: bool) -> Vec<T> {
    if !wide {
        columns.drain(WIDE_ONLY);
    }
    columns
}

/// The leader, a pause, a storm, warnings and marked claims.
pub fn cluster_wide(page: &mut Page, report: &Report, now: Timestamp) {
    let (tone, leader) = leader(report.leader.as_ref(), now);
    page.put(Tone::Heading, "Leader:  ").put(tone, &leader).line("");
    if let Some(pause) = &report.pause {
        page.put(Tone::Bad, "Paused:  ").line(&format!("{pause} (to end it: node-warden resume)"));
    }
    if let Some(storm) = &report.storm {
        page.put(Tone::Bad, "Storm:   ").line(&storm.to_string());
    }
    if report.retained_volumes > 0 {
        let volumes = count(report.retained_volumes, "retained volume");
        page.put(Tone::Heading, "Volumes: ").line(&format!("{volumes} (to list them: node-warden volumes)"));
    }
    report.warnings.iter().for_each(|warning| page.warning(warning));
    let marked = report.marked_claims.iter().map(
        |MarkedClaim { claim, node, since, waiting, due, confirmed_by, .. }| {
            let due = due.map(|due| format!("; {}", deadline(due, now))).unwrap_or_default();
            let why = waiting.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            let word =
                confirmed_by.as_ref().map(|who| format!(", which {who} confirmed off")).unwrap_or_default();
            format!("{claim}, {} ago, for the deleted node {node}{word}{why}{due}", age(*since, now))
        },
    );
    page.section("Claims marked for deletion:", marked);
}

fn leader(leader: Option<&LeaderRow>, now: Timestamp) -> (Tone, String) {
    let Some(LeaderRow { node, since, lease, dry_run }) = leader else {
        return (Tone::Plain, "none (no peer's Lease was found)".to_owned());
    };
    let time = since.map(|since| format!(" for {}", age(since, now))).unwrap_or_default();
    match node {
        Some(node) if *dry_run => (Tone::Doubtful, format!("{node}{time}, in a dry run")),
        Some(node) => (Tone::Plain, format!("{node}{time}")),
        None => (Tone::Bad, format!("none{time}: no peer is renewing the Lease {lease}")),
    }
}

/// Facts about the whole node appear only in the row of its default gate. The first node speaks for its group.
fn cells(group: &[&Row], gate: &GateRow, wide: bool, now: Timestamp) -> Vec<Cell> {
    let row = group[0];
    let met = gate.requirements.iter().filter(|requirement| requirement.met).count();
    let mut reasons: Vec<_> = gate.blockers.iter().map(|blocker| blocker.message.clone()).collect();
    // Who holds it open must not be cut off.
    let place = if gate.held_open.is_some() { 0 } else { reasons.len() };
    reasons.splice(place..place, gate.remark());
    let needs_attention = row.out_of_service.is_some() || !row.waiting.is_empty();
    let state = gate.summary.name();
    let leaders_work = if gate.name.is_none() { leaders_work(row, now) } else { Vec::new() };
    vec![
        Cell::plain(&names(group)),
        Cell::new(if row.ready { Tone::Plain } else { Tone::Bad }, &row.status()),
        Cell::new(
            gate.summary.tone(),
            &gate.name.as_ref().map_or(state.to_owned(), |name| format!("{name}: {state}")),
        ),
        Cell::plain(&gate.since.map(|since| age(since, now)).unwrap_or_default()),
        Cell::plain(&if gate.requirements.is_empty() {
            String::new()
        } else {
            format!("{met}/{}", gate.requirements.len())
        }),
        Cell::plain(&gate.startup_seconds.map(|seconds| format!("{seconds:.1}s")).unwrap_or_default()),
        Cell::plain(&in_brief(&reasons, wide)),
        Cell::new(if needs_attention { Tone::Doubtful } else { Tone::Plain }, &leaders_work.join("; ")),
    ]
}

fn in_brief(reasons: &[String], wide: bool) -> String {
    match reasons {
        [first] if !wide => clip(first, NARROW_TEXT),
        [first, rest @ ..] if !wide => format!("{} (+{})", clip(first, NARROW_TEXT), rest.len()),
        all => all.join("; "),
    }
}

/// What the leader has done to a node, and what it is waiting for.
pub fn leaders_work(row: &Row, now: Timestamp) -> Vec<String> {
    let out = row.out_of_service.as_ref().map(
        |OutOfService { by_node_warden, since, proof, confirmed_by, instance, .. }| {
            let how = match proof {
                _ if !by_node_warden => "not by node-warden",
                Some(Proof::Reading) => &instance
                    .map_or("its BMC or fence agent read Off".to_owned(), |state| {
                        format!("EC2 read {state}")
                    }),
                Some(Proof::PowerOff) => "the fence command ran",
                Some(Proof::Person) => {
                    &format!("{} confirmed it off", confirmed_by.as_deref().unwrap_or("a person"))
                }
                None => "it timed out",
            };
            let time = since.map(|since| format!(" for {}", age(since, now))).unwrap_or_default();
            format!("out of service{time} ({how})")
        },
    );
    // A refusal of `StillDown` adds nothing to "out of service".
    let is_news = |entry: &&SummaryEntry| {
        row.out_of_service.is_none()
            || entry.due.is_some()
            || entry.reason != EntryReason::Refusal(RefusalReason::StillDown)
    };
    let waiting = row.waiting.iter().filter(is_news);
    let waiting = waiting.map(|entry| {
        let due = entry.due.map(|due| format!("; {}", deadline(due, now))).unwrap_or_default();
        format!("waiting {} ({}): {}{due}", age(entry.since, now), entry.reason.name(), entry.message)
    });
    out.or_else(|| row.last_action.as_ref().map(|action| done(action, now)))
        .into_iter()
        .chain(waiting)
        .collect()
}

pub fn done(action: &SummaryEntry, now: Timestamp) -> String {
    format!("{} ago: {}", age(action.since, now), action.message)
}
