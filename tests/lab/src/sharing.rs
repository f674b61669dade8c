//! Sharing a Lease with other electors, as in a rolling update to or from them. All run at the default settings.

use std::time::{Duration, Instant, SystemTime};

use kube::ResourceExt;

use crate::{
    Judge, Namespace, Process, Signal, Work, command,
    commands::executable,
    neighbour::{LEASE, LEASE_DURATION, Neighbour},
    throughout,
};

/// Long enough that a standby which missed the renewals would take over, also if it polls.
const BESIDE: Duration = Duration::from_secs(21);
/// A standby that waited for the Lease to expire would take longer than this.
const SOONER_THAN_EXPIRY: Duration = Duration::from_secs(12);
const DRAIN: Duration = Duration::from_secs(7);

struct SharedLease {
    namespace: Namespace,
    judge: Judge,
    neighbour: Neighbour,
}

impl SharedLease {
    async fn new(neighbour: Neighbour) -> Self {
        Self { namespace: Namespace::new().await, judge: Judge::new(), neighbour }
    }

    fn start_ours(&self, name: &str, work: Work) -> Process {
        let mut run = command(executable());
        run.env("KUBECONFIG", self.namespace.admin().kubeconfig());
        run.args(["run", "--lease", LEASE, "--identity", name, "--"]).args(self.judge.work(name, work));
        Process::spawn(&mut run)
    }

    async fn ours(&self, name: &str, work: Work) -> Process {
        let process = self.start_ours(name, work);
        process.line("held_by_other").await;
        process
    }

    async fn theirs(&self, name: &str) -> Process {
        self.neighbour.start(&self.namespace, name).await
    }

    /// What changes whenever a term does.
    async fn term(&self) -> (Option<String>, Option<i32>) {
        let spec = self.namespace.lease(LEASE).await.and_then(|lease| lease.spec).expect("a Lease");
        (spec.holder_identity, spec.lease_transitions)
    }

    async fn renewed_at(&self) -> SystemTime {
        let spec = self.namespace.lease(LEASE).await.and_then(|lease| lease.spec).expect("a Lease");
        spec.renew_time.expect("a renewal").0.into()
    }
}

pub async fn we_stand_by_and_follow_their_release(neighbour: Neighbour) {
    let shared = SharedLease::new(neighbour).await;
    let SharedLease { namespace, judge, neighbour } = &shared;

    let mut first = shared.theirs("first").await;
    neighbour.leads(&first).await;
    let their_term = shared.term().await;
    let _second = shared.ours("second", Work::Prompt).await;
    throughout(BESIDE, "their term goes on, and we write nothing", async || {
        let lease = namespace.lease(LEASE).await.expect("a Lease");
        shared.term().await == their_term && lease.annotations().is_empty() && judge.starts().is_empty()
    })
    .await;
    assert!(neighbour.is_undisturbed(&mut first));

    let signalled = SystemTime::now();
    first.terminate().await;
    let gap = judge.started(1).await.at.duration_since(signalled).expect("we start after their signal");
    assert!(gap < SOONER_THAN_EXPIRY, "we took {gap:?} to follow their release");
}

pub async fn they_stand_by_and_follow_our_release(neighbour: Neighbour) {
    let shared = SharedLease::new(neighbour).await;
    let SharedLease { judge, neighbour, .. } = &shared;

    let mut first = shared.start_ours("first", Work::Drains(DRAIN));
    judge.started(1).await;
    let our_term = shared.term().await;
    let mut second = shared.theirs("second").await;
    throughout(BESIDE, "our term goes on, and they stand by", async || {
        shared.term().await == our_term && judge.stop_requests().is_empty() && !neighbour.has_led(&second)
    })
    .await;

    // The drain outlasts their polls, so they see the Lease at least once during it.
    let signalled = Instant::now();
    assert_eq!(first.terminate().await.code(), Some(143));
    let waited = neighbour.leads(&second).await.duration_since(signalled);
    assert!(waited > DRAIN, "they began after {waited:?}, while our work was draining");
    assert!(waited < DRAIN + SOONER_THAN_EXPIRY, "they took {waited:?} to follow our release");

    // They keep our annotations, which must not make their release look like a cleared holder.
    let _third = shared.ours("third", Work::Prompt).await;
    assert!(neighbour.is_undisturbed(&mut second));
    let signalled = SystemTime::now();
    second.terminate().await;
    let gap = judge.started(2).await.at.duration_since(signalled).expect("we start after their signal");
    assert!(gap < SOONER_THAN_EXPIRY, "we took {gap:?} to follow their release");
    judge.assert_safe();
}

pub async fn each_waits_out_the_others_crash(neighbour: Neighbour) {
    let shared = SharedLease::new(neighbour).await;
    let SharedLease { judge, neighbour, .. } = &shared;

    let mut first = shared.theirs("first").await;
    neighbour.leads(&first).await;
    let mut second = shared.ours("second", Work::Prompt).await;
    first.signal(Signal::KILL);
    first.exited().await;
    let expiry = shared.renewed_at().await + LEASE_DURATION;
    assert!(judge.started(1).await.at >= expiry, "we took their Lease before it expired");

    let third = shared.theirs("third").await;
    second.signal(Signal::KILL);
    second.exited().await;
    // client-go tells renewals apart only by their second.
    let expiry = shared.renewed_at().await + LEASE_DURATION - Duration::from_secs(1);
    let led = neighbour.leads(&third).await.elapsed();
    assert!(SystemTime::now() - led >= expiry, "they took our Lease before it expired");
}
