//! Mistakes that an elector could plausibly make. None of them is in the code that ships.

use super::Bug;
use crate::check::Limit;

const fn bug(name: &'static str, file: &'static str, right: &'static str, wrong: &'static str) -> Bug {
    Bug { name, file, right, wrong, in_model: false, behind: None }
}

const fn also_in_model(bug: Bug) -> Bug {
    Bug { in_model: true, ..bug }
}

const fn behind(limit: Limit, bug: Bug) -> Bug {
    Bug { behind: Some(limit), ..bug }
}

pub const BUGS: &[Bug] = &[
    // Shards: the change of the layout.
    also_in_model(bug("no-read-after-acquisition", "machine/observe.rs", "mandate.confirmed != Some(token)", "false")),
    also_in_model(bug("old-read-confirms", "shards/mod.rs", "(token, last_request)", "(token, self.whole.steward().map_or(last_request, |it| it.answered))")),
    also_in_model(bug("reunion-without-sweep", "machine/steward.rs", "steward.news.swept_since == Some(since)", "!steward.news.has_terms")),
    also_in_model(bug("release-before-closing-counts", "machine/mandate.rs", "record.version > Some(closing)", "true")),
    also_in_model(bug("sweep-waits-for-no-holder", "machine/mandate.rs", "step.reached(free_at)", "true")),
    bug("sweep-forgets-vanished-term", "machine/mandate.rs", "now >= self.holds.accounted_for_at()", "true"),
    bug("token-from-earlier-division", "machine/steward.rs", "origin(&ours) != origin(record)", "false"),
    bug("dividing-without-rights", "shards/mod.rs", "self.is_ready && is_able", "self.is_ready"),
    bug("bystander-writes-division-back", "machine/steward.rs", "(sweeps || steward.news.has_terms)", "true"),
    bug("leaver-does-not-close", "machine/steward.rs", "is_alone && sweeps", "false"),
    bug("dead-division-is-not-closed", "machine/steward.rs", "!steward.roll.alive().any(|it| it.ready)", "false"),
    bug("shards-work-on-when-taken", "machine/mandate.rs", "self.end_term(step, Reason::LeaseTaken)", "self.end_term(step, Reason::LayoutChange)"),
    // Shards: cover.
    also_in_model(bug("renewal-without-cover", "machine/plan.rs", "self.mandate.is_none_or(|mandate| mandate.covers(step))", "true")),
    also_in_model(bug("cover-too-long", "machine/steward.rs", "DURATIONS - 1", "DURATIONS")),
    bug("cover-without-a-read", "machine/steward.rs", "others.map(|(sent, ..)| *sent)", "Some(now)"),
    bug("division-is-shortened", "machine/steward.rs", "continued.and_then(|it| it.spec.duration_seconds)", "None"),
    bug("no-cover-from-others", "machine/steward.rs", "record.version > Some(*version)", "false"),
    // Shards: the balance.
    bug("only-the-heir-takes-a-shard", "machine/plan.rs", "self.standing_since.map_or(free_at, |since| since.max(free_at))", "step.now"),
    bug("rebalancing-in-a-rollout", "shards/balance.rs", "revision(pair[0]) != revision(pair[1])", "false"),
    bug("restart-asks-beside-its-ghost", "shards/balance.rs", "all_heard > self.quiet_since", "true"),
    bug("oldest-member-preferred", "shards/balance.rs", "Reverse(*member)", "Reverse(usize::MAX - *member)"),
    bug("earliest-shard-is-asked-for", "shards/balance.rs", "shards.into_iter().nth_back(given[from])", "shards.into_iter().nth(given[from])"),
    bug("operators-move-is-undone", "shards/balance.rs", "lease.current_mark()?.ended_well", "false"),
    bug("emptied-replica-has-a-share", "record/division.rs", "(self.unproven, self.reserve)", "(self.unproven, false)"),
    bug("held-back-replica-keeps-its-shards", "shards/balance.rs", "holder.ready && !is_on_trial", "false && !is_on_trial"),
    bug("trial-is-asked-back", "shards/balance.rs", "holder.unproven && lease.revisions.is_some()", "false"),
    bug("failure-blocks-a-new-layout", "machine/probation.rs", "matches!(self.standing, Standing::Untried | Standing::Failed(_))", "self.standing == Standing::Untried"),
    bug("every-shard-has-a-trial", "machine/part.rs", "number == 0", "true"),
    bug("stale-offer-stays", "machine/steward.rs", "intent != Intent::Acquire && is_repeated", "intent != Intent::Acquire || !is_repeated"),
    bug("polling-asker-misses-its-turn", "machine/mandate.rs", "!self.watch.is_open()", "false"),
    // Jobs during a drain.
    bug("latecomers-admit-latecomers", "admission.rs", "self.work != 0", "self.work + self.latecomers != 0"),
    bug("slow-latecomer", "admission.rs", "*expected <= LONGEST_LATECOMER", "true"),
    bug("latecomer-need-not-fit", "admission.rs", "now + expected * 2 + MARGIN", "now"),
    bug("latecomer-after-failed-work", "admission.rs", "!self.disturbed", "true"),
    bug("latecomer-cannot-write", "admission.rs", "self.latecomers + self.work", "self.work"),
    bug("release-under-latecomer", "admission.rs", "self.work + self.latecomers + self.writes", "self.work + self.writes"),
    bug("first-reason-decides-on-latecomers", "machine/term.rs", "!is_graceful(reason)", "self.ending.is_none() && !is_graceful(reason)"),
    bug("latecomer-in-the-time-of-hooks", "machine/mod.rs", "self.phase.term().and_then(Term::finish_by)", "self.phase.term().and_then(|term| term.finish_by().and(term.abort_at()))"),
    // Leading.
    bug("deadline-from-reply", "machine/observe.rs", "self.on_renewed(step, sent)", "let now = step.now; self.on_renewed(step, now)"),
    bug(
        "late-acquisition-counts",
        "machine/observe.rs",
        "self.on_acquired(step, record, sent, free_since)",
        "let now = step.now; self.on_acquired(step, record, now, free_since)",
    ),
    bug(
        "late-reply-revives",
        "machine/observe.rs",
        "term.is_lost()",
        "false",
    ),
    also_in_model(bug(
        "stop-at-lease-duration",
        "machine/term.rs",
        "timings.stop_window()",
        "timings.lease_duration - timings.validity()",
    )),
    bug("works-on-when-taken", "machine/observe.rs", "self.end_term(step, Reason::LeaseTaken)", "_ = &step"),
    bug("no-renewal-in-drain", "machine/plan.rs", "step.reached(self.renewal_due())", "term.ending.is_none() && step.reached(self.renewal_due())"),
    bug("renew-time-is-wall-clock", "machine/claim.rs", "self.renew_times.next(step)", "step.wall.into()"),
    bug("acquire-time-is-wall-clock", "machine/plan.rs", "self.acquire_times.next(step)", "step.wall.into()"),
    bug("token-is-transitions", "machine/observe.rs", "self.phase = Phase::Working(Term::new(step.now, valid_until))", "{
        self.phase = Phase::Working(Term::new(step.now, valid_until));
        let token = crate::Version(self.view.seen.record().map_or(0, Record::transitions) as u64);
        return step.act(Action::Begin { token, valid_until, gap: Default::default() });
    }"),
    // Releasing.
    also_in_model(bug(
        "release-before-drain",
        "machine/plan.rs",
        "due.then_some(Intent::Renew)",
        "if term.ending.is_some() && self.view.seen.names(&self.settings.identity) { Some(Intent::Release) } else { due.then_some(Intent::Renew) }",
    )),
    bug("release-without-hook", "machine/mod.rs", "self.left_to_expire = true", ""),
    bug("hook-forgotten-on-acquiring", "machine/plan.rs", "self.claim.as_ref().is_none_or(|claim| claim.applied.is_some())", "self.left_to_expire = false; self.claim.as_ref().is_none_or(|claim| claim.applied.is_some())"),
    bug("no-release", "machine/closing.rs", "self.owes_release(step)", "false"),
    bug("release-timeout-ignored", "timings.rs", "queued.saturating_add(timeout)", "queued.saturating_add(timeout.min(TIME_TO_RELEASE))"),
    bug("release-deaf-to-second-signal", "machine/closing.rs", "self.hurried = true", ""),
    also_in_model(bug("term-amid-hooks", "machine/closing.rs", "self.phase = Phase::Settling", "self.phase = Phase::Standing")),
    bug("acquisition-races-release", "machine/plan.rs", "self.writes.is_awaited(step, &timings)", "false"),
    bug("second-signal-is-a-timeout", "machine/term.rs", "ForceCause::SecondSignal", "ForceCause::DrainTimeout"),
    bug("forced-work-ends-well", "machine/term.rs", "self.pressure == Pressure::None", "true"),
    bug("gap-includes-own-wait", "machine/plan.rs", "free_at.max(self.standing_since.unwrap_or(step.now))", "free_at"),
    bug("acquisition-left-in-flight", "machine/plan.rs", "self.unsettled_acquires > 0", "false"),
    bug("healthy-from-the-start", "machine/plan.rs", "term.is_none_or(|term| term.healthy_since.is_none())", "term.is_some_and(|term| term.healthy_since.is_none())"),
    bug("health-waits-for-a-renewal", "machine/plan.rs", "routine.min(since + SHOW_HEALTH_AFTER)", "routine"),
    bug("long-start-resets-the-backoff", "machine/closing.rs", "self.settings.reports_health", "false"),
    // Writing.
    bug("no-uid", "machine/plan.rs", "Request::write(record)", "Request::write(Record { uid: None, ..record })"),
    bug("labels-dropped", "machine/claim.rs", "Record { spec, mark, ..base }", "Record { spec, mark, foreign: None, ..base }"),
    bug(
        "transitions-overflow",
        "machine/claim.rs",
        "transitions.checked_add(1).filter(|next| *next < i32::MAX).unwrap_or(0)",
        "transitions.wrapping_add(1)",
    ),
    bug("queue-counts-against-release", "machine/observe.rs", "closing.postpone(step.now)", "closing.postpone(Instant::default())"),
    bug("no-backoff", "machine/attempts.rs", "pause.max(at_least) + step.jitter(pause / 4)", "Duration::ZERO"),
    bug("waits-for-hung-write", "machine/attempts.rs", "rested.max(self.last_sent + spacing)", "rested.max(self.last_sent + spacing * 30)"),
    // Standing by.
    bug(
        "trusts-renew-time",
        "machine/observe.rs",
        "self.holds.on_record(&before, &record, step.now, &self.settings.timings)",
        "let renewed = record.spec.renewed.as_ref().and_then(|time| time.wall_time()).unwrap_or(step.wall);
        let age = std::time::Duration::from_micros((step.wall.0 - renewed.0).max(0) as u64);
        self.holds.on_record(&before, &record, Instant(step.now.0.saturating_sub(age)), &self.settings.timings)",
    ),
    bug("waits-own-duration", "machine/holds.rs", "record.duration().unwrap_or(own.lease_duration)", "own.lease_duration"),
    bug("labels-are-a-pulse", "machine/holds.rs", "same_pulse(previous, record)", "previous == record"),
    also_in_model(bug("cleared-is-released", "record/mod.rs", "Tenure::Cleared(Some(mark))", "Tenure::Released(Some(mark))")),
    also_in_model(bug(
        "deleted-is-free",
        "machine/holds.rs",
        "self.recorded.is_some() || self.vanished.is_some()",
        "self.recorded = None; false",
    )),
    bug("not-found-is-free", "machine/holds.rs", "before.record().is_some()", "self.recorded = None; false"),
    bug("new-uid-unnoticed", "machine/view.rs", "record.uid != next.uid", "false"),
    bug("any-release-ends-any-term", "machine/holds.rs", "mark.is_some_and(|mark| ends(mark, hold))", "true"),
    bug("stray-release-counts", "machine/holds.rs", "now < self.stray_release_until", "false"),
    bug("late-not-found-is-doubted", "machine/observe.rs", "term.began <= flight.made", "_ = term; false"),
    bug("earlier-term-is-back", "machine/holds.rs", "hold.term <= term", "true"),
    bug("stale-answers-count", "machine/view.rs", "record.version > Some(self.newest)", "record.version != Some(self.newest)"),
    bug("acquires-while-terminating", "machine/mod.rs", "self.candidacy.terminating = true", "self.candidacy.terminating = self.phase.term().is_some()"),
    bug("dead-watch-unnoticed", "machine/plan.rs", "self.holds.overdue_at(self.last_read)", "None::<Instant>"),
    bug("no-write-back", "machine/plan.rs", "applied.filter(|_| self.view.seen.names(&self.settings.identity))", "applied"),
    // Choosing the successor.
    bug("no-head-start", "machine/head_start.rs", "SHORTEST + self.extension(now) + Duration::from_millis(seed % SPREAD_MILLIS)", "Duration::ZERO"),
    bug("waits-for-dead-successor", "machine/plan.rs", "head_start.unwrap_or_default()", "head_start.unwrap_or_default() * 20"),
    bug("head-start-is-fixed", "machine/head_start.rs", "self.peak = (called_for, now)", ""),
    bug("head-start-stays-long", "machine/head_start.rs", "2u32.saturating_pow(halvings)", "1"),
    bug("invitation-goes-unanswered", "machine/succession.rs", "term.is_some_and(|record| invites(record, me))", "false"),
    bug("newcomer-displaces-the-chosen", "machine/succession.rs", "record.step_down.is_some()", "false"),
    bug("giving-way-keeps-its-place", "machine/plan.rs", "Record { successor: None, ..base }", "Record { ..base }"),
    bug("giving-way-goes-first", "machine/plan.rs", "drift + timings.turn_of_all_others()", "drift * 0"),
    bug("oldest-stays-next", "machine/succession.rs", "newcomer && next != me", "false"),
    bug("newcomer-yields-to-old-standby", "machine/succession.rs", "entry.is_some_and(|entry| entry.newcomer)", "entry.is_some()"),
    bug("standbys-fight-to-be-next", "machine/succession.rs", "self.newcomer_attempts > 0", "true"),
    also_in_model(bug(
        "successor-pre-empts",
        "machine/plan.rs",
        "self.holds.free_at(me)",
        "if record.and_then(Record::next_in_line) == Some(me) { step.now } else { self.holds.free_at(me) }",
    )),
    bug(
        "hint-on-foreign-term",
        "machine/plan.rs",
        "record.holder().is_some() && record.current_mark().is_some()",
        "record.holder().is_some()",
    ),
    // Readiness.
    bug("refusal-shows-ability", "machine/ability.rs", "matches!((verb, reply), (_, Reply::Found(_)) | (Verb::Update, Reply::Conflict))", "true"),
    bug("no-rehearsal", "machine/ability.rs", "*self = Self::InQuestion", ""),
    bug("rehearses-for-ever", "machine/plan.rs", "self.ability == Ability::InQuestion", "self.ability != Ability::Unknown"),
    // Trials.
    bug("ready-on-trial", "machine/probation.rs", "matches!(self, Self::Waived | Self::Proven)", "matches!(self, Self::Waived | Self::Proven | Self::OnTrial)"),
    bug("proof-goes-with-the-lease", "machine/probation.rs", "self.is_proven() || state == Some(&RevisionState::Proven)", "state == Some(&RevisionState::Proven)"),
    bug("failure-keeps-the-waiver", "machine/probation.rs", "!attempt.is_under_way(record)", "self.standing != Standing::Waived && !Attempt::is_under_way(attempt, record)"),
    bug("waits-for-a-deaf-holder", "machine/probation.rs", "self.stays_on(before, record)", "false"),
    bug("own-request-counts-as-ignored", "machine/probation.rs", "before.spec.renewed != after.spec.renewed", "true"),
    bug("drain-counts-as-ignoring", "machine/probation.rs", "mark.state == MarkState::Leading", "true"),
    bug("asks-for-a-release-for-ever", "machine/probation.rs", "self.vain_requests.len() < MOST_VAIN_REQUESTS", "true"),
    bug("lost-race-waives-the-trial", "machine/probation.rs", "!mark.ended_well", "true"),
    bug("asks-a-holder-on-trial", "machine/probation.rs", "!on_trial", "true"),
    bug("asks-over-a-promise", "machine/probation.rs", "!promised", "true"),
    bug("asks-after-each-lost-race", "machine/probation.rs", "step.reached(self.next_request)", "true"),
    bug("failure-is-forgotten", "machine/plan.rs", "probation.gives_way(step)", "false"),
    bug("pause-does-not-grow", "machine/probation.rs", "attempt.number.saturating_sub(1)", "0"),
    bug("interruption-is-a-failure", "machine/probation.rs", "reason.as_str() == attempt.reason()", "false"),
    bug("trial-has-no-limit", "machine/trial.rs", "step.reached(since + limit)", "false"),
    bug("passing-in-a-drain-proves", "machine/trial.rs", "term.ending.is_none()", "term.ending.is_none_or(|(reason, _)| reason == Reason::WorkFailed)"),
    bug("attempt-is-not-recorded", "machine/trial.rs", "known.enter(name, RevisionState::Tried(attempt))", "_ = attempt"),
    bug("death-on-trial-goes-unreported", "machine/trial.rs", "(&attempt.holder, Some(attempt.term)) != (me, term)", "attempt.holder == *me && Some(attempt.term) != term"),
    bug("old-pod-stays-aside", "machine/trial.rs", "self.candidacy.on_other_leader()", ""),
    bug("polls-too-slowly-for-its-trial", "machine/plan.rs", "self.awaits_its_release()", "false"),
    bug("job-yields-to-a-trial", "machine/observe.rs", "self.settings.once", "false"),
    bug("newest-job-first", "machine/succession.rs", "waited.as_secs_f64() + 1.0", "1.0 / (waited.as_secs_f64() + 1.0)"),
    bug("hint-beside-slow-writes", "machine/succession.rs", "term.is_some_and(Record::is_slow)", "false"),
    // A last term.
    bug("term-after-the-last", "machine/candidacy.rs", "self.last_term == LastTerm::Running", "false"),
    bug("last-term-ends-amid-prestop", "machine/candidacy.rs", "!awaits_sigterm", "true"),
    bug("lost-last-term-is-released", "machine/closing.rs", "term.is_lost() && is_last", "false"),
    bug("last-release-outlasts-the-lease", "machine/closing.rs", "at.min(until)", "until"),
    bug("job-ignores-the-operator", "machine/observe.rs", "*trial", "true"),
    // Crash takeover.
    bug("proof-by-host-name", "machine/takeover.rs", "proof.site == own.site", "proof.site.host == own.site.host"),
    bug("proof-without-probe", "machine/takeover.rs", "self.dead.as_ref() == Some(&proof.process)", "true"),
    bug(
        "proof-of-earlier-term",
        "machine/takeover.rs",
        "held.and_then(Record::current_mark)",
        "held.and_then(|record| record.mark.as_ref()?.content())",
    ),
    bug("crash-loop-goes-first", "machine/observe.rs", "self.candidacy.stand_aside(until)", "_ = until"),
    bug("crash-loop-jumps-the-line", "machine/plan.rs", "provable(self.view.seen.record(), self.settings.proof.as_ref()).is_none()", "true"),
    bug("first-rest-is-fixed", "machine/takeover.rs", "head_start.extension(step.now)", "Duration::ZERO"),
    bug("no-crash-takeover", "machine/takeover.rs", "self.dead = Some(process)", "_ = process"),
    bug("standby-rests-as-a-restart", "machine/takeover.rs", "self.contemporary.as_ref() != Some(&holder)", "true"),
    bug("standby-goes-by-the-socket", "machine/container.rs", "role == Role::Witness || init.is_holder", "role == Role::Witness"),
    // The witness.
    bug("witness-goes-by-the-socket", "machine/container.rs", "role == Role::Candidate", "true"),
    bug("witness-does-not-await-the-end", "machine/takeover.rs", "container.leaves_it_to_the_socket(settings.role)", "settings.role == Role::Witness || container.leaves_it_to_the_socket(settings.role)"),
    bug("witness-believes-the-word", "machine/takeover.rs", "container.on_sighting(step, sighting, role)", "if sighting == Sighting::Gone { self.dead = Some(process.clone()) } container.on_sighting(step, sighting, role)"),
    bug("one-death-counts-for-the-next", "machine/container.rs", "self.process == *process", "self.process == *process || self.gone_at().is_some()"),
    bug("witness-stands", "machine/candidacy.rs", "self.role == Role::Witness", "false"),
    bug("witness-is-not-dismissed", "machine/mod.rs", "step.act(Action::DismissWitnesses)", ""),
    bug("witness-leaves-mid-release", "machine/closing.rs", "self.takeover.delays_the_exit(step, self.view.seen.record(), &self.settings)", "false"),
    bug("lost-race-backs-off", "machine/takeover.rs", "if ours { mark.crashes } else { 0 }", "mark.crashes"),
    // Hiding behind an excuse.
    behind(Limit::Frozen, bug("short-freeze-puts-off-the-stop", "machine/term.rs", "step.now >= self.gone", "step.now > self.force + Duration::from_millis(1)")),
    behind(Limit::Orphan, bug(
        "vanished-wait-cut-short",
        "machine/holds.rs",
        "hold.duration.max(last.and_then(Record::duration).unwrap_or_default())",
        "hold.duration.max(last.and_then(Record::duration).unwrap_or_default()) / 100 * if hold.term.is_some() { 99 } else { 100 }",
    )),
    behind(Limit::ClientGoStopsLate, bug(
        "foreign-wait-a-second-short",
        "machine/holds.rs",
        "self.vanished = Some(hold)",
        "if hold.holder.is_some() && hold.term.is_none() && last.is_some_and(|last| last.holder().is_some() && last.mark.is_none()) {
            hold.duration = hold.duration.saturating_sub(Duration::from_secs(1));
        }
        self.vanished = Some(hold)",
    )),
    // Nothing that we do decides how long client-go works on, so this one is in the model of client-go.
    behind(Limit::ClientGoCleared, bug(
        "client-go-outstays",
        "../../tests/simulation/src/world/client_go.rs",
        "self.give_up.get_or_insert(now.instant + self.settings.timings.renew_deadline)",
        "let rounds = if self.working { 5 } else { 2 };
        self.give_up.get_or_insert(now.instant + self.settings.timings.renew_deadline * rounds / 2)",
    )),
    behind(Limit::VacatedAndTakenByClientGo, bug(
        "unmarked-taker-is-a-deletion",
        "machine/observe.rs",
        "!self.is_untouched_by_others(&record)",
        "if held_by_us == Some(false) && record.mark.is_none() && before.record().is_none() { self.claim = None }
        !Self::is_untouched_by_others(self, &record)",
    )),
    behind(Limit::VacatedUnseen, bug(
        "drain-goes-on-when-taken",
        "machine/term.rs",
        "self.valid_until.min(step.now)",
        "if matches!(self.ending, Some((Reason::LeaseDeleted, _))) { self.valid_until } else { step.now.min(self.valid_until) }",
    )),
    behind(Limit::ForcedRelease, bug(
        "forced-is-cleared",
        "machine/observe.rs",
        "record.tenure()",
        "match Record::tenure(record) { Tenure::Forced => Tenure::Cleared(None), tenure => tenure }",
    )),
    behind(Limit::OldCopy, bug("old-copy-counts", "machine/holds.rs", "hold.is_newer_than(record)", "false")),
    behind(Limit::ClientGoStrayRelease, bug(
        "stray-release-ends-our-term",
        "machine/holds.rs",
        "self.vanish(Some(record), now, own)",
        "if record.spec.duration_seconds == Some(1) { self.recorded = None } else { Self::vanish(self, Some(record), now, own) }",
    )),
    behind(Limit::ClientGoReleasesEarly, bug(
        "every-client-go-releases-early",
        "../../tests/simulation/src/world/client_go.rs",
        "self.release == Release::BeforeWork",
        "true",
    )),
    behind(Limit::Usurped, bug("long-lease-long-stop", "machine/term.rs", "window.min(WINDOW_WHEN_TAKEN)", "window")),
    behind(Limit::Restored, bug("restore-unnoticed", "machine/view.rs", "record.version > next.version", "false")),
    bug("old-version-raises-no-doubt", "machine/observe.rs", "self.view.precedes(id) && self.view.seen.record() != Some(&record)", "false"),
    behind(Limit::Outraced, bug(
        "polled-label-ends-renewals",
        "machine/observe.rs",
        "self.watch.expect(record.version.unwrap_or_default(), step.now)",
        "let labelled = self.view.seen.record().is_some_and(|seen| seen.foreign != record.foreign && seen.spec == record.spec);
        if labelled && self.watch.is_forbidden() && self.phase.term().is_some() { self.claim = None }
        self.watch.expect(record.version.unwrap_or_default(), step.now)",
    )),
];
