//! The judge of each Widget. Leases and Widgets draw their versions from one sequence, so their order needs no clock.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader},
    process::Stdio,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use kube_handover_proto::{Layout, default_key};
use serde_json::Value;

use crate::app::kubectl_in;

pub const LEASE: &str = "widget-operator";
/// The Widgets to judge have this label. An operator may have one of its own, as the sentinel of a barrier.
pub const LABEL: &str = "judged";

/// An object, as one write left it.
struct Write<T> {
    version: u64,
    name: String,
    seen: Instant,
    state: T,
}

struct Widget {
    generation: u64,
    reconciled: u64,
    worker: String,
}

type Writes<T> = Arc<Mutex<Vec<Write<T>>>>;

/// Every write of a Lease or a Widget in one namespace.
pub struct History {
    namespace: String,
    holders: Writes<String>,
    widgets: Writes<Widget>,
}

impl History {
    pub fn follow(namespace: &str) -> Self {
        let holders = watch(namespace, "coordination.k8s.io", "leases", "", |lease| {
            text(&lease["spec"]["holderIdentity"])
        });
        let widgets = watch(namespace, "example.com", "widgets", LABEL, |widget| Widget {
            generation: widget["metadata"]["generation"].as_u64().unwrap(),
            reconciled: widget["status"]["observedGeneration"].as_u64().unwrap_or(0),
            worker: text(&widget["status"]["changedBy"]),
        });
        Self { namespace: namespace.to_owned(), holders, widgets }
    }

    /// The latest version up to which both watches are complete.
    pub fn now(&self) -> u64 {
        latest(&self.holders).min(latest(&self.widgets))
    }

    /// The holder of each shard at that version, or the one leader. Empty for a Lease that is free.
    pub fn holders(&self, version: u64) -> Vec<String> {
        match self.layout(version) {
            Some(layout) => layout.shards().map(|shard| self.holder(&shard.lease(LEASE), version)).collect(),
            None => vec![self.holder(LEASE, version)],
        }
    }

    /// The one replica that may work on this Widget at that version.
    pub fn owner(&self, widget: &str, version: u64) -> String {
        let key = default_key(Some(&self.namespace), widget);
        let shard = self.layout(version).map(|layout| layout.shard_of(&key).lease(LEASE));
        self.holder(shard.as_deref().unwrap_or(LEASE), version)
    }

    /// How often the Leases that are in use at `until` got a new holder after `since`, by shard.
    pub fn moves(&self, since: u64, until: u64) -> Vec<usize> {
        let leases = match self.layout(until) {
            Some(layout) => layout.shards().map(|shard| shard.lease(LEASE)).collect(),
            None => vec![LEASE.to_owned()],
        };
        let count = |lease: String| {
            let mut holders = vec![self.holder(&lease, since)];
            let writes = self.holders.lock().unwrap();
            let later =
                writes.iter().filter(|it| it.name == lease && (since + 1..=until).contains(&it.version));
            holders.extend(later.map(|write| write.state.clone()));
            holders.dedup();
            holders[1..].iter().filter(|holder| !holder.is_empty()).count()
        };
        leases.into_iter().map(count).collect()
    }

    /// How long each change between these versions waited for its reconcile, or `None` while one still does.
    pub fn waits(&self, since: u64, until: u64) -> Option<Vec<Duration>> {
        let (writes, mut generations, mut waits) =
            (self.widgets.lock().unwrap(), BTreeMap::new(), Vec::new());
        for (index, Write { version, name, seen, state }) in writes.iter().enumerate() {
            let is_change = generations.insert(name, state.generation) != Some(state.generation);
            if is_change && (since + 1..=until).contains(version) {
                let answers =
                    |it: &&Write<Widget>| it.name == *name && it.state.reconciled >= state.generation;
                waits.push(writes[index..].iter().find(answers)?.seen - *seen);
            }
        }
        Some(waits)
    }

    /// Checks that each status so far came from the Widget's owner at that moment, and gives each Widget's last worker.
    pub fn workers(&self) -> BTreeMap<String, String> {
        let (now, mut last) = (self.now(), BTreeMap::new());
        for Write { version, name, state, .. } in self.widgets.lock().unwrap().iter() {
            let status = (state.reconciled, state.worker.clone());
            if *version > now || state.reconciled == 0 {
                continue;
            }
            if last.insert(name.clone(), status.clone()) != Some(status) {
                assert_eq!(state.worker, self.owner(name, *version), "who wrote {name} at version {version}");
            }
        }
        last.into_iter().map(|(name, (_, worker))| (name, worker)).collect()
    }

    fn layout(&self, version: u64) -> Option<Layout> {
        let count = self.holder(LEASE, version).strip_suffix("-shards")?.parse().unwrap();
        Some(Layout { count, key: None })
    }

    fn holder(&self, lease: &str, version: u64) -> String {
        let writes = self.holders.lock().unwrap();
        let earlier = &writes[..writes.partition_point(|write| write.version <= version)];
        earlier.iter().rfind(|write| write.name == lease).map(|write| write.state.clone()).unwrap_or_default()
    }
}

fn latest<T>(writes: &Writes<T>) -> u64 {
    writes.lock().unwrap().last().map_or(0, |write| write.version)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn watch<T: Send + 'static>(
    namespace: &str,
    group: &str,
    plural: &str,
    label: &str,
    read: fn(&Value) -> T,
) -> Writes<T> {
    // Without a version, the server would first have to prove its cache fresh, which can time out.
    let path = format!(
        "/apis/{group}/v1/namespaces/{namespace}/{plural}?watch=1&resourceVersion=0&labelSelector={label}"
    );
    // It ends with the node.
    #[expect(clippy::zombie_processes)]
    let kubectl = kubectl_in(namespace).args(["get", "--raw", &path]).stdout(Stdio::piped()).spawn().unwrap();
    let writes = Writes::default();
    let noted = writes.clone();
    thread::spawn(move || {
        for line in BufReader::new(kubectl.stdout.unwrap()).lines() {
            let object = serde_json::from_str::<Value>(&line.unwrap()).unwrap()["object"].take();
            assert_ne!(object["kind"], "Status", "the watch has failed: {object}");
            let version = text(&object["metadata"]["resourceVersion"]).parse().unwrap();
            let (name, state) = (text(&object["metadata"]["name"]), read(&object));
            noted.lock().unwrap().push(Write { version, name, seen: Instant::now(), state });
        }
    });
    writes
}
