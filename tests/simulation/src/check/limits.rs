//! The exact circumstances in which one worker is not promised.

use std::{fmt, time::Duration};

use super::{
    bounds::forced_stop,
    ledger::{Ledger, Stint, TermLog},
    sight::{Sighting, Worth},
};
use crate::{
    fact::{Author, Change, Sender},
    scenario::{Edit, Release, ms},
};

macro_rules! limits {
    ($($(#[$about:meta])+ $limit:ident <= $ceiling:literal,)+) => {
        /// A limit that `docs/design/safety.md` states. Each overlap has an example of its name, and a seeded bug that abuses it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Limit {
            $($(#[$about])+ $limit,)+
        }

        impl Limit {
            pub const ALL: &[Self] = &[$(Self::$limit,)+];

            /// How many of 10,000 random histories may need it: about half as many again as do.
            pub fn ceiling(self) -> u64 {
                match self {
                    $(Self::$limit => $ceiling,)+
                }
            }
        }
    };
}

limits! {
    /// The earlier holder was frozen when its work had to be gone, and is so still or has only just woken.
    Frozen <= 170,
    /// The earlier holder's wrapper was killed, and its command runs on.
    Orphan <= 120,
    /// The earlier holder is client-go, and its lease has run out or it has released ahead of its work.
    ClientGoStopsLate <= 85,
    /// A third party cleared a client-go holder, which cannot be told from its release.
    ClientGoCleared <= 135,
    /// The earlier holder is client-go, in a program that releases on the signal.
    ClientGoReleasesEarly <= 12,
    /// client-go released a term that was not its own. The taker is client-go, or could not tell that from a release.
    ClientGoStrayRelease <= 4,
    /// An old copy was written over the holder. The taker is client-go, or had not been shown that the copy is older.
    OldCopy <= 18,
    /// The Lease was deleted or cleared, and client-go took it before the holder had written it back.
    VacatedAndTakenByClientGo <= 50,
    /// As above, but it was one of ours, which had not been shown both the holder and its removal.
    VacatedUnseen <= 140,
    /// An operator declared a live holder dead.
    ForcedRelease <= 225,
    /// A peer wrote over the holder without a precondition.
    Usurped <= 60,
    /// A restore of etcd undid a holding or a token, or had a version issued twice.
    Restored <= 150,
    /// No overlap, but a missed deadline: edits came faster than the holder could read and write.
    Outraced <= 1,
}

/// One use of a limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excuse {
    pub limit: Limit,
    /// When the writes that caused it were stored.
    pub writes: Vec<Duration>,
}

impl Excuse {
    pub(super) fn new(ledger: &Ledger, limit: Limit, writes: impl IntoIterator<Item = Change>) -> Self {
        let mut writes = Vec::from_iter(writes);
        writes.sort_unstable();
        writes.dedup();
        Self { limit, writes: writes.into_iter().map(|change| ledger.states[change].at).collect() }
    }
}

impl fmt::Display for Excuse {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times = Vec::from_iter(self.writes.iter().map(|at| format!("{:.3}", at.as_secs_f64())));
        write!(formatter, "{:?}, by what was written at {}", self.limit, times.join(", "))
    }
}

/// Why `taking` could be written although `term` was not over, whose last stint before it was `stint`.
pub fn excuse(ledger: &Ledger, term: &TermLog, stint: &Stint, taking: &Stint) -> Option<Excuse> {
    let (ended, by) = stint.ended?;
    let (holder, taker) = (&ledger.processes[term.pid], &ledger.processes[taking.pid]);
    let sightings = taker.sight.before(taking.request);
    let because = |limit, more: &[Change]| {
        Some(Excuse::new(ledger, limit, more.iter().copied().chain([ended, taking.from])))
    };

    // An operator's word ends every wait, also for a holder that was off the Lease already.
    let forced = sightings.iter().filter(|sighting| sighting.change >= ended && taker.is_ours());
    let forced = forced.map(|sighting| sighting.change).chain([ended]);
    if let Some(force) = forced.filter_map(|change| ledger.states[change].forced_by).next() {
        return because(if force < ended { Limit::Restored } else { Limit::ForcedRelease }, &[force]);
    }
    let is_stray = |Sender { pid, .. }| {
        pid != term.pid && !ledger.processes[pid].is_ours() && !ledger.states[ended].held
    };
    let expired = match by {
        Author::Process(sender) if !is_stray(sender) => {
            if let Some(writes) = ledger.blind(sender, ended) {
                return because(Limit::Restored, &writes);
            } else if sender.pid == term.pid && !holder.is_ours() && term.lost.is_some() {
                return because(Limit::ClientGoStopsLate, &[]);
            } else if sender.pid == term.pid
                && holder.node.release == Release::BeforeWork
                && term.stopped.is_some()
            {
                return because(Limit::ClientGoReleasesEarly, &[]);
            }
            // The rule for writes has held one of ours to the whole lease. client-go can be a second early.
            let expired = ledger.states[ended].at >= forced_stop(holder, stint.last_sent);
            if !expired && missed_renewals(ledger, stint, sender) {
                return because(Limit::Restored, &[stint.from]);
            }
            // A standby's stale write can undo a renewal as well.
            let stale = |change: Change| match ledger.states[change].by {
                Author::Process(standby) if standby.pid != term.pid && !expired => {
                    ledger.blind(standby, change).map(|[twin, restore]| [twin, restore, change])
                }
                _ => None,
            };
            if let Some(writes) = (stint.from..ended).find_map(stale) {
                return because(Limit::Restored, &writes);
            }
            expired && sender.pid != term.pid
        }
        Author::Outsider(Edit::Usurp) => return because(Limit::Usurped, &[]),
        Author::Outsider(_) | Author::Process(_) => {
            let special = match by {
                Author::Outsider(Edit::Restore) => Some(Limit::Restored),
                Author::Outsider(Edit::OldRelease | Edit::OldCopy) => Some(Limit::OldCopy),
                Author::Process(_) => Some(Limit::ClientGoStrayRelease),
                _ => None,
            };
            let goes_back = matches!(special, Some(Limit::Restored | Limit::OldCopy));
            let blurred = |sighting: &Sighting| match sighting.worth {
                Worth::Blurred(restore) if sighting.change >= stint.from => Some([restore, sighting.change]),
                _ => None,
            };
            let knew = |counts: fn(Worth) -> bool| {
                let shown = sightings.iter().filter(|sighting| counts(sighting.worth));
                knew(ledger, &Vec::from_iter(shown.map(|sighting| sighting.change)), stint, ended)
            };
            if !taker.is_ours() {
                return because(special.unwrap_or(Limit::VacatedAndTakenByClientGo), &[]);
            } else if !holder.is_ours() && !goes_back && ledger.states[ended].version.is_some() {
                if !saw_stray_release_coming(ledger, stint, taking) {
                    return because(special.unwrap_or(Limit::ClientGoCleared), &[]);
                }
            } else if !knew(|worth| worth != Worth::Old) {
                return because(special.unwrap_or(Limit::VacatedUnseen), &[]);
            } else if !knew(|worth| worth == Worth::News) {
                return because(Limit::Restored, &sightings.iter().find_map(blurred)?);
            }
            let waited = |since, lease| ledger.states[taking.from].at >= taker.clock.after(since, lease);
            let expired = waited(stint.last_sent, holder.node.timings.lease_duration);
            // With no duration left on the Lease, one that missed the holding can only wait for its own.
            let is_holding =
                |seen: &Sighting| seen.worth == Worth::News && (stint.from..ended).contains(&seen.change);
            let blank =
                matches!(by, Author::Outsider(Edit::ClearSpec)) && !ledger.states[ended].mark_readable;
            let guessed = blank && !sightings.iter().any(is_holding);
            if !expired && guessed && waited(ledger.states[ended].at, taker.node.timings.lease_duration) {
                return because(Limit::VacatedUnseen, &[]);
            }
            expired
        }
        Author::Past => false,
    };
    // Nothing but the holder's own state is left to explain it. How long that holds is judged with the overlap.
    let limit = match holder {
        _ if !holder.alive => Limit::Orphan,
        _ if !holder.is_ours() => Limit::ClientGoStopsLate,
        _ if holder.freezes.iter().any(|freeze| freeze.end >= term.valid_until) => Limit::Frozen,
        _ => return None,
    };
    because(limit, &[]).filter(|_| expired)
}

/// Whether the author of `taking` saw, as they happened, the last renewal of a client-go leader, `stint` begin
/// when that had run out, and the same leader release it within two leases of that renewal.
fn saw_stray_release_coming(ledger: &Ledger, stint: &Stint, taking: &Stint) -> bool {
    let (taker, renewal) = (&ledger.processes[taking.pid], &ledger.states[stint.from - 1]);
    let (Some((ended, Author::Process(stray))), Author::Process(renewer)) = (stint.ended, renewal.by) else {
        return false;
    };
    let lease = ledger.processes[stray.pid].node.timings.lease_duration;
    let saw = |change: Change| {
        let by = (ledger.states[change].at + ms(200)).min(taker.clock.after(renewal.at, lease * 2));
        let mut sightings = taker.sight.before(taking.request).iter();
        sightings.any(|seen| seen.change == change && seen.worth == Worth::News && seen.at < by)
    };
    renewer.pid == stray.pid
        && renewal.held
        && ledger.states[stint.from].at >= renewal.at + lease * 3 / 4
        && (stint.from - 1..=ended).all(saw)
}

/// Whether `stint` is what a restore left of a holding, and `taker` had no sign that later renewals were undone.
fn missed_renewals(ledger: &Ledger, stint: &Stint, taker: Sender) -> bool {
    let sightings = ledger.processes[taker.pid].sight.before(taker.id);
    let undone = |sighting: &Sighting| ledger.states[sighting.change].undone_by == Some(stint.from);
    let restored = |sighting: &Sighting| sighting.change == stint.from && sighting.worth == Worth::News;
    matches!(ledger.states[stint.from].by, Author::Outsider(Edit::Restore))
        && taker.pid != stint.pid
        && !(sightings.iter().any(undone) && sightings.iter().any(restored))
}

/// Whether the states `shown` prove that `stint` was there, and that a third party cut it off at `ended`.
fn knew(ledger: &Ledger, shown: &[Change], stint: &Stint, ended: Change) -> bool {
    let mut holdings = shown.iter().filter(|change| (stint.from..ended).contains(change));
    if matches!(ledger.states[ended].by, Author::Outsider(Edit::Restore)) {
        return shown.contains(&ended) && holdings.any(|change| ledger.states[*change].undone_by.is_some());
    } else if matches!(ledger.states[ended].by, Author::Outsider(Edit::OldRelease | Edit::OldCopy)) {
        // The count says nothing across a wrap, or once it has begun anew.
        let count = |change: Change| ledger.states[change].transitions.map(i64::from);
        let is_later = |change: &Change| {
            count(*change).zip(count(ended)).is_some_and(|(held, copy)| (1..1000).contains(&(held - copy)))
        };
        return shown.contains(&ended) && holdings.any(is_later);
    } else if ledger.states[ended].version.is_none() {
        // Whatever comes after a deletion has another uid.
        return holdings.next().is_some();
    }
    // A mark that could not be read, and was then removed, never showed that the holder is one of ours.
    let last = shown.iter().rfind(|change| **change < ended);
    let marked = |change: &Change| {
        let state = &ledger.states[*change];
        state.mark_readable || (state.marked && last == Some(change))
    };
    shown.contains(&ended) && (ledger.states[ended].marked || holdings.any(marked))
}
