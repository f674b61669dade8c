//! Which stream carries each watch: one of its own, or one for all Leases of the namespace.
//!
//! A watch occupies a connection, which costs both ends a handshake and memory. So beyond a few, or with shards, the
//! watches of a namespace are merged. A watch only ever moves to a stream that has yet to be opened, and hears no more of its last.
//! To the machine that is a watch that was opened again: it cannot be shown a state from before it asked.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{Stream, StreamExt};
use tokio::{sync::watch, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::LeaseApi;
use crate::{
    Reason,
    proto::{Failure, WatchEvent},
    sync::lock,
};

/// One more merges them all. A merge reads every Lease of the namespace, so it must not come with each newcomer.
const MOST_OWN_STREAMS: usize = 32;
/// Elections that start together are merged once.
const TIME_TO_GATHER: Duration = Duration::from_millis(100);
/// A replica's shards all ask in one turn, and it cannot follow the others until they have their stream.
const TIME_TO_GATHER_SHARDS: Duration = Duration::from_millis(2);
/// It doubles up to this while merges keep coming, so that a struggling server can finish a stream's first answer.
const LONGEST_TIME_TO_GATHER: Duration = Duration::from_millis(3200);
const CALM_AFTER: Duration = Duration::from_secs(5);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(300);

pub(crate) type Deliver = Arc<dyn Fn(WatchEvent) + Send + Sync>;

/// A Lease's name, and a number to tell several watches of it apart.
type WatchId = (String, u64);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Carrier {
    Own,
    NextShared,
    Shared,
}

struct Subscriber {
    /// Dropping it ends the watch.
    carrier: watch::Sender<Carrier>,
    deliver: Deliver,
}

impl Subscriber {
    fn is_on(&self, carrier: Carrier) -> bool {
        *self.carrier.borrow() == carrier
    }
}

/// The watches of one namespace on one link. All of them run on the link's one thread.
#[derive(Default)]
pub(super) struct Watchers {
    subscribers: BTreeMap<WatchId, Subscriber>,
    joined: u64,
    next_shared: Option<AbortOnDropHandle<()>>,
    shared: Option<AbortOnDropHandle<()>>,
    /// When the last merge was due, and for how long it had gathered.
    last_merge: Option<(Instant, Duration)>,
    denial: Option<Denial>,
}

/// The server allows only watches by name, as under a Role with `resourceNames`.
struct Denial {
    asked: Instant,
    /// It asks again beside the streams that work, since a merge would end those first.
    _inquiry: Option<AbortOnDropHandle<()>>,
}

impl LeaseApi {
    /// Delivers `Opened`, the current state if there is one, each change, and at last `Ended` or `Failed`.
    /// `Opened` and the current state can come again.
    pub async fn watch(&self, deliver: Deliver, held_back: impl Fn() + Sync) {
        let (key, mut carrier) = lock(&self.watchers).join(self, deliver.clone());
        let _subscription = Subscription { watchers: &self.watchers, key };
        loop {
            let is_own = *carrier.borrow_and_update() == Carrier::Own;
            let own_stream =
                self.link.clone().watch(self.lease.namespace(), Some(self.lease.name()), &held_back);
            let own_stream = own_stream.for_each(async |event| deliver(event));
            tokio::select! {
                biased;
                changed = carrier.changed() => if changed.is_err() { return },
                () = own_stream, if is_own => return,
            }
        }
    }

    fn watch_namespace(&self) -> impl Stream<Item = WatchEvent> + Send {
        self.link.clone().watch(self.lease.namespace(), None, || ())
    }

    async fn ask_again(self) {
        if pin!(self.watch_namespace()).next().await == Some(WatchEvent::Opened) {
            lock(&self.watchers).denial = None;
        }
    }

    async fn share(self, at: Instant) {
        tokio::time::sleep_until(at).await;
        lock(&self.watchers).merge();
        let mut events = pin!(self.watch_namespace());
        while let Some(event) = events.next().await {
            lock(&self.watchers).pass_on(&event);
        }
    }
}

impl Watchers {
    fn join(&mut self, api: &LeaseApi, deliver: Deliver) -> (WatchId, watch::Receiver<Carrier>) {
        match &mut self.denial {
            Some(denial) if denial.asked.elapsed() >= ASK_AGAIN_AFTER => {
                *denial = Denial { asked: Instant::now(), _inquiry: Some(spawn(api.clone().ask_again())) };
            }
            Some(_) => {}
            None => {
                let merges = api.shares_stream || self.on(Carrier::Own).count() >= MOST_OWN_STREAMS;
                if self.next_shared.is_none() && merges {
                    self.next_shared = Some(spawn(api.clone().share(self.plan_merge(api))));
                }
            }
        }
        let (carrier, receiver) =
            watch::channel(if self.next_shared.is_some() { Carrier::NextShared } else { Carrier::Own });
        self.joined += 1;
        let key = (api.lease.name().to_owned(), self.joined);
        self.subscribers.insert(key.clone(), Subscriber { carrier, deliver });
        (key, receiver)
    }

    fn plan_merge(&mut self, api: &LeaseApi) -> Instant {
        let gather = match self.last_merge.filter(|(at, _)| at.elapsed() < CALM_AFTER) {
            Some((_, gathered)) => (gathered * 2).clamp(TIME_TO_GATHER, LONGEST_TIME_TO_GATHER),
            None if api.shares_stream => TIME_TO_GATHER_SHARDS,
            None => TIME_TO_GATHER,
        };
        self.last_merge.insert((Instant::now() + gather, gather)).0
    }

    fn leave(&mut self, key: &WatchId) {
        self.subscribers.remove(key);
        if self.subscribers.is_empty() {
            // The tasks hold what holds them.
            (self.next_shared, self.denial) = (None, None);
        }
        if self.shared.is_some() && self.on(Carrier::Shared).next().is_none() {
            self.shared = None;
        }
    }

    fn on(&self, carrier: Carrier) -> impl Iterator<Item = &Subscriber> {
        self.subscribers.values().filter(move |subscriber| subscriber.is_on(carrier))
    }

    fn merge(&mut self) {
        self.shared = self.next_shared.take();
        self.move_all_to(Carrier::Shared);
    }

    fn move_all_to(&self, carrier: Carrier) {
        for subscriber in self.subscribers.values().filter(|subscriber| !subscriber.is_on(carrier)) {
            subscriber.carrier.send_replace(carrier);
        }
    }

    fn pass_on(&mut self, event: &WatchEvent) {
        let tell = |subscriber: &Subscriber| (subscriber.deliver)(event.clone());
        match event {
            WatchEvent::Opened => self.on(Carrier::Shared).for_each(tell),
            WatchEvent::Changed(record) | WatchEvent::Deleted(record) => {
                let name = record.name().unwrap_or_default();
                let named = self.subscribers.range((name.to_owned(), 0)..=(name.to_owned(), u64::MAX));
                named
                    .map(|(_, subscriber)| subscriber)
                    .filter(|subscriber| subscriber.is_on(Carrier::Shared))
                    .for_each(tell);
            }
            WatchEvent::Failed(Failure { reason: Reason::Forbidden | Reason::Rejected, .. }) => {
                self.denial = Some(Denial { asked: Instant::now(), _inquiry: None });
                self.next_shared = None;
                self.move_all_to(Carrier::Own);
            }
            WatchEvent::Ended | WatchEvent::Failed(_) => {
                self.on(Carrier::Shared).for_each(tell);
                self.subscribers.retain(|_, subscriber| !subscriber.is_on(Carrier::Shared));
            }
        }
    }
}

fn spawn(task: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(task))
}

