//! Each candidate's Lease requests, as a proxy of its own counts them. That adds latency, so nothing is timed here.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::Context;
use kube_handover_cli::bench::{
    harness::{Group, Kind, MemberId, Setup, Site},
    report::figures,
    scenario::{Prelude, SIGTERM, Scenario, Series, Size, Stage},
    statistics::median,
};
use kube_handover_lab::{Access, Proxy, Requests};

use super::Findings;
use crate::target::Target;

pub const REQUESTS: Scenario = Scenario {
    name: "requests",
    about: "Requests over 2.4 times the wait of --idle, and in a handover",
    kinds: &[Kind::Library, Kind::Run, Kind::Command, Kind::Peer],
    stage: Stage::Slow,
    slow: Size { samples: 1, leases: 1 },
    prelude: Prelude::Idle,
    ..SIGTERM
};
pub const FAILED_ACQUIRES: Scenario = Scenario {
    name: "failed-acquires",
    about: "Acquires that fail among 100 standbys",
    kinds: &[Kind::Library],
    // Acquires fail once a handover outlasts the head start, so this count needs the machine to itself.
    stage: Stage::Fast("counted crowd"),
    fast: Size { samples: 20, leases: 1 },
    standbys: 100,
    ..SIGTERM
};

/// Requests this long after the new work's start still belong to the handover.
const STRAGGLERS: Duration = Duration::from_millis(300);

pub async fn measure(site: &Site, admin: &Access, series: &Series) -> anyhow::Result<Findings> {
    let Series { scenario, setup, .. } = series;
    let proxies = Rc::new(RefCell::new(BTreeMap::<MemberId, Proxy>::new()));
    let (started, admin) = (proxies.clone(), admin.clone());
    let route = move |member| {
        started.borrow_mut().entry(member).or_insert(Proxy::start_plain(&admin)).access().config()
    };
    let mut group = Group::new(site, Setup { route: Some(Rc::new(route)), ..setup.clone() });
    let sent = |member, requests: Requests, since| {
        proxies.borrow()[&member].log(requests.path("/apis/coordination.k8s.io/").since(since))
    };

    group.add_leader().await?;
    let (mut per_minute, mut per_handover, mut failed_acquires) = (None, Vec::new(), 0);
    for _ in 0..series.size.samples {
        while group.standbys().len() < scenario.standbys {
            group.add_standby().await?;
        }
        group.idle(scenario.settle).await?;
        let (leader, standbys) = (group.leader()?, group.standbys());
        if scenario.prelude == Prelude::Idle && per_minute.is_none() {
            let since = Instant::now();
            // Long enough to see several of the rarest requests.
            group.idle(series.idle * 12 / 5).await?;
            let rate =
                |member| sent(member, Requests::all(), since).len() as f64 / since.elapsed().as_secs_f64();
            per_minute = Some([leader, standbys[0]].map(|member| rate(member) * 60.0));
        }
        group.idle((setup.contender.rhythm)(setup.timings).mul_f64(fastrand::f64())).await?;
        let since = Instant::now();
        group.hand_over().await?;
        group.idle(STRAGGLERS).await?;
        let all = standbys.iter().chain([&leader]).flat_map(|&member| sent(member, Requests::all(), since));
        per_handover.push(all.count() as f64);
        for &standby in &standbys {
            // Once a standby leads, its conflicts are with hints, and are no acquires.
            let claims = sent(standby, Requests::claims(&format!("{}_", group.identity(standby))), since);
            let refused = claims.iter().take_while(|claim| !claim.was_applied());
            failed_acquires += refused.filter(|claim| claim.status == Some(409)).count();
        }
    }
    let (name, per_handover) = (&setup.contender.name, median(&per_handover).context("no handover")?);
    let mut row = vec![("Contender", name.clone())];
    let target = if let Some([leader, standby]) = per_minute {
        row.extend([
            ("Idle leader, a minute", figures(leader)),
            ("Idle standby, a minute", figures(standby)),
        ]);
        Target::new(
            format!("{name}: an idle standby's requests a minute"),
            "≤ 3",
            figures(standby),
            standby <= 3.0,
        )
    } else {
        row.push(("Standbys", scenario.standbys.to_string()));
        Target::count_at_most(
            format!("{name}, {} standbys: failed acquires", scenario.standbys),
            0,
            failed_acquires,
        )
    };
    row.push(("One handover", per_handover.to_string()));
    let is_ours = matches!(setup.contender.kind, Kind::Library | Kind::Run);
    let targets = Vec::from_iter(is_ours.then_some(target));
    Ok(Findings { figures: vec![row], targets, overlaps: group.timeline().overlaps() })
}
