//! Rare branches, recognised from outside. A batch that misses one has not tested it.

use kube_handover_proto::{
    Action, Connection, Input, Notice, Outcome, Reason, Record, Request, Standing, WatchEvent,
};

use super::ledger::Ledger;
use crate::fact::{Author, Fact, Pid};

macro_rules! branches {
    ($($branch:ident,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Branch {
            $($branch,)+
        }

        impl Branch {
            pub const ALL: &[Self] = &[$(Self::$branch,)+];
        }
    };
}

branches! {
    DeadlinePassed,
    LeaseTaken,
    StopOnDeletion,
    StopOnClearing,
    StepDown,
    WorkForced,
    ProcessAborted,
    LeftToExpire,
    AcquisitionInDoubt,
    AttemptBesideAnother,
    Polling,
    StaleAnswer,
    AcquisitionSeenByWatch,
    TakeoverAtExpiry,
    TakeoverFromClientGo,
    WriteBack,
    ReleaseByCreate,
    LateWriteAfterLoss,
    WriteOfDeadProcess,
    NewTermOverOwnRecord,
    AcquisitionTakenBack,
    ReleaseWithoutWork,
    ReleaseForDead,
    SuccessorReplaced,
    SuccessorPassedOver,
    TransitionsWrapped,
    TrialAskedFor,
    TrialPassed,
    TrialFailed,
    TrialWaived,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Branches(u64);

impl Branches {
    pub fn contains(self, branch: Branch) -> bool {
        self.0 & 1 << branch as u8 != 0
    }

    /// `ledger` does not have `fact` yet.
    pub(super) fn observe(&mut self, ledger: &Ledger, fact: Fact) {
        let ours = |pid: Pid| ledger.processes[pid].is_ours();
        match fact {
            Fact::Did(pid, action) if ours(pid) => self.add(of_action(action)),
            Fact::Told { pid, input, shows: Some(change) } if ours(pid) => {
                let process = &ledger.processes[pid];
                let newest = process.sight.newest;
                let acquisition = ledger.states[change].stint.is_some_and(|stint| {
                    ledger.stints[stint].pid == pid && ledger.stints[stint].from == change
                });
                let by_watch = matches!(input, Input::Watch(_, WatchEvent::Changed(_)));
                self.add((newest > change).then_some(Branch::StaleAnswer));
                self.add(
                    (acquisition && by_watch && newest < change).then_some(Branch::AcquisitionSeenByWatch),
                );
            }
            Fact::Stored { by: Author::Process(sender), before, after: Some(after), .. }
                if ours(sender.pid) =>
            {
                self.add(of_write(ledger, sender.pid, before, after));
            }
            _ => {}
        }
    }

    fn add(&mut self, branch: Option<Branch>) {
        self.0 |= branch.map_or(0, |branch| 1 << branch as u8);
    }
}

fn of_action(action: &Action) -> Option<Branch> {
    Some(match action {
        Action::Lost(Reason::DeadlinePassed) => Branch::DeadlinePassed,
        Action::Lost(Reason::LeaseTaken) => Branch::LeaseTaken,
        Action::Stop(Reason::LeaseDeleted) => Branch::StopOnDeletion,
        Action::Stop(Reason::LeaseCleared) => Branch::StopOnClearing,
        Action::Stop(Reason::StepDown) => Branch::StepDown,
        Action::Force(_) => Branch::WorkForced,
        Action::Abort { .. } => Branch::ProcessAborted,
        Action::Closed(Outcome::LeftToExpire) => Branch::LeftToExpire,
        Action::Notice(Notice::AcquisitionInDoubt) => Branch::AcquisitionInDoubt,
        Action::Notice(Notice::Failed(kube_handover_proto::Verb::Watch, _)) => Branch::Polling,
        Action::Notice(Notice::ReleasedForDead(_)) => Branch::ReleaseForDead,
        Action::Notice(Notice::Standing(Standing::Proven)) => Branch::TrialPassed,
        Action::Notice(Notice::Standing(Standing::Waived)) => Branch::TrialWaived,
        Action::Notice(Notice::TrialFailed(_)) => Branch::TrialFailed,
        Action::Send(_, Request::Update(record), Connection::Warm) if record.standing_request()?.trial => {
            Branch::TrialAskedFor
        }
        Action::Send(_, Request::Update(_), Connection::New) => Branch::AttemptBesideAnother,
        _ => return None,
    })
}

fn of_write(ledger: &Ledger, pid: Pid, before: Option<&Record>, after: &Record) -> Option<Branch> {
    let (writer, term) = (&ledger.processes[pid], ledger.term(pid));
    let was = before.and_then(|before| ledger.named(before));
    let next = before.and_then(Record::next_in_line);
    let branch = if !writer.alive {
        Branch::WriteOfDeadProcess
    } else if after.holder().is_none() {
        let worked = ledger.terms.last().is_some_and(|term| term.pid == pid);
        match before {
            None => Branch::ReleaseByCreate,
            Some(before) if was != Some(pid) && writer.last_claimed == before.version => {
                Branch::AcquisitionTakenBack
            }
            Some(_) if was == Some(pid) && !worked => Branch::ReleaseWithoutWork,
            Some(_) => return None,
        }
    } else if after.holder() != Some(&writer.identity) {
        next.map(|_| Branch::SuccessorReplaced)?
    } else if let Some(term) = term {
        match term.lost {
            Some(_) => Branch::LateWriteAfterLoss,
            None => (was != Some(pid)).then_some(Branch::WriteBack)?,
        }
    } else if before.is_some_and(|before| before.transitions() > after.transitions()) {
        Branch::TransitionsWrapped
    } else {
        match was {
            Some(was) if was == pid => Branch::NewTermOverOwnRecord,
            Some(was) if ledger.processes[was].is_ours() => Branch::TakeoverAtExpiry,
            Some(_) => Branch::TakeoverFromClientGo,
            None => next.filter(|next| **next != writer.identity).map(|_| Branch::SuccessorPassedOver)?,
        }
    };
    Some(branch)
}
