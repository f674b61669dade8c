//! Warm controllers under shards.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Resource, ResourceExt,
    api::ObjectMeta,
    runtime::{Controller, controller::Action},
};
use kube_handover::{Term, Warm};
use kube_handover_lab::{
    eventually,
    scene::{LONG, Scene},
};
use tokio_util::sync::CancellationToken;

use super::{each_holds, held, is_listed, sharded};
use crate::{
    maps::{Replica, maps, nothing, put},
    warm::fill,
};

const OBJECTS: usize = 24;

fn shard_of(scene: &Scene, replica: &Replica, name: &str) -> Option<kube_handover::Term> {
    replica.candidate.leadership.shard_of(Some(scene.namespace.name()), name).try_term()
}

async fn reconciles(replica: &Replica, state: &str) {
    let has_begun = async || replica.begun().contains(&state.to_owned()).then_some(());
    eventually(&format!("{state} is reconciled"), has_begun).await;
}

#[tokio::test]
async fn a_change_of_an_object_or_of_what_it_owns_is_reconciled_by_the_holder_of_its_shard_alone() {
    let scene = Scene::new(LONG).await;
    fill(&scene, OBJECTS).await;
    let replicas = ["a", "b"].map(|name| {
        let plan = sharded(&scene, name, 4);
        let secrets = Api::<Secret>::default_namespaced(plan.proxy.access().client());
        Replica::with(plan, |controller| Warm::new(controller.owns(secrets, Default::default()), 2), nothing)
    });
    each_holds(2, &replicas.each_ref().map(|replica| &replica.candidate)).await;
    for name in (0..OBJECTS).map(|number| format!("m{number}")) {
        let (map, state) =
            (put(scene.namespace.client(), &name, "new").await.unwrap(), format!("{name}=new"));
        let holder = replicas.iter().position(|it| shard_of(&scene, it, &name).is_some()).unwrap();
        reconciles(&replicas[holder], &state).await;

        // Its own name would put it into another shard, more often than not.
        let count = |replica: &Replica| replica.begun().iter().filter(|begun| **begun == state).count();
        let (before, owner_references) = (count(&replicas[holder]), Some(vec![map.owner_ref(&()).unwrap()]));
        let metadata =
            ObjectMeta { name: Some(format!("of-{name}")), owner_references, ..Default::default() };
        let secrets = Api::<Secret>::default_namespaced(scene.namespace.client());
        secrets.create(&Default::default(), &Secret { metadata, ..Default::default() }).await.unwrap();
        eventually("its owner is reconciled", async || (count(&replicas[holder]) > before).then_some(()))
            .await;
        assert_eq!(count(&replicas[1 - holder]), 0);
    }
}

#[tokio::test]
async fn a_slow_reconcile_holds_back_only_its_own_shard() {
    let (scene, gate) = (Scene::new(LONG).await, CancellationToken::new());
    fill(&scene, OBJECTS).await;
    let opened = gate.clone();
    let mut old = Replica::start(sharded(&scene, "old", 4), 8, move |name, _| {
        let opened = opened.clone();
        async move {
            if name == "m0" {
                opened.cancelled().await;
            }
            Ok(())
        }
    });
    old.begins(OBJECTS).await;
    let slow = usize::from(shard_of(&scene, &old, "m0").unwrap().shard().unwrap().index());
    let new = Replica::start(sharded(&scene, "new", 4).with(|it| it.revision("2")), 8, nothing);
    is_listed(&scene, "new").await;

    old.candidate.shutdown.cancel();
    each_holds(3, &[&new.candidate]).await;
    assert_eq!(held(&old.candidate), [slow]);
    assert!(!new.begun().iter().any(|begun| begun.starts_with("m0=")));
    gate.cancel();
    old.candidate.returned().await.unwrap();
    new.begins(OBJECTS).await;
    assert_eq!(BTreeSet::from_iter(new.begun()).len(), OBJECTS);
}

#[tokio::test]
async fn each_controller_shares_its_workers_among_the_shards_and_has_a_context_for_each() {
    let scene = Scene::new(LONG).await;
    fill(&scene, OBJECTS).await;
    let plan = scene.candidate("a");
    let controllers = [1, 3].map(|workers| {
        let (busy, seen) = (Arc::new(AtomicUsize::new(0)), Arc::<Mutex<Vec<usize>>>::default());
        let noted = seen.clone();
        let reconcile = move |map: Arc<k8s_openapi::api::core::v1::ConfigMap>, term: Arc<Term>| {
            assert!(term.covers(map.namespace().as_deref(), &map.name_any()));
            assert_eq!(term.token(), Term::current().unwrap().token());
            let (busy, noted) = (busy.clone(), noted.clone());
            async move {
                let beside = busy.fetch_add(1, SeqCst);
                tokio::time::sleep(Duration::from_millis(20)).await;
                busy.fetch_sub(1, SeqCst);
                noted.lock().unwrap().push(beside + 1);
                Ok::<_, kube::Error>(Action::await_change())
            }
        };
        let controller = Controller::new(maps(plan.proxy.access().client()), Default::default());
        let warm = Warm::new(controller, workers).reconcile_while_draining(false);
        let retry = |_, _: &_, _| Action::await_change();
        tokio::spawn(
            warm.stream_per_term(plan.election.leadership(), reconcile, retry, Arc::new)
                .for_each(async |_| ()),
        );
        (usize::from(workers), seen)
    });
    // The streams are polled already.
    tokio::task::yield_now().await;
    let mut a = plan.with(|election| election.shards(6)).spawn(kube_handover::Election::serve);
    for (workers, seen) in controllers {
        let all = async || Some(seen.lock().unwrap().clone()).filter(|seen| seen.len() >= OBJECTS);
        let seen = eventually("every object is reconciled", all).await;
        assert!(seen.iter().all(|at_once| *at_once <= workers), "{seen:?}");
    }
    a.stop().await.unwrap();
}
