//! One worker for each key, in the order of the tokens, and the exact circumstances in which that is not promised.

use std::{collections::BTreeSet, time::Duration};

use kube_handover_proto::{Identity, Part, Version};

use super::deadlines::expiry;
use crate::{
    check::{Limit, Rule, Violation},
    scenario::{Edit, Kind},
    shards::history::{Author, History, Term, Write},
};

/// A term's beginning, or a release. Either says that earlier terms are over.
#[derive(Clone, Copy)]
struct Claim {
    at: Duration,
    version: Version,
    /// It comes by way of `NAME`, and not from the election of the same shard alone.
    through_whole: bool,
    is_term: bool,
}

/// How long an excused overlap may last is judged with the deadlines.
pub fn check(history: &History) -> Result<BTreeSet<Limit>, Violation> {
    let mut limits = BTreeSet::new();
    let is_release = |write: &&Write| write.holder().is_none() && matches!(write.by, Author::Process { .. });
    let releases = Vec::from_iter(history.writes.iter().filter(is_release));
    for term in &history.terms {
        let end = history.end(term);
        let terms = history
            .terms
            .iter()
            .filter(|later| later.keys.meet(term.keys) && !std::ptr::eq(*later, term))
            .map(|later| {
                let through_whole = history.layout(later) != history.layout(term);
                let rule = if history.end(later) <= term.began { Rule::TokensGrow } else { Rule::OneWorker };
                (rule, Claim { at: later.began, version: later.token, through_whole, is_term: true })
            });
        let releases =
            releases.iter().filter(|it| it.part == term.part || it.part == Part::Whole).map(|release| {
                let through_whole = release.part == Part::Whole;
                (
                    Rule::ReleaseFollowsWork,
                    Claim { at: release.at, version: release.version, through_whole, is_term: false },
                )
            });
        for (rule, claim) in terms.chain(releases).filter(|(_, it)| it.version >= term.token && it.at < end) {
            limits.insert(excuse(history, term, claim).ok_or_else(|| {
                let (name, part, token) = (history.lives[term.pid].name, term.part, term.token.0);
                let detail = format!(
                    "v{} comes before the end of {name}'s term v{token} on {part:?}",
                    claim.version.0
                );
                Violation { rule, at: claim.at, detail }
            })?);
        }
    }
    Ok(limits)
}

fn excuse(history: &History, term: &Term, claim: Claim) -> Option<Limit> {
    let life = &history.lives[term.pid];
    let division = history.layout(term).filter(|_| claim.through_whole);
    let by_edit = edit(history, term, claim, term.part, &life.name.identity())
        .or_else(|| edit(history, term, claim, Part::Whole, &division?.holder()));
    let expired = claim.at >= expiry(history, term, claim.at);
    by_edit.or(match life.replica.node.kind {
        Kind::ClientGo => {
            (expired || term.lost.is_some_and(|at| at <= claim.at)).then_some(Limit::ClientGoStopsLate)
        }
        Kind::Ours => (expired && life.freezes.iter().any(|it| it.end > term.began)).then_some(Limit::Frozen),
    })
}

/// The limit by which a third party's edit of `part` took `holder` off it, between the term's token and the claim.
fn edit(history: &History, term: &Term, claim: Claim, part: Part, holder: &Identity) -> Option<Limit> {
    let writes = Vec::from_iter(history.writes_to(part).filter(|write| write.version <= claim.version));
    let is_holding = |write: &&&Write| write.holder() == Some(holder);
    let last = writes.iter().rposition(|write| is_holding(&write) && write.version <= term.token)?;
    let mut holding =
        writes[writes[..last].iter().rposition(|it| !is_holding(&it)).map_or(0, |it| it + 1)..=last].to_vec();
    let mut vacated = None;
    for write in &writes[last + 1..] {
        if is_holding(&write) && (vacated.is_none() || had_seen(history, write, &holding)) {
            // Once the holder has written itself back, the edit explains nothing more.
            vacated = None;
            holding.push(write);
            continue;
        }
        match (write.by, vacated) {
            (Author::Outsider(Edit::ForceRelease), _) => return Some(Limit::ForcedRelease),
            (Author::Outsider(Edit::Usurp), _) => return Some(Limit::Usurped),
            (Author::Outsider(Edit::Label | Edit::StepDown), _) | (Author::Process { .. }, None) => {}
            (Author::Outsider(Edit::ClearHolder | Edit::ClearSpec | Edit::Wipe), _)
                if history.lives[term.pid].replica.node.kind == Kind::ClientGo =>
            {
                return Some(Limit::ClientGoCleared);
            }
            (Author::Outsider(edit), _) => vacated = vacated.filter(|it| erases(*it)).or(Some(edit)),
            (Author::Process { pid, .. }, Some(_))
                if history.lives[pid].replica.node.kind == Kind::ClientGo =>
            {
                return Some(Limit::VacatedAndTakenByClientGo);
            }
            _ => {}
        }
    }
    let decides = |write: &&Write| match part {
        Part::Shard(_) if claim.through_whole => write.part == Part::Whole && write.holder().is_none(),
        _ if claim.is_term => write.version == claim.version,
        _ => write.part == part,
    };
    let since = holding.last()?.version;
    let mut later =
        history.writes.iter().filter(|write| since < write.version && write.version <= claim.version);
    let is_unseen = later.any(|write| decides(&write) && !had_seen(history, write, &holding));
    (vacated.is_some_and(erases) && is_unseen).then_some(Limit::VacatedUnseen)
}

/// Whether nothing is left of the holder's mark.
fn erases(edit: Edit) -> bool {
    matches!(edit, Edit::Delete | Edit::Wipe)
}

/// Whether the author of `write` had been shown one of these states when it sent that.
fn had_seen(history: &History, write: &Write, states: &[&Write]) -> bool {
    let Author::Process { pid, sent } = write.by else { return true };
    let sightings = history.lives[pid].sightings.iter().take_while(|(at, ..)| *at <= sent);
    sightings.into_iter().any(|(.., version)| states.iter().any(|state| state.version == *version))
}
