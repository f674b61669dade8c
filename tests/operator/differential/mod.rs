//! One operator and one stream of changes end in the same objects, under plain kube and under an election.

mod operator;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};
use kube_handover_lab::{
    Fault, Namespace, Process, Proxy, Requests, Signal, eventually, scene::LEASE, seconds,
};

use crate::{
    copy,
    maps::{maps, put},
    triggers::force_relist,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Plain,
    OneContext,
    PerTerm,
}

#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    StepDown,
    Rollout,
    Crash,
    Relist,
}

const TROUBLES: [Trouble; 10] = {
    use Trouble::*;
    [StepDown, StepDown, Rollout, Relist, Crash, StepDown, Relist, StepDown, Crash, Rollout]
};
const OBJECTS: usize = 8;

struct Pod {
    name: String,
    process: Process,
    watched: Proxy,
}

struct Site {
    form: Form,
    namespace: Namespace,
    pods: Vec<Pod>,
    started: usize,
}

impl Site {
    /// Replaces the pods that have ended, and waits until each is ready.
    async fn fill(&mut self) {
        self.pods.retain_mut(|pod| pod.process.is_running());
        while self.pods.len() < if self.form == Form::Plain { 1 } else { 2 } {
            self.started += 1;
            let (name, watched) =
                (format!("pod{}", self.started), Proxy::start_plain(self.namespace.admin()));
            if self.form != Form::Plain {
                watched.delay_events(seconds(1) / 2);
                watched.inject(Requests::reads().path("continue="), Fault::Delay(seconds(1) / 10));
            }
            let arguments = [&format!("{:?}", self.form), watched.access().kubeconfig().to_str().unwrap()]
                .map(String::from);
            let process = copy::start(
                &name,
                self.namespace.admin(),
                self.namespace.directory(),
                &arguments.each_ref().map(|it| &**it),
            );
            watched.succeeded(Requests::watches()).await;
            self.pods.push(Pod { name, process, watched });
        }
    }

    /// Plain kube gets a restart in place of each change of leader.
    async fn suffer(&mut self, trouble: Trouble) {
        let holder = self.namespace.holder(LEASE).await.unwrap_or_default();
        let leader = self.pods.iter().position(|pod| holder.starts_with(&format!("{}_", pod.name)));
        let leader = &mut self.pods[leader.unwrap_or(0)].process;
        match (self.form, trouble) {
            (Form::Plain, Trouble::Relist) => return,
            (_, Trouble::Relist) => {
                for pod in &self.pods {
                    force_relist(&pod.watched).heal();
                    pod.watched.close_connections();
                }
                return;
            }
            (Form::PerTerm, Trouble::StepDown) => return leader.signal(Signal::USR1),
            (Form::OneContext, Trouble::StepDown) => leader.signal(Signal::USR1),
            (Form::Plain, _) | (_, Trouble::Crash) => leader.signal(Signal::KILL),
            (_, Trouble::Rollout) => leader.signal(Signal::TERM),
        }
        let ends_well = self.form != Form::Plain && trouble == Trouble::Rollout;
        assert_eq!(leader.exited().await.success(), ends_well);
    }

    /// In each round some objects are created, changed or deleted. `None` is one that does not exist.
    async fn change(&self, round: usize, wanted: &mut BTreeMap<String, Option<String>>) {
        for index in (0..OBJECTS).filter(|index| !(index + round).is_multiple_of(3)) {
            let (name, client) = (format!("m{index}"), self.namespace.client());
            let exists = wanted.get(&name).is_some_and(Option::is_some);
            let value = (!exists || !(index + 2 * round).is_multiple_of(7)).then(|| round.to_string());
            match &value {
                Some(value) => drop(put(client, &name, value).await.unwrap()),
                None => drop(maps(client).delete(&name, &Default::default()).await.unwrap()),
            }
            wanted.insert(name, value);
        }
    }

    async fn settles(&self, wanted: &BTreeMap<String, Option<String>>) {
        let api = maps(self.namespace.client());
        let wanted = Vec::from_iter(
            wanted.iter().filter_map(|(name, value)| Some((name.clone(), Some(value.clone()?)))),
        );
        let done = async || {
            let maps = api.list(&Default::default()).await.unwrap();
            maps.iter()
                .map(|map| (map.name_any(), map.annotations().get(operator::DONE).cloned()))
                .eq(wanted.clone())
                .then_some(())
        };
        eventually("every change is reconciled", done).await;
    }
}

/// The children at the end, without the generated parts of their names.
async fn outcome(form: Form) -> Vec<(String, String)> {
    let mut site = Site { form, namespace: Namespace::new().await, pods: Vec::new(), started: 0 };
    let mut wanted = BTreeMap::new();
    for (round, trouble) in TROUBLES.into_iter().enumerate() {
        site.change(round, &mut wanted).await;
        site.fill().await;
        site.settles(&wanted).await;
        site.suffer(trouble).await;
    }
    site.change(TROUBLES.len() + 1, &mut wanted).await;
    site.fill().await;
    site.settles(&wanted).await;
    // A task that has outlived its term gets its turn.
    tokio::time::sleep(seconds(2)).await;
    let secrets =
        Api::<Secret>::default_namespaced(site.namespace.client()).list(&Default::default()).await.unwrap();
    let describe = |it: &Secret| {
        (it.metadata.generate_name.clone().unwrap_or(it.name_any()), it.annotations()["note"].clone())
    };
    secrets.iter().map(describe).collect()
}

/// Each child that the two have in different numbers, with those numbers.
fn differences(plain: &[(String, String)], ours: &[(String, String)]) -> Vec<String> {
    let counts = |child| [plain, ours].map(|children| children.iter().filter(|it| *it == child).count());
    let differing = plain.iter().chain(ours).filter(|child| counts(*child)[0] != counts(*child)[1]);
    differing.map(|child| format!("{child:?}: {:?}", counts(child))).collect()
}

#[tokio::test]
async fn handovers_crashes_late_watches_and_relists_end_in_the_same_objects_as_restarts_of_plain_kube() {
    copy::becomes(operator::run);
    let (plain, one_context, per_term) =
        tokio::join!(outcome(Form::Plain), outcome(Form::OneContext), outcome(Form::PerTerm));
    for kind in ["child", "history", "lamp", "ticket"] {
        assert!(plain.iter().any(|(name, _)| name.contains(kind)), "{plain:?}");
    }
    assert_eq!(
        [one_context, per_term].map(|ours| differences(&plain, &ours)),
        [const { Vec::<String>::new() }; 2]
    );
}
