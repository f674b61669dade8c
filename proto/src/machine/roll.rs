//! Which members of a division are alive, by our own clock.

use std::time::Duration;

use super::step::Step;
use crate::{Identity, Instant, Member};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Roll(Vec<Answer>);

/// A member as the Lease lists it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Answer {
    member: Member,
    /// When its beat was last seen to change. `None` once it counts as gone, until that happens again.
    heard: Option<Instant>,
}

impl Roll {
    pub(super) fn observe(&mut self, now: Instant, members: &[Member]) {
        let answer = |member: &Member| {
            let unchanged = self.0.iter().find(|earlier| earlier.member == *member);
            Answer { member: member.clone(), heard: unchanged.map_or(Some(now), |earlier| earlier.heard) }
        };
        self.0 = members.iter().map(answer).collect();
    }

    /// A member may miss two beats, and our view may `lag`. So it is gone before the Leases of its shards expire.
    pub(super) fn expire(&mut self, step: &mut Step, me: &Identity, lag: Duration) {
        for Answer { member, heard } in self.0.iter_mut().filter(|answer| answer.member.identity != *me) {
            let silence = Duration::from_millis(member.retry_millis).saturating_mul(5) / 2;
            heard.take_if(|heard| step.reached(*heard + silence + lag));
        }
    }

    /// The Lease of a shard has shown that the member is gone. Returns whether that is news.
    pub fn dismiss(&mut self, identity: &Identity) -> bool {
        let answer = self.0.iter_mut().find(|answer| answer.member.identity == *identity);
        answer.is_some_and(|answer| answer.heard.take().is_some())
    }

    /// Oldest first.
    pub fn alive(&self) -> impl Iterator<Item = &Member> {
        self.0.iter().filter(|answer| answer.heard.is_some()).map(|answer| &answer.member)
    }
}
