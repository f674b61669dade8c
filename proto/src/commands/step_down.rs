//! Asking a leader to step down, and declaring one dead.

use crate::{Annotation, Identity, Mark, MarkState, Record, Serial, StepDown, Timestamp, WallTime};

/// The term that an operator has seen and wants ended. No retry may hit the term after it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ordered {
    holder: Option<Identity>,
    term: Option<Serial>,
    /// It tells apart two terms of a holder that is not ours.
    acquired: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CannotAsk {
    #[error("it has no holder")]
    NoHolder,
    /// It would not listen, and the annotation could make its own release fail with a conflict.
    #[error("its holder {0:?} does not use kube-handover")]
    NotOurs(Identity),
    #[error(
        "it is divided into {0} shards, and has no one leader: name the Lease of a shard, NAME-shard-N, or pass --from POD"
    )]
    Divided(u16),
}

impl Ordered {
    /// An absent Lease is the default record.
    pub fn term_of(record: &Record) -> Self {
        Self {
            holder: record.holder().cloned(),
            term: record.current_mark().map(|mark| mark.term),
            acquired: record.spec.acquired.clone(),
        }
    }

    /// Whether a later term has begun.
    pub fn is_succeeded_in(&self, record: &Record) -> bool {
        record.holder().is_some() && Self::term_of(record) != *self
    }

    /// The write that asks the holder to drain and release, or `None` once its term is over.
    pub fn request(&self, record: &Record) -> Result<Option<Record>, CannotAsk> {
        let holder = self.holder.clone().ok_or(CannotAsk::NoHolder)?;
        if let Some(division) = record.division().filter(|_| record.holder() == Some(&holder)) {
            return Err(CannotAsk::Divided(division.layout.count));
        }
        let Some(term) = self.term else { return Err(CannotAsk::NotOurs(holder)) };
        let step_down = Some(Annotation::new(StepDown { holder, term, trial: false }));
        Ok((Self::term_of(record) == *self).then(|| Record { step_down, ..record.clone() }))
    }

    /// The write that releases on the operator's word, or `None` once somebody else leads.
    pub fn force(&self, record: &Record, now: WallTime) -> Option<Record> {
        if self.is_succeeded_in(record) {
            return None;
        }
        let holder = self.holder.clone().unwrap_or_else(|| "".into());
        let mark = bare_mark(holder, record.transitions(), MarkState::Forced);
        let successor = record.next_in_line().and(record.successor.clone());
        Some(Record { successor, ..record.released(now, Some(mark)) })
    }
}

pub(super) fn bare_mark(holder: Identity, transitions: i32, state: MarkState) -> Mark {
    Mark {
        holder,
        term: Serial::default(),
        transitions,
        state,
        duration_seconds: 1,
        retry_millis: 0,
        restores: 0,
        revision: None,
        proof: None,
        crashes: 0,
        ended_well: false,
        starting: false,
        unrouted: false,
        slow: false,
        ending: None,
    }
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};
    use crate::Tenure;

    #[test]
    fn a_request_names_the_term_and_leaves_the_spec_alone() {
        let record = ours("a", 0, MarkState::Leading);
        let write = Ordered::term_of(&record).request(&record).unwrap().unwrap();
        assert_eq!(
            write.step_down.as_ref().unwrap().content(),
            Some(&StepDown { holder: "a".into(), term: Serial(4), trial: false })
        );
        assert_eq!(Record { step_down: None, ..write }, record);
    }

    #[test]
    fn only_a_term_of_ours_is_asked() {
        let ask = |record: Record| Ordered::term_of(&record).request(&record);
        assert_eq!(ask(Record::default()), Err(CannotAsk::NoHolder));
        assert_eq!(ask(foreign("go", 0)), Err(CannotAsk::NotOurs("go".into())));
        let inherited_mark = Record { mark: ours("a", 0, MarkState::Released).mark, ..foreign("go", 0) };
        assert_eq!(ask(inherited_mark), Err(CannotAsk::NotOurs("go".into())));
    }

    #[test]
    fn a_retry_follows_a_renewal_but_spares_the_successor() {
        let record = ours("a", 0, MarkState::Leading);
        let ordered = Ordered::term_of(&record);
        let (same, next) = (renewed(record, 2), ours("b", 2, MarkState::Leading));
        assert!(ordered.request(&same).unwrap().is_some() && ordered.force(&same, at(3)).is_some());
        assert_eq!((ordered.request(&next), ordered.force(&next, at(3))), (Ok(None), None));
    }

    #[test]
    fn another_elector_that_takes_the_lease_again_has_a_new_term() {
        let (ordered, mut again) = (Ordered::term_of(&foreign("go", 0)), foreign("go", 0));
        again.spec.acquired = Some(at(5).into());
        assert!(ordered.is_succeeded_in(&again));
        assert_eq!(ordered.force(&again, at(6)), None);
    }

    #[test]
    fn force_ends_any_term_and_keeps_the_preconditions() {
        for record in [Record::default(), foreign("go", 0), ours("a", 0, MarkState::Draining)] {
            let write = Ordered::term_of(&record).force(&record, at(1)).unwrap();
            assert_eq!(write.tenure(), Tenure::Forced);
            assert_eq!((&write.uid, write.version), (&record.uid, record.version));
            assert_eq!((write.spec.duration_seconds, write.transitions()), (Some(1), record.transitions()));
        }
    }
}
