//! The way to the API server: proxies, certificates, outages, slow links and a full process table.

use std::{
    fs,
    net::SocketAddr,
    os::unix::process::CommandExt,
    process::Command,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use kube_handover_lab::{
    Cluster, Fault, Judge, Namespace, Process, Proxy, Requests, Work, command, commands::*, free_port,
};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

/// The binary, with this kubeconfig.
pub fn with_config(namespace: &Namespace, config: &Value, args: &str) -> Command {
    let path = namespace.directory().join(format!("config-{}", fastrand::u64(..)));
    fs::write(&path, config.to_string()).unwrap();
    let mut handover = handover(namespace.admin(), args);
    handover.env("KUBECONFIG", path);
    handover
}

/// An HTTP proxy on loopback whose every tunnel leads to one server, whatever name is asked for.
pub struct Tunnel {
    pub address: SocketAddr,
    pub asked: Arc<Mutex<Vec<String>>>,
    _task: AbortOnDropHandle<()>,
}

impl Tunnel {
    pub async fn to(server: SocketAddr, bytes_a_second: u32) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, asked) = (listener.local_addr().unwrap(), Arc::<Mutex<Vec<String>>>::default());
        let log = asked.clone();
        let task = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(Self::carry(client, server, bytes_a_second, log.clone()));
            }
        });
        Self { address, asked, _task: AbortOnDropHandle::new(task) }
    }

    async fn carry(
        client: TcpStream,
        server: SocketAddr,
        rate: u32,
        log: Arc<Mutex<Vec<String>>>,
    ) -> std::io::Result<()> {
        let (from_client, mut to_client) = client.into_split();
        let (mut from_client, mut head) = (BufReader::new(from_client), String::new());
        while from_client.read_line(&mut head).await? > "\r\n".len() {}
        log.lock().unwrap().push(head);
        let (mut from_server, mut to_server) = TcpStream::connect(server).await?.into_split();
        to_client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });
        let mut chunk = vec![0; 1 << 16];
        while let length @ 1.. = from_server.read(&mut chunk).await? {
            to_client.write_all(&chunk[..length]).await?;
            tokio::time::sleep(Duration::from_secs(length as u64) / rate).await;
        }
        Ok(())
    }
}

#[tokio::test]
async fn a_token_for_a_plain_server_elsewhere_is_sent_with_one_warning() {
    let namespace = Namespace::new().await;
    let (plain, user) = (Proxy::start_plain(namespace.admin()), namespace.user(&["*"]).await);
    let tunnel = Tunnel::to(plain.access().address(), u32::MAX).await;
    let on_loopback = plain.access().with_token(&user.access().token()).kubeconfig_json();
    let mut elsewhere = on_loopback.clone();
    elsewhere["clusters"][0]["cluster"] =
        json!({ "server": "http://api.test", "proxy-url": format!("http://{}", tunnel.address) });
    for (config, warnings) in [(&elsewhere, 1), (&on_loopback, 0)] {
        for args in ["run --lease=app -- true", "status", "release-after --lease=app --identity=a -- true"] {
            let mut handover = with_config(&namespace, config, args);
            let process = exits(0, handover.env("SSL_CERT_FILE", plain.access().authority_file())).await;
            assert_eq!(process.count("cleartext_credentials"), warnings, "{args}");
        }
    }
    assert!(plain.log(Requests::all()).iter().all(|request| request.token == Some(user.access().token())));
}

#[tokio::test]
async fn a_proxy_without_a_scheme_a_loose_no_proxy_and_nulls_in_another_user() {
    let namespace = Namespace::new().await;
    let tunnel = Tunnel::to(namespace.admin().address(), u32::MAX).await;
    let mut config = namespace.admin().kubeconfig_json();
    config["clusters"][0]["cluster"]["server"] = json!("https://api.corp.test:6443");
    config["clusters"][0]["cluster"]["tls-server-name"] = json!("localhost");
    let unused = json!({ "name": "old", "user": { "auth-provider": { "name": "gcp", "config": null }, "exec": null } });
    config["users"].as_array_mut().unwrap().push(unused);
    for args in ["run --lease=app -- true", "status"] {
        let mut handover = with_config(&namespace, &config, args);
        handover.env("HTTPS_PROXY", tunnel.address.to_string());
        exits(0, handover.env("NO_PROXY", "10.0.0.0/8, corp.test:443,.api.corp.test,")).await;
    }
    assert_contains(&tunnel.asked.lock().unwrap()[0], &["CONNECT api.corp.test:6443"]);
}

