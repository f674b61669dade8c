//! A machine as one part of a [`ShardSet`](crate::ShardSet): what the set tells it, and asks it.

use super::{
    Machine, MachineSettings,
    mandate::Mandate,
    phase::Phase,
    steward::{ShardNews, Steward},
};
use crate::{Identity, Instant, Layout, RequestId, Version};

/// When a machine that has been told to terminate finishes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Exit {
    /// Once it owes the Lease nothing, or has tried for long enough.
    #[default]
    WhenDone,
    /// Not until its set says so.
    Held,
    Now,
}

impl Machine {
    pub(crate) fn for_whole(settings: MachineSettings, layout: Option<Layout>) -> Self {
        let exit = if layout.is_some() { Exit::Held } else { Exit::WhenDone };
        let steward = layout.map(|layout| Box::new(Steward::new(layout)));
        Self { steward, exit, probation: None, ..Self::new(settings) }
    }

    /// Each shard has a seed of its own, so that the same standby does not come first for all. Only the first has trials.
    pub(crate) fn for_shard(&self, number: u64) -> Self {
        let seed = fastrand::Rng::with_seed(self.settings.seed.wrapping_add(number)).u64(..);
        let trial = self.settings.trial.clone().filter(|_| number == 0);
        let settings = MachineSettings { seed, trial, ..MachineSettings::clone(&self.settings) };
        Self { mandate: Some(Mandate::default()), exit: self.exit, ..Self::new(settings) }
    }

    pub(crate) fn steward(&self) -> Option<&Steward> {
        self.steward.as_deref()
    }

    /// For the machine of `NAME`. Returns whether it needs a turn for this.
    pub(crate) fn inform<'a>(
        &mut self,
        is_ready: bool,
        news: ShardNews,
        departed: impl Iterator<Item = &'a Identity>,
    ) -> bool {
        let Some(steward) = &mut self.steward else { return false };
        let dismissed = departed.filter(|identity| steward.roll.dismiss(identity)).count();
        let before = (self.candidacy.ready, steward.news);
        (self.candidacy.ready, steward.news) = (is_ready, news);
        dismissed > 0 || before != (is_ready, news)
    }

    /// For the machine of a shard. Returns whether it needs a turn for this.
    pub(crate) fn instruct(&mut self, mandate: Mandate) -> bool {
        self.mandate.replace(mandate) != Some(mandate)
    }

    pub(crate) fn last_request(&self) -> RequestId {
        self.last_id
    }

    /// The token of an acquisition whose term waits for a read of `NAME`.
    pub(crate) fn unconfirmed(&self) -> Option<Version> {
        self.win.map(|win| win.token)
    }

    pub(crate) fn holder_heard(&self) -> Option<Instant> {
        self.holds.last_heard()
    }

    pub(crate) fn has_work(&self) -> bool {
        self.phase.term().is_some()
    }

    pub(crate) fn is_releasing(&self) -> bool {
        matches!(self.phase, Phase::Releasing(_))
    }

    /// Whether there is a write that it wants applied.
    pub(crate) fn has_duty(&self) -> bool {
        self.wants_write
    }
}
