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
    candidate::{Candidate, Settings},
    error::Invalid,
    names::{is_domain, is_service_name, pod_addresses},
    proto::{
        Failure, Input, Version,
        route::{
            Answer, Call, CallKind, Lead, News, Next, Object, Outlook, Router, RouterSettings, Serviceability,
        },
    },
    telemetry::Entry,
    term::{Progress, TermPhase},
};

const USUAL_PATIENCE: Duration = Duration::from_secs(3);
/// The API server gives a request up after this long.
const LONGEST_CALL: Duration = Duration::from_secs(60);

/// How long a call is waited for: twice what the last of its kind took, if that was slow, as behind a webhook.
type Patience = BTreeMap<CallKind, Duration>;

/// A Service, and what the environment says of this pod.
#[derive(Clone)]
pub(crate) struct Destination {
    service: String,
    pod: Option<String>,
    addresses: Vec<IpAddr>,
}

impl Destination {
    /// `None` if no Service follows the leader.
    pub fn of(settings: &Settings, config: Option<&kube::Config>) -> Result<Option<Self>, ConfigError> {
        let (Some(service), namespace) = (&settings.service, settings.namespace.as_str()) else {
            return Ok(None);
        };
        if !is_service_name(service) {
            return Err(ConfigError(Invalid::ServiceName(service.to_owned())));
        }
        // A pod of our name in another namespace is somebody else.
        let at_home = config.filter(|config| pod::own_namespace(config).is_none_or(|own| own == namespace));
        Ok(Some(Self {
            service: service.to_owned(),
            pod: at_home.and_then(|config| pod::own_name(Some(config))).filter(|pod| is_domain(pod)),
            addresses: pod_addresses()?,
        }))
    }
}

pub(super) struct Route {
    pub destination: Destination,
    pub api: LeaseApi,
    pub lease: Arc<Lease>,
    pub candidate: Arc<Candidate>,
}

impl Route {
    /// Ends with the election.
    pub async fn keep(self) {
        let mut router = Router::new(RouterSettings {
            service: self.destination.service.clone(),
            addresses: self.destination.addresses.clone(),
            has_pod: self.destination.pod.is_some(),
            retry_period: self.candidate.settings.timings.retry_period,
            identity: self.candidate.identity.clone(),
        });
        let mut snapshot = self.lease.snapshot.subscribe();
        let (mut patience, mut routed) = (Patience::new(), None);
        while snapshot.borrow_and_update().reason != Reason::Stopped {
            let outlook = self.outlook();
            let known = outlook.term.map(|term| (term.token, term.stage));
            let next = router.next(self.candidate.commons.clock.instant(), &outlook);
            let reached = router.reached(&outlook);
            if std::mem::replace(&mut routed, reached) != reached {
                self.lease.inbox.tell(Input::Routed(reached.is_some()));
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
                let pause =
                    self.candidate.commons.clock.until(until).min(expires_in.unwrap_or(Duration::MAX));
                tokio::select! {
                    _ = snapshot.changed() => {}
                    () = sleep(pause) => {}
                }
            }
            Next::Send(call) => {
                let answer = self.call(call.clone(), patience).await.unwrap_or_else(Answer::Failed);
                router.on_answer(self.candidate.commons.clock.instant(), &self.outlook(), call, answer);
            }
        }
    }

    async fn call(&self, call: Call, patience: &mut Patience) -> Result<Answer, Failure> {
        let (api, Destination { service, pod, .. }) = (self.api.clone(), &self.destination);
        let (service, pod, attempt) = (service.clone(), pod.clone().unwrap_or_default(), call.attempt());
        let calling = async move { timeout(LONGEST_CALL, api.route(&service, &pod, &call)).await.ok() };
        let calling = match attempt {
            CallKind::Read(_) => calling.left_future(),
            // To hang up would undo a write that is only slow, and one that lands late does no harm.
            CallKind::Write(_) => tokio::spawn(calling).map(|joined| joined.ok().flatten()).right_future(),
        };
        let patience = patience.entry(attempt).or_insert(USUAL_PATIENCE);
        let (sent, limit) = (tokio::time::Instant::now(), *patience);
        let answer = timeout(limit, calling).await.ok().flatten();
        *patience = (sent.elapsed() * 2).clamp(USUAL_PATIENCE, LONGEST_CALL);
        answer
            .unwrap_or_else(|| Err(Failure::new(Reason::ApiError, &format!("no answer within {limit:.0?}"))))
    }

