//! Feeds the router of a Service that follows the leader, and makes its calls. It decides nothing.

use std::{collections::BTreeMap, future::pending, net::IpAddr, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Lease, Snapshot};
use crate::{
    ConfigError, Reason,
    api::{LeaseApi, pod},
    error::Invalid,
    names::{is_domain, is_service_name, pod_addresses},
    proto::{
        Failure, Identity, Input, Instant, Timings, Version,
        route::{Answer, Attempt, Call, Lead, News, Next, Object, Router, Settings, Stage, Standing},
    },
    runtime::Clock,
    telemetry::Entry,
    term::TermState,
};

const USUAL_PATIENCE: Duration = Duration::from_secs(3);
/// The API server gives a request up after this long.
const LONGEST_CALL: Duration = Duration::from_secs(60);

/// How long a call is waited for: twice what the last of its kind took, if that was slow, as behind a webhook.
type Patience = BTreeMap<Attempt, Duration>;

/// A Service, and what the environment says of this pod.
pub(super) struct Destination {
    service: String,
    pod: Option<String>,
    addresses: Vec<IpAddr>,
}

impl Destination {
    pub fn new(service: &str, namespace: &str, config: Option<&kube::Config>) -> Result<Self, ConfigError> {
        if !is_service_name(service) {
            return Err(ConfigError(Invalid::ServiceName(service.to_owned())));
        }
        // A pod of our name in another namespace is somebody else.
        let at_home = config.filter(|config| pod::own_namespace(config).is_none_or(|own| own == namespace));
        Ok(Self {
            service: service.to_owned(),
            pod: at_home.and_then(|config| pod::own_name(Some(config))).filter(|pod| is_domain(pod)),
            addresses: pod_addresses()?,
        })
    }
}

pub(super) struct Route {
    pub destination: Destination,
    pub api: LeaseApi,
    pub lease: Arc<Lease>,
    pub clock: Clock,
    pub timings: Timings,
}

impl Route {
    /// Ends with the election.
    pub async fn keep(self, identity: Identity) {
        let mut router = Router::new(Settings {
            service: self.destination.service.clone(),
            addresses: self.destination.addresses.clone(),
            has_pod: self.destination.pod.is_some(),
            retry_period: self.timings.retry_period,
            identity,
        });
        let mut snapshot = self.lease.snapshot.subscribe();
        let (mut patience, mut routed) = (Patience::new(), None);
        while snapshot.borrow_and_update().reason != Reason::Stopped {
            let standing = self.standing();
            let known = standing.term.map(|term| (term.token, term.stage));
            let next = router.next(self.clock.instant(), &standing);
            let reached = router.reached(&standing);
            if std::mem::replace(&mut routed, reached) != reached {
                self.lease.tell(Input::Routed(reached.is_some()));
            }
            tokio::select! {
                biased;
                // No read that hangs may hold up the write of a handover.
                () = route_changes(self.lease.snapshot.subscribe(), known) => {}
                () = self.perform(next, &mut router, &mut patience, &mut snapshot) => {}
            }
            router.take_news().into_iter().for_each(|news| self.log(news));
        }
    }

    async fn perform(
        &self,
        next: Next,
        router: &mut Router,
        patience: &mut Patience,
        snapshot: &mut watch::Receiver<Snapshot>,
    ) {
        match next {
            Next::Wait(until) => {
                let expires_in =
                    super::Status::of(&snapshot.borrow()).expires_in().filter(|it| !it.is_zero());
                let pause = self.clock.until(until).min(expires_in.unwrap_or(Duration::MAX));
                tokio::select! {
                    _ = snapshot.changed() => {}
                    () = sleep(pause) => {}
                }
            }
            Next::Send(call) => {
                let answer = self.call(call.clone(), patience).await.unwrap_or_else(Answer::Failed);
                router.on_answer(self.clock.instant(), &self.standing(), call, answer);
            }
        }
    }

    async fn call(&self, call: Call, patience: &mut Patience) -> Result<Answer, Failure> {
        let (api, Destination { service, pod, .. }) = (self.api.clone(), &self.destination);
        let (service, pod, attempt) = (service.clone(), pod.clone().unwrap_or_default(), call.attempt());
        let calling = async move { timeout(LONGEST_CALL, api.route(&service, &pod, &call)).await.ok() };
        let calling = match attempt {
            Attempt::Read(_) => calling.left_future(),
            // To hang up would undo a write that is only slow, and one that lands late does no harm.
            Attempt::Write(_) => tokio::spawn(calling).map(|joined| joined.ok().flatten()).right_future(),
        };
        let patience = patience.entry(attempt).or_insert(USUAL_PATIENCE);
        let (sent, limit) = (tokio::time::Instant::now(), *patience);
        let answer = timeout(limit, calling).await.ok().flatten();
        *patience = (sent.elapsed() * 2).clamp(USUAL_PATIENCE, LONGEST_CALL);
        answer
            .unwrap_or_else(|| Err(Failure::new(Reason::ApiError, &format!("no answer within {limit:.0?}"))))
    }

