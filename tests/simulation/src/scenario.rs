//! Everything that decides a history, as data that can be drawn, shrunk and written by hand.

use std::time::Duration;

use kube_handover_proto::{Reason, Timings};

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Scenario {
    /// Decides each message's latency and fate, and the machines' jitter.
    pub seed: u64,
    /// A message takes from half of this to all of it.
    pub latency: Duration,
    pub found: Found,
    pub nodes: Vec<Node>,
    pub script: Vec<(Duration, Act)>,
}

impl Scenario {
    /// No Lease yet, a good network, and nothing to happen.
    pub fn calm(nodes: impl IntoIterator<Item = Node>) -> Self {
        let nodes = nodes.into_iter().collect();
        Self { seed: 0, latency: ms(2), found: Found::Nothing, nodes, script: Vec::new() }
    }

    pub fn at(mut self, time: Duration, act: Act) -> Self {
        self.script.push((time, act));
        self
    }

    /// When the last fault is over, and the last message that it held up has arrived.
    pub fn healed_at(&self) -> Duration {
        let starts = self.nodes.iter().filter_map(|node| node.starts);
        self.script.iter().map(|(at, act)| *at + act.reach()).chain(starts).max().unwrap_or_default()
    }
}

/// The Lease as the candidates find it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Found {
    Nothing,
    EmptySpec,
    /// A dead holder's name, and no other field.
    HolderOnly,
    /// A dead holder of another elector.
    Stranger {
        duration_seconds: i32,
        transitions: i32,
        years_off: i8,
    },
}

/// An index into [`Scenario::nodes`].
pub type NodeId = usize;

/// A place where one candidate process after another runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node {
    pub kind: Kind,
    /// `None` keeps the node out of the history, and the others' names as they are.
    pub starts: Option<Duration>,
    /// How long after an exit the next process starts.
    pub restart: Option<Duration>,
    pub timings: Timings,
    pub work: Work,
    /// How many thousandths its clock runs faster than true time.
    pub fast_permille: u64,
    pub uptime: Duration,
    pub may_watch: bool,
    /// Its readiness is probed.
    pub probed: bool,
    /// With it, the node runs a cold program, whose revision has to prove itself.
    pub revision: Option<Revision>,
    /// It is a job under `--once`, which does not step down for a trial.
    pub once: bool,
    /// With a pod, the node has opted in to crash takeover.
    pub pod: Option<Pod>,
    pub container: Container,
    /// It is no candidate, but a witness in the pod of that node.
    pub witness_of: Option<NodeId>,
    /// It matters only for client-go.
    pub release: Release,
}

impl Node {
    pub fn ours(starts: Duration) -> Self {
        Self {
            kind: Kind::Ours,
            starts: Some(starts),
            restart: None,
            timings: Timings::default(),
            work: Work::draining(ms(50)),
            fast_permille: 0,
            uptime: Duration::ZERO,
            may_watch: true,
            probed: false,
            revision: None,
            once: false,
            pod: None,
            container: Container::NotShown,
            witness_of: None,
            release: Release::Careful,
        }
    }

    pub fn of(revision: Revision, starts: Duration) -> Self {
        Self { revision: Some(revision), probed: true, ..Self::ours(starts) }
    }

    pub fn keeps_exiting(&self) -> bool {
        matches!(self.revision, Some(Revision { program: Program::Exits(_), .. }))
    }

    pub fn witness(of: NodeId, starts: Duration) -> Self {
        Self { witness_of: Some(of), ..Self::ours(starts) }
    }

    pub fn client_go(starts: Duration) -> Self {
        Self { kind: Kind::ClientGo, ..Self::ours(starts) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ours,
    ClientGo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revision {
    pub number: u8,
    pub program: Program,
    pub start_timeout: Duration,
}

impl Revision {
    pub fn name(self) -> String {
        format!("r{}", self.number)
    }
}

/// What a revision's program does in each term, and how long after its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Passes(Duration),
    /// Its wrapper releases, and exits too.
    Exits(Duration),
    Hangs,
}

/// How a program on client-go releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// After its work, and only if the Lease still names it.
    Careful,
    /// As from v0.34 on: if it *remembers* being the holder, on whatever version it has just read.
    FromMemory,
    /// On the signal, as bare client-go does when the election and the work share one context.
    BeforeWork,
}

/// Two nodes can have any of these in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub host: u8,
    pub boot: u8,
    pub netns: u8,
}

/// What a candidate with crash takeover shows to those beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    /// It is of an earlier release.
    NotShown,
    /// It is its container's PID 1.
    Own,
    /// That is an init, which exits with it.
    UnderInit,
    /// That outlives it, as with `shareProcessNamespace`.
    Shared,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Work {
    /// How long it takes to serve, if it reports its health. A [`Revision`] has its own time.
    pub starts_in: Option<Duration>,
    /// How long it takes to stop when asked. `None` is for ever.
    pub drain: Option<Duration>,
    pub ended_by: EndedBy,
    /// Whether a forced stop skips a hook that had to come before the release.
    pub hooked: bool,
    /// How long the hooks after the release take.
    pub settles: Duration,
}