#[tokio::test]
async fn a_token_that_ends_in_a_newline_is_one_line() {
    let namespace = Namespace::new().await;
    let access = namespace.admin().with_token("hunter2\n");
    for args in ["run --lease=app -- true", "status", "wait app", "step-down app", "check app"] {
        fails_with(&mut handover(&access, args), &["the token has a newline"]).await;
    }
}

#[tokio::test]
async fn the_kubeconfigs_authority_gains_a_root_and_the_server_changes_to_it() {
    let namespace = Namespace::new().await;
    let (proxy, file) = (Proxy::start(namespace.admin()), namespace.directory().join("ca.crt"));
    let old = fs::read_to_string(namespace.admin().authority_file()).unwrap();
    fs::write(&file, &old).unwrap();
    let mut config = proxy.access().kubeconfig_json();
    config["clusters"][0]["cluster"]["certificate-authority"] = json!("ca.crt");
    let mut run = Process::spawn(&mut with_config(
        &namespace,
        &config,
        &format!("run --lease=app {LONG_LEASE} -- sleep 600"),
    ));
    let watch = Process::spawn(&mut with_config(&namespace, &config, "status app --watch"));
    watch.line("healthy").await;

    fs::write(&file, old + &proxy.change_authority()).unwrap();
    proxy.close_connections();
    proxy.succeeded(Requests::lease_writes().since(Instant::now())).await;
    assert_eq!(run.terminate().await.code(), Some(143));
    watch.line("released").await;
}

