//! The labels and owners that a Lease is created with.
//!
//! A Lease that is deleted during a term may have been collected, because its owner is gone. With that owner it would be
//! collected again, and each time a newcomer could find it free. So it is written back without one until its release.

use kube::core::ObjectMeta;
use serde_json::{Value, json};

use crate::proto::{MarkState, Record, Request, SHARD_OF, shard_label};

pub(super) struct Metadata {
    /// The name of the divided Lease, if this is a shard of it.
    shard_of: Option<String>,
    /// The Lease may have been written back, so a release gives it its owners if it has none.
    disowned: bool,
}

impl Metadata {
    pub fn new(shard_of: Option<String>) -> Self {
        Self { shard_of, disowned: false }
    }

    pub fn add_to(&mut self, request: &mut Request, given: &ObjectMeta) {
        let ObjectMeta { labels, owner_references: owners, .. } = given;
        match request {
            Request::Create(record) => {
                let is_write_back = record
                    .current_mark()
                    .is_some_and(|mark| mark.state == MarkState::Draining || mark.restores > 0);
                self.disowned |= is_write_back;
                let owner_references = owners.clone().filter(|_| !is_write_back);
                let mut labels = labels.clone();
                if let Some(divided) = &self.shard_of {
                    labels.get_or_insert_default().insert(SHARD_OF.into(), shard_label(divided));
                }
                let metadata = ObjectMeta { labels, owner_references, ..ObjectMeta::default() };
                record.foreign = Some(json!({ "metadata": metadata }).into());
            }
            Request::Update(record) if record.holder().is_none() && self.disowned => {
                edit_owners(record, |found| {
                    if found.is_empty() {
                        found.extend(owners.iter().flatten().map(|owner| json!(owner)));
                    }
                });
            }
            // An owner that was deleted and made again has a new uid. With the old one, the Lease would be collected.
            Request::Update(record) if record.holder().is_some() => {
                for owner in owners.iter().flatten() {
                    edit_owners(record, |found| {
                        let same = found
                            .iter_mut()
                            .filter(|it| it["kind"] == *owner.kind && it["name"] == *owner.name);
                        same.for_each(|it| *it = json!(owner));
                    });
                }
            }
            _ => {}
        }
    }
}

fn edit_owners(record: &mut Record, edit: impl FnOnce(&mut Vec<Value>)) {
    let lease = record.foreign.as_mut().map(std::sync::Arc::make_mut);
    let Some(metadata) = lease.and_then(|lease| lease.get_mut("metadata")?.as_object_mut()) else { return };
    metadata.entry("ownerReferences").or_insert(json!([])).as_array_mut().map(edit);
}
