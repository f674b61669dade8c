//! A candidate that would rather leave than wait for a holder who is at work.

use super::{Machine, phase::Phase, step::Step, view::Seen};
use crate::{Instant, Notice, Record};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct WaitLimit {
    /// `None` without a limit, and from the first term on.
    pub at: Option<Instant>,
    /// The holder has acquired or renewed while we looked on. A record that we merely found may be a dead one's.
    saw_holder_write: bool,
}

impl WaitLimit {
    pub fn on_record(&mut self, before: &Seen, record: &Record) {
        let same = |old: &Record| old.holder() == record.holder() && old.spec.renewed == record.spec.renewed;
        if self.at.is_some() && !before.record().is_some_and(same) {
            self.saw_holder_write = *before != Seen::Nothing;
        }
    }
}

impl Machine {
    /// It gives up only on a view that names somebody else, and long before that holding expires. So every
    /// acquisition of ours was made on an earlier version, and the server refuses one that is still under way.
    pub(super) fn drive_wait_limit(&mut self, step: &mut Step) {
        if self.phase != Phase::Standing || self.candidacy.terminating {
            self.wait_limit.at = None;
        }
        if !self.wait_limit.at.is_some_and(|at| step.reached(at)) || !self.wait_limit.saw_holder_write {
            return;
        }
        let on_time = self.holds.overdue_at(Instant::default()).is_some_and(|overdue| step.now < overdue);
        let holder = self.view.seen.record().and_then(Record::holder);
        if let Some(holder) = holder.filter(|holder| on_time && **holder != self.settings.identity) {
            step.notice(Notice::GaveUp(holder.clone()));
            self.candidacy.terminating = true;
        }
    }
}
