//! A Service that reaches only the leader: when its EndpointSlices are read, written and emptied.
//!
//! A route cannot go back to an old leader. An address is only ever written by a patch of one version of the slice,
//! made while the term is valid. That version was therefore read before any later term began, and is gone once a
//! later term has written the slice, or anyone has deleted it.

mod message;
mod objects;
mod rivals;
mod slice;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use serde_json::Value;

pub use self::{
    message::*,
    objects::{Family, Flaw, LEADER_ONLY, Service},
    rivals::Rivals,
    slice::{MANAGED_BY, MANAGER},
};
use self::{objects::Location, slice::Slice};
use crate::{Identity, Instant, Reason, Record, Version, machine::doubled};

/// A slice whose term is over is left alone for this long. kube-proxy applies one change at once and makes the
/// next wait, so to empty it just before a successor writes would lengthen the gap.
pub const GRACE: Duration = Duration::from_secs(3);
/// After a change of leader, by when the new one has usually written. The pauses double from here.
const FIRST_LOOK: Duration = Duration::from_millis(200);
/// For a standby, which needs only the slice's version, and for the leader's list of rivals.
const RAREST_LOOK: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, Default)]
enum SliceView {
    #[default]
    Nothing,
    Absent,
    Present(Slice),
}

#[derive(Clone, Debug, Default)]
struct SliceState {
    seen: SliceView,
    /// Writes in a row.
    failures: u32,
    retry_at: Instant,
    /// One has failed, and may have been applied all the same.
    in_doubt: bool,
}

/// What makes a candidate look again soon: the holder, whether it has expired, and our own term.
type Outline = (Option<Identity>, bool, Option<(Version, Serviceability)>);

/// One candidate's part. It makes one call at a time, and a call may be given up without an answer.
#[derive(Clone, Debug)]
pub struct Router {
    settings: RouterSettings,
    service: Option<Service>,
    place: Location,
    /// One for each family that the Service has had.
    slots: BTreeMap<Family, SliceState>,
    outline: Outline,
    unread: VecDeque<Object>,
    last_look: Option<Instant>,
    /// Since the outline changed.
    looks: u32,
    throttled_until: Instant,
    /// When the rivals were last listed, and the Service's version then.
    listed: Option<(Instant, Value)>,
    told_rivals: Option<Rivals>,
    told_flaw: Option<Flaw>,
    told_failures: BTreeMap<CallKind, Reason>,
    news: Vec<News>,
}

impl Router {
    pub fn new(settings: RouterSettings) -> Self {
        Self {
            place: Location { given: settings.addresses.clone(), pod: None },
            settings,
            service: None,
            slots: BTreeMap::new(),
            outline: Outline::default(),
            unread: VecDeque::new(),
            last_look: None,
            looks: 0,
            throttled_until: Instant::default(),
            listed: None,
            told_rivals: None,
            told_flaw: None,
            told_failures: BTreeMap::new(),
            news: Vec::new(),
        }
    }

    pub fn take_news(&mut self) -> Vec<News> {
        std::mem::take(&mut self.news)
    }

    /// Our own term, if the Service is known to reach it in each family in which it has an address.
    pub fn reached(&self, outlook: &Outlook) -> Option<Version> {
        let token = outlook.term?.token;
        let mut families = self.steerable()?.families();
        families.retain(|family| self.place.address(*family).is_some());
        let is_reached = |family| {
            let seen = self.slots.get(family).map(|slot| &slot.seen);
            matches!(seen, Some(SliceView::Present(slice)) if slice.token() == Some(token) && !slice.is_empty())
        };
        (!families.is_empty() && families.iter().all(is_reached)).then_some(token)
    }

    /// `outlook` must be no older than the last answer.
    pub fn next(&mut self, now: Instant, outlook: &Outlook) -> Next {
        self.follow(now, outlook);
        if now < self.throttled_until {
            return Next::Wait(self.throttled_until);
        }
        let look_at =
            self.last_look.map_or(now, |last| last + doubled(FIRST_LOOK, self.looks, self.longest_pause()));
        let mut wake = look_at;
        for (family, slot) in &self.slots {
            match self.duty(*family, slot, outlook) {
                Some((due, call)) if due.max(slot.retry_at) <= now => return Next::Send(call),
                Some((due, _)) => wake = wake.min(due.max(slot.retry_at)),
                None => {}
            }
        }
        if self.unread.is_empty() && look_at <= now {
            (self.last_look, self.looks) = (Some(now), self.looks.saturating_add(1));
            self.unread.push_back(Object::Service);
        }
        self.unread.front().map_or(Next::Wait(wake), |object| Next::Send(Call::Get(*object)))
    }

