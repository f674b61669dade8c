//! Handing over to one pod: it is invited, and the leader is asked to step down only once it has accepted.

use super::{CannotAsk, Ordered};
use crate::{Annotation, Identity, Invitation, Record, Successor};

/// One run of `step-down --to`.
#[derive(Clone, Debug)]
pub struct Nomination {
    ordered: Ordered,
    pod: Identity,
    /// The entry that was there at the start.
    displaced: Option<Annotation<Successor>>,
}

/// What a nomination calls for on one state of the Lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Turn {
    Invite(Record),
    AwaitAnswer,
    /// The write that asks the holder to drain and release.
    Ask(Record),
    TermOver,
}

impl Nomination {
    /// `pod` is a candidate's name, or its whole identity. `record` shows the term that is to end.
    pub fn new(pod: Identity, record: &Record) -> Self {
        Self { ordered: Ordered::term_of(record), pod, displaced: record.successor.clone() }
    }

    /// An answer counts only once this run has `invited`, since the pod may have gone after an earlier one.
    pub fn turn(&self, record: &Record, invited: bool) -> Result<Turn, CannotAsk> {
        let Some(request) = self.ordered.request(record)? else { return Ok(Turn::TermOver) };
        Ok(match self.invitation_in(record).filter(|_| invited) {
            Some(Invitation::Accepted) => Turn::Ask(request),
            Some(Invitation::Open) => Turn::AwaitAnswer,
            None => {
                // As a newcomer's entry, it also stops the standbys that know no invitations from writing over it.
                let entry = Successor {
                    candidate: self.pod.clone(),
                    newcomer: true,
                    since: None,
                    invitation: Some(Invitation::Open),
                    layout: None,
                };
                Turn::Invite(Record { successor: Some(Annotation::new(entry)), ..record.clone() })
            }
        })
    }

    /// The write that takes an unanswered invitation back, and gives the next in line its place again.
    pub fn withdrawal(&self, record: &Record) -> Option<Record> {
        let is_own_offer = |entry: &Annotation<Successor>| {
            entry.content().is_some_and(|entry| entry.invitation != Some(Invitation::Open))
        };
        (self.invitation_in(record) == Some(Invitation::Open))
            .then(|| Record { successor: self.displaced.clone().filter(is_own_offer), ..record.clone() })
    }

    fn invitation_in(&self, record: &Record) -> Option<Invitation> {
        record.next_entry().filter(|entry| entry.candidate.goes_by(&self.pod))?.invitation
    }
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};
    use crate::MarkState;

    fn with_next(candidate: &str, invitation: Option<Invitation>) -> Record {
        let entry =
            Successor { candidate: candidate.into(), newcomer: true, since: None, invitation, layout: None };
        Record { successor: Some(Annotation::new(entry)), ..ours("a_1", 0, MarkState::Leading) }
    }

    #[test]
    fn the_leader_is_asked_only_once_that_pod_has_answered_this_run() {
        let (open, accepted) = (Some(Invitation::Open), Some(Invitation::Accepted));
        let nomination = Nomination::new("web".into(), &with_next("b_1", None));
        let turn = |record, invited| nomination.turn(&record, invited).unwrap();
        for (next, invitation, invited) in
            [("web_1", None, true), ("web-2_1", accepted, true), ("web_1", accepted, false)]
        {
            assert_eq!(turn(with_next(next, invitation), invited), Turn::Invite(with_next("web", open)));
        }
        assert_eq!(turn(with_next("web", open), true), Turn::AwaitAnswer);
        assert!(
            matches!(turn(with_next("web_1", accepted), true), Turn::Ask(write) if write.step_down.is_some())
        );
        assert_eq!(turn(ours("b_1", 0, MarkState::Leading), true), Turn::TermOver);
    }

    #[test]
    fn only_an_open_invitation_is_withdrawn() {
        let (before, open) = (with_next("b_1", None), with_next("web", Some(Invitation::Open)));
        let nomination = Nomination::new("web".into(), &before);
        assert_eq!(nomination.withdrawal(&open), Some(before));
        assert_eq!(nomination.withdrawal(&with_next("c_1", None)), None);
        assert_eq!(Nomination::new("web".into(), &open).withdrawal(&open).unwrap().successor, None);
    }
}
