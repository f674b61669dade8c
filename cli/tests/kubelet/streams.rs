//! deploy/run-shards.yaml: a consumer for each of twelve Redis streams, while messages keep coming.

use std::{
    process::{Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use kube::ResourceExt;
use kube_handover_lab::Process;
use serde_json::{Value, json};

use crate::{
    app::{App, DEPLOY},
    revisions::wait_for_rollout,
};

const PARTITIONS: usize = 12;
const BETWEEN_MESSAGES: Duration = Duration::from_millis(80);
/// The node's address, as consumer.sh has it.
const REDIS: &str = "10.77.0.1";

pub fn consumers(name: &str) -> String {
    let mut server = Command::new("redis-server");
    let _server = Process::spawn(
        server.args(["--bind", REDIS, "--protected-mode", "no", "--save", ""]).stdin(Stdio::null()),
    );
    let app = deployment(name);
    app.until("Redis", || (redis(&["ping"]) == "PONG\n").then_some(()));
    for partition in 0..PARTITIONS {
        redis(&["xgroup", "create", &format!("orders:{partition}"), "consumers", "0", "mkstream"]);
    }
    let (producing, stopped) = mpsc::channel::<()>();
    let producer = thread::spawn(move || {
        let mut rounds = 0;
        while stopped.recv_timeout(BETWEEN_MESSAGES) == Err(RecvTimeoutError::Timeout) {
            for partition in 0..PARTITIONS {
                redis(&["xadd", &format!("orders:{partition}"), "*", "number", &rounds.to_string()]);
                thread::sleep(BETWEEN_MESSAGES);
            }
            rounds += 1;
        }
        rounds
    });

    let (mut terms, mut killed) = (0, String::new());
    let mut step = |step: &str, shares: &[u64], act: &mut dyn FnMut()| {
        act();
        app.until(&format!("{step}: shares of {shares:?}"), || {
            (healthy_shares(&app)? == shares).then_some(())
        });
        app.operate("wait", &[]);
        let begun = (0..PARTITIONS).flat_map(notes).filter(|note| note.what == "begin").count();
        println!("        redis-streams: {step:12}shares {shares:?} after {} moves", begun - terms);
        terms = begun;
    };
    step("install", &[4, 4, 4], &mut || app.create(&app.deployment));
    step("rollout", &[4, 4, 4], &mut || {
        wait_for_rollout(&app);
        app.kubectl(&["rollout", "restart", "deployment", "consumer"]);
        wait_for_rollout(&app);
    });
    step("scale-up", &[3, 3, 3, 3], &mut || {
        _ = app.kubectl(&["scale", "deployment", "consumer", "--replicas=4"])
    });
    step("kill", &[3, 3, 3, 3], &mut || {
        killed = app.pods()[0].name_any();
        app.kill(&killed);
        app.until("its restart", || app.status(&killed).filter(|it| it.restart_count == 1 && it.ready));
    });
    step("emptying", &[0, 4, 4, 4], &mut || {
        _ = app.operate("step-down", &["--from", &app.pods()[1].name_any()])
    });

    drop(producing);
    let sent = producer.join().unwrap();
    let handled = |partition| notes(partition).iter().any(|note| note.what == (sent - 1).to_string());
    app.until("the last messages", || (0..PARTITIONS).all(handled).then_some(()));
    let repeated: usize = (0..PARTITIONS).map(|partition| judge(partition, sent, &killed)).sum();

    app.kubectl(&["delete", "deployment", "consumer", "--cascade=foreground"]);
    app.kubectl(&["delete", "lease", "consumer"]);
    app.kubectl(&["delete", "lease", "-l", "kube-handover/shard-of=consumer"]);
    assert_eq!(app.kubectl(&["get", "leases", "-o=name"]), "");
    format!(
        "{} messages in order, {repeated} of them twice after the kill; never two consumers",
        sent * PARTITIONS
    )
}

fn deployment(namespace: &str) -> App {
    let mut app = App::new(namespace, "run-shards");
    app.kubectl(&["apply", "-f", &format!("{DEPLOY}/shards.yaml")]);
    let container = app.container();
    container.image = Some("my-redis:1".into());
    let command = container.command.as_mut().unwrap();
    command.pop();
    command.extend(["sh", "-c", include_str!("consumer.sh")].map(String::from));
    app.keep_history();
    app
}

/// What `status` shows, in rising order, if each shard is healthy in the hands of a listed replica.
fn healthy_shares(app: &App) -> Option<Vec<u64>> {
    app.kubectl(&["get", "leases", "-o=name"]).contains("/consumer\n").then_some(())?;
    let report: Value = serde_json::from_str(&app.operate("status", &["-o=json"])).unwrap();
    let replicas =
        report["shards"]["replicas"].as_array().filter(|_| report["verdict"] == json!("healthy"))?;
    let mut shares = Vec::from_iter(replicas.iter().map(|it| it["shards"].as_array().unwrap().len() as u64));
    shares.sort_unstable();
    Some(shares)
}

/// What a consumer has done: `begin`, `end`, or a message's number.
#[derive(Debug)]
struct Note {
    token: u64,
    pod: String,
    what: String,
}

fn notes(partition: usize) -> Vec<Note> {
    let read = |line: &str| {
        let [token, pod, what] = Vec::from_iter(line.split(' '))[..] else { panic!("{line:?} is no note") };
        Note { token: token.parse().unwrap(), pod: pod.into(), what: what.into() }
    };
    let listed = redis(&["lrange", &format!("notes:{partition}"), "0", "-1"]);
    listed.lines().filter(|line| !line.is_empty()).map(read).collect()
}

/// Each consumer has ended or been killed before the next began, and the numbers have neither a gap nor a step back.
/// Returns how many were handled twice, as the last one before a kill can be.
fn judge(partition: usize, sent: usize, killed: &str) -> usize {
    let notes = notes(partition);
    let terms = Vec::from_iter(notes.chunk_by(|one, next| one.token == next.token));
    let (mut expected, mut repeated, mut was_cut_off) = (0, 0, false);
    for (index, term) in terms.iter().enumerate() {
        assert!(term[0].what == "begin", "two consumers of partition {partition}: {notes:?}");
        for number in term.iter().filter_map(|note| note.what.parse::<usize>().ok()) {
            let is_repeat = std::mem::take(&mut was_cut_off) && number + 1 == expected;
            assert!(
                is_repeat || number == expected,
                "partition {partition} is out of order at {number}: {notes:?}"
            );
            (expected, repeated) = (number + 1, repeated + usize::from(is_repeat));
        }
        if let Some(next) = terms.get(index + 1) {
            let has_ended = term[term.len() - 1].what == "end";
            assert!(has_ended || term[0].pod == killed, "partition {partition} was taken from {term:?}");
            assert!(term[0].token < next[0].token, "the token of partition {partition} did not grow");
            was_cut_off |= !has_ended;
        }
    }
    assert_eq!(expected, sent, "the messages of partition {partition}");
    repeated
}

fn redis(args: &[&str]) -> String {
    let output = Command::new("redis-cli").args(["-h", REDIS]).args(args).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}
