//! A COMMAND that serves HTTP, has a passive mode, and misbehaves as a request's query tells it to.

use std::{
    collections::HashMap,
    env, fs,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    process::Command,
    sync::Mutex,
    thread,
    time::Duration,
};

use kube_handover_lab::{Access, Judge, Process, Shift, commands::*, free_port, this_test};

/// One replica's program. It is the calling test again, which has to begin with [`play_if_asked`].
pub struct Program {
    name: &'static str,
    port: u16,
    judge: Judge,
}

impl Program {
    pub fn new(name: &'static str, judge: &Judge) -> Self {
        Self { name, port: free_port(), judge: judge.clone() }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}/{path}", self.port)
    }

    /// The same request as a command line.
    pub fn curl(&self, path: &str) -> String {
        let headers = r#"-H "Kube-Handover-Identity: $KUBE_HANDOVER_IDENTITY" -H "Kube-Handover-Token: $KUBE_HANDOVER_TOKEN""#;
        format!(r#"sh -c 'curl -fsS -XPOST {headers} "{}"'"#, self.url(path))
    }

    /// While `listen`, `health` or `gate` is held, the program does not listen, gives 503, or keeps `?gate` waiting.
    /// A `/health` that comes while `stuck` is held waits for as long as `unstuck` is.
    pub fn hold(&self, what: &str) {
        fs::write(self.judge.directory().join(format!("{}-{what}", self.name)), "").unwrap();
    }

    pub fn free(&self, what: &str) {
        fs::remove_file(self.judge.directory().join(format!("{}-{what}", self.name))).unwrap();
    }

    /// `run` of this program, which has a descendant in a session of its own. `flags` have the timings.
    pub fn run(&self, access: &Access, flags: &str, actions: &[&str]) -> Command {
        let (mut run, test) =
            (handover(access, &format!("run --lease={LEASE} --identity={} {flags}", self.name)), this_test());
        run.args(
            ["--promote", "--demote"]
                .into_iter()
                .zip(actions)
                .map(|(flag, action)| format!("{flag}={action}")),
        );
        run.env("PROGRAM", format!("{} {} {}", self.name, self.port, self.judge.directory().display()));
        let script = r#"setsid sh -c 'read -r _ <"$0"' "$0" & echo "descendant $!"; exec "$@""#;
        run.args(["--", "sh", "-c", script]).arg(self.judge.directory().join("alive"));
        run.arg(test.get_program()).args(test.get_args());
        run
    }

    /// A replica on warm standby, with a long lease, that stands once the program listens.
    pub fn warm(&self, access: &Access, flags: &str, promote: &str, demote: &str) -> Process {
        let flags = format!("{LONG_LEASE} --ready-url={} {flags}", self.url("ready"));
        Process::spawn(&mut self.run(access, &flags, &[promote, demote]))
    }
}

/// Whether the program of `run`, or its descendant, is still there.
pub async fn any_is_alive(run: &Process) -> bool {
    is_alive(&reported(run, "program ").await) || is_alive(&reported(run, "descendant ").await)
}

/// With a token in its environment it works at once, and else from `/promote` to `/demote`.
pub fn play_if_asked() {
    let Ok(part) = env::var("PROGRAM") else { return };
    let [name, port, directory] = part.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{part}") };
    let judge = Judge::join(directory);
    let work = env::var("KUBE_HANDOVER_TOKEN").ok().map(|token| judge.enter(name, token.parse().unwrap()));
    let server = Server { name, judge, work: Mutex::new(work) };
    println!("\nprogram {}", std::process::id());
    server.wait_for("listen");
    let listener = TcpListener::bind(format!("127.0.0.1:{port}")).unwrap();
    println!("listening");
    thread::scope(|scope| {
        for connection in listener.incoming() {
            scope.spawn(|| server.answer(connection.unwrap()));
        }
    });
}

struct Server<'a> {
    name: &'a str,
    judge: Judge,
    work: Mutex<Option<Shift>>,
}

impl Server<'_> {
    fn is_held(&self, what: &str) -> bool {
        self.judge.directory().join(format!("{}-{what}", self.name)).exists()
    }

    fn wait_for(&self, what: &str) {
        while self.is_held(what) {
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn answer(&self, mut connection: TcpStream) -> Option<()> {
        let mut lines =
            BufReader::new(&connection).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let request = lines.next()?;
        let headers: HashMap<_, _> = lines
            .filter_map(|line| line.split_once(": ").map(|(name, value)| (name.to_owned(), value.to_owned())))
            .collect();
        let target = request.split(' ').nth(1)?;
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        if request.starts_with("POST") {
            println!("got {path} from {}", headers["Kube-Handover-Identity"]);
            if let Some(shard) = headers.get("Kube-Handover-Shard") {
                println!("{path} is for {shard} of {}", headers["Kube-Handover-Shard-Count"]);
            }
        } else {
            println!("asked {path}");
        }
        if path == "/health" && self.is_held("stuck") {
            println!("stuck on a request");
            self.wait_for("unstuck");
        } else if path == "/health" && self.is_held("unstuck") {
            println!("answering beside stuck requests");
        }
        if query == "gate" {
            self.wait_for("gate");
        }
        match (path, query) {
            ("/promote", _) => {
                let token = headers["Kube-Handover-Token"].parse().unwrap();
                *self.work.lock().unwrap() = Some(self.judge.enter(self.name, token));
            }
            ("/demote", "" | "gate") => *self.work.lock().unwrap() = None,
            _ => {}
        }
        let status = match query {
            "hang-up" => return None,
            _ if path == "/health" && self.is_held("health") => 503,
            _ => query.parse().unwrap_or(200),
        };
        let length = u8::from(query == "cut-short");
        write!(connection, "HTTP/1.1 {status} Said\r\nContent-Length: {length}\r\n\r\n").ok()
    }
}
