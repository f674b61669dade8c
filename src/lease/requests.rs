//! The machine's requests in flight.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use kube::core::ObjectMeta;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::metadata::Metadata;
use crate::{
    api::LeaseApi,
    candidate::Inbox,
    proto::{Connection, Input, Record, Reply, Request, RequestId, Uid, Version, WatchEvent},
    runtime::Clock,
    sync::lock,
};

/// How long a request may outlive its election.
const TIME_TO_FINISH: Duration = Duration::from_secs(2);

pub(super) struct Requests {
    inbox: Inbox,
    metadata: Metadata,
    /// `None` if the election is disabled.
    api: Option<LeaseApi>,
    unopposed: Unopposed,
    tasks: HashMap<RequestId, AbortOnDropHandle<()>>,
    finished: CancellationToken,
}

impl Requests {
    pub fn new(api: Option<LeaseApi>, inbox: Inbox, metadata: Metadata) -> Self {
        Self {
            inbox,
            metadata,
            api,
            unopposed: Unopposed::default(),
            tasks: HashMap::new(),
            finished: CancellationToken::new(),
        }
    }

    pub fn send(
        &mut self,
        id: RequestId,
        mut request: Request,
        connection: Connection,
        metadata: &ObjectMeta,
    ) {
        self.metadata.add_to(&mut request, metadata);
        let Some(api) = self.api.clone() else { return self.inbox.tell(self.unopposed.answer(id, request)) };
        self.tasks.retain(|_, task| !task.is_finished());
        let (inbox, queued) = (self.inbox.clone(), self.inbox.clone());
        let held_back = move || queued.tell(Input::HeldBack(id));
        let task = if request == Request::Watch {
            let deliver = Arc::new(move |event| inbox.tell(Input::Watch(id, event)));
            tokio::spawn(async move { api.watch(deliver, held_back).await })
        } else if connection == Connection::New && api.is_queued() {
            // To the machine this is a lost request, and it sends another in time.
            return;
        } else {
            let finished = self.finished.clone();
            tokio::spawn(async move {
                let slot = tokio::select! {
                    biased;
                    () = finished.cancelled() => return,
                    slot = api.slot(held_back) => slot,
                };
                inbox.tell(Input::Reply(id, api.exchange(slot, &request, connection).await));
            })
        };
        self.tasks.insert(id, AbortOnDropHandle::new(task));
    }

    pub fn cancel(&mut self, id: RequestId) {
        self.tasks.remove(&id);
    }

    /// Only those that have been sent. The watch often shows a release before its reply has come.
    pub fn leave_to_finish(&mut self) {
        self.finished.cancel();
        for (_, task) in self.tasks.drain().filter(|(_, task)| !task.is_finished()) {
            tokio::spawn(tokio::time::timeout(TIME_TO_FINISH, task));
        }
    }
}

/// A cluster in which there is nobody else.
#[derive(Default)]
struct Unopposed(Option<Record>);

impl Unopposed {
    fn answer(&mut self, id: RequestId, request: Request) -> Input {
        match request {
            Request::Watch => return Input::Watch(id, WatchEvent::Opened),
            Request::Get => {}
            Request::Update(record) if record.uid != self.0.as_ref().and_then(|it| it.uid.clone()) => {
                return Input::Reply(id, Reply::Conflict);
            }
            Request::Create(record) | Request::Update(record) => {
                self.0 =
                    Some(Record { uid: Some(Uid("local".into())), version: Some(next_version()), ..record });
            }
        }
        Input::Reply(id, self.0.clone().map_or(Reply::NotFound, Reply::Found))
    }
}

/// It follows the wall clock, so that tokens also grow from one election, and one process, to the next.
fn next_version() -> Version {
    static LAST: Mutex<u64> = Mutex::new(0);
    let mut last = lock(&LAST);
    *last = Clock::System.now().wall.0.unsigned_abs().max(*last + 1);
    Version(*last)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Were it to vanish, the candidate would wait out a lease of years for its own term.
    #[test]
    fn a_lease_that_was_written_is_found_again() {
        let mut cluster = Unopposed::default();
        assert_eq!(cluster.answer(RequestId(1), Request::Get), Input::Reply(RequestId(1), Reply::NotFound));
        let Input::Reply(_, written) = cluster.answer(RequestId(2), Request::Create(Record::default()))
        else {
            panic!("no reply")
        };
        assert!(matches!(written, Reply::Found(_)));
        assert_eq!(cluster.answer(RequestId(3), Request::Get), Input::Reply(RequestId(3), written));
    }
}
