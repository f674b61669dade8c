//! What can go wrong.

use std::{any::Any, fmt, time::Duration};

use crate::{
    Reason,
    candidate::Undividable,
    proto::{MOST_SHARDS, TimingsError},
};

/// Any error of the application's.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why an election did not start, or did not end well.
///
/// Trouble with the API server is not among these: the candidate logs it, and keeps trying.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is not valid. No request was sent.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// No client could be built from the `kube::Config`.
    #[error("cannot build a Kubernetes client")]
    Client(#[source] BoxError),
    /// The system refused a thread, a signal handler or random numbers.
    #[error("cannot start the elector")]
    Start(#[source] std::io::Error),
    /// The work returned an error.
    #[error("the leader's work failed")]
    Work(#[source] BoxError),
    /// The work panicked, with this message.
    #[error("the leader's work panicked: {0}")]
    Panicked(String),
    /// The work did not stop when it was asked, and was stopped by force.
    #[error("the work did not stop when it was asked, and was stopped by force")]
    Forced,
    /// The last term was lost before its work had drained.
    #[error("the Lease was lost before it could be released")]
    Lost,
    /// The work has stopped, but the successor has to wait until the Lease expires.
    #[error("the Lease could not be released, and is left to expire")]
    NotReleased,
    /// A hook of the last term, or a hook before the work, did not succeed.
    #[error(transparent)]
    Hook(#[from] HookError),
    /// A term that was [the last](crate::Term::make_last) has ended for this reason, with no shutdown under way.
    #[error(
        "the term has ended ({0}), and the election with it: the work was declared good for one term, as \
         Warm::stream does for its one Context, so its tasks and its memory have to end with this process. \
         Warm::stream_per_term leads again without a restart"
    )]
    LastTerm(Reason),
    /// The elector's own task ended. The work was cancelled, and the Lease is left to expire.
    #[error("the elector ended unexpectedly")]
    ElectorDied,
}

impl Error {
    pub(crate) fn of_panic(payload: Box<dyn Any + Send>) -> Self {
        Self::Panicked(panic_message(payload.as_ref()))
    }

    pub(crate) fn reason(&self) -> Reason {
        match self {
            Self::Config(_) | Self::Client(_) | Self::Start(_) => Reason::Stopped,
            Self::Work(_) | Self::Panicked(_) => Reason::WorkFailed,
            Self::Forced => Reason::Forced,
            Self::Lost | Self::NotReleased => Reason::NotReleased,
            Self::Hook(error) => error.reason(),
            Self::LastTerm(_) => Reason::LastTerm,
            Self::ElectorDied => Reason::ElectorDied,
        }
    }
}

/// `main` prints a returned error with `Debug`, so that gives the sentence and its causes.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&with_causes(self))
    }
}

/// A setting that is not valid. Its message names the value and the rule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct ConfigError(pub(crate) Invalid);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Invalid {
    #[error(transparent)]
    Timings(TimingsError),
    #[error(
        "the Lease name {0:?} is not valid: it must have 1 to 253 characters, only lowercase letters, digits, \
         '-' and '.', and each part between dots must start and end with a letter or digit"
    )]
    LeaseName(String),
    #[error(
        "the namespace {0:?} is not valid: it must have 1 to 63 characters, only lowercase letters, digits \
         and '-', and start and end with a letter or digit"
    )]
    Namespace(String),
    #[error(
        "the Service name {0:?} is not valid: it must have 1 to 63 characters, only lowercase letters, digits \
         and '-', and start and end with a letter or digit"
    )]
    ServiceName(String),
    #[error("POD_IP {0:?} is not valid: it must be an IP address, or several with commas between them")]
    PodIp(String),
    #[error("the {0} {1:?} is not valid: it must have 1 to 253 bytes, and no control characters")]
    Text(&'static str, String),
    #[error(
        "the label {0:?} is not valid: its name and value may have 63 letters, digits, '-', '_' and '.', and must \
         start and end with a letter or digit. The value may be empty, and the name may follow a domain and '/'"
    )]
    Label(String),
    #[error("the owner {0:?} is not valid: it needs an apiVersion, a kind, a name and a uid")]
    Owner(String),
    #[error("the {0} must be above 0s")]
    NoTime(String),
    #[error("the {0} must be at least 1")]
    Zero(String),
    #[error("the address {0:?} is not valid: it must be a host and a port, such as 127.0.0.1:8443")]
    Address(String),
    #[error(
        "the URL {0:?} is not valid: it must start with http:// or https://, and have a host, no user name, \
         and a port from 1 to 65535 if any"
    )]
    Url(String),
    #[error("the number of shards ({0}) must be from 1 to {MOST_SHARDS}")]
    ShardCount(u16),
    #[error(
        "the name {0:?} of the shards' key is not valid: it must have 1 to 63 characters, only lowercase letters, \
         digits and '-', and start and end with a letter or digit"
    )]
    KeyName(String),
    #[error("the shards are set twice")]
    ShardsTwice,
    #[error("shards cannot work with {0}")]
    Undividable(Undividable),
}

/// A hook that failed, panicked or ran out of time.
#[derive(Debug)]
pub struct HookError {
    pub(crate) name: String,
    pub(crate) problem: HookProblem,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum HookProblem {
    #[error("failed: {}", with_causes(.0.as_ref()).escape_debug())]
    Failed(BoxError),
    #[error("panicked: {}", .0.escape_debug())]
    Panicked(String),
    #[error("was cancelled after {0:.1?}")]
    TimedOut(Duration),
    #[error("was skipped: the Lease has run out, and a successor may be working")]
    TooLate,
}

impl fmt::Display for HookError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the hook {:?} {}", self.name, self.problem)
    }
}

impl std::error::Error for HookError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match &self.problem {
            HookProblem::Failed(error) => Some(error.as_ref()),
            _ => None,
        }
    }
}

impl HookError {
    /// The hook's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// [`Reason::HookFailed`], [`Reason::HookPanicked`] or [`Reason::HookTimedOut`].
    pub fn reason(&self) -> Reason {
        match self.problem {
            HookProblem::Failed(_) => Reason::HookFailed,
            HookProblem::Panicked(_) => Reason::HookPanicked,
            HookProblem::TimedOut(_) | HookProblem::TooLate => Reason::HookTimedOut,
        }
    }
}

/// An error and its causes, on one line.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        // Many errors repeat their cause in their own message.
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

pub(crate) fn panic_message(payload: &(dyn Any + Send)) -> String {
    let text = payload
        .downcast_ref::<&str>()
        .copied()
        .or_else(|| payload.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("no message").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("{0}")]
    struct Layer(&'static str, #[source] Option<BoxError>);

    #[test]
    fn a_quoted_cause_is_not_repeated() {
        let cause = Layer("connect: refused", Some(Layer("refused", None).into()));
        assert_eq!(with_causes(&Layer("cannot read", Some(cause.into()))), "cannot read: connect: refused");
    }
}
