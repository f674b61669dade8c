//! What an operator's commands decide about a Lease. They are not candidates, but their writes must be as safe.

mod disuse;
mod divided;
mod nomination;
mod observation;
mod orphan;
mod own_name;
mod reserve;
mod step_down;

pub use self::{
    disuse::{Disuse, Usage},
    divided::{Divided, DividedVerdict},
    nomination::{Nomination, Turn},
    observation::{Observation, ServerTimes, Verdict},
    orphan::{NoRelease, Program},
    own_name::{OwnName, Pod, Unsure},
    reserve::{CannotEmpty, put_in_reserve, strike_off},
    step_down::{CannotAsk, Ordered},
};

#[cfg(test)]
mod samples {
    use crate::{
        Annotation, Division, Layout, Mark, MarkState, Member, Record, Serial, Spec, Uid, Version, WallTime,
    };

    pub fn at(seconds: i64) -> WallTime {
        WallTime(1_800_000_000_000_000 + seconds * 1_000_000)
    }

    /// Another elector's 15 s term, taken and last renewed at `seconds`.
    pub fn foreign(holder: &str, seconds: i64) -> Record {
        let spec = Spec {
            holder: Some(holder.into()),
            duration_seconds: Some(15),
            acquired: Some(at(seconds).into()),
            renewed: Some(at(seconds).into()),
            transitions: Some(3),
        };
        Record { uid: Some(Uid("uid".into())), version: Some(Version(7)), spec, ..Record::default() }
    }

    /// The same with our mark, and a 2 s retry period.
    pub fn ours(holder: &str, seconds: i64, state: MarkState) -> Record {
        let mark = Mark {
            term: Serial(4),
            retry_millis: 2000,
            ..super::step_down::bare_mark(holder.into(), 3, state)
        };
        Record { mark: Some(Annotation::new(mark)), ..foreign(holder, seconds) }
    }

    /// Divided into two shards among these ready members.
    pub fn divided(members: &[&str]) -> Record {
        let member = |identity: &&str| Member {
            identity: (*identity).into(),
            revision: None,
            ready: true,
            unproven: false,
            reserve: false,
            reserve_seconds: None,
            beat: 1,
            retry_millis: 5000,
        };
        let (layout, members) = (Layout { count: 2, key: None }, members.iter().map(member).collect());
        let division = Division { layout, renewed_by: "a".into(), closing: None, members };
        Record { shards: Some(Annotation::new(division)), ..ours("2-shards", 0, MarkState::Leading) }
    }

    pub fn renewed(mut record: Record, seconds: i64) -> Record {
        record.spec.renewed = Some(at(seconds).into());
        record
    }
}
