//! Records as third parties leave them.

use std::{sync::Arc, time::Duration};

use serde_json::json;

use kube_handover_proto::{
    Annotation, Record, Spec, WallTime,
    commands::{Nomination, Ordered, Turn},
};

use super::EPOCH;
use crate::{
    fact::Name,
    scenario::{Edit, Found},
};

const YEAR_MICROS: i64 = 365 * 24 * 3600 * 1_000_000;

pub fn left_behind(found: Found) -> Option<Record> {
    let spec = match found {
        Found::Nothing => return None,
        Found::EmptySpec => Spec::default(),
        Found::HolderOnly => Spec { holder: Some("stranger".into()), ..Spec::default() },
        Found::Stranger { duration_seconds, transitions, years_off } => held_by(
            "stranger",
            duration_seconds,
            transitions,
            WallTime(EPOCH.0 + i64::from(years_off) * YEAR_MICROS),
        ),
    };
    Some(Record { spec, ..Record::default() })
}

/// What `edit` writes, if it is a write and there is something to write.
pub fn edited(edit: Edit, stored: Option<&Record>, now: Duration) -> Option<Record> {
    let wall = EPOCH + now;
    let mut record = match edit {
        Edit::Recreate | Edit::ForceRelease => stored.cloned().unwrap_or_default(),
        _ => stored?.clone(),
    };
    match edit {
        Edit::Label => {
            let labels = json!({ "metadata": { "labels": { "at": now.as_micros().to_string() } } });
            record.foreign = Some(Arc::new(labels));
        }
        Edit::ClearHolder => record.spec.holder = None,
        Edit::ClearSpec => record.spec = Spec::default(),
        Edit::Wipe | Edit::Recreate => {
            record = Record { uid: record.uid, version: record.version, ..Record::default() }
        }
        Edit::GarbleAnnotations => {
            record.mark = Some(Annotation::parse(r#"{"v":2}"#.into()));
            record.successor = Some(Annotation::parse("{".into()));
            record.revisions = record.revisions.map(|_| Annotation::parse("[".into()));
        }
        Edit::StripAnnotations => {
            (record.mark, record.successor, record.step_down, record.revisions) = (None, None, None, None)
        }
        Edit::StepDown => return Ordered::term_of(&record).request(&record).ok()?,
        Edit::StepDownTo(node) => {
            return match Nomination::new(Name { node, life: 1 }.identity(), &record)
                .turn(&record, true)
                .ok()?
            {
                Turn::Invite(write) | Turn::Ask(write) => Some(write),
                Turn::AwaitAnswer | Turn::TermOver => None,
            };
        }
        Edit::ForceRelease => return Ordered::term_of(&record).force(&record, wall),
        Edit::Usurp => record.spec = held_by("usurper", 2, record.transitions().saturating_add(1), wall),
        Edit::Churn(_) | Edit::Delete | Edit::Snapshot | Edit::Restore | Edit::OldRelease | Edit::OldCopy => {
            return None;
        }
    }
    Some(record)
}

/// The spec and the annotations of `copy`, patched over `stored`.
pub fn patched(stored: Option<&Record>, copy: Option<&Record>) -> Option<Record> {
    let Record { uid, version, foreign, .. } = stored?.clone();
    Some(Record { uid, version, foreign, ..copy?.clone() })
}

pub fn held_by(holder: &str, duration_seconds: i32, transitions: i32, now: WallTime) -> Spec {
    Spec {
        holder: Some(holder.into()),
        duration_seconds: Some(duration_seconds),
        acquired: Some(now.into()),
        renewed: Some(now.into()),
        transitions: Some(transitions),
    }
}
