//! A test cluster on a loopback port.

use std::{
    convert::Infallible,
    io,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use http::{Request, Uri};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use super::{TestCluster, cluster::NAMESPACE};

/// A [`TestCluster`] served over plain HTTP on a loopback port, until it is dropped.
///
/// It runs on the runtime that started it, and asks for no credentials.
///
/// ```
/// use kube_handover::testing::LeaseServer;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> std::io::Result<()> {
/// let server = LeaseServer::start().await?;
/// let directory = tempfile::tempdir()?;
/// std::fs::write(directory.path().join("kubeconfig"), server.kubeconfig())?;
/// // Start the program under test with KUBECONFIG set to that file.
/// assert_eq!(server.cluster().holder("widgets"), None);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct LeaseServer {
    address: SocketAddr,
    url: Uri,
    cluster: TestCluster,
    _task: AbortOnDropHandle<()>,
}

impl LeaseServer {
    /// Starts a server with no Leases, on a free port.
    pub async fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let url = format!("http://{address}").parse().map_err(io::Error::other)?;
        let cluster = TestCluster::new();
        let task = AbortOnDropHandle::new(tokio::spawn(serve(listener, cluster.clone())));
        Ok(Self { address, url, cluster, _task: task })
    }

    /// The Leases that it serves, and the ways to disturb them.
    pub fn cluster(&self) -> &TestCluster {
        &self.cluster
    }

    /// A client configuration for this server, with the namespace `default`.
    pub fn config(&self) -> kube::Config {
        kube::Config::new(self.url.clone())
    }

    /// The text of a kubeconfig file for this server, with the namespace `default`.
    pub fn kubeconfig(&self) -> String {
        let name = "kube-handover";
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{ "name": name, "cluster": { "server": format!("http://{}", self.address) } }],
            "users": [{ "name": name, "user": {} }],
            "contexts": [{ "name": name, "context": { "cluster": name, "user": name, "namespace": NAMESPACE } }],
        });
        format!("{kubeconfig:#}\n")
    }
}

async fn serve(listener: TcpListener, cluster: TestCluster) {
    // Dropping this closes the connections along with the listener.
    let mut connections = JoinSet::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let _ = socket.set_nodelay(true);
        let cluster = cluster.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            let cluster = cluster.clone();
            async move { Ok::<_, Infallible>(cluster.answer(request).await) }
        });
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}
