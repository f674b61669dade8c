//! The wording of the log. Other people's text goes through `Debug`, which escapes it.

use std::time::Duration;

use super::Entry;
use crate::{
    Error, Reason,
    proto::{Identity, Notice, Outcome, Standing, Verb},
};

pub(super) fn dropped(count: u64) {
    if count > 0 {
        tracing::warn!(target: "kube_handover", reason = Reason::LogOverflow.as_str(), count, "the log fell behind, and lines were dropped");
    }
}

pub(super) fn write(lease: &str, me: &str, entry: Entry) {
    macro_rules! line {
        ($level:ident, $reason:expr, $($rest:tt)+) => {
            tracing::$level!(target: "kube_handover", reason = $reason.as_str(), %lease, $($rest)+)
        };
    }
    match entry {
        Entry::Waiting { reason, holder: Some(holder), free_in } if reason == Reason::HeldByOther => {
            let (holder, until) = (holder.as_str(), time_after(free_in));
            line!(info, reason, holder, %until, "standing by: the Lease is held, for {free_in:.1?} more unless it is renewed");
        }
        Entry::Waiting { reason: reason @ Reason::HolderMayBeWorking, free_in, .. } => {
            let until = time_after(free_in);
            line!(info, reason, %until, "standing by: the Lease was cleared or deleted, and its holder may work for {free_in:.1?} more");
        }
        Entry::Waiting { reason: reason @ Reason::Starting, .. } => {
            line!(info, reason, identity = me, "standing for election")
        }
        Entry::Waiting { reason: reason @ Reason::Sharded, holder, .. } => {
            line!(info, reason, layout = holder.as_ref().map(Identity::as_str), "sharing the shards")
        }
        Entry::Waiting { reason: reason @ Reason::LayoutChange, holder, .. } => {
            line!(info, reason, layout = holder.as_ref().map(Identity::as_str), "closing the shards")
        }
        Entry::Waiting { reason, holder, .. } => {
            line!(info, reason, holder = holder.as_ref().map(Identity::as_str), "standing by");
        }
        Entry::Began { token, gap } => {
            line!(info, Reason::Leading, identity = me, token = token.0, ?gap, "became leader")
        }
        Entry::Stopping(reason) => line!(info, reason, "the term is ending: stopping the work"),
        Entry::Lost(reason) => line!(warn, reason, "lost the Lease: cancelling the work"),
        Entry::Forced(cause) => line!(warn, Reason::Forced, "{}: forcing the work to stop", cause.as_str()),
        Entry::Closed { reason, outcome, drain } => match outcome {
            Outcome::Released => {
                line!(info, Reason::Released, ended = reason.as_str(), ?drain, "released the Lease")
            }
            Outcome::Lost => line!(info, reason, ?drain, "the work of the lost term has stopped"),
            Outcome::LeftToExpire => {
                line!(
                    warn,
                    Reason::NotReleased,
                    ended = reason.as_str(),
                    ?drain,
                    "gave up releasing the Lease: it is left to expire"
                );
            }
        },
        Entry::Hook { name, took, during } => {
            line!(debug, during, hook = &*name, ?took, "a hook has ended")
        }
        Entry::Warning(reason, text) => line!(warn, reason, "{text}"),
        Entry::Note(reason, text) => line!(info, reason, "{text}"),
        Entry::LastResort => {
            line!(error, Reason::LastResort, "the work cannot be stopped: ending the process")
        }
        Entry::Finished => line!(info, Reason::Stopped, "left the election"),
        Entry::Machine(notice) => match notice {
            Notice::Failed(Verb::Watch, failure) if failure.reason == Reason::Forbidden => {
                line!(
                    warn,
                    Reason::Polling,
                    verb = "watch",
                    error = &*failure.message,
                    "may not watch the Lease: polling instead, so a handover takes up to a retry period"
                );
            }
            Notice::Failed(verb, failure) => {
                let verb = verb.as_str();
                line!(
                    warn,
                    failure.reason,
                    verb,
                    error = &*failure.message,
                    "cannot {verb} the Lease: will try again"
                );
            }
            Notice::Recovered => line!(info, Reason::ApiRecovered, "requests for the Lease succeed again"),
            Notice::Slow => line!(
                warn,
                Reason::ApiSlow,
                "the API server is slow to answer: trying on a new connection as well"
            ),
            Notice::Renewed { latency, margin } => {
                line!(trace, Reason::Leading, ?latency, ?margin, "renewed the Lease")
            }
            Notice::RenewalFailed => line!(debug, Reason::Leading, "a renewal failed"),
            Notice::ReleasedForDead(holder) => {
                line!(
                    warn,
                    Reason::CrashTakeover,
                    holder = holder.as_str(),
                    "the holder is dead: released the Lease for it"
                );
            }
            Notice::Witnessing(holder) => {
                line!(info, Reason::Witnessing, holder = holder.as_str(), "watching the holder's container")
            }
            Notice::CannotWitness(holder, why) => {
                line!(
                    warn,
                    Reason::CannotWitness,
                    holder = holder.as_str(),
                    "will not release for the holder: {why}"
                )
            }
            Notice::AcquisitionInDoubt => {
                line!(
                    warn,
                    Reason::NotReleased,
                    "gave up releasing the Lease, which may name us: it is left to expire"
                );
            }
            Notice::GaveUp(holder) => {
                line!(
                    info,
                    Reason::GaveUp,
                    holder = holder.as_str(),
                    "gave up waiting: the holder is at work"
                )
            }
            Notice::LastTermOver(reason) => line!(warn, Reason::LastTerm, "{}", Error::LastTerm(reason)),
            Notice::Standing(standing) => {
                let (reason, text) = describe_standing(&standing);
                line!(info, reason, "{text}")
            }
            Notice::TrialFailed(failed) => line!(warn, Reason::TrialFailed, "{failed}"),
            Notice::PreStopExpired => {
                line!(warn, Reason::PreStopExpired, "no SIGTERM has followed prestop: standing again")
            }
        },
    }
}

/// For the log and for `/readyz`.
pub(crate) fn describe_standing(standing: &Standing) -> (Reason, String) {
    match standing {
        Standing::Untried => (Reason::Untried, "this revision has yet to lead and be healthy".into()),
        Standing::OnTrial => (Reason::OnTrial, "this revision leads, and has yet to be healthy".into()),
        Standing::Failed(failed) => {
            (Reason::TrialFailed, format!("letting all others go first, since {failed}"))
        }
        Standing::Waived => (
            Reason::TrialWaived,
            "the holder cannot be asked to step down: this revision counts as ready untried".into(),
        ),
        Standing::Proven => (Reason::Proven, "this revision has led and been healthy".into()),
    }
}

fn time_after(span: Duration) -> String {
    format!("{:.0}", jiff::Timestamp::now().checked_add(span).unwrap_or(jiff::Timestamp::MAX))
}
