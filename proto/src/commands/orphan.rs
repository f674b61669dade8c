//! Releasing the term that a program has left behind, on the word of its parent.

use std::time::Duration;

use super::OwnName;
use crate::{Identity, Mark, MarkState, Record, WallTime, timings::time_to_release};

/// A program that elects by itself, and that has exited together with all its descendants.
#[derive(Clone, Debug)]
pub struct Program {
    pub name: OwnName,
    /// The first state of the Lease that its parent saw, ideally before the start. Absent is the default record.
    pub first_seen: Option<Record>,
    /// By the clock that the program itself wrote its timestamps from.
    pub exited: WallTime,
}

/// Why the holder could be somebody else, or there is nothing to release.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoRelease {
    #[error("it has no holder")]
    NoHolder,
    #[error("its holder is {0:?}, which is not this program's name")]
    OtherHolder(Identity),
    #[error(
        "its holder is {holder:?}, which is not this program's name; if that was the program, pass {flags}"
    )]
    SimilarHolder { holder: Identity, flags: String },
    #[error("it could not be read while the program ran, so {0:?} may have held it before")]
    NeverRead(Identity),
    #[error("{0:?} already held it when it was first read, so that may be another process")]
    HeldBefore(Identity),
    #[error("{0:?} has renewed it since the program exited, so that is another process")]
    StillRenewing(Identity),
}

impl NoRelease {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoHolder => "no_holder",
            Self::OtherHolder(_) | Self::SimilarHolder { .. } => "held_by_other",
            Self::NeverRead(_) => "lease_never_read",
            Self::HeldBefore(_) => "held_before_start",
            Self::StillRenewing(_) => "holder_still_renews",
        }
    }
}

impl Program {
    /// How long after the exit a release is worth trying, given the last record that was seen.
    pub fn time_to_release(timeout: Duration, last_seen: Option<&Record>) -> Duration {
        // A free Lease says nothing about the duration that the program will have written.
        let expiry = last_seen.filter(|record| record.holder().is_some()).and_then(Record::duration);
        time_to_release(timeout, Duration::ZERO, expiry.unwrap_or(Duration::MAX))
    }

    /// The write that releases `record` for the program.
    pub fn release(&self, record: &Record, now: WallTime) -> Result<Record, NoRelease> {
        let holder = record.holder().ok_or(NoRelease::NoHolder)?.clone();
        if !self.name.matches(holder.as_str()) {
            return Err(match self.name.flags_for(holder.as_str()) {
                Some(flags) => NoRelease::SimilarHolder { holder, flags },
                None => NoRelease::OtherHolder(holder),
            });
        }
        let Some(first) = &self.first_seen else { return Err(NoRelease::NeverRead(holder)) };
        // A suffix names one process. A bare name is reused, and then only a change of hands shows a new term.
        let taken_anew = self.name.is_spelled_out(holder.as_str())
            && first.uid == record.uid
            && first.transitions() < record.transitions()
            && first.spec.acquired != record.spec.acquired;
        if first.holder() == Some(&holder) && !taken_anew {
            return Err(NoRelease::HeldBefore(holder));
        }
        // A clock is never a reason to release, but it can be one not to.
        if record.spec.renewed.as_ref().and_then(|renewed| renewed.wall_time()) > Some(self.exited) {
            return Err(NoRelease::StillRenewing(holder));
        }
        let mark = record.current_mark().map(|mark| Mark {
            state: MarkState::Released,
            proof: None,
            ..mark.clone()
        });
        Ok(record.released(now, mark))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};
    use crate::{Tenure, commands::Pod};

    fn release(first_seen: Option<Record>, last: &Record) -> Result<Record, &'static str> {
        let name = OwnName::new(None, None, "pod-1", Pod::None).unwrap();
        let program = Program { name, first_seen, exited: at(100) };
        program.release(last, at(101)).map_err(|refusal| refusal.reason())
    }

    #[test]
    fn releases_a_term_that_the_program_took() {
        for first in [Record::default(), foreign("pod-2_x", 0), foreign("pod-1_earlier", 0)] {
            for last in
                [foreign("pod-1", 50), foreign("pod-1_x", 50), ours("pod-1_x", 50, MarkState::Leading)]
            {
                let write = release(Some(first.clone()), &last).unwrap();
                assert!(matches!(write.tenure(), Tenure::Released(_)), "{write:?}");
                assert_eq!((write.version, write.mark.is_some()), (last.version, last.mark.is_some()));
            }
        }
    }

    #[test]
    fn refuses_whoever_could_be_somebody_else() {
        let absent = || Some(Record::default());
        assert_eq!(release(absent(), &foreign("", 50)), Err("no_holder"));
        for holder in ["pod-10_x", "pod-1-x", "pod", "POD-1_x"] {
            assert_eq!(release(absent(), &foreign(holder, 50)), Err("held_by_other"));
        }
        assert_eq!(release(None, &foreign("pod-1_x", 50)), Err("lease_never_read"));
        assert_eq!(release(absent(), &renewed(foreign("pod-1_x", 50), 101)), Err("holder_still_renews"));
    }

    #[test]
    fn an_earlier_holder_counts_only_under_a_bare_name_that_changed_hands() {
        for (holder, retaken) in [("pod-1", None), ("pod-1_x", Some("held_before_start"))] {
            let (first, mut last) = (foreign(holder, 0), foreign(holder, 50));
            assert_eq!(release(Some(first.clone()), &last), Err("held_before_start"));
            last.spec.transitions = Some(5);
            assert_eq!(release(Some(first), &last).err(), retaken);
        }
    }

    #[test]
    fn a_release_is_tried_until_the_timeout_or_the_expiry() {
        let time = |timeout, last: Option<Record>| {
            Program::time_to_release(Duration::from_secs(timeout), last.as_ref()).as_secs()
        };
        assert_eq!(time(10, Some(foreign("pod-1_x", 0))), 10);
        assert_eq!(time(60, Some(foreign("pod-1_x", 0))), 15);
        assert_eq!(time(60, Some(foreign("", 0))), 60);
        assert_eq!(time(60, None), 60);
    }
}