/// One server of its own serves two ends: it takes client certificates, and it can be restarted.
#[tokio::test]
async fn client_certificates_are_replaced_and_the_commands_outlast_a_restart() {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    fs::write(path("ca.crt"), authority.pem()).unwrap();
    // As two files, and as a plugin's output.
    let issue = |until_year: i32| {
        let (mut client, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        client.distinguished_name.push(DnType::CommonName, "client");
        client.distinguished_name.push(DnType::OrganizationName, "system:masters");
        client.not_after = rcgen::date_time_ymd(until_year, 1, 1);
        let (certificate, key) = (client.signed_by(&key, &authority).unwrap().pem(), key.serialize_pem());
        let printed = json!({ "status": { "clientCertificateData": certificate, "clientKeyData": key } });
        for (name, content) in [("crt", certificate), ("key", key), ("printed", printed.to_string())] {
            fs::write(path(name), content).unwrap();
        }
    };
    let cluster = Cluster::start_with(&[&format!("--client-ca-file={}", path("ca.crt").display())]).await;
    let namespace = cluster.namespace().await;
    issue(2000);
    let plugin = json!({ "command": "sh", "args": ["-c", r#"echo >>"$0.runs"; cat "$0""#, path("printed")] });
    let users =
        [json!({ "client-certificate": path("crt"), "client-key": path("key") }), json!({ "exec": plugin })];
    let leaders = [("files", &users[0]), ("plugin", &users[1])].map(|(lease, user)| {
        let mut config = namespace.admin().kubeconfig_json();
        config["users"][0]["user"] = user.clone();
        Process::spawn(&mut with_config(
            &namespace,
            &config,
            &format!("run --lease={lease} {LONG_LEASE} -- sleep 600"),
        ))
    });
    for leader in &leaders {
        leader.line("unauthorized").await;
    }
    issue(4000);
    for leader in &leaders {
        leader.line("command_started").await;
    }

    cluster.stop_api_server();
    let [mut wait, mut step_down, watch] =
        ["wait files --timeout=5m", "step-down plugin --timeout=5m", "status files --watch"]
            .map(|args| Process::spawn(&mut handover(namespace.admin(), args)));
    for command in [&wait, &step_down, &watch] {
        assert_contains(&command.line("api_unreachable").await.text, &["refused"]);
    }
    let runs = fs::read(path("printed.runs")).unwrap();
    cluster.restart_api_server().await;
    assert!(wait.exited().await.success() && step_down.exited().await.success());
    watch.line("healthy").await;
    assert_eq!(fs::read(path("printed.runs")).unwrap(), runs, "new connections need no new certificate");
}

#[tokio::test]
async fn the_commands_give_up_at_their_timeout_with_the_cause() {
    let namespace = Namespace::new().await;
    let mut config = namespace.admin().kubeconfig_json();
    config["clusters"][0]["cluster"]["server"] = json!(format!("https://127.0.0.1:{}", free_port()));
    for args in ["wait app --timeout=2s", "step-down app --timeout=2s"] {
        let began = Instant::now();
        let stderr = exits(1, &mut with_config(&namespace, &config, args)).await.stderr();
        assert_contains(stderr.lines().last().unwrap(), &["error: cannot reach the cluster", "refused"]);
        assert!(began.elapsed() >= Duration::from_secs(2));
    }
}

#[tokio::test]
async fn a_proxys_200_without_a_lease_is_no_write() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let proxy = Proxy::start_plain(namespace.admin());
    let first = leader(namespace.admin(), &judge, Work::Prompt, "").await;
    proxy.inject(Requests::writes().times(1), Fault::Impostor(200, "<html>Please sign in</html>"));
    proxy.inject(Requests::writes().times(1), Fault::Impostor(200, "{}"));
    exits(0, &mut handover(proxy.access(), "step-down app")).await;
    drop(first);

    proxy.inject(Requests::writes(), Fault::Impostor(200, "{}"));
    let forced = exits(1, &mut handover(proxy.access(), "step-down app --force --timeout=0")).await;
    assert_contains(&forced.stderr(), &["unreadable answer"]);
    assert!(namespace.holder(LEASE).await.is_some());
}

#[tokio::test]
async fn status_judges_more_skewed_leases_than_it_may_open_files() {
    const MORE_THAN_A_PAGE: usize = 510;
    let namespace = Namespace::new().await;
    let mut skewed = held_by("a", 6);
    skewed["spec"]["renewTime"] = json!(stamp(-3600));
    let create = async |number| drop(namespace.create_lease(&format!("l{number:03}"), skewed.clone()).await);
    stream::iter(0..MORE_THAN_A_PAGE).for_each_concurrent(4, create).await;
    let mut alive = skewed.clone();
    alive["spec"]["leaseDurationSeconds"] = json!(180);
    namespace.create_lease("z", alive).await;
    let keep_renewing = async {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            namespace.patch_lease("z", json!({ "spec": { "renewTime": stamp(-3600) } })).await;
        }
    };
    let mut status = through(&["prlimit", "--nofile=64"], &handover(namespace.admin(), "status"));
    let table = tokio::select! { process = exits(0, &mut status) => process, never = keep_renewing => never };
    assert_eq!((table.count("overdue"), table.count("healthy")), (MORE_THAN_A_PAGE, 1));
}

#[tokio::test]
async fn status_waits_for_an_answer_that_keeps_coming() {
    let namespace = Namespace::new().await;
    for name in ["a", "b", "c"] {
        namespace
            .create_lease(name, json!({ "metadata": { "annotations": { "x": "x".repeat(200_000) } } }))
            .await;
    }
    let six_seconds = Tunnel::to(namespace.admin().address(), 100_000).await;
    let mut config = namespace.admin().kubeconfig_json();
    config["clusters"][0]["cluster"]["proxy-url"] = json!(format!("http://{}", six_seconds.address));
    assert_eq!(exits(0, &mut with_config(&namespace, &config, "status")).await.count("never held"), 3);
    assert_eq!(six_seconds.asked.lock().unwrap().len(), 1);
}

#[tokio::test]
async fn at_the_limit_of_processes_a_hung_renewal_is_still_sent_again() {
    const NOBODY: u32 = 65534;
    /// tokio's default for a blocking thread that has nothing to do, and a second.
    const IDLE_THREADS_HAVE_ENDED: Duration = Duration::from_secs(11);
    let namespace = Namespace::new().await;
    let (proxy, folder) = (Proxy::start_plain(namespace.admin()), tempfile::tempdir().unwrap());
    let mut config = proxy.access().kubeconfig_json();
    config["clusters"][0]["cluster"]["server"] =
        json!(format!("http://localhost:{}", proxy.access().address().port()));
    fs::write(folder.path().join("config"), config.to_string()).unwrap();
    // The limit does not bind root, so root runs a copy as another user. `cp` leaves this process no handle on it.
    exits(0, command("cp").arg(executable()).arg(folder.path().join("binary"))).await;
    exits(0, command("chmod").args(["-R", "a+rX"]).arg(folder.path())).await;
    let mut run = command(folder.path().join("binary"));
    if rustix::process::geteuid().is_root() {
        run.uid(NOBODY).gid(NOBODY);
    }
    run.env("KUBECONFIG", folder.path().join("config"));
    run.args(format!("run --lease=app {LONG_LEASE} -- sh -c").split(' '));
    let mut run = Process::spawn(run.arg("prlimit --pid $PPID --nproc=1 && echo limited && exec sleep 600"));
    reported(&run, "limited").await;
    tokio::time::sleep(IDLE_THREADS_HAVE_ENDED).await;

    proxy.inject(Requests::lease_writes().times(1), Fault::Hang).struck(1).await;
    proxy.succeeded(Requests::lease_writes().since(Instant::now())).await;
    assert_eq!(run.terminate().await.code(), Some(143));
    assert_eq!(run.count("panicked"), 0);
}
