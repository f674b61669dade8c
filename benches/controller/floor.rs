//! The least that a handover can cost: a release, its watch event and an acquire, on warm connections.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, ResourceExt,
    api::{WatchEvent, WatchParams},
};
use kube_handover::BoxError;
use kube_handover_lab::Namespace;

const NAME: &str = "floor";

pub struct Floor {
    leader: Api<Lease>,
    standby: Api<Lease>,
    events: BoxStream<'static, kube::Result<WatchEvent<Lease>>>,
    held: Lease,
}

impl Floor {
    pub async fn new(namespace: &Namespace) -> Result<Self, BoxError> {
        let [leader, standby] = [(); 2].map(|()| Api::<Lease>::default_namespaced(namespace.client()));
        let mut held = with_holder(Lease::default(), "leader");
        held.metadata.name = Some(NAME.into());
        let held = leader.create(&Default::default(), &held).await?;
        let selector = WatchParams::default().fields(&format!("metadata.name={NAME}"));
        let events = standby.watch(&selector, &held.resource_version().unwrap_or_default()).await?.boxed();
        // The watch has taken the first connection. This opens the one for the write.
        standby.get(NAME).await?;
        Ok(Self { leader, standby, events, held })
    }

    pub async fn hand_over(&mut self) -> Result<Duration, BoxError> {
        let (began, options, released) =
            (Instant::now(), Default::default(), with_holder(self.held.clone(), ""));
        let acquire = async {
            while let Some(event) = self.events.try_next().await? {
                if let WatchEvent::Modified(lease) = event
                    && lease.spec.as_ref().is_some_and(|spec| spec.holder_identity.as_deref() == Some(""))
                {
                    return Ok(Some(
                        self.standby.replace(NAME, &options, &with_holder(lease, "leader")).await?,
                    ));
                }
            }
            Ok(None)
        };
        let (_, acquired) = tokio::try_join!(self.leader.replace(NAME, &options, &released), acquire)?;
        self.held = acquired.ok_or("the floor's watch has ended")?;
        Ok(began.elapsed())
    }
}

fn with_holder(mut lease: Lease, holder: &str) -> Lease {
    // Without them the server keeps what it has, and has less to read.
    lease.metadata.managed_fields = None;
    lease.spec.get_or_insert_default().holder_identity = Some(holder.into());
    lease
}
