//! The machine's requests in flight.

use std::{collections::HashMap, pin::pin, sync::Arc};

use futures::StreamExt;
use tokio_util::task::AbortOnDropHandle;

use super::Board;
use crate::{
    api::LeaseApi,
    machine::{Connection, Input, Record, Reply, Request, RequestId, Uid, Version, WatchEvent},
};

pub(crate) struct Requests {
    /// `None` if the election is disabled.
    api: Option<LeaseApi>,
    tasks: HashMap<RequestId, AbortOnDropHandle<()>>,
}

impl Requests {
    pub fn new(api: Option<LeaseApi>) -> Self {
        Self { api, tasks: HashMap::new() }
    }

    pub fn send(&mut self, board: &Arc<Board>, id: RequestId, request: Request, connection: Connection) {
        let Some(api) = self.api.clone() else { return board.input(unopposed(id, request)) };
        self.tasks.retain(|_, task| !task.is_finished());
        let board = board.clone();
        let task = if request == Request::Watch {
            tokio::spawn(async move {
                let mut events = pin!(api.watch());
                while let Some(event) = events.next().await {
                    board.input(Input::Watch(id, event));
                }
            })
        } else if connection == Connection::New && api.is_queued() {
            // To the machine this is a lost request, and it sends another in time.
            return;
        } else {
            tokio::spawn(
                async move { board.input(Input::Reply(id, api.exchange(&request, connection).await)) },
            )
        };
        self.tasks.insert(id, AbortOnDropHandle::new(task));
    }

    pub fn cancel(&mut self, id: RequestId) {
        self.tasks.remove(&id);
    }
}

/// The answer of a cluster in which there is nobody else.
fn unopposed(id: RequestId, request: Request) -> Input {
    match request {
        Request::Watch => Input::Watch(id, WatchEvent::Opened),
        Request::Get => Input::Reply(id, Reply::NotFound),
        Request::Create(record) | Request::Update(record) => Input::Reply(
            id,
            Reply::Found(Record { uid: Some(Uid("local".into())), version: Some(Version(id.0)), ..record }),
        ),
    }
}
