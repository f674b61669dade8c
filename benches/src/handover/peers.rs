//! The other electors: those of the `peers` workspace, and client-go as Kubernetes' own programs use it.

use std::{path::PathBuf, sync::LazyLock};

use kube_handover_cli::bench::{
    harness::{Contender, Event, Kind, Launch, Moment},
    scenario::Series,
};
use kube_handover_lab::{Binary, binary, build_peers};
use serde_json::json;
use tokio::process::Command;

const IN_RUST: [&str; 3] = ["kube-leader-election", "kubert", "kube-lease-manager"];

static BUILT: LazyLock<PathBuf> = LazyLock::new(|| build_peers(&[]));
static SCHEDULER: LazyLock<PathBuf> = LazyLock::new(|| binary(Binary::Scheduler));
static CONTROLLER_MANAGER: LazyLock<PathBuf> = LazyLock::new(|| binary(Binary::ControllerManager));

pub fn all() -> Vec<Contender> {
    let in_rust = IN_RUST.map(|name| {
        Contender::new(name, Kind::Peer, move |launch| Ok(launch.program(BUILT.join(format!("peer-{name}")))))
    });
    let in_go = [
        Contender::new("client-go", Kind::Peer, scheduler),
        Contender::new("client-go-no-release", Kind::Peer, controller_manager),
    ];
    let in_go = in_go.map(|contender| Contender {
        parse: parse_client_go,
        reports_stop: false,
        // Its standbys poll at uneven steps of up to 2.2 retry periods.
        rhythm: |timings| timings.retry_period * 5,
        ..contender
    });
    in_rust.into_iter().chain(in_go).collect()
}

/// Builds or fetches those that take part, which must not happen beside a measurement.
pub fn prepare(plan: &[Series]) {
    for peer in plan.iter().map(|series| &series.setup.contender).filter(|it| it.kind == Kind::Peer) {
        let needed =
            if IN_RUST.contains(&&*peer.name) { &[&BUILT][..] } else { &[&SCHEDULER, &CONTROLLER_MANAGER] };
        needed.iter().for_each(|program| _ = LazyLock::force(program));
    }
}

/// Under a name that no pod asks for, so it schedules nothing.
fn scheduler(launch: &Launch) -> anyhow::Result<Command> {
    let configuration = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": launch.kubeconfig},
        "delayCacheUntilActive": true,
        "profiles": [{"schedulerName": launch.lease}],
    });
    let file = launch.site.write(&format!("{}-{}.json", launch.lease, launch.identity), &configuration)?;
    let mut command = electing(launch, launch.program(&*SCHEDULER));
    command.arg("--config").arg(file);
    Ok(command)
}

/// The list has no `*`, so no controller runs.
fn controller_manager(launch: &Launch) -> anyhow::Result<Command> {
    let mut command = electing(launch, launch.program(&*CONTROLLER_MANAGER));
    command.arg("--kubeconfig").arg(launch.kubeconfig).arg("--controllers=-serviceaccount-token-controller");
    Ok(command)
}

fn electing(launch: &Launch, mut command: Command) -> Command {
    command.args(["--secure-port=0", "--leader-elect=true"]).args(launch.timing_flags("leader-elect-"));
    command.args(["--leader-elect-resource-name", launch.lease]);
    command.args(["--leader-elect-resource-namespace", launch.site.namespace()]);
    command
}

fn parse_client_go(line: &str, now: Moment) -> Option<Event> {
    let line = line.to_lowercase();
    let acquired = line.contains("successfully acquired lease").then_some(Event::Started(now, 0));
    acquired.or(line.contains("attempting to acquire leader lease").then_some(Event::Ready))
}