struct Subscription<'a> {
    watchers: &'a Mutex<Watchers>,
    key: WatchId,
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        lock(self.watchers).leave(&self.key);
    }
}

#[cfg(all(test, feature = "testing"))]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use futures::FutureExt;
    use http::{Request, Response};
    use kube::{Client, client::Body};
    use tokio::{task::JoinSet, time::sleep};

    use super::*;
    use crate::{
        BoxError,
        api::{Connector, Link},
        names::LeaseName,
    };

    /// Its watches by name never answer, and the others are refused or end at once.
    struct Server {
        link: Arc<Link>,
        by_name: Arc<Mutex<usize>>,
        of_the_namespace: Arc<Mutex<Vec<Instant>>>,
        refuses: Arc<AtomicBool>,
        watches: JoinSet<()>,
    }

    impl Server {
        fn new(refuses: bool) -> Self {
            let (by_name, of_the_namespace) = (Arc::new(Mutex::new(0)), Arc::new(Mutex::new(Vec::new())));
            let refuses = Arc::new(AtomicBool::new(refuses));
            let (named, whole, refusing) = (by_name.clone(), of_the_namespace.clone(), refuses.clone());
            let serve = move |request: Request<Body>| {
                if request.uri().to_string().contains("fieldSelector") {
                    *lock(&named) += 1;
                    return std::future::pending().left_future();
                }
                lock(&whole).push(Instant::now());
                let response = Response::builder().status(if refusing.load(Relaxed) { 403 } else { 200 });
                std::future::ready(response.body(Body::empty()).map_err(BoxError::from)).right_future()
            };
            let link = Link::over(&Connector::Fixed(Client::new(tower::service_fn(serve), "default")));
            Self { link, by_name, of_the_namespace, refuses, watches: JoinSet::new() }
        }

        async fn watch(&mut self, count: usize) {
            for _ in 0..count {
                let api =
                    LeaseApi::over(self.link.clone(), LeaseName::new("default", "a").unwrap()).await.unwrap();
                self.watches.spawn(async move { api.watch(Arc::new(drop), || ()).await });
            }
        }

        fn requests(&self) -> (usize, usize) {
            (*lock(&self.by_name), lock(&self.of_the_namespace).len())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn merges_that_keep_coming_are_spaced_out() {
        let mut server = Server::new(false);
        for _ in 0..2000 {
            server.watch(1).await;
            sleep(Duration::from_millis(10)).await;
        }
        let merges = lock(&server.of_the_namespace).clone();
        assert!(merges[1] - merges[0] < Duration::from_secs(1));
        assert!(merges[merges.len() - 1] - merges[merges.len() - 2] > LONGEST_TIME_TO_GATHER);
    }

    #[tokio::test(start_paused = true)]
    async fn after_a_refusal_it_asks_rarely_and_disturbs_no_stream_until_it_may_merge() {
        let mut server = Server::new(true);
        server.watch(40).await;
        sleep(ASK_AGAIN_AFTER / 2).await;
        let (by_name, _) = server.requests();
        let mut one_more = async |refuses| {
            server.refuses.store(refuses, Relaxed);
            server.watch(1).await;
            sleep(ASK_AGAIN_AFTER * 2 / 3).await;
            server.requests()
        };
        assert_eq!(one_more(true).await, (by_name + 1, 1));
        assert_eq!(one_more(true).await, (by_name + 2, 2), "it asks again");
        assert_eq!(one_more(false).await, (by_name + 3, 2));
        assert_eq!(one_more(false).await, (by_name + 4, 3), "it asks again");
        assert_eq!(one_more(false).await, (by_name + 4, 4), "it merges");
    }
}
