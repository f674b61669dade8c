//! What is owed about revisions and readiness.

use std::{collections::HashSet, time::Duration};

use kube_handover_proto::{
    Action, Input, Record, Reply, Request, RevisionState, StepDown, Tenure, WatchEvent,
};

use super::{Verdict, ledger::Ledger, require};
use crate::{
    fact::{Fact, Pid},
    scenario::{Node, Program, Revision, secs},
};

/// The least that a revision waits after a trial that it did not pass.
const SHORTEST_PAUSE: Duration = secs(60);
/// What it waits after its first trial, if that never finished.
const FIRST_PAUSE: Duration = secs(600);

#[derive(Default)]
pub struct Trials {
    /// The revisions whose program has passed in a term that was not ending.
    passed: Vec<u8>,
    pods: Vec<Pod>,
    stored: Option<Record>,
    /// How many terms have begun that did not follow the release of work that ended well.
    unreleased: u32,
}

#[derive(Default)]
struct Pod {
    ready: bool,
    /// It has been shown a holder that is a job or has no mark to ask by, or two requests for a trial were in vain.
    met_a_deaf_holder: bool,
    requests: HashSet<StepDown>,
    has_asked: bool,
    /// When it was first shown an attempt of its revision.
    saw_attempt: Option<Duration>,
}

impl Trials {
    pub fn check(&mut self, ledger: &Ledger, now: Duration, fact: Fact) -> Verdict {
        match fact {
            Fact::Started { .. } => self.pods.push(Pod::default()),
            Fact::Stored { before, after, .. } => {
                // On a wall clock that stands still, successive holders write the same time.
                let term = |record: Option<&Record>| {
                    record.and_then(|it| it.holder().cloned().zip(it.spec.acquired.clone()))
                };
                let released = matches!(before.map(Record::tenure), Some(Tenure::Released(Some(mark))) if mark.ended_well);
                let follows =
                    term(after).is_some() && term(after) != term(before) && !ledger.stints.is_empty();
                self.unreleased += u32::from(follows && !released);
                self.stored = after.cloned();
            }
            Fact::Told { pid, input: Input::Healthy, .. } if ledger.is_leading(pid) => {
                self.passed.extend(ledger.processes[pid].node.revision.map(|revision| revision.number));
            }
            Fact::Told {
                pid,
                input: Input::Reply(_, Reply::Found(record)) | Input::Watch(_, WatchEvent::Changed(record)),
                ..
            } => self.on_shown(ledger, pid, now, record),
            Fact::Ready(pid, ready) => {
                let (name, unproven) = (ledger.processes[pid].name, self.unproven(ledger, pid).is_some());
                let pod = &mut self.pods[pid];
                pod.ready = ready;
                require!(!ready || !unproven || pod.met_a_deaf_holder, ReadyOnlyOnProof, "{name} is ready");
                require!(ready || pod.met_a_deaf_holder, ProofIsFinal, "{name} is no longer ready");
            }
            Fact::Did(pid, Action::Send(_, Request::Create(record) | Request::Update(record), _)) => {
                self.pods[pid].has_asked |= record.standing_request().is_some_and(|request| request.trial)
                    && record.next_in_line() == Some(&ledger.processes[pid].identity)
                    && record.holder().is_some()
                    && ledger.named(record) != Some(pid);
                return self.check_write(ledger, pid, now, record);
            }
            Fact::Rested(pid, wake) if ledger.is_leading(pid) => {
                let Some((revision, term)) = self.unproven(ledger, pid).zip(ledger.term(pid)) else {
                    return Ok(());
                };
                let stretch = if self.pods[pid].has_asked { 1 } else { 4 };
                let over = ledger.processes[pid].clock.after(term.began, revision.start_timeout * stretch);
                require!(
                    wake.is_some_and(|wake| wake <= over),
                    TrialEndsInTime,
                    "{} stays on trial",
                    term.name
                );
            }
            _ => {}
        }
        Ok(())
    }

