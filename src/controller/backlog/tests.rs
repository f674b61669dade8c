use super::*;
use crate::{
    controller::roster::{FEWEST_TO_PRUNE, Roster},
    proto::ShardIndex,
};

struct Queue {
    roster: Roster<u64>,
    backlog: Backlog<u64>,
}

impl Queue {
    fn trigger(&mut self, key: u64, version: ObjectVersion, kind: TriggerKind) {
        self.roster.trigger(key, version, kind, ShardIndex(0), &mut self.backlog);
    }
}

fn listed(keys: impl IntoIterator<Item = u64>) -> Queue {
    let mut queue = Queue { roster: Roster::new(), backlog: Backlog::new(BTreeMap::new()) };
    keys.into_iter().for_each(|key| queue.trigger(key, ObjectVersion(key), TriggerKind::Listed));
    queue
}

fn change(queue: &mut Queue, key: u64, version: u64) {
    queue.trigger(key, ObjectVersion(version), TriggerKind::Due(Span::none()));
}

fn begin(queue: &mut Queue, also_from_pass: bool) -> Option<u64> {
    let (key, _) = queue.backlog.take(also_from_pass)?;
    queue.backlog.begin(&key);
    Some(key)
}

fn work_off(queue: &mut Queue, most: usize) -> Vec<u64> {
    std::iter::from_fn(|| begin(queue, true).inspect(|key| queue.backlog.finish(key))).take(most).collect()
}

#[test]
fn a_change_goes_before_the_first_list_also_if_it_is_announced_in_the_midst_of_it() {
    let mut queue = listed([2]);
    change(&mut queue, 3, 90);
    [4, 5].into_iter().for_each(|key| queue.trigger(key, ObjectVersion(key), TriggerKind::Listed));
    assert_eq!(work_off(&mut queue, 1), [3]);
    // Something that the object owns has changed.
    change(&mut queue, 2, 2);
    assert_eq!(work_off(&mut queue, 9), [2, 5, 4]);
}

#[test]
fn changes_take_turns_with_the_first_pass_and_then_keep_their_order() {
    let mut queue = listed(1..=5);
    assert_eq!(work_off(&mut queue, 2), [5, 4]);
    change(&mut queue, 4, 6);
    change(&mut queue, 5, 7);
    assert_eq!(work_off(&mut queue, 9), [4, 3, 5, 2, 1]);
    (8..=10).for_each(|key| change(&mut queue, key, key));
    assert_eq!(work_off(&mut queue, 9), [8, 9, 10]);
    queue.backlog = queue.roster.first_pass(ShardIndex(0));
    assert_eq!(work_off(&mut queue, 9), [10, 9, 8, 5, 4, 3, 2, 1]);
}

#[test]
fn a_trigger_is_dropped_if_a_reconcile_begins_after_it_and_no_other() {
    let mut queue = listed([1]);
    change(&mut queue, 1, 2);
    assert!(queue.backlog.take(true).is_some());
    change(&mut queue, 1, 3);
    queue.backlog.begin(&1);
    queue.backlog.finish(&1);
    assert!(queue.backlog.take(true).is_none());

    change(&mut queue, 1, 4);
    begin(&mut queue, true);
    // The version stays as it is if the trigger is that of an owned object.
    change(&mut queue, 1, 4);
    change(&mut queue, 1, 4);
    assert!(queue.backlog.take(true).is_none());
    queue.backlog.finish(&1);
    assert_eq!(work_off(&mut queue, 9), [1]);
}

#[test]
fn a_pass_that_may_not_go_on_holds_up_no_change() {
    let mut queue = listed(1..=5);
    assert_eq!(work_off(&mut queue, 1), [5]);
    assert_eq!((begin(&mut queue, true), queue.backlog.taken_from_pass()), (Some(4), 1));
    // One that is covered, one that is owed, a new one, and one whose owned object has changed.
    [(5, 6), (1, 7), (9, 8), (2, 2)].into_iter().for_each(|(key, version)| change(&mut queue, key, version));
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| begin(&mut queue, false))), [5, 9, 2, 1]);
    queue.backlog.finish(&4);
    assert_eq!((queue.backlog.taken_from_pass(), begin(&mut queue, true)), (0, Some(3)));
}

#[test]
fn a_held_object_returns_to_its_lane_in_time_or_with_a_trigger() {
    let (mut queue, until) = (listed(1..=3), Instant::now() + Duration::from_secs(1));
    for _ in 0..2 {
        let (key, _) = queue.backlog.take(true).unwrap();
        queue.backlog.hold(key, until);
    }
    assert_eq!((work_off(&mut queue, 9), queue.backlog.taken_from_pass()), (vec![1], 0));
    change(&mut queue, 2, 8);
    assert_eq!(queue.backlog.take(false), Some((2, Lane::Ahead)));
    queue.backlog.end_holds(until);
    assert_eq!((queue.backlog.take(true), queue.backlog.first_hold_ends()), (Some((3, Lane::Pass)), None));
}

#[tokio::test(start_paused = true)]
async fn the_trigger_of_a_newer_copy_is_awaited_for_a_time_and_not_for_ever_newer_ones() {
    let (mut queue, patience, began) = (listed([1]), Duration::from_secs(2), Instant::now());
    queue.backlog.take(true);
    let mut awaits = |cached| queue.backlog.awaits_trigger(&1, ObjectVersion(cached), patience);
    assert_eq!(awaits(2), Wait::Until(began + patience));
    tokio::time::sleep(patience / 2).await;
    assert_eq!(awaits(2), Wait::Until(began + patience));
    tokio::time::sleep(patience / 2).await;
    assert_eq!(awaits(2), Wait::InVain);
    assert_eq!([3, 4, 5].map(|cached| awaits(cached) == Wait::No), [false, false, true]);
}

#[test]
fn an_object_is_expected_to_take_its_longest_time_and_a_new_one_that_of_recent_new_ones() {
    let mut queue = listed([]);
    let mut reconcile = |key, millis| {
        change(&mut queue, key, 1);
        begin(&mut queue, true);
        let expected = queue.roster.expected(&key);
        queue.roster.on_reconcile_ended(&key, Duration::from_millis(millis));
        queue.backlog.finish(&key);
        expected.map(|it| it.as_millis())
    };
    assert_eq!([5, 900, 5, 5].map(|millis| reconcile(1, millis)), [None, Some(5), Some(900), Some(900)]);
    assert_eq!([reconcile(2, 2000), reconcile(3, 5)], [Some(5), Some(2000)]);
    assert_eq!((4..5000).fold(None, |_, key| reconcile(key, 5)), Some(5));
    assert_eq!(reconcile(2, 5), Some(2000));
}

#[test]
fn a_standby_forgets_deleted_objects() {
    let mut queue = listed([]);
    for key in 0..100_000 {
        queue.trigger(key, ObjectVersion(key), TriggerKind::Changed);
        queue.roster.prune(|known, _, recency| *known != key && queue.backlog.forget(known, recency));
    }
    let known = queue.roster.first_pass(ShardIndex(0)).pass.len();
    assert!(known <= FEWEST_TO_PRUNE + 1 && queue.backlog.pass.len() == known);
}
