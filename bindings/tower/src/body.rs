//! A response's body, which holds its request's permits.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use resilience::Ending;

use crate::held::Held;
use crate::scope::Scope;

pin_project! {
    /// The body of the inner service's response, or of a refusal.
    pub struct GuardedBody<B> {
        #[pin]
        inner: Option<B>,
        problem: Option<Bytes>,
        held: Option<Held>,
        scope: Option<Scope>,
        // A server that has sent all of a stated length asks for no more.
        unsent_bytes: Option<u64>,
    }
}

impl<B> GuardedBody<B> {
    pub(crate) fn new(inner: B, held: Option<Held>, length: Option<u64>) -> Self {
        Self { inner: Some(inner), problem: None, held, scope: None, unsent_bytes: length }
    }

    pub(crate) fn problem(document: String) -> Self {
        Self {
            inner: None,
            problem: Some(document.into()),
            held: None,
            scope: None,
            unsent_bytes: None,
        }
    }

    /// A stream makes calls for its request after the handler has returned.
    pub(crate) fn within(self, scope: Scope) -> Self {
        Self { scope: Some(scope), ..self }
    }
}

impl<B: Body<Data = Bytes>> Body for GuardedBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let Some(mut inner) = this.inner.as_pin_mut() else {
            return Poll::Ready(this.problem.take().map(|document| Ok(Frame::data(document))));
        };
        let mut poll = || match this.scope {
            Some(scope) => scope.run(|| inner.as_mut().poll_frame(context)),
            None => inner.as_mut().poll_frame(context),
        };
        let Some(held) = this.held else { return poll() };
        held.watch.lock().resume();
        let frame = ready!(poll());
        let ending = match &frame {
            Some(Ok(frame)) => {
                let length = frame.data_ref().map_or(0, Bytes::len) as u64;
                *this.unsent_bytes = this.unsent_bytes.map(|left| left.saturating_sub(length));
                let is_last = frame.is_trailers() || *this.unsent_bytes == Some(0);
                (is_last || inner.is_end_stream()).then_some(Ending::Returned)
            }
            Some(Err(_)) => Some(Ending::Raised),
            None => Some(Ending::Returned),
        };
        match ending {
            // A bad status stands, whatever becomes of its body.
            Some(ending) if held.ending == Ending::ClientLeft => held.ending = ending,
            Some(_) => {}
            None => held.watch.lock().pause(),
        }
        this.held.take_if(|_| ending.is_some());
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().map_or(self.problem.is_none(), Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let document = || SizeHint::with_exact(self.problem.as_ref().map_or(0, Bytes::len) as u64);
        self.inner.as_ref().map_or_else(document, Body::size_hint)
    }
}
