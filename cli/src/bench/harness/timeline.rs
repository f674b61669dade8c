//! Who worked when, as the candidates report it.

use std::collections::BTreeMap;

use super::{MemberId, Moment};

/// Which of a process's Leases an event is about. Most candidates have one.
pub type Slot = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub member: MemberId,
    pub slot: Slot,
    pub start: Moment,
    pub end: Option<Moment>,
}

#[derive(Default)]
pub struct Timeline {
    spans: Vec<Span>,
    open: BTreeMap<(MemberId, Slot), usize>,
}

impl Timeline {
    pub fn start(&mut self, member: MemberId, slot: Slot, start: Moment) {
        self.open.entry((member, slot)).or_insert_with(|| {
            self.spans.push(Span { member, slot, start, end: None });
            self.spans.len() - 1
        });
    }

    pub fn stop(&mut self, member: MemberId, slot: Slot, end: Moment) {
        if let Some(index) = self.open.remove(&(member, slot)) {
            self.spans[index].end = Some(end);
        }
    }

    pub fn stop_all(&mut self, member: MemberId, end: Moment) {
        for slot in self.slots_of(member).collect::<Vec<_>>() {
            self.stop(member, slot, end);
        }
    }

    /// In the order in which their starts were heard of.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// The Leases for which `member` works now.
    pub fn slots_of(&self, member: MemberId) -> impl Iterator<Item = Slot> {
        self.open.range((member, 0)..=(member, Slot::MAX)).map(|((_, slot), _)| *slot)
    }

    /// Whoever works now, and has been running for longest.
    pub fn leader(&self) -> Option<MemberId> {
        self.open.keys().next().map(|(member, _)| *member)
    }

    /// How many spans of work have not ended.
    pub fn working(&self) -> usize {
        self.open.len()
    }

    /// How often work began while other work for the same Lease had not ended.
    pub fn overlaps(&self) -> usize {
        let mut spans = self.spans.clone();
        spans.sort_by_key(|span| span.start);
        let mut busy_until = BTreeMap::new();
        let mut overlaps = 0;
        for span in spans {
            let until = busy_until.entry(span.slot).or_insert(Moment::MIN);
            overlaps += usize::from(span.start < *until);
            *until = span.end.unwrap_or(Moment::MAX).max(*until);
        }
        overlaps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each entry is a slot, a start and an end, of a member of its own.
    fn overlaps(spans: &[(Slot, i64, Option<i64>)]) -> usize {
        let at = |second| Moment::from_second(second).unwrap();
        let mut timeline = Timeline::default();
        for (member, &(slot, start, end)) in spans.iter().enumerate() {
            timeline.start(MemberId(member), slot, at(start));
            if let Some(end) = end {
                timeline.stop(MemberId(member), slot, at(end));
            }
        }
        timeline.overlaps()
    }

    #[test]
    fn work_in_turn_is_no_overlap_in_whichever_order_it_is_heard_of() {
        assert_eq!(overlaps(&[(0, 5, None), (0, 0, Some(3)), (0, 3, Some(4))]), 0);
    }

    #[test]
    fn every_start_inside_other_work_is_an_overlap() {
        assert_eq!(overlaps(&[(0, 0, Some(9)), (0, 1, Some(2)), (0, 8, Some(12))]), 2);
        assert_eq!(overlaps(&[(0, 0, None), (0, 100, Some(101))]), 1);
    }

    #[test]
    fn work_for_another_lease_is_no_overlap() {
        assert_eq!(overlaps(&[(0, 0, None), (1, 1, None)]), 0);
    }
}
