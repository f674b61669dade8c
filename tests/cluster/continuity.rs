//! The figures behind the alerts, on tokio's paused clock, where times are exact.

use std::time::Duration;

use kube_handover::{
    Election, Hook, Leadership,
    internals::{report_healthy, reports_health},
    testing::TestCluster,
};
use kube_handover_lab::{scene::LEASE, seconds};
use tokio::time::sleep;

fn stand(election: Election) -> Leadership {
    let leadership = election.leadership();
    tokio::spawn(election.serve());
    leadership
}

/// A leader and a standby, a minute later.
async fn pair(cluster: &TestCluster, standby: Election) -> (Leadership, Leadership) {
    let leader = stand(cluster.election(LEASE));
    sleep(seconds(1)).await;
    let standby = stand(standby);
    sleep(seconds(60)).await;
    (leader, standby)
}

#[tokio::test(start_paused = true)]
async fn a_clean_handover_counts_only_the_hooks_before_the_work() {
    let cluster = TestCluster::new();
    let warm_up = Duration::from_millis(3300);
    let hook = Hook::before_work("warm up", seconds(10), move |_| async move {
        sleep(warm_up).await;
        Ok(())
    });
    let (old, new) = pair(&cluster, cluster.election(LEASE).hook(hook)).await;
    assert_eq!((old.stats().working_for(), new.stats().working_for()), (Some(seconds(61)), None));

    old.step_down();
    sleep(seconds(3)).await;
    assert_eq!((new.status().is_leader(), new.stats().working_for()), (true, None));
    sleep(seconds(60)).await;
    let (old, new) = (old.stats(), new.stats());
    assert_eq!((old.leaderless(), new.leaderless()), (Duration::ZERO, warm_up));
    assert_eq!((old.working_for(), new.working_for()), (None, Some(seconds(63) - warm_up)));
    for stats in [old, new] {
        assert_eq!((stats.expiries(), stats.late_renewals(), stats.lease_transitions()), (0, 0, Some(1)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_term_that_is_starting_does_not_work_whether_or_not_its_start_ends() {
    let cluster = TestCluster::new();
    let (quick, slow) = pair(&cluster, reports_health(cluster.election(LEASE), true)).await;
    quick.step_down();
    sleep(seconds(10)).await;
    assert_eq!((slow.status().is_leader(), slow.stats().working_for()), (true, None));
    slow.step_down();
    sleep(seconds(30)).await;
    assert_eq!((quick.stats().leaderless(), slow.stats().leaderless()), (seconds(10), Duration::ZERO));

    quick.step_down();
    sleep(seconds(7)).await;
    report_healthy(&slow.try_term().unwrap());
    sleep(seconds(30)).await;
    assert_eq!((slow.stats().leaderless(), slow.stats().working_for()), (seconds(7), Some(seconds(30))));
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_expiry_is_counted_once_among_all_candidates() {
    let cluster = TestCluster::new();
    let (a, b) = pair(&cluster, cluster.election(LEASE)).await;
    assert!(cluster.seize(LEASE));
    let duration = seconds(15);
    sleep(duration * 2).await;
    let (a, b) = (a.stats(), b.stats());
    assert_eq!(a.expiries() + b.expiries(), 1);
    let leaderless = a.leaderless() + b.leaderless();
    assert!((duration..duration + seconds(1)).contains(&leaderless), "{leaderless:?} of {duration:?}");
}

#[tokio::test(start_paused = true)]
async fn a_renewal_is_late_once_half_of_its_time_is_gone() {
    let cluster = TestCluster::new();
    let election = cluster.election(LEASE).lease_duration(seconds(180)).renew_deadline(seconds(120));
    let leader = stand(election);
    for (outage, late) in [(55, 0), (65, 1), (100, 2)] {
        sleep(seconds(30)).await;
        cluster.set_outage(true);
        sleep(seconds(outage)).await;
        assert_eq!(leader.stats().late_renewals(), late, "after {outage} s");
        cluster.set_outage(false);
    }
    sleep(seconds(30)).await;
    let stats = leader.stats();
    assert_eq!((stats.late_renewals(), stats.gaps().count(), stats.leaderless()), (2, 1, Duration::ZERO));
}
