//! What an election would hand to a reconciler or a hook, without the election.

use std::time::Duration;

use crate::{
    Ending, Reason, Term, Token,
    candidate::{Backend, Candidate, Commons, Inbox, Settings},
    proto::{Instant, Version},
    term::TermState,
};

/// A term that never ends, with the token 1 and the identity `test`. Its [`Term::client`] sends through `client`.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// # let mock = kube_handover::testing::TestCluster::new().client();
/// let term = kube_handover::testing::term(mock);
/// assert!(term.is_valid());
/// # }
/// ```
pub fn term(client: kube::Client) -> Term {
    let settings = Settings::new(client.default_namespace().into(), "test".into());
    let commons = Commons::new(Backend::InProcess { leases: client.clone(), objects: Some(client) });
    let (candidate, (inbox, _)) =
        (Candidate { commons, settings, identity: "test".into(), link: None }, Inbox::new());
    let state = TermState::new(candidate.into(), inbox, Version(1), Instant(Duration::MAX), Duration::ZERO);
    state.enter_to_prepare().expect("a term without a deadline is valid")
}

/// The token of this number.
pub const fn token(number: u64) -> Token {
    Token(number)
}

/// What a hook is told when the term of this token ends for this reason.
pub const fn ending(reason: Reason, token: Token) -> Ending {
    Ending { reason, token }
}
