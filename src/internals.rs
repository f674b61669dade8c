//! What `kube-handover-cli` needs beyond the public API. It can change in any release.

#[cfg(target_os = "linux")]
pub use crate::runtime::crash::alive_socket;
use crate::{
    Check, ConfigError, Election, Leadership, Reason, Term,
    proto::Input,
    term::{LastResort, TermPhase},
};
pub use crate::{
    api::{
        admission::{FENCE_SAYS, Lockout, Objection},
        event::{EVENT_DELAY, Event, EventKind, shortened},
        leases::{Leases, RequestError, Selection},
        pod::name_in_token,
    },
    error::with_causes,
    names::{LeaseName, check_text, is_domain, is_service_name, pod_addresses, pod_name},
    replica::{
        probes::{Get, Miss, printable, without_secrets},
        signals::SAME_SIGTERM_WITHIN,
    },
};

/// The client of the preStop socket.
#[cfg(target_os = "linux")]
pub mod prestop {
    pub use crate::replica::prestop::{HandOver, Report, hand_over};
}

/// Declares that the caller kills its work on `Term::forced`, so that the process need not be aborted.
pub fn work_dies_when_forced(mut election: Election) -> Election {
    election.settings.last_resort = LastResort::none();
    election
}

/// With `true`, each term is starting until [`report_healthy`].
pub fn reports_health(mut election: Election, reports: bool) -> Election {
    election.settings.reports_health = reports;
    election
}

/// With a `trial`, the candidate is ready only once a term of its revision has got to [`report_healthy`]. Unless it
/// `yields`, it is a job, which does not step down for the trial of another.
pub fn with_trial(mut election: Election, trial: Option<crate::proto::Trial>, yields: bool) -> Election {
    (election.settings.trial, election.settings.once) = (trial, !yields);
    election
}

/// Says what is wrong with the work, for the record of a trial that fails.
pub fn diagnose(term: &Term, text: &str) {
    term.state().inbox.tell(Input::Diagnosis(text.into()));
}

/// Ends the term's start, unless the term itself is ending.
pub fn report_healthy(term: &Term) {
    if term.end_reason().is_none() && term.state().phase() > TermPhase::Preparing {
        term.state().advance(TermPhase::Working);
        term.state().inbox.tell(Input::Healthy);
    }
}

/// Says whether the work should get a Service's traffic. Until the first call, that goes by the term's health.
pub fn report_ready(term: &Term, is_ready: bool) {
    term.state().set_ready(is_ready);
}

/// Ends the term as failed or stalled, and not the election: the candidate backs off, and stands again.
pub fn give_up(term: &Term, reason: Reason, why: &str) {
    diagnose(term, why);
    term.give_up(reason, why);
}

/// For a check that no election runs.
pub fn validate_check(check: &Check) -> Result<(), ConfigError> {
    check.validate()
}

/// What [`Check::http`] sends, with further headers.
pub fn http_get(url: String, headers: http::HeaderMap) -> Result<Get, ConfigError> {
    Get::new(url, headers).map_err(ConfigError)
}

/// Turns the candidate into one that never stands, and only releases for holders in its pod whose containers are gone.
pub fn as_witness(mut election: Election) -> Election {
    election.settings.role = crate::proto::Role::Witness;
    election.settings.events = false;
    election.crash_takeover(true)
}

/// For that long the candidate is not next in line, and takes a free Lease only if nobody else has.
pub fn give_way(leadership: &Leadership, time: std::time::Duration) {
    leadership.lease.inbox.tell(Input::GiveWay(time));
}

/// After that long without a first term, the election ends as soon as another holder is seen to be at work.
pub fn give_up_after(leadership: &Leadership, time: std::time::Duration) {
    leadership.lease.inbox.tell(Input::GiveUpAfter(time));
}

/// Whether the election has ended as [`give_up_after`] asked.
pub fn gave_up(leadership: &Leadership) -> bool {
    futures::FutureExt::now_or_never(leadership.replica.commons.shutdown.reason())
        == Some(crate::Reason::GaveUp)
}
