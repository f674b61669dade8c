//! What goes into the machine, and what comes out.

use std::{sync::Arc, time::Duration};

use crate::{FailedTrial, Identity, Init, Instant, ProcessKey, Reason, Record, Standing, Version};

/// Names a request. Later requests have greater ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    /// Only time has passed.
    Tick,
    Reply(RequestId, Reply),
    Watch(RequestId, WatchEvent),
    /// Until now this request has waited in our own process, behind others that are succeeding.
    HeldBack(RequestId),
    /// Whether the candidate may stand. It does not end a term.
    Ready(bool),
    /// Readiness is probed, so a standby has to find out whether it could elect.
    ShowAbility,
    /// The term's work serves, so the term is no longer starting, and a revision that is on trial is proven.
    Healthy,
    /// What is wrong with the term's work. If its trial fails, the last of these goes on record.
    Diagnosis(Arc<str>),
    /// Whether the Service that follows the leader reaches this term.
    Routed(bool),
    /// Ends the term, if there is one. With [`Reason::PreStop`] a standby stays out as well.
    End(Reason),
    /// Ends the term for this reason, and the election with it.
    Terminate(Reason),
    /// The election ends with the current term, since parts of its work stop only with the process.
    LastTerm,
    /// For so long a standby is not next in line, and takes a free Lease only if nobody else has. It ends no term.
    /// On the Lease `NAME`, it puts a sharded replica in reserve.
    GiveWay(Duration),
    /// After so long without a first term, the election ends as soon as another holder is seen to be at work.
    GiveUpAfter(Duration),
    /// A second signal. It cuts a drain short, and leaves the release no more than its default time.
    Force,
    /// The work and the hooks before the release have stopped.
    WorkStopped,
    /// The work has stopped, but a write of its own is unanswered, or a hook before the release never ran.
    WorkAbandoned,
    /// The hooks after [`Action::Closed`] have ended. No new term begins before that.
    Settled,
    /// Nobody has this process's socket bound.
    ProcessDead(ProcessKey),
    /// News of the container of this process, after [`Action::Observe`].
    Container(ProcessKey, Sighting),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Sighting {
    /// The process has shown its container, so the end of that will be seen.
    Running,
    /// None of its processes is left.
    Gone,
    /// Its end will not be reported, for this reason.
    Lost(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reply {
    Found(Record),
    NotFound,
    Conflict,
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum WatchEvent {
    Opened,
    Changed(Record),
    /// Carries the last state, at the version of the deletion.
    Deleted(Record),
    /// The stream is over: closed, timed out or 410.
    Ended,
    Failed(Failure),
}

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{}", message.escape_debug())]
pub struct Failure {
    pub reason: Reason,
    pub retry_after: Option<Duration>,
    /// Other people's text.
    pub message: Arc<str>,
}

impl Failure {
    pub fn new(reason: Reason, message: &str) -> Self {
        Self { reason, retry_after: None, message: message.into() }
    }

    pub(crate) fn baseless_conflict() -> Self {
        Self::new(Reason::Rejected, "409 Conflict, although the Lease has not changed")
    }

    /// Whether a write that failed in this way can have been applied even so.
    pub fn leaves_doubt(&self) -> bool {
        self.reason == Reason::ApiError
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    Get,
    Create(Record),
    Update(Record),
    /// Starts with the current state, if the Lease exists, so it needs no version that could be too old.
    Watch,
}

impl Request {
    /// The write that stores `record`: an update if it came from the server, else a create.
    pub fn write(record: Record) -> Self {
        if record.version.is_some() { Self::Update(record) } else { Self::Create(record) }
    }

    pub fn verb(&self) -> Verb {
        match self {
            Self::Get => Verb::Get,
            Self::Create(_) => Verb::Create,
            Self::Update(_) => Verb::Update,
            Self::Watch => Verb::Watch,
        }
    }
}

/// An RBAC verb.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Get,
    Create,
    Update,
    Watch,
}

impl Verb {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::Create => "create",
            Self::Update => "update",
            Self::Watch => "watch",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Connection {
    Warm,
    /// An earlier attempt is still unanswered, so the connections at hand are suspect.
    New,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Send(RequestId, Request, Connection),
    /// Hang up. A write may be applied even so.
    Cancel(RequestId),
    /// Start the work. `gap` runs from the moment when the Lease was seen to be free.
    Begin {
        token: Version,
        valid_until: Instant,
        gap: Duration,
    },
    Extend {
        valid_until: Instant,
    },
    /// Ask the work to stop. It comes once in a term, before `Lost`, `Force` and `Abort`.
    Stop(Reason),
    /// The term is no longer valid: cancel the work.
    Lost(Reason),
    /// Stop the work by force.
    Force(ForceCause),
    /// The work is still there: end the process, by this time at the latest.
    Abort {
        by: Instant,
    },
    /// Nothing more will be done about the term whose work has stopped.
    Closed(Outcome),
    /// Ask the kernel whether this process is dead.
    Probe(ProcessKey),
    /// Follow the container of this process, instead of any other.
    Observe(ProcessKey, Init),
    /// The Lease is left to expire on purpose, so no witness may release it when this process's container ends.
    DismissWitnesses,
    Notice(Notice),
    /// The election is over. Nothing follows, and only requests that are under way and not cancelled may run to their end.
    Finished,
}

/// Why work is stopped by force.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ForceCause {
    DrainTimeout,
    SecondSignal,
    Stalled,
    LeaseRunningOut,
    LeaseTaken,
}

impl ForceCause {
    /// A clause for the log.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::DrainTimeout => "the drain timeout has passed",
            Self::SecondSignal => "a second signal has come",
            Self::Stalled => "the work has stalled",
            Self::LeaseRunningOut => "the Lease is about to run out",
            Self::LeaseTaken => "the Lease has been taken",
        }
    }
}

/// What became of the Lease after a term.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Released,
    /// It was lost before it could be released.
    Lost,
    LeftToExpire,
}

/// Something to log or count.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Notice {
    /// A request failed, in another way than the one before it.
    Failed(Verb, Failure),
    Recovered,
    Slow,
    /// A renewal was applied, `margin` before the deadline.
    Renewed {
        latency: Duration,
        margin: Duration,
    },
    RenewalFailed,
    ReleasedForDead(Identity),
    /// A witness will see the end of this holder's container.
    Witnessing(Identity),
    /// It will not, for this reason.
    CannotWitness(Identity, Arc<str>),
    /// An acquisition may yet be applied, and could not be taken back.
    AcquisitionInDoubt,
    PreStopExpired,
    /// Our revision is found to stand so, or has come to.
    Standing(Standing),
    /// We have recorded this on the Lease, for ourselves or for a holder that could not.
    TrialFailed(FailedTrial),
    /// The time of [`Input::GiveUpAfter`] is over, and this holder is at work.
    GaveUp(Identity),
    /// The term of [`Input::LastTerm`] is over, for this reason, and nobody has asked for the end of the election.
    LastTermOver(Reason),
}
