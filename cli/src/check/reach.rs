//! Whether the Service of `run --service` would reach the leader alone.

use anyhow::bail;
use kube_handover::{Reason, internals::Leases};
use kube_handover_proto::route::{Rivals, Service};

use crate::text;

/// `asker` is whoever runs the command, who often may read more than `candidate`.
pub async fn check(candidate: &Leases, asker: &Leases, name: &str) -> anyhow::Result<()> {
    let (namespace, trouble) =
        (candidate.namespace(), format!("{}: the Service {name}", Reason::ServiceTrouble));
    let Some(service) = candidate.read(&format!("/api/v1/namespaces/{namespace}/services/{name}")).await?
    else {
        return text::print(&format!("# the Service {name} does not exist yet"));
    };
    if let Some(flaw) = Service(service).flaw() {
        bail!("{trouble}: {flaw}");
    }
    let path = Rivals::path(namespace, name);
    let list = match asker.read(&path).await {
        Err(error) if error.reason == Reason::Forbidden => candidate.read(&path).await,
        list => list,
    };
    match list.map(|list| Rivals::among(name, &list?)) {
        Ok(None) => Ok(()),
        Ok(Some(rivals)) => bail!("{trouble}: {rivals}"),
        Err(error) if error.reason == Reason::Forbidden => {
            text::print("# you may not list endpointslices, so others than ours may still reach standbys")
        }
        Err(error) => Err(error.into()),
    }
}
