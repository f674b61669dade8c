//! A history as text for people. Routine renewals are left out.

use std::{fmt::Write, time::Duration};

use kube_handover_proto::{Action, Input, Record, Reply, Request, RevisionState, Timings, WatchEvent};

use crate::{
    check::Report,
    fact::{Author, Fact, Name, Observer, Pid, letter},
    scenario::{Act, Found, Kind, Node, Scenario},
    world::{Clock, play_for},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// What happens to the Lease and to the work.
    Story,
    /// Every message as well.
    Messages,
}

pub fn transcript(scenario: &Scenario, detail: Detail) -> (String, Report) {
    let mut scribe =
        Scribe { text: cast(scenario), detail, processes: Vec::new(), revised: Vec::new(), renewal: None };
    let report = play_for(scenario, &mut scribe);
    let mut text = scribe.text;
    for excuse in &report.excuses {
        _ = writeln!(text, "limit: {excuse}");
    }
    _ = match &report.violation {
        Some(violation) => writeln!(text, "{violation}"),
        None => writeln!(text, "no rule is broken"),
    };
    (text, report)
}

/// The nodes, each with what is unusual about it.
fn cast(scenario: &Scenario) -> String {
    let (mut text, plain) = (String::new(), Node::ours(Duration::ZERO));
    for (id, node) in scenario.nodes.iter().enumerate().filter(|(_, node)| node.starts.is_some()) {
        let Timings { lease_duration, renew_deadline, retry_period, drain_timeout, release_timeout, .. } =
            node.timings;
        let traits = [
            Some(if node.kind == Kind::Ours { "kube-handover" } else { "client-go" }.to_owned()),
            (node.timings != plain.timings).then(|| {
                format!("lease {lease_duration:?}, deadline {renew_deadline:?}, retry {retry_period:?}, drain timeout {drain_timeout:?}")
            }),
            (release_timeout != plain.timings.release_timeout).then(|| format!("release timeout {release_timeout:?}")),
            (node.work != plain.work).then(|| format!("{:?}", node.work).replace(", settles: 0ns", "").replace("starts_in: None, ", "")),
            (node.fast_permille > 0).then(|| format!("clock {}/1000 fast", node.fast_permille)),
            (node.release != plain.release).then(|| format!("releases {:?}", node.release)),
            (!node.may_watch).then(|| "may not watch".to_owned()),
            node.probed.then(|| "probed".to_owned()),
            node.revision.map(|it| format!("revision {}: {:?}, start timeout {:?}", it.name(), it.program, it.start_timeout)),
            node.once.then(|| "once".to_owned()),
            node.pod.map(|pod| format!("crash takeover in {pod:?}")),
            (node.container != plain.container).then(|| format!("container {:?}", node.container)),
            node.witness_of.map(|main| format!("witness beside {}", letter(main))),
        ];
        _ = writeln!(text, "{}: {}", letter(id), traits.into_iter().flatten().collect::<Vec<_>>().join(", "));
    }
    if scenario.found != Found::Nothing {
        _ = writeln!(text, "found: {:?}", scenario.found);
    }
    text
}

struct Scribe {
    text: String,
    detail: Detail,
    processes: Vec<(Name, Clock)>,
    /// Those that have a revision to prove.
    revised: Vec<Pid>,
    /// The last of a run of renewals, which stands for them all.
    renewal: Option<(Duration, String, String)>,
}

impl Observer for Scribe {
    fn observe(&mut self, now: Duration, fact: Fact) {
        let Some((who, what)) = self.story(fact).or_else(|| self.message(fact)) else { return };
        if let Fact::Stored { before: Some(before), after: Some(after), .. } = fact
            && self.detail == Detail::Story
            && describe(before) == describe(after)
            && before.spec != after.spec
        {
            self.renewal = Some((now, who, what.replace("writes", "has renewed up to")));
            return;
        }
        for (at, who, what) in self.renewal.take().into_iter().chain([(now, who, what)]) {
            _ = writeln!(self.text, "{:8.3}  {who:<8} {what}", at.as_secs_f64());
        }
    }
}

impl Scribe {
    fn name(&self, pid: Pid) -> String {
        self.processes[pid].0.to_string()
    }

