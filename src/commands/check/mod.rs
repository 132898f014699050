//! `check`: what the agent would do with these flags, or with those that are `installed`, and what would hurt.
//! It changes nothing.
//!
//! `gate` and `forecast` run the agent's own decisions on the cluster as it is. The other modules each
//! look for one kind of `finding`.

mod claims;
mod csi;
mod ec2;
mod fencers;
mod files;
mod findings;
mod forecast;
mod frozen;
mod gate;
mod installed;
mod nearest;
mod notifications;
mod outlook;
mod permissions;
mod pods;
mod references;
mod requirements;
mod tolerations;
mod writers;

use std::process::ExitCode;

use files::Files;
use findings::Findings;

use super::{
    connect,
    lease::Lease,
    list,
    page::{Page, Tone},
    presence::FIND_PEERS,
};
use crate::{
    api::{
        Node, Object,
        stored::{Found, Stored},
    },
    cluster::{Client, ListParams},
    notify::Destination,
    peer::leader::summary::Summary,
    settings::{CheckSettings, Gates, Impersonation, Settings},
    util::failure::Failure,
};

pub async fn run(settings: &CheckSettings) -> Result<ExitCode, Failure> {
    let mut page = Page::new();
    let mut findings = Findings::default();
    if !(settings.is_bare && what_is_installed(settings, &mut page, &mut findings).await?) {
        one_set_of_flags(settings, &mut page, &mut findings).await?;
    }
    findings.show(&mut page);
    page.print()?;
    Ok(if findings.would_hurt() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Returns false if it finds that nothing is installed, so that the default flags are checked in its place.
async fn what_is_installed(
    check: &CheckSettings,
    page: &mut Page,
    findings: &mut Findings,
) -> Result<bool, Failure> {
    let access = &check.agent.common.access;
    let client = &connect(access).await?;
    let workloads = match installed::find(client, access, findings).await {
        Err(error) if error.code() != Some(403) => return Err(error.into()),
        found => findings.read("what is installed", found),
    };
    // The caller is no agent, so the default flags would only find permissions that it lacks.
    let Some(workloads) = workloads else {
        someone_leads(client, &check.agent, findings).await;
        return Ok(true);
    };
    let on_hosts = installed::on_hosts(client, access).await.unwrap_or_else(|error| {
        findings.warning(
            format!("any systemd units were not checked: {error}"),
            "run this as a user who may read that",
        );
        Vec::new()
    });
    for settings in &on_hosts {
        page.line(&format!(
            "Of the group {}, only what every unit needs is checked.",
            settings.as_group.join(", ")
        ));
        check_permissions(settings, None, findings).await?;
    }
    let all = workloads.iter().map(|workload| &workload.settings).chain(&on_hosts);
    let peers: Vec<_> = all.map(|settings| &settings.agent).filter(|agent| agent.peer.peer).collect();
    for settings in &peers {
        someone_leads(client, settings, findings).await;
    }
    if peers.is_empty() {
        someone_leads(client, &check.agent, findings).await;
    }
    if workloads.is_empty() {
        page.line(
            "No DaemonSet or Deployment of node-warden could be used, so the default flags are checked.",
        );
    }
    for installed::Workload { title, settings } in &workloads {
        page.gap();
        page.put(Tone::Heading, &format!("== {title}")).line("");
        let Settings { gate, peer, .. } = &settings.agent;
        if gate.config.is_none() && !peer.proof.has_method() && peer.drain.asg_termination_hook.is_none() {
            one_set_of_flags(settings, page, findings).await?;
            continue;
        }
        page.line("Only its permissions are checked.");
        findings.warning(
            format!("the {title} uses files or credentials that only its pods have"),
            "for the rest, give check its arguments where you have those",
        );
        check_permissions(settings, None, findings).await?;
    }
    Ok(!workloads.is_empty())
}

/// For settings that are no peer's, only a Lease shows that peers have run.
async fn someone_leads(client: &Client, settings: &Settings, findings: &mut Findings) {
    let namespace = settings.common.access.namespace.as_deref();
    match Lease::of_leader(client, namespace, &settings.peer.leader_election_id).await {
        Ok(Some(lease)) if lease.is_held(client.now()) => {}
        Ok(None) | Err(_) if !settings.peer.peer => {}
        Ok(None) => findings.warning(
            "no peer leads, and none has led yet",
            "unless they were only just installed, see why: kubectl get pods -A -l app.kubernetes.io/component=peer",
        ),
        Ok(Some(_)) => findings.problem(
            "no peer leads, so no dead node fails over and none is drained",
            format!("see why the peers do not run: {FIND_PEERS}. If they are gone for good, run: node-warden cleanup"),
        ),
        Err(error) => findings.unchecked("whether a peer leads", &error.to_string()),
    }
}

async fn one_set_of_flags(
    settings: &CheckSettings,
    page: &mut Page,
    findings: &mut Findings,
) -> Result<(), Failure> {
    let notify = &settings.agent.reports.notify;
    let destinations = Destination::all(notify)?;
    let files = Files::read(&settings.agent, findings).await?;
    if settings.offline {
        page.line("The flags and files are valid. The cluster was not looked at.");
    } else {
        in_cluster(settings, &files, page, findings).await?;
    }
    notifications::show(page, &destinations, notify.notify_format, findings);
    Ok(())
}

async fn check_permissions(
    check: &CheckSettings,
    gates: Option<&Gates>,
    findings: &mut Findings,
) -> Result<(), Failure> {
    let mut access = check.agent.common.access.clone();
    access.impersonate =
        check.as_user.clone().map(|user| Impersonation { user, groups: check.as_group.clone() });
    let client = connect(&access).await?;
    let needs = permissions::needs(&check.agent, gates, client.namespace());
    permissions::check(&client, check.as_user.as_deref(), needs, findings).await;
    Ok(())
}

async fn in_cluster(
    check: &CheckSettings,
    files: &Files,
    page: &mut Page,
    findings: &mut Findings,
) -> Result<(), Failure> {
    let settings = &check.agent;
    let client = &connect(&settings.common.access).await?;
    let nodes: Option<Vec<Node>> = match list(client, &ListParams::default()).await {
        Err(error) if error.code() != Some(403) => return Err(error.into()),
        listed => findings.read("the nodes", listed),
    };
    let in_force =
        gate::in_force(client, settings, files, nodes.as_deref().unwrap_or_default(), findings).await;

    check_permissions(check, in_force.as_deref(), findings).await?;
    references::cronjob(client, &settings.reports, findings).await;
    references::provisioners(client, &settings.peer, findings).await;

    let Some(nodes) = &nodes else { return Ok(()) };
    references::node_selector(&settings.common.node_selector(), nodes, findings);
    gate::show(page, client, settings, in_force.as_deref(), nodes, findings).await;
    peer(page, client, settings, files, nodes, findings).await;
    Ok(())
}

async fn peer(
    page: &mut Page,
    client: &Client,
    settings: &Settings,
    files: &Files,
    nodes: &[Node],
    findings: &mut Findings,
) {
    // If the leader's Lease cannot be read, the forecast is that of a first install.
    let namespace = settings.common.access.namespace.as_deref();
    let leader = Lease::of_leader(client, namespace, &settings.peer.leader_election_id).await;
    let leader = leader.ok().flatten().unwrap_or_default();
    if let (Some(fencer), Found::Value(summary)) = (files.fencers.file(), Summary::read(leader.meta())) {
        fencer.targets.wrong().clone_from(&summary.handover.targets.wrong_targets);
    }
    let readings = fencers::read(&files.fencers, settings, nodes, findings).await;
    if !settings.peer.peer {
        return page.section("Peer:", ["--peer is not given, so no other node is acted on.".to_owned()]);
    }
    let forecast =
        Box::pin(forecast::make(client, settings, &files.fencers, &readings, &leader, nodes, findings)).await;
    if let Some(lines) = findings.read("what a peer would do", forecast) {
        page.section("Peer, if the cluster stays as it is and no silent machine answers at its port:", lines);
    }
}
