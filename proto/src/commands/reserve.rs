//! Keeping shards away from one pod, so that the balance does not undo a step-down.

use crate::{Annotation, Identity, Record};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CannotEmpty {
    #[error("it is not divided into shards")]
    Undivided,
    #[error("{0:?} is none of its replicas")]
    NoMember(Identity),
    #[error("no replica of another name is ready to take the shards")]
    NoOther,
}

/// The write that puts `pod` in reserve for so many seconds. With 0 it has its share again.
///
/// It shows the pod as in reserve at once, so that the others have planned for its shards before any is released.
pub fn put_in_reserve(record: &Record, pod: &Identity, seconds: u32) -> Result<Record, CannotEmpty> {
    let mut division = record.division().ok_or(CannotEmpty::Undivided)?.clone();
    let (named, others): (Vec<_>, Vec<_>) =
        division.members.iter_mut().partition(|it| it.identity.goes_by(pod));
    if named.is_empty() {
        return Err(CannotEmpty::NoMember(pod.clone()));
    } else if seconds > 0 && !others.iter().any(|member| member.is_active()) {
        return Err(CannotEmpty::NoOther);
    }
    for member in named {
        member.reserve |= seconds > 0;
        member.reserve_seconds = Some(seconds);
    }
    Ok(Record { shards: Some(Annotation::new(division)), ..record.clone() })
}

/// The write that takes a dead replica off the list, so that nobody leaves a shard to it, or waits for it.
pub fn strike_off(record: &Record, dead: &Identity) -> Result<Record, CannotEmpty> {
    let mut division = record.division().ok_or(CannotEmpty::Undivided)?.clone();
    division.members.retain(|member| member.identity != *dead);
    Ok(Record { shards: Some(Annotation::new(division)), ..record.clone() })
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};

    #[test]
    fn the_last_active_replica_is_not_emptied() {
        let both = divided(&["a_1", "b_1"]);
        let one = put_in_reserve(&both, &"a".into(), 60).unwrap();
        assert_eq!(Record { shards: both.shards.clone(), ..one.clone() }, both, "it renews nothing");
        assert_eq!(put_in_reserve(&one, &"b".into(), 60), Err(CannotEmpty::NoOther));
        assert_eq!(put_in_reserve(&one, &"c".into(), 60), Err(CannotEmpty::NoMember("c".into())));
        assert_eq!(put_in_reserve(&foreign("a", 0), &"a".into(), 60), Err(CannotEmpty::Undivided));
    }
}
