//! Leases in memory, and the ways in which a test can disturb them.

use std::convert::Infallible;

use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use tower::BoxError;

use super::{
    leases::{LeaseHistory, LeaseKey},
    rest::{self, ApiStatus, Body, Shared},
};
use crate::{
    Election,
    candidate::Backend,
    proto::{Annotation, Record, Spec, StepDown, Timestamp, WallTime},
};

pub(super) const NAMESPACE: &str = "default";
/// The API server's own limit.
const LARGEST_REQUEST: usize = 3 << 20;
const RIVAL: &str = "rival";

/// Leases in memory. Clones share them.
///
/// The methods that take a Lease's name act in the namespace `default`, unless [told](Self::namespace) otherwise.
///
/// ```
/// use kube_handover::{Reason, testing::TestCluster};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let cluster = TestCluster::new();
/// let election = cluster.election("widgets");
/// let leadership = election.leadership();
/// tokio::spawn(election.serve());
///
/// let term = leadership.term().await.unwrap();
/// cluster.set_outage(true);
/// term.lost().await;
/// assert_eq!(term.end_reason(), Some(Reason::DeadlinePassed));
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct TestCluster {
    leases: Shared,
    namespace: String,
}

impl Default for TestCluster {
    fn default() -> Self {
        Self::new()
    }
}

impl TestCluster {
    /// A cluster with no Leases.
    pub fn new() -> Self {
        Self { leases: Shared::default(), namespace: NAMESPACE.to_owned() }
    }

    /// The same cluster, seen from another namespace.
    pub fn namespace(&self, namespace: impl Into<String>) -> Self {
        Self { leases: self.leases.clone(), namespace: namespace.into() }
    }

    /// A candidate for one of these Leases. Call it inside a tokio runtime.
    ///
    /// It runs on that runtime and on tokio's clock, and installs no signal handlers.
    pub fn election(&self, lease: impl Into<String>) -> Election {
        self.candidate(lease.into(), None)
    }

    /// The same, where [`Leadership::client`](crate::Leadership::client) sends through `objects`: a mock, or the
    /// client of a cluster. So a controller can run as it does in `main`.
    pub fn election_with(&self, lease: impl Into<String>, objects: kube::Client) -> Election {
        self.candidate(lease.into(), Some(objects))
    }

    fn candidate(&self, lease: String, objects: Option<kube::Client>) -> Election {
        let backend = Backend::InProcess { leases: self.client(), objects };
        let election = Election::on(backend, self.namespace.clone(), lease);
        election.shutdown_on(std::future::pending::<()>())
    }

    /// A client that reaches these Leases without a socket. Call it inside a tokio runtime.
    pub fn client(&self) -> kube::Client {
        let cluster = self.clone();
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let cluster = cluster.clone();
            async move { Ok::<_, Infallible>(cluster.answer(request).await) }
        });
        kube::Client::new(service, &self.namespace)
    }

    /// Who holds a Lease, if anybody does.
    pub fn holder(&self, lease: &str) -> Option<String> {
        Some(self.leases.borrow().get(&self.key(lease))?.holder()?.as_str().to_owned())
    }

    /// Forces a graceful handover, as `kube-handover step-down` does: the leader drains, runs its hooks
    /// and releases. Returns whether there was a leader to ask.
    pub fn request_handover(&self, lease: &str) -> bool {
        self.rewrite(lease, |record| {
            let mark = record.holder().and(record.current_mark())?;
            let request = StepDown { holder: mark.holder.clone(), term: mark.term, trial: false };
            Some(Record { step_down: Some(Annotation::new(request)), ..record.clone() })
        })
    }

    /// Forces a loss: a holder called `rival` writes itself over the leader, and never renews. The
    /// candidates stand again after the lease duration, or after [`release`](Self::release).
    /// Returns whether the Lease exists.
    pub fn seize(&self, lease: &str) -> bool {
        self.rewrite(lease, |record| {
            let now = Some(Timestamp::from(wall_time()));
            let spec = Spec {
                holder: Some(RIVAL.into()),
                acquired: now.clone(),
                renewed: now,
                transitions: Some(record.transitions().saturating_add(1)),
                ..record.spec.clone()
            };
            Some(Record { spec, ..record.clone() })
        })
    }

    /// Releases a Lease that was [seized](Self::seize). Returns whether it was.
    pub fn release(&self, lease: &str) -> bool {
        self.rewrite(lease, |record| {
            (record.holder()?.as_str() == RIVAL).then(|| record.released(wall_time(), None))
        })
    }

    /// Deletes a Lease, as `kubectl delete` does. Returns whether it existed.
    pub fn delete(&self, lease: &str) -> bool {
        rest::change(&self.leases, &self.key(lease), LeaseHistory::delete).is_some()
    }

    /// Begins or ends an outage, in which watches end and every request gets 503. A leader loses its
    /// term at the renew deadline.
    pub fn set_outage(&self, outage: bool) {
        self.leases.send_modify(|leases| leases.outage = outage);
    }

    pub(super) async fn answer(
        &self,
        request: Request<impl hyper::body::Body<Error: Into<BoxError>>>,
    ) -> Response<Body> {
        let (head, body) = request.into_parts();
        match Limited::new(body, LARGEST_REQUEST).collect().await {
            Ok(body) => rest::answer(&self.leases, &Request::from_parts(head, body.to_bytes())),
            Err(error) => ApiStatus::bad_request(error).into_response(),
        }
    }

    fn rewrite(&self, lease: &str, edit: impl FnOnce(&Record) -> Option<Record>) -> bool {
        rest::change(&self.leases, &self.key(lease), |slot| {
            slot.get().and_then(edit).is_some_and(|record| slot.update(record).is_ok())
        })
    }

    fn key(&self, lease: &str) -> LeaseKey {
        LeaseKey { namespace: self.namespace.clone(), name: lease.to_owned() }
    }
}

fn wall_time() -> WallTime {
    WallTime(jiff::Timestamp::now().as_microsecond())
}
