//! Debian's nginx under `run --stop-signal`, from an image whose STOPSIGNAL is SIGQUIT.

use std::{
    env, fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
    thread,
    time::Duration,
};

use rustix::{
    fs::{CWD, Mode},
    io::{FdFlags, fcntl_setfd},
};

use crate::{app::App, judge, summary};

const ROLLOUTS: usize = 3;
/// Two seconds' worth, at the rate below.
const DOWNLOAD: usize = 40_000;
/// /dev/shm is what a pod with a read-only root can write.
const CONFIG: &str = "daemon off; pid /dev/shm/pid; events {}
http {
  access_log off; client_body_temp_path /dev/shm; proxy_temp_path /dev/shm;
  fastcgi_temp_path /dev/shm; uwsgi_temp_path /dev/shm; scgi_temp_path /dev/shm;
  server { listen 8000; root /dev/shm; limit_rate 20000; location /health { return 200; } }
}";

/// The image's entry point. It becomes nginx, whose master and worker keep the judge's connection open.
pub fn entry_point() -> ExitCode {
    let fault = match env::var("FAULT").as_deref() {
        Ok("crash") => "misspelt on;",
        Ok("hang") => {
            // nginx waits for ever for somebody to write to it.
            _ = rustix::fs::mkfifoat(CWD, "/dev/shm/fifo", Mode::RWXU);
            "include /dev/shm/fifo;"
        }
        _ => "",
    };
    fs::write("/dev/shm/nginx.conf", [fault, CONFIG].concat()).unwrap();
    fs::write("/dev/shm/download", [0; DOWNLOAD]).unwrap();
    // Without the wrapper, all replicas work and nothing is judged.
    let working = env::var("KUBE_HANDOVER_TOKEN").map(|token| judge::report_work(token.parse().ok()));
    working.iter().for_each(|connection| fcntl_setfd(connection, FdFlags::empty()).unwrap());
    panic!("{}", Command::new("/nginx").args(["-e", "stderr", "-c", "/dev/shm/nginx.conf"]).exec())
}

/// deploy/run.yaml with nginx as its program, and further flags for `run`.
pub fn app(name: &str, flags: &[&str]) -> App {
    let mut app = App::new(name, "run");
    let container = app.container();
    container.image = Some("my-nginx:1".into());
    let command = container.command.as_mut().unwrap();
    command.splice(2..2, ["--stop-signal=QUIT"].iter().chain(flags).map(|flag| flag.to_string()));
    *command.last_mut().unwrap() = "/start-nginx".into();
    app
}

/// On SIGQUIT nginx finishes its downloads, and on SIGTERM it cuts them off.
pub fn rollouts(name: &str) -> String {
    let app = app(name, &[]);
    app.start();

    let (mut gaps, mut downloads) = (Vec::new(), 0);
    for _ in 0..ROLLOUTS {
        let leader = app.settle();
        let address = app.kubectl(&["get", "pod", &leader.pod, "-o=jsonpath={.status.podIP}:8000"]);
        app.until("nginx to serve", || download(&address));
        let client = thread::spawn(move || Vec::from_iter(std::iter::from_fn(|| download(&address))));
        gaps.extend(app.roll_out());
        let sizes = client.join().unwrap();
        assert!(!sizes.is_empty() && sizes.iter().all(|size| *size == DOWNLOAD), "cut off: {sizes:?}");
        downloads += sizes.len();
    }
    let report = format!("gap in a rollout {}; {downloads} downloads, none cut off", summary(&mut gaps));
    assert!(gaps.iter().all(|gap| *gap < Duration::from_secs(2)), "over 2s: {report}");
    report
}

/// How much of the body arrived. `None` if no answer began.
fn download(address: &str) -> Option<usize> {
    let mut connection =
        TcpStream::connect_timeout(&address.parse().unwrap(), Duration::from_secs(5)).ok()?;
    connection.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    connection.write_all(b"GET /download HTTP/1.0\r\n\r\n").ok()?;
    let mut answer = Vec::new();
    _ = connection.read_to_end(&mut answer);
    (!answer.is_empty()).then(|| answer.iter().filter(|byte| **byte == 0).count())
}