    fn standing(&self) -> Standing {
        let snapshot = self.lease.snapshot.borrow().clone();
        let term = snapshot.term().filter(|term| term.is_valid()).map(|term| {
            let valid_until = self.clock.instant() + term.time_left();
            let renewed = Instant(valid_until.0.saturating_sub(self.timings.validity()));
            Lead { token: term.token, stage: stage_of(term), renewed }
        });
        let has_expired = snapshot.expiry.is_none_or(|expiry| expiry <= tokio::time::Instant::now());
        Standing { expired: snapshot.version.filter(|_| has_expired), holder: snapshot.holder, term }
    }

    fn log(&self, news: News) {
        let Destination { service, pod, .. } = &self.destination;
        let trouble =
            |why: String| Entry::Warning(Reason::ServiceTrouble, format!("the Service {service}: {why}"));
        self.lease.telemetry.record(match news {
            News::Routed(_, address) => {
                Entry::Note(Reason::ServiceRouted, format!("the Service {service} now reaches {address}"))
            }
            News::Emptied(family) => Entry::Note(
                Reason::ServiceEmptied,
                format!("no leader serves: emptied the EndpointSlice {}", family.slice_of(service)),
            ),
            News::Flawed(flaw) => trouble(flaw.to_string()),
            News::Rivalled(rivals) => trouble(rivals.to_string()),
            News::Failed(Attempt::Read(Object::Rivals), Failure { reason: Reason::Forbidden, .. }) => trouble(
                "cannot tell whether other EndpointSlices send its traffic to standbys: grant `list` on endpointslices"
                    .into(),
            ),
            News::Taken(family, manager) => trouble(format!(
                "the EndpointSlice {} is managed by {manager:?}, and is left alone",
                family.slice_of(service)
            )),
            News::Failed(attempt, failure) => {
                let what = match attempt {
                    Attempt::Read(Object::Service) => "read it".into(),
                    Attempt::Read(Object::Pod) => {
                        format!("read the pod {}", pod.as_deref().unwrap_or_default())
                    }
                    Attempt::Read(Object::Rivals) => "list its EndpointSlices".into(),
                    Attempt::Read(Object::Lease) => "read the Lease".into(),
                    Attempt::Read(Object::Slice(it)) => {
                        format!("read the EndpointSlice {}", it.slice_of(service))
                    }
                    Attempt::Write(it) => format!("write the EndpointSlice {}", it.slice_of(service)),
                };
                let remedy = match failure.reason {
                    Reason::Forbidden => "`kube-handover check --service` prints the Role",
                    _ => "will try again",
                };
                trouble(format!("cannot {what} ({remedy}): {failure}"))
            }
        });
    }
}

fn stage_of(term: &TermState) -> Stage {
    match *term.ready.borrow() {
        _ if term.stopping.is_cancelled() => Stage::Draining,
        Some(true) => Stage::Serving,
        Some(false) => Stage::Unready,
        None if term.healthy.is_cancelled() => Stage::Serving,
        None => Stage::Starting,
    }
}

/// Resolves once a term serves or is unready, and that is not what is `known`.
async fn route_changes(mut snapshot: watch::Receiver<Snapshot>, known: Option<(Version, Stage)>) {
    loop {
        let term = snapshot.borrow_and_update().term().cloned();
        let changes = async {
            let Some(term) = term else { return pending().await };
            let mut ready = term.ready.subscribe();
            loop {
                let (was_healthy, stage) = (term.healthy.is_cancelled(), stage_of(&term));
                let is_news = known != Some((term.token, stage));
                if is_news && matches!(stage, Stage::Serving | Stage::Unready) && term.is_valid() {
                    return;
                }
                tokio::select! {
                    _ = ready.changed() => {}
                    () = term.healthy.cancelled(), if !was_healthy => {}
                }
            }
        };
        tokio::select! {
            () = changes => return,
            // The caller keeps the sender.
            _ = snapshot.changed() => {}
        }
    }
}
