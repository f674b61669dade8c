//! The Lease `NAME` of a sharded replica. It is never led: it is divided, renewed by all who share it, and closed.
//!
//! To every other elector a division is a living holder. So a shard may be worked only under *cover*: a renewal of
//! the division that those electors have yet to wait out. `docs/design/shards.md` has the argument.

use std::time::Duration;

use super::{
    Machine, MachineSettings,
    claim::{Stamps, next_transitions},
    plan::Intent,
    roll::Roll,
    step::Step,
    view::Seen,
};
use crate::{
    Annotation, ClosingId, Division, Farewell, Instant, Layout, Mark, MarkState, Member, Reason, Record,
    RequestId, Serial, Spec, Tenure, Timestamp, Timings, Version,
};

/// A division lasts for so many lease durations. Its cover has all but one, which is left for the shards' last terms.
const DURATIONS: u32 = 3;
/// Each member renews so often in a lease duration.
const BEATS: u32 = 3;
/// Replicas that have waited for a new division all join it before the first shard is taken.
const TIME_TO_JOIN: Duration = Duration::from_millis(150);

/// What the Lease `NAME` means for the shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Course {
    #[default]
    Unknown,
    /// It is divided by our layout. Terms may begin from this time on.
    Open(Instant),
    /// Its division is closing, whoever's it is. We first saw that at this version.
    Closing(Version),
    /// A third party has deleted or cleared our division.
    Vacated(Reason),
    /// It is free, has one leader, or has another layout.
    Elsewhere,
}

/// What the shards' machines say, as far as it concerns the Lease `NAME`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ShardNews {
    pub has_terms: bool,
    /// The replica's revision has yet to prove itself.
    pub is_unproven: bool,
    /// Each shard has been released since the closing that we first saw at this version.
    pub swept_since: Option<Version>,
    /// A term waits for the answer to a later request than this.
    pub read_after: Option<RequestId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Steward {
    pub(super) layout: Layout,
    /// Whether it has been emptied, or may be about to be killed.
    pub is_reserve: bool,
    /// When the entry of the next in line was last seen to change.
    offer_seen: Instant,
    pub roll: Roll,
    pub news: ShardNews,
    /// Until then a shard's Lease may be acquired or renewed.
    pub covered_until: Instant,
    /// The last request whose answer showed the Lease.
    pub answered: RequestId,
    /// The last state that showed a division by our layout, unless somebody has had the Lease since.
    ours: Option<Record>,
    open_from: Instant,
    closing: Option<(ClosingId, Version)>,
    /// When our last read was sent, and what it found. Any later renewal was applied after that time.
    last_read: Option<(Instant, Version, Option<Timestamp>)>,
    /// The `renewTime` and the sending of our writes on this view.
    attempts: Vec<(Timestamp, Instant)>,
    /// When the last write of ours was sent that is known to be applied.
    applied: Option<Instant>,
    beat: u64,
    renew_times: Stamps,
}

impl Steward {
    pub(super) fn new(layout: Layout) -> Self {
        Self {
            layout,
            is_reserve: false,
            offer_seen: Instant::default(),
            roll: Roll::default(),
            news: ShardNews::default(),
            covered_until: Instant::default(),
            answered: RequestId::default(),
            ours: None,
            open_from: Instant::default(),
            closing: None,
            last_read: None,
            attempts: Vec::new(),
            applied: None,
            beat: 0,
            renew_times: Stamps::default(),
        }
    }

    pub(super) fn on_record(
        &mut self,
        now: Instant,
        before: &Seen,
        record: &Record,
        settings: &MachineSettings,
    ) {
        let (division, attempts) = (record.division(), std::mem::take(&mut self.attempts));
        let earlier = self.closing.filter(|_| !before.is_broken_by(record));
        self.closing = division.and_then(|division| division.closing).map(|id| {
            earlier.filter(|(known, _)| *known == id).unwrap_or((id, record.version.unwrap_or_default()))
        });
        if before.record().is_none_or(|before| before.successor != record.successor) {
            self.offer_seen = now;
        }
        division.inspect(|division| self.roll.observe(now, &division.members));
        let Some(division) = division.filter(|division| division.layout == self.layout) else {
            if !self.is_vacated_in(record) {
                (self.ours, self.covered_until) = (None, Instant::default());
            }
            return;
        };
        // The Lease can have been reunited, led and divided again since we last saw it.
        let origin = |record: &Record| (record.transitions(), record.spec.acquired.clone());
        let is_new = self.ours.replace(record.clone()).is_none_or(|ours| origin(&ours) != origin(record));
        if is_new && *before != Seen::Nothing {
            self.open_from = now + TIME_TO_JOIN;
        }
        let own = attempts.into_iter().find(|(stamp, _)| record.spec.renewed.as_ref() == Some(stamp));
        let own = own.filter(|_| division.renewed_by == settings.identity).map(|(_, sent)| sent);
        self.applied = self.applied.max(own);
        // Members that keep losing the race to renew are covered by the winners.
        let others = self.last_read.as_ref().filter(|(_, version, renewed)| {
            record.version > Some(*version) && record.spec.renewed != *renewed
        });
        if record.spec.duration_seconds < Some(division_seconds(&settings.timings)) {
            self.covered_until = Instant::default();
        } else if let Some(since) = own.max(others.map(|(sent, ..)| *sent)) {
            let cover = settings.timings.forced_stop().saturating_mul(DURATIONS - 1);
            self.covered_until = self.covered_until.max(since + cover);
        }
    }

