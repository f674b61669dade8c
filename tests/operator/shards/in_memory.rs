//! Shards on a `TestCluster`, whose paused clock makes minutes cheap.

use kube_handover::{Election, Leadership, Term, testing::TestCluster};
use kube_handover_lab::seconds;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

struct Replica {
    leadership: Leadership,
    _task: AbortOnDropHandle<Result<(), kube_handover::Error>>,
}

impl Replica {
    /// Its work fails at once in each term for which `fails` says so.
    fn start(election: Election, fails: fn(&Term) -> bool) -> Self {
        let leadership = election.leadership();
        let work = move |term: Term| async move {
            if fails(&term) {
                return Err(std::io::Error::other("it fails"));
            }
            term.stopping().await;
            Ok(())
        };
        Self {
            leadership,
            _task: AbortOnDropHandle::new(tokio::spawn(election.on_failure(|_| ()).run(work))),
        }
    }

    fn held(&self) -> usize {
        self.leadership.shards().iter().filter(|shard| shard.status().is_leader()).count()
    }
}

#[tokio::test(start_paused = true)]
async fn the_greatest_count_is_shared_and_closed() {
    let cluster = TestCluster::new();
    let start = |count| Replica::start(cluster.election("widgets").shards(count), |_| false);
    let old = [120; 2].map(start);
    sleep(seconds(20)).await;
    assert_eq!(old.each_ref().map(Replica::held), [60; 2]);

    let new = start(7);
    drop(old);
    sleep(seconds(1)).await;
    assert_eq!(new.held(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_shard_that_fails_everywhere_does_not_stop_the_balance() {
    let cluster = TestCluster::new();
    let is_first = |term: &Term| term.shard().is_some_and(|shard| shard.index() == 0);
    let start = || Replica::start(cluster.election("widgets").shards(9), is_first);
    let first = start();
    sleep(seconds(100)).await;
    let second = start();
    sleep(seconds(60)).await;
    assert_eq!([first.held(), second.held()], [4; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_revision_whose_shards_all_fail_gives_the_work_back_to_one_leader() {
    let cluster = TestCluster::new();
    let one = || Replica::start(cluster.election("widgets"), |_| false);
    let leader = one();
    sleep(seconds(5)).await;
    let standby = one();
    sleep(seconds(5)).await;
    let broken = Replica::start(cluster.election("widgets").shards(4), |_| true);
    sleep(seconds(5)).await;
    drop(leader);
    sleep(seconds(2)).await;
    assert_eq!((broken.leadership.stats().gaps().count(), standby.held()), (4, 1));
}
