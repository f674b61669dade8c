//! A Lease whose owner is deleted, with the real garbage collector.

use std::time::Instant;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Resource, api::ObjectMeta};
use kube_handover::Election;
use kube_handover_lab::{
    Binary, Cluster, Process, Proxy, Requests, binary, command, eventually, in_time,
    scene::{LEASE, LONG, timed},
    seconds, throughout,
};
use tokio_util::sync::CancellationToken;

#[tokio::test]
async fn the_lease_stays_until_the_work_has_stopped_and_goes_afterwards_unless_its_owner_is_back() {
    let cluster = Cluster::start().await;
    let namespace = cluster.namespace().await;
    let mut manager = command(binary(Binary::ControllerManager));
    manager.arg("--kubeconfig").arg(cluster.admin().kubeconfig());
    let _collector = Process::spawn(manager.args([
        "--secure-port=0",
        "--leader-elect=false",
        "--controllers=garbagecollector",
    ]));
    let maps = Api::<ConfigMap>::default_namespaced(namespace.client());
    let install = async || {
        let metadata = ObjectMeta { name: Some("release".into()), ..Default::default() };
        let owner =
            maps.create(&Default::default(), &ConfigMap { metadata, ..Default::default() }).await.unwrap();
        let metadata =
            ObjectMeta { owner_references: Some(Vec::from_iter(owner.owner_ref(&()))), ..Default::default() };
        let (proxy, shutdown) = (Proxy::start_plain(namespace.admin()), CancellationToken::new());
        let election = timed(Election::new(proxy.access().config(), LEASE), LONG).drain_timeout(seconds(600));
        let election = election.lease_metadata(metadata).shutdown_on(shutdown.clone().cancelled_owned());
        let leadership = election.leadership();
        tokio::spawn(election.serve());
        (proxy, shutdown, leadership)
    };
    let uninstall = async |shutdown: &CancellationToken, proxy: &Proxy| {
        let creates =
            Requests::method("POST").path("/leases").since(Instant::now()).filter(|it| it.was_applied());
        shutdown.cancel();
        maps.delete("release", &Default::default()).await.unwrap();
        let created = || proxy.log(creates.clone()).len();
        eventually("it is written back", async || (created() == 1).then_some(())).await;
        throughout(seconds(2), "it is written back once", async || created() == 1).await;
    };

    let (proxy, shutdown, old) = install().await;
    let work = in_time("a term", old.term()).await.unwrap();
    uninstall(&shutdown, &proxy).await;
    let (proxy, shutdown, new) = install().await;
    throughout(seconds(1), "the newcomer waits", async || new.try_term().is_none()).await;
    drop(work);
    let work = in_time("the newcomer leads", new.term()).await.unwrap();
    let uid = maps.get("release").await.unwrap().metadata.uid.unwrap();
    assert_eq!(namespace.lease(LEASE).await.unwrap().metadata.owner_references.unwrap()[0].uid, uid);

    uninstall(&shutdown, &proxy).await;
    drop(work);
    eventually("the Lease is collected", async || namespace.lease(LEASE).await.is_none().then_some(())).await;
}
