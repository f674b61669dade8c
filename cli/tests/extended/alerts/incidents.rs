//! Every incident at once, under one Prometheus. Their Leases have one name, and differ only in the namespace.

use std::{collections::BTreeSet, time::Instant};

use kube_handover_lab::{
    Access, Judge, Namespace, Process, Proxy, Signal, Work,
    commands::{LEASE, LONG_LEASE, exits, handover, held_by, run_script},
    free_port,
};

use super::prometheus::Prometheus;

/// One Lease, and the ports of its pods.
struct Site {
    namespace: Namespace,
    judge: Judge,
    ports: Vec<u16>,
}

impl Site {
    async fn new(pods: usize) -> Self {
        let ports = (0..pods).map(|_| free_port()).collect();
        Self { namespace: Namespace::new().await, judge: Judge::new(), ports }
    }

    fn pod(&self, number: usize) -> Process {
        self.pod_with(number, self.namespace.admin(), LONG_LEASE)
    }

    fn pod_with(&self, number: usize, access: &Access, timings: &str) -> Process {
        let (name, port) = (format!("pod{number}"), self.ports[number]);
        let flags = format!("run --lease={LEASE} --identity={name} --http=127.0.0.1:{port} {timings} --");
        Process::spawn(handover(access, &flags).args(self.judge.work(&name, Work::Prompt)))
    }

    fn sharded(&self, number: usize, script: &str) -> Process {
        let flags = format!("--shards=6 --identity=pod{number} --http=127.0.0.1:{}", self.ports[number]);
        Process::spawn(&mut run_script(self.namespace.admin(), &flags, script))
    }

    /// A leader and a standby.
    async fn pair(&self) -> [Process; 2] {
        let leader = self.pod(0);
        self.judge.started(1).await;
        let standby = self.pod(1);
        standby.line("held_by_other").await;
        [leader, standby]
    }

    async fn step_down(&self, flags: &str) {
        exits(0, &mut handover(self.namespace.admin(), &format!("step-down {LEASE} --timeout=1m {flags}")))
            .await;
    }

