//! A request's body, whose sender's time and faults are not its handler's.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use crate::held::SharedWatch;

/// Only axum's body can be wrapped and keep its type, which the inner service depends on.
pub(crate) fn watched<B: Any>(mut body: B, watch: &SharedWatch) -> B {
    if let Some(body) = (&mut body as &mut dyn Any).downcast_mut::<axum::body::Body>()
        && !body.is_end_stream()
    {
        *body = axum::body::Body::new(Upload { inner: std::mem::take(body), watch: watch.clone() });
    }
    body
}

struct Upload {
    inner: axum::body::Body,
    watch: SharedWatch,
}

impl Body for Upload {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let polled = Pin::new(&mut self.inner).poll_frame(context);
        let mut watch = self.watch.lock();
        if polled.is_pending() {
            watch.pause();
        } else {
            watch.resume();
        }
        watch.has_bad_upload |= matches!(polled, Poll::Ready(Some(Err(_))));
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