    pub fn on_answer(&mut self, now: Instant, outlook: &Outlook, call: Call, answer: Answer) {
        let attempt = call.attempt();
        if let Answer::Failed(failure) = &answer {
            self.throttled_until = now + failure.retry_after.unwrap_or_default().min(RAREST_LOOK);
            if self.told_failures.insert(attempt, failure.reason) != Some(failure.reason) {
                self.news.push(News::Failed(attempt, failure.clone()));
            }
        } else {
            self.told_failures.remove(&attempt);
        }
        match call {
            Call::Get(object) => self.on_read(now, outlook, object, answer),
            Call::Create(family, _) => self.on_written(now, family, None, answer),
            Call::Patch(family, patch) => self.on_written(now, family, Some(patch), answer),
        }
    }

    fn follow(&mut self, now: Instant, outlook: &Outlook) {
        let term = outlook.term.map(|term| (term.token, term.stage));
        let outline = (outlook.holder.clone(), outlook.expired.is_some(), term);
        if self.outline != outline {
            // What a standby knows can be old, and only a write would show that.
            let is_blind = term.is_some() && self.outline.2.is_none() && !self.can_write();
            (self.outline, self.looks) = (outline, 0);
            self.last_look = self.last_look.filter(|_| !is_blind).map(|_| now);
            self.slots.values_mut().for_each(|slot| (slot.failures, slot.retry_at) = (0, now));
        }
        let holder = outlook.holder.as_ref().filter(|_| outlook.expired.is_none());
        for slice in slices(&mut self.slots) {
            let abandoned = is_abandoned(slice, &self.settings.identity, outlook, holder);
            slice.abandoned_since = abandoned.then(|| slice.abandoned_since.unwrap_or(now));
            slice.condemned &= abandoned;
        }
    }

    fn steerable(&self) -> Option<&Service> {
        self.service.as_ref().filter(|service| service.flaw().is_none())
    }

    fn can_write(&self) -> bool {
        let has_address = |family| self.place.address(family).is_some();
        self.steerable().is_some_and(|service| service.families().into_iter().any(has_address))
            && self.slots.values().all(|slot| !matches!(slot.seen, SliceView::Nothing))
    }

    /// Between two looks, or two tries of a write. The route is the leader's business, so standbys stay alert only
    /// while nobody leads and there is a slice that they could have to empty.
    fn longest_pause(&self) -> Duration {
        let (holder, has_expired, term) = &self.outline;
        let keeps_watch = (holder.is_none() || *has_expired)
            && self.steerable().is_some()
            && self.slots.values().any(|slot| !matches!(slot.seen, SliceView::Absent))
            && !self.told_failures.values().any(|reason| *reason == Reason::Forbidden);
        if term.is_some() || keeps_watch { self.settings.retry_period } else { RAREST_LOOK }
    }

