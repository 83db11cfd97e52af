//! A token that asks runs to stop.

use std::future::IntoFuture;

use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

/// Asks runs to stop: give a clone to [`Run::cancel_on`](crate::Run::cancel_on).
///
/// Awaiting the token ends once any clone was cancelled. `cancel_on` takes other futures as well,
/// such as `cancelled_owned()` of a `tokio_util` token.
#[derive(Clone, Debug, Default)]
pub struct CancelToken(CancellationToken);

impl CancelToken {
    /// A token that is not cancelled yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// A token that is cancelled with this one, and can also be cancelled alone.
    #[must_use]
    pub fn child(&self) -> Self {
        Self(self.0.child_token())
    }

    /// Cancels this token, its clones and its children.
    pub fn cancel(&self) {
        self.0.cancel();
    }

    /// Whether the token was cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Ends once the token is cancelled.
    pub async fn cancelled(&self) {
        self.0.cancelled().await;
    }
}

impl IntoFuture for CancelToken {
    type Output = ();
    type IntoFuture = BoxFuture<'static, ()>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.0.cancelled_owned())
    }
}