    /// A pod that a rollout would still wait for, although its revision has not had a trial and failed.
    pub fn awaited(&self, ledger: &Ledger) -> Option<Pid> {
        let has_failed = |revision: Revision| {
            let mut over = ledger.stints.iter().filter(|stint| stint.ended.is_some());
            over.any(|stint| ledger.processes[stint.pid].node.revision == Some(revision))
                && self.stored.as_ref().and_then(|record| state(record, revision))
                    != Some(&RevisionState::Proven)
        };
        let mut processes = ledger.processes.iter().zip(&self.pods);
        processes.position(|(process, pod)| {
            let stands = process.alive && process.node.probed && process.node.witness_of.is_none();
            stands && !pod.ready && !process.node.revision.is_some_and(has_failed)
        })
    }

    /// How much longer a steady leader may take. A sound revision whose trial was cut off counts as failed, and until
    /// its pause is over it only races with those that keep exiting.
    pub fn delay(&self, ledger: &Ledger) -> Duration {
        let mut nodes = ledger.processes.iter().map(|process| &process.node);
        let is_cut_off = |revision: Revision| {
            let state = self.stored.as_ref().and_then(|record| state(record, revision));
            matches!((revision.program, state), (Program::Passes(_), Some(RevisionState::Tried(_))))
        };
        let races =
            nodes.clone().any(Node::keeps_exiting) && nodes.any(|node| node.revision.is_some_and(is_cut_off));
        if races { FIRST_PAUSE } else { Duration::ZERO }
    }

    fn unproven(&self, ledger: &Ledger, pid: Pid) -> Option<Revision> {
        ledger.processes[pid].node.revision.filter(|revision| !self.passed.contains(&revision.number))
    }

    fn on_shown(&mut self, ledger: &Ledger, pid: Pid, now: Duration, record: &Record) {
        let Some(revision) = ledger.processes[pid].node.revision else { return };
        let (pod, holder) = (&mut self.pods[pid], ledger.named(record).map(|pid| &ledger.processes[pid]));
        pod.met_a_deaf_holder |= record.holder().is_some()
            && (record.current_mark().is_none() || holder.is_some_and(|it| it.node.once));
        if let Some(request) = record.standing_request().filter(|request| request.trial) {
            pod.requests.insert(request.clone());
        }
        pod.met_a_deaf_holder |= pod.requests.len() >= 2 && self.unreleased >= 2;
        if matches!(state(record, revision), Some(RevisionState::Tried(_))) {
            pod.saw_attempt.get_or_insert(now);
        }
    }

    fn check_write(&self, ledger: &Ledger, pid: Pid, now: Duration, record: &Record) -> Verdict {
        let process = &ledger.processes[pid];
        let (name, Some(revision)) = (process.name, process.node.revision) else { return Ok(()) };
        let state = state(record, revision);
        let proven = state == Some(&RevisionState::Proven);
        require!(!proven || self.unproven(ledger, pid).is_none(), ReadyOnlyOnProof, "{name} writes a proof");
        let Some(holder) = ledger.named(record) else { return Ok(()) };
        if holder == pid {
            require!(
                state.is_some(),
                TrialsAreRare,
                "{name} holds the Lease, and leaves no record of its revision"
            );
        } else if record.standing_request().is_some_and(|request| request.trial)
            && record.next_in_line() == Some(&process.identity)
            && !proven
        {
            let is_spared = self.unproven(ledger, holder).is_some()
                || ledger.processes[holder].node.revision == Some(revision);
            require!(
                !is_spared || record.known_revisions().is_none(),
                TrialsAreRare,
                "{name} asks the wrong holder"
            );
            let rested =
                self.pods[pid].saw_attempt.is_none_or(|at| process.clock.after(at, SHORTEST_PAUSE) <= now);
            require!(state.is_none() || rested, TrialsAreRare, "{name} asks again too soon");
        }
        Ok(())
    }
}

fn state(record: &Record, revision: Revision) -> Option<&RevisionState> {
    record.known_revisions()?.state_of(&revision.name())
}