    fn story(&mut self, fact: Fact) -> Option<(String, String)> {
        let (pid, what) = match fact {
            Fact::Scripted(Act::To(node, incident)) => {
                return Some((letter(*node), format!("! {incident:?}")));
            }
            Fact::Scripted(Act::Network(node, weather)) => {
                let (fate, percent, hits, lasting) =
                    (weather.fate, weather.percent, weather.hits, weather.lasting);
                let what = format!("! {fate:?}: {percent}% of {hits:?}, for {lasting:?}");
                return Some((node.map_or("network".into(), letter), what));
            }
            Fact::Stored { by, after, .. } => {
                let state = after.map_or("no Lease".into(), versioned);
                match by {
                    Author::Process(sender) => (sender.pid, format!("writes {state}")),
                    Author::Outsider(edit) => {
                        return Some(("outsider".into(), format!("! {edit:?}: {state}")));
                    }
                    Author::Past => return None,
                }
            }
            Fact::Started { pid, name, clock, node } => {
                self.revised.extend(node.revision.map(|_| pid));
                self.processes.push((name, clock));
                (pid, "starts".into())
            }
            Fact::Exited(pid) => (pid, "exits".into()),
            Fact::Ready(pid, ready) if self.revised.contains(&pid) => {
                (pid, if ready { "is ready" } else { "is not ready" }.into())
            }
            Fact::WorkGone(pid) => (pid, "WORK IS GONE".into()),
            Fact::Did(pid, action) => match action {
                Action::Begin { token, .. } => (pid, format!("WORK BEGINS, token {}", token.0)),
                Action::Stop(reason) => (pid, format!("asks the work to stop: {reason}")),
                Action::Lost(reason) => (pid, format!("has lost its term: {reason}")),
                Action::Force(cause) => (pid, format!("forces the work: {}", cause.as_str())),
                Action::Abort { by } => {
                    (pid, format!("ends its process by {:.3}", self.processes[pid].1.when(*by).as_secs_f64()))
                }
                Action::Closed(outcome) => (pid, format!("closes its term: {outcome:?}")),
                _ => return None,
            },
            _ => return None,
        };
        Some((self.name(pid), what))
    }

    fn message(&self, fact: Fact) -> Option<(String, String)> {
        let (pid, what) = match fact {
            _ if self.detail == Detail::Story => return None,
            Fact::Did(pid, Action::Send(id, request, _)) => match request {
                Request::Create(record) | Request::Update(record) => {
                    (pid, format!("#{} {} on {}", id.0, request.verb().as_str(), versioned(record)))
                }
                _ => (pid, format!("#{} {}", id.0, request.verb().as_str())),
            },
            Fact::Did(pid, Action::Cancel(id)) => (pid, format!("#{} is cancelled", id.0)),
            Fact::Hit(pid, id, fate) => (pid, format!("#{} is hit: {fate:?}", id.0)),
            Fact::Told { pid, input, .. } => match input {
                Input::Reply(id, Reply::Found(record)) | Input::Watch(id, WatchEvent::Changed(record)) => {
                    (pid, format!("#{} shows {}", id.0, versioned(record)))
                }
                Input::Watch(id, WatchEvent::Deleted(_)) => (pid, format!("#{} shows the deletion", id.0)),
                Input::Reply(id, reply) => (pid, format!("#{} {reply:?}", id.0)),
                Input::HeldBack(id) => (pid, format!("#{} is held back", id.0)),
                Input::Watch(id, event) => (pid, format!("#{} {event:?}", id.0)),
                _ => return None,
            },
            _ => return None,
        };
        Some((self.name(pid), format!("    {what}")))
    }
}

fn versioned(record: &Record) -> String {
    format!("v{}: {}", record.version.unwrap_or_default().0, describe(record))
}

pub(crate) fn describe(record: &Record) -> String {
    let mut text =
        record.holder().map_or("no holder".into(), |holder| format!("held by {}", holder.as_str()));
    _ = match (&record.mark, record.current_mark()) {
        (_, Some(mark)) => write!(text, ", term {}/{} {:?}", mark.holder.as_str(), mark.term.0, mark.state),
        (Some(mark), None) if mark.content().is_none() => write!(text, ", mark unreadable"),
        _ => Ok(()),
    };
    if let Some(next) = record.next_in_line() {
        _ = write!(text, ", next {}", next.as_str());
    }
    for revision in record.known_revisions().into_iter().flat_map(|known| &known.revisions) {
        let state = match &revision.state {
            RevisionState::Proven => "proven",
            RevisionState::Tried(attempt) if attempt.is_under_way(record) => "on trial",
            RevisionState::Tried(attempt) => attempt.reason(),
        };
        _ = write!(text, ", {} {state}", revision.name);
    }
    text
}