    fn outlook(&self) -> Outlook {
        let snapshot = self.lease.snapshot.borrow().clone();
        let term = snapshot.term().filter(|term| term.is_valid());
        let term =
            term.map(|term| Lead { token: term.token, stage: term.read(stage_of), renewed: term.renewed() });
        let has_expired = snapshot.expiry.is_none_or(|expiry| expiry <= tokio::time::Instant::now());
        Outlook { expired: snapshot.version.filter(|_| has_expired), holder: snapshot.holder, term }
    }

    fn log(&self, news: News) {
        let Destination { service, pod, .. } = &self.destination;
        let trouble =
            |why: String| Entry::Warning(Reason::ServiceTrouble, format!("the Service {service}: {why}"));
        self.candidate.commons.telemetry.record(match news {
            News::Routed(_, address) => {
                Entry::Note(Reason::ServiceRouted, format!("the Service {service} now reaches {address}"))
            }
            News::Emptied(family) => Entry::Note(
                Reason::ServiceEmptied,
                format!("no leader serves: emptied the EndpointSlice {}", family.slice_of(service)),
            ),
            News::Flawed(flaw) => trouble(flaw.to_string()),
            News::Rivalled(rivals) => trouble(rivals.to_string()),
            News::Failed(CallKind::Read(Object::Rivals), Failure { reason: Reason::Forbidden, .. }) => trouble(
                "cannot tell whether other EndpointSlices send its traffic to standbys: grant `list` on endpointslices"
                    .into(),
            ),
            News::Taken(family, manager) => trouble(format!(
                "the EndpointSlice {} is managed by {manager:?}, and is left alone",
                family.slice_of(service)
            )),
            News::Failed(attempt, failure) => {
                let what = match attempt {
                    CallKind::Read(Object::Service) => "read it".into(),
                    CallKind::Read(Object::Pod) => {
                        format!("read the pod {}", pod.as_deref().unwrap_or_default())
                    }
                    CallKind::Read(Object::Rivals) => "list its EndpointSlices".into(),
                    CallKind::Read(Object::Lease) => "read the Lease".into(),
                    CallKind::Read(Object::Slice(it)) => {
                        format!("read the EndpointSlice {}", it.slice_of(service))
                    }
                    CallKind::Write(it) => format!("write the EndpointSlice {}", it.slice_of(service)),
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

fn stage_of(progress: &Progress) -> Serviceability {
    match progress.ready {
        _ if progress.phase() >= TermPhase::Draining => Serviceability::Draining,
        Some(true) => Serviceability::Serving,
        Some(false) => Serviceability::Unready,
        None if progress.has_worked() => Serviceability::Serving,
        None => Serviceability::Starting,
    }
}

/// Resolves once a term serves or is unready, and that is not what is `known`.
async fn route_changes(mut snapshot: watch::Receiver<Snapshot>, known: Option<(Version, Serviceability)>) {
    loop {
        let term = snapshot.borrow_and_update().term().cloned();
        let changes = async {
            let Some(term) = term else { return pending().await };
            let is_news = |stage| {
                matches!(stage, Serviceability::Serving | Serviceability::Unready)
                    && known != Some((term.token, stage))
            };
            term.until(|progress| is_news(stage_of(progress))).await;
            if !term.is_valid() {
                pending().await
            }
        };
        tokio::select! {
            () = changes => return,
            // The caller keeps the sender.
            _ = snapshot.changed() => {}
        }
    }
}
