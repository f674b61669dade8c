//! The stable names of every state, wait and failure.

use std::fmt;

macro_rules! reasons {
    ($($(#[$doc:meta])+ $variant:ident = $name:literal,)+) => {
        /// Why a candidate is in its state, why a term ended, or what went wrong.
        ///
        /// The same names appear in the log's `reason` field, in the status and in the metrics.
        /// The order of the variants can change.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Reason {
            $($(#[$doc])+ $variant,)+
        }

        impl Reason {
            /// The name, which never changes from one release to the next.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }
    };
}

reasons! {
    /// The Lease has not been read yet.
    Starting = "starting",
    /// A check that gates standing for election does not pass.
    NotReady = "not_ready",
    /// Another candidate holds the Lease.
    HeldByOther = "held_by_other",
    /// The Lease was cleared or deleted, and its holder may still be working.
    HolderMayBeWorking = "holder_may_be_working",
    /// The Lease is free, and the next in line has a head start.
    SuccessorFirst = "successor_first",
    /// The candidate has given the Lease up, and leaves it to the others for a while.
    StandingAside = "standing_aside",
    /// The candidate's last term failed, and it waits before it stands again.
    BackingOff = "backing_off",
    /// The Lease is free, and the candidate is writing to it.
    Acquiring = "acquiring",
    /// The candidate leads.
    Leading = "leading",
    /// The work has been told to stop, and has not stopped yet.
    Draining = "draining",
    /// The work has stopped, and the release is under way.
    Releasing = "releasing",
    /// The election is over.
    Stopped = "stopped",
    /// The candidate has waited as long as it was told to, and the holder is at work.
    GaveUp = "gave_up",
    /// The election ends with its term, since the work must not have a second one in this process.
    LastTerm = "last_term",
    /// The Lease is divided into this replica's shards.
    Sharded = "sharded",
    /// A sharded replica waits, since the Lease has one leader, or another count or key.
    OtherLayout = "other_layout",
    /// The shards are being closed, so that another layout or one leader can follow.
    LayoutChange = "layout_change",

    /// The term ends on a signal, or on the application's own shutdown.
    Shutdown = "shutdown",
    /// The term ends because `kube-handover prestop` asked.
    PreStop = "prestop",
    /// The term ends because an operator or the application asked.
    StepDown = "step_down",
    /// The term ends because the work returned.
    WorkFinished = "work_finished",
    /// The term ends because the work failed or panicked.
    WorkFailed = "work_failed",
    /// The term ends because the watchdog found work that has stalled.
    WorkStalled = "work_stalled",
    /// The term ends because a cache has stayed behind the changes that were made before it.
    CacheStale = "cache_stale",
    /// The term ends because somebody deleted the Lease.
    LeaseDeleted = "lease_deleted",
    /// The term ends because somebody cleared the holder.
    LeaseCleared = "lease_cleared",
    /// The term is lost: somebody took the Lease, or declared its holder dead.
    LeaseTaken = "lease_taken",
    /// The term is lost: no renewal succeeded within the renew deadline.
    DeadlinePassed = "deadline_passed",

    /// No connection to the API server could be made.
    ApiUnreachable = "api_unreachable",
    /// The API server, or something before it, gave an error or no usable answer.
    ApiError = "api_error",
    /// A request has gone unanswered, and another was sent beside it.
    ApiSlow = "api_slow",
    /// Requests succeed again.
    ApiRecovered = "api_recovered",
    /// The API server answered 429.
    Throttled = "throttled",
    /// The API server does not accept the credentials.
    Unauthorized = "unauthorized",
    /// Credentials are sent to an `http://` server that is not on this machine.
    CleartextCredentials = "cleartext_credentials",
    /// A verb is missing from the Role.
    Forbidden = "forbidden",
    /// The Role lacks `watch`, so the candidate polls.
    Polling = "polling",
    /// The namespace is missing or terminating.
    NamespaceUnavailable = "namespace_unavailable",
    /// The API server refused a request for another reason, such as an admission policy.
    Rejected = "rejected",
    /// The policy of `kube-handover fence` refuses the leader's own writes.
    FencedOut = "fenced_out",
    /// The holder's lease duration is above an hour, and above ours.
    ImplausibleDuration = "implausible_duration",

    /// The Lease was released.
    Released = "released",
    /// The Lease could not be released, and is left to expire.
    NotReleased = "not_released",
    /// The work did not stop when it was asked, and is being stopped by force.
    Forced = "forced",
    /// The work cannot be stopped, so the process ends.
    LastResort = "last_resort",
    /// The kernel showed that the holder is dead, and the Lease was released for it.
    CrashTakeover = "crash_takeover",
    /// Crash takeover was asked for, and this system cannot give its proof.
    ProofUnavailable = "proof_unavailable",
    /// `kube-handover witness` waits for the end of a holder's container.
    Witnessing = "witnessing",
    /// `kube-handover witness` will not release for this holder, and leaves that to its restart.
    CannotWitness = "cannot_witness",
    /// `kube-handover prestop` will not be able to reach this process.
    PreStopUnavailable = "prestop_unavailable",
    /// No SIGTERM followed the preStop hook, so the candidate stands again.
    PreStopExpired = "prestop_expired",
    /// A write of the work has failed and may yet be applied, so the release waits.
    WriteInDoubt = "write_in_doubt",
    /// A hook returned an error.
    HookFailed = "hook_failed",
    /// A hook panicked.
    HookPanicked = "hook_panicked",
    /// A hook ran out of time, and was cancelled or skipped.
    HookTimedOut = "hook_timed_out",
    /// A readiness check does not pass.
    CheckFailed = "check_failed",
    /// A readiness check that had failed passes.
    CheckPassed = "check_passed",
    /// A watch of a warm controller has failed, and will be tried again.
    WatchFailed = "watch_failed",
    /// A warm controller's reconciler returned an error.
    ReconcileFailed = "reconcile_failed",
    /// The pod's revision has never led, so the pod is not ready, and asks for the lead.
    Untried = "untried",
    /// A pod of this revision leads, and has yet to be healthy.
    OnTrial = "on_trial",
    /// The pod's revision has led and been healthy.
    Proven = "proven",
    /// A revision's term ended before it was healthy.
    TrialFailed = "trial_failed",
    /// The holder cannot be asked to step down, so the pod is ready without a trial.
    TrialWaived = "trial_waived",
    /// The Service now reaches this leader.
    ServiceRouted = "service_routed",
    /// No leader has served for a while, so the Service reaches nobody.
    ServiceEmptied = "service_emptied",
    /// The Service cannot be made to follow the leader. The election goes on.
    ServiceTrouble = "service_trouble",
    /// Events cannot be created. The election goes on without them.
    EventsUnavailable = "events_unavailable",
    /// The elector's own task has ended.
    ElectorDied = "elector_died",
    /// Nobody reads the log, and lines were dropped.
    LogOverflow = "log_overflow",
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}