    fn only(&self, series: &str, labels: &str) -> String {
        format!(r#"{series}{{lease_namespace="{}",name="{LEASE}",{labels}}}"#, self.namespace.name())
    }

    fn works(&self, pod: usize) -> String {
        self.only("kube_handover_working_seconds", &format!(r#"identity=~"pod{pod}_.*""#)) + " > 0"
    }

    fn firing(&self, alert: &str) -> String {
        self.only("ALERTS", &format!(r#"alertstate="firing",alertname="KubeHandover{alert}""#))
    }

    /// The first query of the docs, for this Lease.
    fn leaderless_seconds(&self) -> String {
        let guide = include_str!("../../../../docs/operations.md");
        let query = guide.split("```promql\n").nth(1).unwrap().lines().next().unwrap();
        query.replace('[', &(self.only("", "") + "["))
    }
}

#[tokio::test]
async fn each_incident_fires_its_alert_and_no_other() {
    let [calm, rolled, stuck, gone, split, flapping, expired, slow, rebalanced, unserved] = [
        Site::new(2).await,
        Site::new(4).await,
        Site::new(1).await,
        Site::new(2).await,
        Site::new(2).await,
        Site::new(2).await,
        Site::new(2).await,
        Site::new(1).await,
        Site::new(3).await,
        Site::new(1).await,
    ];
    let _calm = calm.pair().await;
    let (_after_expiry, longest_wait) = roll_out_without_a_release(&expired).await;

    let sites = [
        (&calm, None),
        (&rolled, None),
        (&stuck, Some("NoLeader")),
        (&gone, Some("NoCandidates")),
        (&split, Some("TwoLeaders")),
        (&flapping, Some("Flapping")),
        (&expired, Some("WaitedForExpiry")),
        (&slow, Some("RenewalsLate")),
        (&rebalanced, None),
        (&unserved, Some("ShardWithoutWorker")),
    ];
    let ports: Vec<_> = sites.iter().flat_map(|(site, _)| site.ports.clone()).collect();
    let prometheus = &Prometheus::start(&ports).await;
    let _pods = tokio::join!(
        roll_out_cleanly(&rolled, prometheus),
        wait_for_a_dead_holder(&stuck, prometheus),
        stop_every_replica(&gone, prometheus),
        force_out_a_live_leader(&split, prometheus),
        pass_the_lease_around(&flapping, prometheus),
        hold_up_renewals(&slow, prometheus),
        add_replicas(&rebalanced, prometheus),
        fail_on_one_shard(&unserved, prometheus),
    );

    let mut expected = BTreeSet::new();
    for (site, alert) in sites.into_iter().filter_map(|(site, alert)| Some((site, alert?))) {
        prometheus.shows(&format!("max_over_time({}[1h])", site.firing(alert))).await;
        expected.insert(format!(r#""{}" "KubeHandover{alert}""#, site.namespace.name()));
    }
    let fired = prometheus.query(r#"max_over_time(ALERTS{alertstate="firing"}[1h])"#).await;
    let fired = fired.iter().map(|(labels, _)| format!("{} {}", labels["namespace"], labels["alertname"]));
    assert_eq!(fired.collect::<BTreeSet<_>>(), expected);

    let leaderless = prometheus.shows(&expired.leaderless_seconds()).await;
    assert!((3.0..=longest_wait).contains(&leaderless), "{leaderless} s of at most {longest_wait} s");
    // Nobody is there to count these.
    prometheus.shows(&(gone.leaderless_seconds() + " > 5")).await;
    for (site, alert) in sites {
        let seconds = prometheus.shows(&site.leaderless_seconds()).await;
        println!("{}: {seconds:.3} s without a working leader", alert.unwrap_or("no alert"));
    }
}

/// It is over before Prometheus starts, so the counters are never seen at 0. Returns how long it took, too.
async fn roll_out_without_a_release(site: &Site) -> (Process, f64) {
    let began = Instant::now();
    let timings = "--lease-duration=3s --renew-deadline=2s --retry-period=500ms";
    let mut old = site.pod_with(0, site.namespace.admin(), timings);
    site.judge.started(1).await;
    old.signal(Signal::KILL);
    let new = site.pod(1);
    site.judge.started(2).await;
    (new, began.elapsed().as_secs_f64())
}

async fn roll_out_cleanly(site: &Site, prometheus: &Prometheus) -> Process {
    let mut leader = site.pod(0);
    for next in 1..site.ports.len() {
        prometheus.shows(&site.works(next - 1)).await;
        let new = site.pod(next);
        new.line("held_by_other").await;
        leader.terminate().await;
        leader = new;
    }
    // Longer than any alert waits.
    prometheus.shows(&(site.works(site.ports.len() - 1) + " > 10")).await;
    leader
}

async fn wait_for_a_dead_holder(site: &Site, prometheus: &Prometheus) -> Process {
    site.namespace.create_lease(LEASE, held_by("dead", 180)).await;
    let standby = site.pod(0);
    prometheus.shows(&site.firing("NoLeader")).await;
    // As the runbook says.
    site.step_down("--force").await;
    prometheus.shows(&format!("absent({})", site.firing("NoLeader"))).await;
    standby
}

async fn stop_every_replica(site: &Site, prometheus: &Prometheus) {
    let [mut leader, mut standby] = site.pair().await;
    prometheus.shows(&(site.only("lease:kube_handover_candidates:count", "") + " == 2")).await;
    standby.terminate().await;
    leader.terminate().await;
}

async fn force_out_a_live_leader(site: &Site, prometheus: &Prometheus) -> Process {
    let proxy = Proxy::start(site.namespace.admin());
    let _cut_off = site.pod_with(0, proxy.access(), "--lease-duration=20m --renew-deadline=10m");
    prometheus.shows(&site.works(0)).await;
    proxy.go_down();
    // The judge would end work that overlaps.
    let port = site.ports[1];
    let flags = format!("run --lease={LEASE} --http=127.0.0.1:{port} {LONG_LEASE} -- sleep 600");
    let second = Process::spawn(&mut handover(site.namespace.admin(), &flags));
    second.line("held_by_other").await;
    site.step_down("--force").await;
    prometheus.shows(&site.firing("TwoLeaders")).await;
    second
}

async fn pass_the_lease_around(site: &Site, prometheus: &Prometheus) -> [Process; 2] {
    let pods = site.pair().await;
    prometheus.shows(&site.works(0)).await;
    for _ in 0..6 {
        site.step_down("").await;
    }
    pods
}

async fn hold_up_renewals(site: &Site, prometheus: &Prometheus) -> (Process, Proxy) {
    let proxy = Proxy::start(site.namespace.admin());
    let leader =
        site.pod_with(0, proxy.access(), "--lease-duration=180s --renew-deadline=20s --retry-period=1s");
    prometheus.shows(&site.works(0)).await;
    proxy.go_down();
    prometheus.shows(&site.firing("RenewalsLate")).await;
    proxy.heal();
    (leader, proxy)
}

async fn add_replicas(site: &Site, prometheus: &Prometheus) -> [Process; 3] {
    let first = site.sharded(0, "exec sleep 600");
    prometheus.shows(&site.works(0)).await;
    let pods = [first, site.sharded(1, "exec sleep 600"), site.sharded(2, "exec sleep 600")];
    // Longer than any alert waits.
    let moved = site.only("kube_handover_shard_working_seconds", r#"identity!~"pod0_.*""#);
    prometheus.shows(&format!("count({moved} > 10) == 4")).await;
    pods
}

async fn fail_on_one_shard(site: &Site, prometheus: &Prometheus) -> Process {
    let pod = site.sharded(0, "[ $KUBE_HANDOVER_SHARD != 4 ] && exec sleep 600");
    let firing = site.firing("ShardWithoutWorker");
    prometheus.shows(&firing).await;
    let shards = prometheus.query(&format!("max_over_time({firing}[1h])")).await;
    assert_eq!(Vec::from_iter(shards.iter().map(|(labels, _)| &labels["shard"])), ["4"]);
    pod
}
