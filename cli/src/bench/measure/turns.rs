//! Interleaves the series of a stage, so that no handover shares the machine with another or with a process start.

use std::time::Duration;

use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};

/// Whatever takes longer is waiting on a timer or the network, and is in nobody's way.
const LONGEST_TURN: Duration = Duration::from_millis(150);
/// For what follows an action, such as a new standby's hint.
const AFTERMATH: Duration = Duration::from_millis(12);

#[derive(Default)]
pub struct Turns(Mutex<()>);

impl Turns {
    pub async fn take<T>(&self, action: impl Future<Output = T>) -> T {
        let turn = self.0.lock().await;
        let mut action = std::pin::pin!(action);
        if let Ok(outcome) = timeout(LONGEST_TURN, &mut action).await {
            sleep(AFTERMATH).await;
            return outcome;
        }
        drop(turn);
        action.await
    }
}
