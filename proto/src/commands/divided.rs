//! A bystander's one verdict on a Lease and its shards.

use std::cmp::Reverse;

use super::{Observation, Verdict};
use crate::{Division, Instant, ShardIndex, Successor};

/// A Lease that is divided, with an observation of each of its shards.
pub struct Divided<'a> {
    pub whole: &'a Observation,
    pub division: &'a Division,
    pub shards: Vec<&'a Observation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DividedVerdict {
    Healthy,
    /// No replica renews the Lease `NAME`, whose own verdict this is.
    Abandoned(Verdict),
    /// The shards are being closed, so that another layout or one leader can follow.
    Closing,
    /// The shard that is worst off.
    Shard(ShardIndex, Verdict),
}

impl<'a> Divided<'a> {
    /// `None` unless `whole` is divided, and each of its shards has an observation.
    pub fn of(whole: &'a Observation, shard: impl Fn(ShardIndex) -> Option<&'a Observation>) -> Option<Self> {
        let division = whole.record()?.division()?;
        Some(Self { whole, division, shards: division.layout.shards().map(shard).collect::<Option<_>>()? })
    }

    /// `None` until each Lease has been watched for long enough.
    pub fn verdict(&self, now: Instant) -> Option<DividedVerdict> {
        if let overdue @ Verdict::Overdue { .. } = self.whole.verdict(now)? {
            return Some(DividedVerdict::Abandoned(overdue));
        }
        if self.division.closing.is_some() {
            return Some(DividedVerdict::Closing);
        }
        let verdicts = self.shards.iter().map(|shard| shard.verdict(now)).collect::<Option<Vec<_>>>()?;
        let verdicts = self.division.layout.shards().zip(verdicts);
        Some(match verdicts.min_by_key(|(_, verdict)| Reverse(gravity(*verdict)))? {
            (_, Verdict::Healthy) => DividedVerdict::Healthy,
            (shard, verdict) => DividedVerdict::Shard(shard, verdict),
        })
    }

    /// A replica that waits for these shards to end, since it has another layout or none.
    pub fn waiting(&self) -> Option<&'a Successor> {
        self.whole.record()?.next_entry().filter(|next| next.layout.as_ref() != Some(&self.division.layout))
    }
}

fn gravity(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::Healthy => 0,
        Verdict::Draining => 1,
        Verdict::Starting | Verdict::Unrouted => 2,
        Verdict::Flapping | Verdict::ImplausibleDuration(_) => 3,
        Verdict::Released | Verdict::NeverHeld | Verdict::Absent => 4,
        Verdict::Overdue { .. } | Verdict::Cleared(_) => 5,
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{ServerTimes, samples::*},
        *,
    };
    use crate::{Annotation, ClosingId, MarkState, Record};

    fn verdict(whole: Record, shards: [Option<Record>; 2]) -> DividedVerdict {
        let read = |record| {
            Observation::new(Instant::default(), record, ServerTimes { now: at(0), ..Default::default() })
        };
        let (mut whole, mut shards) = (read(Some(whole)), shards.map(read));
        let now = Instant(std::time::Duration::from_secs(6));
        for observation in shards.iter_mut().chain([&mut whole]) {
            // The holder `dead` and a Lease without members stay silent.
            let lives = |record: &&Record| {
                record.holder() != Some(&"dead".into())
                    && record.division().is_none_or(|it| !it.members.is_empty())
            };
            if let Some(record) = observation.record().filter(lives) {
                observation.update(now, Some(renewed(record.clone(), 6)));
            }
        }
        Divided::of(&whole, |shard| shards.get(usize::from(shard))).unwrap().verdict(now).unwrap()
    }

    #[test]
    fn the_shard_that_is_worst_off_decides() {
        let [leads, drains] =
            [MarkState::Leading, MarkState::Draining].map(|state| Some(ours("a", 0, state)));
        let (dead, second) = (Some(ours("dead", 0, MarkState::Leading)), ShardIndex(1));
        let of = |shards| verdict(divided(&["a"]), shards);
        assert_eq!(of([leads.clone(), leads.clone()]), DividedVerdict::Healthy);
        assert_eq!(of([leads, drains.clone()]), DividedVerdict::Shard(second, Verdict::Draining));
        assert_eq!(of([drains, None]), DividedVerdict::Shard(second, Verdict::Absent));
        assert!(matches!(of([None, dead]), DividedVerdict::Shard(ShardIndex(1), Verdict::Overdue { .. })));
    }

    #[test]
    fn healthy_shards_do_not_hide_what_the_lease_itself_shows() {
        let shards = || [(); 2].map(|()| Some(ours("a", 0, MarkState::Leading)));
        assert!(matches!(verdict(divided(&[]), shards()), DividedVerdict::Abandoned(_)));
        let open = divided(&["a"]);
        let closing = Division { closing: Some(ClosingId(7)), ..open.division().unwrap().clone() };
        let closing = Record { shards: Some(Annotation::new(closing)), ..open };
        assert_eq!(verdict(closing, shards()), DividedVerdict::Closing);
    }
}
