//! A hundred candidates for one Lease.

use std::env;

use futures::future::try_join_all;
use kube_handover::{Election, Reason};
use kube_handover_lab::{
    Judge, Process, Proxy, Requests, eventually,
    scene::{DEFAULT, LEASE, Scene, work},
    seconds, this_test,
};

const CROWD: usize = 100;
const JUDGE: &str = "TEST_JUDGE";

/// The standbys share a process of their own, since they would slow every other election in this one.
async fn be_the_crowd(judge: Judge) {
    let config = kube::Config::from_kubeconfig(&Default::default()).await.unwrap();
    let elections = Vec::from_iter((0..CROWD).map(|number| {
        let mut config = config.clone();
        // Equal configurations would share their connections, which separate pods do not.
        config.headers.push((http::header::USER_AGENT, number.into()));
        Election::new(config, LEASE).identity(format!("pod-{number}"))
    }));
    let standbys: Vec<_> = elections.iter().map(Election::leadership).collect();
    let announce = async {
        for standby in &mut standbys.clone() {
            while standby.status().reason() != Reason::HeldByOther && standby.changed().await.is_some() {}
        }
        println!("all stand by");
    };
    let running = elections.into_iter().map(|election| election.run(|term| work(judge.clone(), term)));
    tokio::join!(try_join_all(running), announce).0.unwrap();
}

#[tokio::test]
async fn starting_together_they_write_a_bounded_number_of_times_and_cost_the_leader_no_term() {
    if let Some(judge) = env::var_os(JUDGE) {
        return be_the_crowd(Judge::join(judge)).await;
    }
    let scene = Scene::alone(DEFAULT).await;
    let mut a = scene.candidate("a").lead().await;
    let proxy = Proxy::start_plain(scene.namespace.admin());
    let mut crowd = this_test();
    let crowd = Process::spawn(crowd.envs(proxy.access().environment()).env(JUDGE, scene.judge.directory()));
    crowd.line("all stand by").await;
    eventually("the standbys have stopped writing", async || {
        proxy.log(Requests::writes()).last().filter(|last| last.at.elapsed() > seconds(5)).map(drop)
    })
    .await;

    let writes = proxy.log(Requests::writes()).len();
    println!("{CROWD} standbys wrote {writes} times");
    assert!(writes <= 4 * CROWD, "{writes} writes");
    assert!(a.leadership.status().is_leader());
    assert_eq!(scene.workers(), ["a"]);

    let lease = scene.namespace.lease(LEASE).await.unwrap();
    let next = &lease.metadata.annotations.unwrap()["kube-handover/next"];
    assert!(next.contains("\"pod-"), "{next}");
    a.stop().await.unwrap();
    scene.judge.started(2).await;
    scene.judge.assert_safe();
}