    /// What has to be done about one slice, and from when.
    fn duty(&self, family: Family, slot: &SliceState, outlook: &Outlook) -> Option<(Instant, Call)> {
        let (at_once, RouterSettings { service: name, identity, .. }) = (Instant::default(), &self.settings);
        let service = self.steerable().filter(|it| it.families().contains(&family));
        let term = outlook.term.filter(|term| term.stage != Serviceability::Draining);
        let wanted = service.zip(term).and_then(|(service, term)| {
            Some((service, term, slice::routed(name, service, &self.place, family, (identity, term.token))?))
        });
        match (&slot.seen, wanted) {
            (SliceView::Absent, Some((service, ..))) => {
                Some((at_once, Call::Create(family, slice::blank(name, service, family))))
            }
            (SliceView::Nothing | SliceView::Absent, _) => None,
            (SliceView::Present(slice), _) if slice.stranger().is_some() => None,
            (SliceView::Present(slice), Some((service, term, content))) if service.takes(term.stage) => {
                // A greater token is a successor's that we have not heard of, or came out of a backup. Only in the
                // second case can we renew after seeing it.
                let outranked = slice.token() > Some(term.token) && term.renewed <= slice.seen;
                (!outranked && !slice.shows(&content))
                    .then(|| (at_once, Call::Patch(family, slice.patch(content))))
            }
            (SliceView::Present(slice), _) if slice.condemned || self.is_unwanted(slice, outlook) => {
                Some((at_once, Call::Patch(family, slice.patch(slice::emptied(self.service.as_ref())))))
            }
            // Our view of the Lease can be older than the slice, so it is not enough.
            (SliceView::Present(slice), _) => {
                Some((slice.abandoned_since? + GRACE, Call::Get(Object::Lease)))
            }
        }
    }

    /// Whether it sends traffic to our own term, which is not ready for that.
    fn is_unwanted(&self, slice: &Slice, outlook: &Outlook) -> bool {
        let unready = outlook.term.filter(|term| term.stage == Serviceability::Unready);
        unready.is_some_and(|term| slice.token() == Some(term.token))
            && !slice.is_empty()
            && self.service.as_ref().is_some_and(|service| !service.takes(Serviceability::Unready))
    }

    fn on_read(&mut self, now: Instant, outlook: &Outlook, object: Object, answer: Answer) {
        self.unread.retain(|unread| *unread != object);
        let found = match answer {
            Answer::Found(json) => Some(json),
            Answer::NotFound => None,
            Answer::Conflict | Answer::Failed(_) => {
                match object {
                    Object::Service => self.plan_reads(now),
                    Object::Pod => self.tell_flaw(),
                    Object::Lease => self.on_lease(now, outlook, None),
                    Object::Slice(_) | Object::Rivals => {}
                }
                return;
            }
        };
        match object {
            Object::Service => {
                self.service = found.map(Service);
                for family in self.service.iter().flat_map(Service::families) {
                    self.slots.entry(family).or_default();
                }
                self.plan_reads(now);
                if self.service.is_none() || !self.unread.contains(&Object::Pod) {
                    self.tell(self.service.as_ref().map_or(Some(Flaw::Missing), |it| self.flaw(it)));
                }
            }
            Object::Pod => {
                self.place.pod = found;
                self.tell_flaw();
            }
            Object::Lease => {
                let record = found.map_or(Ok(Record::default()), Record::from_stored_json);
                self.on_lease(now, outlook, record.ok());
            }
            Object::Slice(family) => self.on_slice(now, outlook, family, found),
            Object::Rivals => {
                let rivals = found.and_then(|list| Rivals::among(&self.settings.service, &list));
                if std::mem::replace(&mut self.told_rivals, rivals.clone()) != rivals {
                    self.news.extend(rivals.map(News::Rivalled));
                }
            }
        }
    }

    /// The pod comes before the slices, so that a first write has all that it needs.
    fn plan_reads(&mut self, now: Instant) {
        // A new sandbox gives the same pod another address, which its status can show only after we have read it.
        let is_wanted = !self.place.is_complete() || self.outline.2.is_some();
        let pod = (self.settings.has_pod && is_wanted).then_some(Object::Pod);
        self.unread.extend(pod.into_iter().chain(self.slots.keys().copied().map(Object::Slice)));

        let serves = matches!(self.outline.2, Some((_, Serviceability::Serving)));
        let Some(version) =
            self.steerable().filter(|_| serves).map(|it| &it.0["metadata"]["resourceVersion"])
        else {
            return;
        };
        if self.listed.as_ref().is_none_or(|(at, listed)| listed != version || *at + RAREST_LOOK <= now) {
            self.listed = Some((now, version.clone()));
            self.unread.push_back(Object::Rivals);
        }
    }