    pub(super) fn on_read(&mut self, sent: Instant, record: &Record) {
        self.last_read = Some((sent, record.version.unwrap_or_default(), record.spec.renewed.clone()));
    }

    pub(super) fn wants_read(&self) -> bool {
        self.news.read_after.is_some_and(|after| self.answered <= after)
    }

    /// Whether `record`, which shows no division of ours, is what a third party has left of one.
    fn is_vacated_in(&self, record: &Record) -> bool {
        let is_untaken = self.ours.as_ref().is_some_and(|ours| record.transitions() <= ours.transitions());
        match record.tenure() {
            Tenure::Held(holder) => is_untaken && *holder == self.layout.holder(),
            Tenure::Cleared(_) | Tenure::Released(None) => is_untaken,
            Tenure::Released(Some(_)) | Tenure::Forced => false,
        }
    }
}

impl Machine {
    pub(crate) fn course(&self) -> Course {
        let Some(steward) = self.steward.as_ref().filter(|_| self.view.seen != Seen::Nothing) else {
            return Course::Unknown;
        };
        match (self.view.seen.record().map(Record::division), steward.closing, &steward.ours) {
            (Some(Some(_)), Some((_, since)), _) => Course::Closing(since),
            (_, _, None) => Course::Elsewhere,
            // A leader whose Lease was deleted under it may still work, whoever has divided the new one.
            (Some(Some(_)), ..) => Course::Open(steward.open_from.max(self.holds.accounted_for_at())),
            (Some(None), ..) => Course::Vacated(Reason::LeaseCleared),
            (None, ..) => Course::Vacated(Reason::LeaseDeleted),
        }
    }

    /// Whether it helps to finish a closing: it wants the Lease, or has shared it and should leave it free.
    pub(crate) fn sweeps(&self) -> bool {
        let has_shared = |steward: &Steward| steward.ours.is_some() && steward.applied.is_some();
        self.standing_since.is_some() || self.steward.as_deref().is_some_and(has_shared)
    }

    /// `None` leaves the Lease to the ordinary election, whose acquisition divides it.
    pub(super) fn choose_as_steward(&mut self, step: &mut Step) -> Option<(Reason, Option<Intent>)> {
        let (course, sweeps, entry) = (self.course(), self.sweeps(), self.own_entry());
        let (me, stands) = (&self.settings.identity, self.standing_since.is_some());
        let steward = self.steward.as_mut()?;
        let lag = if self.watch.is_open() { Duration::ZERO } else { self.settings.timings.retry_period };
        steward.roll.expire(step, me, lag);
        steward.is_reserve = self.succession.gives_way(step);
        let (division, restraint) = (
            self.view.seen.record().and_then(Record::division),
            (steward.news.is_unproven, steward.is_reserve),
        );
        let mut is_due = || {
            let period = self.settings.timings.lease_duration / BEATS;
            steward.applied.is_none_or(|sent| step.reached(steward.covered_until.min(sent + period)))
        };
        match course {
            Course::Open(_) => {
                let listed = division?.member(me);
                let shown = listed.map(|listed| (listed.ready, listed.restraint(), listed.reserve_seconds));
                let is_alone = steward.roll.alive().all(|member| member.identity == *me);
                let intent = match entry {
                    None if is_alone && sweeps => Some(Intent::Close),
                    // A write in flight may yet list us.
                    None if listed.is_some() || !steward.attempts.is_empty() => Some(Intent::Beat),
                    None => (steward.news.has_terms && is_due()).then_some(Intent::Beat),
                    Some(ready) => {
                        (shown != Some((ready, restraint, None)) || is_due()).then_some(Intent::Beat)
                    }
                };
                Some((Reason::Sharded, intent))
            }
            Course::Closing(since) if sweeps && steward.news.swept_since == Some(since) => {
                Some((Reason::LayoutChange, Some(Intent::Reunite)))
            }
            Course::Closing(_) if steward.ours.is_some() && steward.news.has_terms => {
                Some((Reason::LayoutChange, is_due().then_some(Intent::Beat)))
            }
            Course::Vacated(reason)
                if (sweeps || steward.news.has_terms) && !step.reached(steward.covered_until) =>
            {
                Some((reason, Some(Intent::Beat)))
            }
            Course::Elsewhere if stands && division.is_some() && !steward.roll.alive().any(|it| it.ready) => {
                Some((Reason::LayoutChange, Some(Intent::Close)))
            }
            _ => None,
        }
    }

