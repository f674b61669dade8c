//! A kubeconfig's credential plugin. kube would run it three times for each client, and again inside a request.

use std::{
    io,
    process::{Command, Stdio},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use http::HeaderValue;
use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::credentials::bearer;

/// Between two runs. It doubles while they fail, or their credentials are refused.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// For each run but the first, which may be waiting for somebody to log in.
const TIME_TO_RUN: Duration = Duration::from_secs(120);
const LOOK_FOR_EXIT_EVERY: Duration = Duration::from_millis(5);

/// Runs on a thread of its own, ahead of each expiry and after a refusal. Only the first run is waited for.
pub(crate) struct Plugin {
    latest: watch::Receiver<Latest>,
    refusals: mpsc::SyncSender<()>,
}

#[derive(Clone, Default)]
pub(crate) struct Latest {
    /// It outlasts failed runs, and its expiry: whether it still works is for the server to say.
    pub credential: Option<Credential>,
    pub failure: Option<Arc<str>>,
}

#[derive(Clone)]
pub(crate) struct Credential {
    pub header: Option<HeaderValue>,
    pub certificate: Option<Arc<Certificate>>,
    expires: Option<Timestamp>,
}

/// In PEM.
#[derive(PartialEq, Eq)]
pub(crate) struct Certificate {
    pub chain: String,
    pub key: String,
}

impl Plugin {
    pub fn start(exec: ExecConfig) -> io::Result<Self> {
        let ((publish, latest), (refusals, refused)) =
            (watch::channel(Latest::default()), mpsc::sync_channel(1));
        thread::Builder::new()
            .name("handover-plugin".into())
            .spawn(move || keep_fresh(&exec, &publish, &refused))?;
        Ok(Self { latest, refusals })
    }

    pub async fn has_run(&self) {
        let _ = self.latest.clone().wait_for(|it| it.credential.is_some() || it.failure.is_some()).await;
    }

    pub fn latest(&self) -> Latest {
        self.latest.borrow().clone()
    }

    pub fn refused(&self) {
        let _ = self.refusals.try_send(());
    }
}

/// Returns once the [`Plugin`] is dropped.
fn keep_fresh(exec: &ExecConfig, publish: &watch::Sender<Latest>, refused: &mpsc::Receiver<()>) {
    let (mut pause, mut limit) = (SHORTEST_PAUSE, Duration::MAX);
    loop {
        let began = Instant::now();
        let outcome = run(exec, std::mem::replace(&mut limit, TIME_TO_RUN));
        let due = outcome.as_ref().map_or(Duration::ZERO, |credential| credential.due_in(began.elapsed()));
        publish.send_modify(|latest| match outcome {
            Ok(credential) => *latest = Latest { credential: Some(credential), failure: None },
            Err(failure) => latest.failure = Some(format!("the credential plugin {failure}").into()),
        });
        thread::sleep(pause);
        // That was for the last credential. If this one is no better, it comes again.
        let _ = refused.try_recv();
        let listening = Instant::now();
        let is_troubled = match refused.recv_timeout(due.saturating_sub(pause)) {
            Ok(()) => listening.elapsed() < LONGEST_PAUSE,
            Err(mpsc::RecvTimeoutError::Timeout) => publish.borrow().failure.is_some(),
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
        };
        pause = if is_troubled { (pause * 2).min(LONGEST_PAUSE) } else { SHORTEST_PAUSE };
    }
}

fn run(exec: &ExecConfig, limit: Duration) -> Result<Credential, String> {
    let program = exec.command.as_deref().ok_or("has no command")?;
    let interactive = exec.interactive_mode != Some(ExecInteractiveMode::Never);
    let mut info = json!({ "apiVersion": exec.api_version, "kind": "ExecCredential", "spec": { "interactive": interactive } });
    if exec.provide_cluster_info {
        info["spec"]["cluster"] = json!(exec.cluster);
    }
    let mut command = Command::new(program);
    command.args(exec.args.iter().flatten()).stdout(Stdio::piped());
    command.envs(exec.env.iter().flatten().filter_map(|pair| pair.get("name").zip(pair.get("value"))));
    command.env("KUBERNETES_EXEC_INFO", info.to_string());
    for name in exec.drop_env.iter().flatten() {
        command.env_remove(name);
    }
    if !interactive {
        command.stdin(Stdio::null()).stderr(Stdio::piped());
    }
    let printed = output(&mut command, limit).map_err(|error| format!("{program:?} failed: {error}"))?;
    // client-go takes YAML too. The parser's error would quote the credential.
    let printed: Value = serde_saphyr::from_str(&printed).unwrap_or_default();
    Credential::from_status(&printed["status"])
}

/// `Command::output`, with a limit. The error quotes stderr, and never stdout.
fn output(command: &mut Command, limit: Duration) -> io::Result<String> {
    fn drain(pipe: Option<impl io::Read + Send + 'static>) -> io::Result<impl FnOnce() -> String> {
        let reader = thread::Builder::new().spawn(|| io::read_to_string(pipe?).ok())?;
        Ok(|| reader.join().ok().flatten().unwrap_or_default())
    }
    let (began, mut child) = (Instant::now(), command.spawn()?);
    let mut finish = || {
        let (stdout, stderr) = (drain(child.stdout.take())?, drain(child.stderr.take())?);
        while began.elapsed() < limit {
            match child.try_wait()? {
                Some(status) if status.success() => return Ok(stdout()),
                Some(status) => return Err(io::Error::other(format!("{status}: {:?}", stderr().trim()))),
                None => thread::sleep(LOOK_FOR_EXIT_EVERY),
            }
        }
        Err(io::Error::other(format!("no answer within {limit:?}")))
    };
    finish().inspect_err(|_| drop(child.kill().and_then(|()| child.wait())))
}

impl Credential {
    fn from_status(status: &Value) -> Result<Self, String> {
        let field = |name: &str| status[name].as_str().filter(|text| !text.is_empty());
        let header =
            field("token").map(bearer).transpose().map_err(|why| format!("printed a token that {why}"))?;
        let certificate = field("clientCertificateData").zip(field("clientKeyData"));
        let certificate =
            certificate.map(|(chain, key)| Arc::new(Certificate { chain: chain.into(), key: key.into() }));
        if !status.is_object() {
            return Err("printed no ExecCredential".into());
        }
        let expires = field("expirationTimestamp").map(str::parse).transpose();
        let expires =
            expires.map_err(|error| format!("printed an unreadable expirationTimestamp: {error}"))?;
        Ok(Self { header, certificate, expires })
    }

    /// When to ask for the next, from a plugin that `takes` so long. One that has expired by our clock is
    /// kept until the server refuses it, since the plugin would only give the same again.
    fn due_in(&self, takes: Duration) -> Duration {
        let life = self.expires.and_then(|at| Duration::try_from(at.duration_since(Timestamp::now())).ok());
        life.map_or(Duration::MAX, |life| life - (life / 5).max(takes * 2).min(life / 2))
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_hangs_is_ended() {
        let hung = output(Command::new("sleep").arg("600").stdout(Stdio::piped()), Duration::from_millis(50));
        assert_eq!(hung.unwrap_err().to_string(), "no answer within 50ms");
    }
}
