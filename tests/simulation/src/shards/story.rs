//! A history of shards as text for people. Of a run of renewals, only the last is shown.

use std::{fmt::Write as _, time::Duration};

use kube_handover_proto::Part;

use super::{
    check::judge,
    history::{Author, History, Write},
    scenario::{Act, Replica, Scenario},
};
use crate::{
    fact::letter,
    scenario::{Kind, Node},
    transcript::describe,
};

pub fn story(scenario: &Scenario, history: &History) -> String {
    let mut text = String::new();
    for (id, replica) in scenario.replicas.iter().enumerate().filter(|(_, it)| it.node.starts.is_some()) {
        _ = writeln!(text, "{}: {}", letter(id), cast(replica));
    }
    let mut lines: Vec<(Duration, String, String)> = Vec::new();
    let mut tell = |at: Option<Duration>, who: &dyn ToString, what: String| {
        lines.extend(at.map(|at| (at, who.to_string(), what)))
    };
    for (at, act) in &scenario.script {
        match act {
            Act::To(node, incident) => tell(Some(*at), &letter(*node), format!("! {incident:?}")),
            Act::Network(node, leases, weather) => {
                tell(Some(*at), &node.map_or("network".into(), letter), format!("! {leases:?}: {weather:?}"))
            }
            Act::Outsider(..) => {}
        }
    }
    for (place, write) in history.writes.iter().enumerate() {
        let is_same =
            |other: &Write| state(other) == state(write) && matches!(other.by, Author::Process { .. });
        let on_this_lease = |other: &&Write| other.part == write.part;
        let is_routine = history.writes[..place].iter().rfind(on_this_lease).is_some_and(is_same)
            && history.writes[place + 1..].iter().find(on_this_lease).is_some_and(is_same);
        let what = format!("{} v{}: {}", lease(write.part), write.version.0, state(write));
        match write.by {
            Author::Process { .. } if is_routine => {}
            Author::Process { pid, .. } => {
                tell(Some(write.at), &history.lives[pid].name, format!("writes {what}"))
            }
            Author::Outsider(edit) => tell(Some(write.at), &"outsider", format!("! {edit:?}: {what}")),
        }
    }
    for term in &history.terms {
        let (name, part) = (history.lives[term.pid].name, lease(term.part));
        tell(Some(term.began), &name, format!("WORK BEGINS on {part}, token {}", term.token.0));
        term.stopped.inspect(|(at, reason)| tell(Some(*at), &name, format!("asks {part} to stop: {reason}")));
        tell(term.gone, &name, format!("WORK IS GONE on {part}"));
    }
    for life in &history.lives {
        for (at, what) in
            [(Some(life.started), "starts"), (life.signalled, "is told to exit"), (life.exited, "exits")]
        {
            tell(at, &life.name, what.into());
        }
    }
    lines.sort_by_key(|(at, ..)| *at);
    for (at, who, what) in lines {
        _ = writeln!(text, "{:8.3}  {who:<8} {what}", at.as_secs_f64());
    }
    _ = match judge(scenario, history) {
        Ok(limits) => writeln!(text, "no rule is broken, with the limits {limits:?}"),
        Err(violation) => writeln!(text, "{violation}"),
    };
    text
}

fn cast(Replica { node, layout, revision, has_rights, .. }: &Replica) -> String {
    let plain = Node::ours(Duration::ZERO);
    let role = match (node.witness_of, layout, node.kind) {
        (Some(main), ..) => format!("witness beside {}", letter(main)),
        (_, Some(layout), _) => layout.holder().as_str().into(),
        (.., Kind::Ours) => "one leader".into(),
        (.., Kind::ClientGo) => "client-go".into(),
    };
    let traits = [
        Some(format!("{role}, revision {revision}")),
        (node.timings != plain.timings).then(|| format!("{:?}", node.timings)),
        (node.work != plain.work).then(|| format!("{:?}", node.work)),
        (node.fast_permille > 0).then(|| format!("clock {}/1000 fast", node.fast_permille)),
        (!node.may_watch).then(|| "may not watch".into()),
        (!has_rights).then(|| "no rights on the shards".into()),
        node.pod.map(|_| "crash takeover".into()),
    ];
    Vec::from_iter(traits.into_iter().flatten()).join(", ")
}

fn lease(part: Part) -> String {
    match part {
        Part::Whole => "NAME".into(),
        Part::Shard(shard) => format!("shard {shard}"),
    }
}

fn state(write: &Write) -> String {
    let Some(record) = &write.record else { return "no Lease".into() };
    let Some(division) = record.division() else { return describe(record) };
    let members = division
        .members
        .iter()
        .map(|it| format!("{}{}", it.identity.as_str(), if it.ready { "" } else { " (not ready)" }));
    let closing = if division.closing.is_some() { ", closing" } else { "" };
    let (holder, seconds) = (division.layout.holder(), record.spec.duration_seconds.unwrap_or_default());
    format!("{} for {seconds}s{closing}, members [{}]", holder.as_str(), Vec::from_iter(members).join(", "))
}