impl Work {
    pub const STUCK: Self = Self {
        starts_in: None,
        drain: None,
        ended_by: EndedBy::Abort,
        hooked: false,
        settles: Duration::ZERO,
    };

    pub const fn draining(drain: Duration) -> Self {
        Self {
            starts_in: None,
            drain: Some(drain),
            ended_by: EndedBy::Force,
            hooked: false,
            settles: Duration::ZERO,
        }
    }
}

/// The mildest means that cuts the work's drain short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndedBy {
    /// A future, which the library drops.
    Loss,
    /// A command, which gets SIGKILL.
    Force,
    /// A blocked thread, which goes only with the process.
    Abort,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    To(NodeId, Incident),
    /// Befalls one node's requests, or everybody's.
    Network(Option<NodeId>, Weather),
    Outsider(Edit),
}

impl Act {
    /// How long its direct effects last.
    pub fn reach(&self) -> Duration {
        match *self {
            Self::Network(_, weather) => weather.lasting + weather.fate.delay(),
            Self::To(_, Incident::Freeze(span) | Incident::Orphan(span) | Incident::Unready(span))
            | Self::To(_, Incident::PreStop { sigterm_after: span } | Incident::GiveWay(span))
            | Self::To(_, Incident::WatchMerges(span) | Incident::SlowDeath(span))
            | Self::To(_, Incident::GiveUpAfter(span))
            | Self::Outsider(Edit::Churn(span)) => span,
            _ => Duration::ZERO,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Incident {
    Sigterm,
    SecondSignal,
    PreStop {
        sigterm_after: Duration,
    },
    /// The application ends its term.
    End(Reason),
    /// The application declares its term the last.
    LastTerm,
    Crash,
    /// The wrapper is killed, and its command, which has inherited the socket, runs on for so long.
    Orphan(Duration),
    /// A crash, after which work that lacks the socket takes so long to die. The restart waits for that.
    SlowDeath(Duration),
    /// Whoever observes its container is told that it is gone, and it is not.
    ForgedDeath,
    Freeze(Duration),
    Unready(Duration),
    /// A signal that may be the image's way of saying stop.
    GiveWay(Duration),
    /// It is a job, which waits only so long for a holder that is at work.
    GiveUpAfter(Duration),
    WallStep {
        seconds: i64,
    },
    WallStandsStill,
    /// The watch closes, as it does on a timeout or a 410.
    WatchEnds,
    /// The watch stays open and never delivers again.
    WatchDies,
    /// The watch moves to a stream that serves many Leases. It drops what it has not delivered, and opens again
    /// after so long, under the same id.
    WatchMerges(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weather {
    pub fate: Fate,
    pub hits: Traffic,
    pub percent: u8,
    pub lasting: Duration,
}

impl Weather {
    pub fn all(hits: Traffic, fate: Fate, lasting: Duration) -> Self {
        Self { fate, hits, percent: 100, lasting }
    }

    pub fn cut_off(lasting: Duration) -> Self {
        Self::all(Traffic::All, Fate::Lost, lasting)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    All,
    Reads,
    Writes,
    Watches,
}

/// What becomes of a request. For an open watch, a loss kills it and lateness stalls it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Lost,
    ReplyLost,
    /// It arrives late, even if its sender has hung up or died.
    Late(Duration),
    ReplyLate(Duration),
    /// It waits so long in its own process, behind other Leases' requests.
    Queued(Duration),
    Refused(Reason),
    /// 409 whatever the request, as an admission webhook or a proxy can answer.
    Conflict,
    /// 429, with this `Retry-After`.
    Throttled(Duration),
    /// A proxy answers 502 at once, and passes the request on after so long.
    BadGateway(Duration),
}

impl Fate {
    pub fn delay(self) -> Duration {
        match self {
            Self::Late(span)
            | Self::ReplyLate(span)
            | Self::Queued(span)
            | Self::Throttled(span)
            | Self::BadGateway(span) => span,
            Self::Lost | Self::ReplyLost | Self::Refused(_) | Self::Conflict => Duration::ZERO,
        }
    }
}

/// What a third party does to the Lease.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edit {
    Label,
    /// Ten labels a second.
    Churn(Duration),
    ClearHolder,
    ClearSpec,
    /// `kubectl replace` with an empty Lease: our annotations go too.
    Wipe,
    Delete,
    /// Deletes it, and creates it empty at once.
    Recreate,
    GarbleAnnotations,
    StripAnnotations,
    StepDown,
    /// One turn of `step-down --to`, for the node's first process: it invites, or asks if that has accepted.
    StepDownTo(NodeId),
    ForceRelease,
    /// A peer without preconditions writes itself in.
    Usurp,
    Snapshot,
    /// etcd goes back to the last snapshot.
    Restore,
    /// A backup tool patches the spec and annotations of the last release over the Lease.
    OldRelease,
    /// The same with the last snapshot, whatever it shows.
    OldCopy,
}