    /// Whether it is time to show again that this replica waits for the end of another layout.
    pub(super) fn repeats_offer(&self, step: &mut Step, record: &Record) -> bool {
        let own =
            record.division().and(record.next_entry()).filter(|it| it.candidate == self.settings.identity);
        own.zip(self.steward.as_ref()).is_some_and(|(entry, steward)| {
            entry.since != record.spec.renewed
                && step.reached(steward.offer_seen + self.settings.timings.lease_duration)
        })
    }

    /// Whether the replica is to be listed as a member, and if so, whether as ready.
    fn own_entry(&self) -> Option<bool> {
        let (ready, has_terms) = (self.standing_since.is_some(), self.steward.as_ref()?.news.has_terms);
        (ready || (has_terms && !self.candidacy.is_shutting_down())).then_some(ready)
    }

    /// The write that divides the Lease, renews or closes its division, or brings that back.
    pub(super) fn divide(&mut self, step: &Step, intent: Intent, base: Record) -> Option<Record> {
        let (entry, settings) = (self.own_entry(), &self.settings);
        let (steward, me) = (self.steward.as_mut()?, &settings.identity);
        let period = (settings.timings.lease_duration / BEATS).as_millis().try_into().unwrap_or(u64::MAX);
        let is_divided = base.division().is_some();
        let continued = match intent {
            Intent::Acquire => None,
            _ if is_divided => Some(&base),
            _ => steward.ours.as_ref(),
        };
        let mut division = continued.and_then(Record::division).cloned().unwrap_or_else(|| Division {
            layout: steward.layout.clone(),
            renewed_by: me.clone(),
            closing: None,
            members: Vec::new(),
        });
        if intent == Intent::Close {
            division.closing = Some(ClosingId(base.version?.0));
        }
        steward.beat += 1;
        let own = entry.filter(|_| division.layout == steward.layout).map(|ready| Member {
            identity: me.clone(),
            revision: settings.revision.clone(),
            ready,
            unproven: steward.news.is_unproven,
            reserve: steward.is_reserve,
            reserve_seconds: None,
            beat: steward.beat,
            retry_millis: period,
        });
        division.members.retain(|member| steward.roll.alive().any(|alive| alive.identity == member.identity));
        let place = division.members.iter().position(|member| member.identity == *me);
        let end = division.members.len();
        division.members.splice(place.map_or(end..end, |place| place..place + 1), own);
        division.renewed_by = me.clone();

        let renewed = steward.renew_times.after(step, continued.and_then(|it| it.spec.renewed.as_ref()));
        let spec = Spec {
            holder: Some(division.layout.holder()),
            // Another member's cover may rest on a longer duration than ours.
            duration_seconds: continued
                .and_then(|it| it.spec.duration_seconds)
                .max(Some(division_seconds(&settings.timings))),
            acquired: continued.map_or(Some(renewed.clone()), |it| it.spec.acquired.clone()),
            renewed: Some(renewed.clone()),
            transitions: Some(continued.map_or_else(
                || if base.version.is_some() { next_transitions(base.transitions()) } else { 0 },
                Record::transitions,
            )),
        };
        let restores = continued.and_then(Record::current_mark).map_or(0, |mark| mark.restores);
        let mark = Mark {
            holder: division.layout.holder(),
            duration_seconds: spec.duration_seconds?,
            retry_millis: period,
            restores: restores.wrapping_add(u32::from(continued.is_some() && !is_divided)),
            revision: None,
            proof: None,
            ..settings.mark(Serial::default(), spec.transitions?, MarkState::Leading)
        };
        // An entry that nobody repeats would show for ever a change of the layout that was given up.
        let is_repeated = step.now.since(steward.offer_seen) < settings.timings.lease_duration * DURATIONS;
        let successor = base.successor.clone().filter(|_| intent != Intent::Acquire && is_repeated);
        // The oldest could give no cover any more, and an outage must not pile them up.
        steward.attempts.retain(|(_, sent)| step.now.since(*sent) < settings.timings.lease_duration);
        steward.attempts.push((renewed, step.now));
        let (mark, shards) = (Some(Annotation::new(mark)), Some(Annotation::new(division)));
        Some(Record { spec, mark, shards, successor, step_down: None, ..base })
    }

    /// The write that releases a division, once no term of its shards is left.
    pub(super) fn reunite(&self, step: &Step, base: Record) -> Option<Record> {
        let mark = Mark {
            holder: base.holder()?.clone(),
            revision: None,
            ended_well: true,
            ending: Some(Farewell::new(Reason::LayoutChange, None)),
            ..self.settings.mark(Serial::default(), base.transitions(), MarkState::Released)
        };
        Some(Record { shards: None, ..base }.released(step.wall, Some(mark)))
    }
}

fn division_seconds(timings: &Timings) -> i32 {
    timings.lease_seconds().saturating_mul(DURATIONS as i32)
}
