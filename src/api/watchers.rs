//! Which stream carries each watch: one of its own, or one for all Leases of the namespace.
//!
//! A watch occupies a connection, which costs both ends a handshake and memory. So beyond a few, the watches of a
//! namespace are merged. A watch only ever moves to a stream that has yet to be opened, and hears no more of its last.
//! To the machine that is a watch that was opened again: it cannot be shown a state from before it asked.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::StreamExt;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{LeaseApi, Scope};
use crate::{Reason, machine::WatchEvent, sync::lock};

/// One more merges them all. A merge reads every Lease of the namespace, so it must not come with each newcomer.
const MOST_OWN_STREAMS: usize = 32;
/// Elections that start together are merged once.
const TIME_TO_GATHER: Duration = Duration::from_millis(100);

pub(crate) type Deliver = Arc<dyn Fn(WatchEvent) + Send + Sync>;

/// A Lease's name, and a number to tell several watches of it apart.
type Key = (String, u64);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Own,
    NextShared,
    Shared,
}

struct Member {
    /// Dropping it ends the watch.
    source: watch::Sender<Source>,
    deliver: Deliver,
}

impl Member {
    fn is_on(&self, source: Source) -> bool {
        *self.source.borrow() == source
    }
}

/// The watches of one namespace on one link. All of them run on the link's one thread.
#[derive(Default)]
pub(super) struct Watchers {
    members: BTreeMap<Key, Member>,
    joined: u64,
    next_shared: Option<AbortOnDropHandle<()>>,
    shared: Option<AbortOnDropHandle<()>>,
    /// The server allows only watches by name, as under a Role with `resourceNames`.
    only_by_name: bool,
}

impl LeaseApi {
    /// Delivers `Opened`, the current state if there is one, each change, and at last `Ended` or `Failed`.
    /// `Opened` and the current state can come again.
    pub async fn watch(&self, deliver: Deliver, held_back: impl Fn() + Sync) {
        let (key, mut source) = lock(&self.watchers).join(self, deliver.clone());
        let _membership = Membership { watchers: &self.watchers, key };
        loop {
            let is_own = *source.borrow_and_update() == Source::Own;
            let own_stream = self.events(Scope::Lease, &held_back).for_each(async |event| {
                // Then it was not the names that the refusal of a shared stream was about.
                lock(&self.watchers).only_by_name &= !is_refusal(&event);
                deliver(event);
            });
            tokio::select! {
                biased;
                changed = source.changed() => if changed.is_err() { return },
                () = own_stream, if is_own => return,
            }
        }
    }

    async fn share(self) {
        tokio::time::sleep(TIME_TO_GATHER).await;
        lock(&self.watchers).merge();
        let mut events = pin!(self.events(Scope::Namespace, || ()));
        while let Some(event) = events.next().await {
            lock(&self.watchers).pass_on(&event);
        }
    }
}

impl Watchers {
    fn join(&mut self, api: &LeaseApi, deliver: Deliver) -> (Key, watch::Receiver<Source>) {
        if self.next_shared.is_none()
            && !self.only_by_name
            && self.on(Source::Own).count() >= MOST_OWN_STREAMS
        {
            self.next_shared = Some(AbortOnDropHandle::new(tokio::spawn(api.clone().share())));
        }
        let (source, receiver) =
            watch::channel(if self.next_shared.is_some() { Source::NextShared } else { Source::Own });
        self.joined += 1;
        let key = (api.lease.name().to_owned(), self.joined);
        self.members.insert(key.clone(), Member { source, deliver });
        (key, receiver)
    }

    fn leave(&mut self, key: &Key) {
        self.members.remove(key);
        if self.members.is_empty() {
            self.next_shared = None;
        }
        if self.shared.is_some() && self.on(Source::Shared).next().is_none() {
            self.shared = None;
        }
    }

    fn on(&self, source: Source) -> impl Iterator<Item = &Member> {
        self.members.values().filter(move |member| member.is_on(source))
    }

    fn merge(&mut self) {
        self.shared = self.next_shared.take();
        self.move_all_to(Source::Shared);
    }

    fn move_all_to(&self, source: Source) {
        for member in self.members.values().filter(|member| !member.is_on(source)) {
            member.source.send_replace(source);
        }
    }

    fn pass_on(&mut self, event: &WatchEvent) {
        let tell = |member: &Member| (member.deliver)(event.clone());
        match event {
            WatchEvent::Opened => self.on(Source::Shared).for_each(tell),
            WatchEvent::Changed(record) | WatchEvent::Deleted(record) => {
                let name = record.name().unwrap_or_default();
                let named = self.members.range((name.to_owned(), 0)..=(name.to_owned(), u64::MAX));
                named.map(|(_, member)| member).filter(|member| member.is_on(Source::Shared)).for_each(tell);
            }
            _ if is_refusal(event) => {
                (self.only_by_name, self.next_shared) = (true, None);
                self.move_all_to(Source::Own);
            }
            WatchEvent::Ended | WatchEvent::Failed(_) => {
                self.on(Source::Shared).for_each(tell);
                self.members.retain(|_, member| !member.is_on(Source::Shared));
            }
        }
    }
}

fn is_refusal(event: &WatchEvent) -> bool {
    matches!(event, WatchEvent::Failed(failure) if matches!(failure.reason, Reason::Forbidden | Reason::Rejected))
}

struct Membership<'a> {
    watchers: &'a Mutex<Watchers>,
    key: Key,
}

impl Drop for Membership<'_> {
    fn drop(&mut self) {
        lock(self.watchers).leave(&self.key);
    }
}