    fn on_slice(&mut self, now: Instant, outlook: &Outlook, family: Family, found: Option<Value>) {
        let slot = self.slots.entry(family).or_default();
        let Some(slice) = found.map(|json| Slice::new(json, now)) else {
            return slot.seen = SliceView::Absent;
        };
        if matches!(&slot.seen, SliceView::Present(old) if old.version() == slice.version()) {
            return;
        }
        self.news.extend(slice.stranger().map(|manager| News::Taken(family, manager.to_owned())));
        let is_ours = outlook.term.is_some_and(|term| slice.token() == Some(term.token));
        if let Some(address) = slice.address().filter(|_| is_ours && std::mem::take(&mut slot.in_doubt)) {
            self.news.push(News::Routed(family, address));
        }
        slot.seen = SliceView::Present(slice);
    }

    /// `lease` was read after each slice that we know. It is `None` if it could not be.
    fn on_lease(&mut self, now: Instant, outlook: &Outlook, lease: Option<Record>) {
        let overdue = |slice: &&mut Slice| slice.abandoned_since.is_some_and(|since| since + GRACE <= now);
        for slice in slices(&mut self.slots).filter(overdue) {
            slice.condemned = lease.as_ref().is_some_and(|lease| {
                let holder = lease.holder().filter(|_| lease.version != outlook.expired);
                is_abandoned(slice, &self.settings.identity, outlook, holder)
            });
            slice.abandoned_since = Some(now);
        }
    }

    fn on_written(&mut self, now: Instant, family: Family, patch: Option<Value>, answer: Answer) {
        let longest_pause = self.longest_pause();
        let slot = self.slots.entry(family).or_default();
        match (answer, patch) {
            (Answer::Found(json), None) => slot.seen = SliceView::Present(Slice::new(json, now)),
            (Answer::Found(json), Some(mut content)) => {
                content["metadata"].as_object_mut().map(|metadata| metadata.remove("resourceVersion"));
                let mut slice = Slice::new(json, now);
                self.news.push(slice.address().map_or(News::Emptied(family), |it| News::Routed(family, it)));
                slice.made_from = Some(content);
                *slot = SliceState { seen: SliceView::Present(slice), ..SliceState::default() };
            }
            (refusal, _) => {
                let pause = |times| doubled(FIRST_RETRY, times, longest_pause);
                slot.retry_at = now + slot.failures.checked_sub(1).map_or(Duration::ZERO, pause);
                slot.failures = slot.failures.saturating_add(1);
                if matches!(refusal, Answer::Failed(_)) {
                    slot.in_doubt = true;
                } else {
                    slot.seen = SliceView::Nothing;
                    self.unread.push_front(Object::Slice(family));
                }
            }
        }
    }

    fn flaw(&self, service: &Service) -> Option<Flaw> {
        let reachable = service.families().into_iter().any(|family| self.place.address(family).is_some());
        let flaw = service.flaw().or((!reachable).then_some(Flaw::NoAddress));
        flaw.or_else(|| service.ports(&self.place).find_map(Result::err))
    }

    fn tell_flaw(&mut self) {
        if let Some(service) = &self.service {
            self.tell(self.flaw(service));
        }
    }

    fn tell(&mut self, flaw: Option<Flaw>) {
        // The kubelet reports a new pod's address a moment after it has started the containers.
        let early = flaw == Some(Flaw::NoAddress) && self.place.pod.is_some() && !self.place.is_complete();
        if self.told_flaw != flaw && !(early && self.outline.2.is_none()) {
            self.news.extend(flaw.clone().map(News::Flawed));
            self.told_flaw = flaw;
        }
    }
}

fn slices(slots: &mut BTreeMap<Family, SliceState>) -> impl Iterator<Item = &mut Slice> {
    slots.values_mut().filter_map(|slot| match &mut slot.seen {
        SliceView::Present(slice) => Some(slice),
        SliceView::Nothing | SliceView::Absent => None,
    })
}

/// Whether it sends traffic to a term that is over, given who is alive and holds the Lease.
fn is_abandoned(slice: &Slice, me: &Identity, outlook: &Outlook, holder: Option<&Identity>) -> bool {
    let is_ours = outlook.term.is_some_and(|term| Some(term.token) == slice.token());
    // One that has been stripped of its annotations is the holder's to repair.
    let is_holders =
        holder.is_some_and(|holder| holder != me && slice.holder().is_none_or(|it| it == holder.as_str()));
    !(slice.is_empty() || is_ours || is_holders)
}
