//! A request's way through its guards and the inner service.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::request::Parts;
use http::{HeaderName, Method, Request, Response, StatusCode};
use http_body::Body;
use resilience::http::{HeaderStyle, Problem, QuotaHeaders, outcome};
use resilience::{
    Call, Direction, Ending, Error, Guard, Key, Outcome, Priority, Reason, Rejected,
    current_origin, current_priority,
};
use tokio::time::{Instant, timeout_at};
use tower_service::Service;

use crate::held::{Held, SharedWatch};
use crate::refusal::{Refused, response_of};
use crate::scope::Scope;
use crate::{GuardLayer, GuardedBody, Refusal};

/// The service that a [`GuardLayer`] makes.
#[derive(Clone, Debug)]
pub struct Guarded<S> {
    pub(crate) inner: S,
    pub(crate) layer: GuardLayer,
}

/// The calls that outer layers have made of a request.
#[derive(Clone, Default)]
struct Charged(Vec<(Guard, Description)>);

/// The tightness of the quota headers that an inner layer has put on a response.
#[derive(Clone)]
struct Tightness(u64);

/// Marks the response to a request that a layer has not let in, for those further out to refund it.
#[derive(Clone)]
struct TurnedAway;

/// What rules may ask about a request.
#[derive(Clone, PartialEq)]
struct Description {
    key: Option<Vec<u8>>,
    origin: String,
    priority: Priority,
}

impl Description {
    fn new(layer: &GuardLayer, request: &Parts) -> Self {
        let settings = &layer.settings;
        let key = settings.key.as_ref().and_then(|read| read(request)).map(String::into_bytes);
        let priority = settings.priority.as_ref().and_then(|read| read(request));
        Self {
            key: key.or_else(|| Some(layer.client_key(request)?.as_bytes().to_vec())),
            origin: settings
                .origin
                .as_ref()
                .and_then(|read| read(request))
                .unwrap_or_else(current_origin),
            priority: priority.unwrap_or_else(current_priority),
        }
    }

    fn call(&self) -> Call<'_> {
        let key = self.key.as_deref().map_or(Key::Absent, Key::Bytes);
        Call::new().key(key).origin(&self.origin).priority(self.priority)
    }
}

impl<S, RequestBody, B> Service<Request<RequestBody>> for Guarded<S>
where
    S: Service<Request<RequestBody>, Response = Response<B>, Future: Send> + Clone + Send + 'static,
    RequestBody: Send + 'static,
    B: Body<Data = Bytes>,
{
    type Response = Response<GuardedBody<B>>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        // The service that was found ready serves this request, and its clone the next.
        let clone = self.clone();
        let Self { mut inner, layer } = std::mem::replace(self, clone);
        Box::pin(async move {
            let (mut parts, body) = request.into_parts();
            let name = || layer.settings.resource.as_ref().and_then(|read| read(&parts));
            let guards = match layer.resources.of(&parts, name) {
                Ok(guards) if guards.is_empty() => {
                    let response = inner.call(Request::from_parts(parts, body)).await?;
                    return Ok(response.map(|body| GuardedBody::new(body, None, None)));
                }
                Ok(guards) => guards,
                Err(error) => return Ok(turn_away(error)),
            };
            let is_outermost = parts.extensions.get::<Charged>().is_none();
            if is_outermost
                && !layer.settings.is_on_every_route
                && layer.settings.resource.is_none()
            {
                layer.resources.warn_of_later_routes(&parts);
            }
            let (description, held) = (Description::new(&layer, &parts), Held::new());
            let scope = Scope {
                entrance: guards[0].clone(),
                origin: description.origin.clone(),
                priority: description.priority,
            };
            let mut headers = QuotaHeaders::default();
            let admitting = admit(&layer, guards, &mut parts, &description, &held, &mut headers);
            let mut response = match admitting.await {
                Ok(timeout) => {
                    let is_head = parts.method == Method::HEAD;
                    #[cfg(feature = "axum")]
                    let body = crate::upload::watched(body, &held.watch);
                    let mut work =
                        pin!(async move { inner.call(Request::from_parts(parts, body)).await });
                    let work = poll_fn(|context| scope.run(|| work.as_mut().poll(context)));
                    let response = serve(work, held, &description, timeout, is_head).await?;
                    response.map(|body| body.within(scope))
                }
                Err(error) => {
                    held.watch.lock().refund(description.call());
                    turn_away(error)
                }
            };
            add_quota_headers(&mut response, headers);
            Ok(response)
        })
    }
}

fn turn_away<B>(error: Error) -> Response<GuardedBody<B>> {
    let mut response = Refusal(error).to_response().map(GuardedBody::problem);
    response.extensions_mut().insert(TurnedAway);
    response
}

async fn serve<B: Body, E>(
    work: impl Future<Output = Result<Response<B>, E>>,
    mut held: Held,
    description: &Description,
    timeout: Option<Duration>,
    is_head: bool,
) -> Result<Response<GuardedBody<B>>, E> {
    held.watch.lock().start();
    held.ending = Ending::ClientLeft;
    let finished = match timeout {
        Some(timeout) => within(timeout, &held.watch, work).await,
        None => Ok(work.await),
    };
    match finished {
        Ok(Ok(response)) => {
            if response.extensions().get::<TurnedAway>().is_some() {
                held.watch.lock().refund(description.call());
            }
            Ok(hold_for_body(response, held, is_head))
        }
        Ok(Err(error)) => {
            held.ending = Ending::Raised;
            Err(error)
        }
        Err(ending) => {
            held.ending = ending;
            Ok(response_of(Problem::timed_out()).map(GuardedBody::problem))
        }
    }
}

/// Runs a handler under a timeout that stands still for its client. The client can add no more than
/// a second timeout, or one that stalls would keep its seat for good.
async fn within<T>(
    timeout: Duration,
    watch: &SharedWatch,
    work: impl Future<Output = T>,
) -> Result<T, Ending> {
    let (mut work, first) = (pin!(work), Instant::now() + timeout);
    let mut due = first;
    loop {
        if let Ok(finished) = timeout_at(due, work.as_mut()).await {
            return Ok(finished);
        }
        let (now, excused) = (Instant::now(), watch.lock().excused());
        due = first + excused.min(timeout);
        if due <= now {
            return Err(if excused > timeout { Ending::Ignored } else { Ending::TimedOut });
        }
    }
}

/// Gets a permit of each of a request's guards, and gives the shortest of their timeouts.
async fn admit(
    layer: &GuardLayer,
    guards: Vec<Guard>,
    request: &mut Parts,
    description: &Description,
    held: &Held,
    headers: &mut QuotaHeaders,
) -> Result<Option<Duration>, Error> {
    let Charged(mut charged) = request.extensions.remove().unwrap_or_default();
    let mut timeout: Option<Duration> = None;
    for guard in guards {
        let mut earlier = charged.iter().filter(|(other, _)| other.engine() == guard.engine());
        // A request that passes two guards counts once in the system rules.
        let direction = match earlier.clone().next() {
            None => Direction::Inbound,
            Some(_) => Direction::InboundAgain,
        };
        if earlier.any(|(other, told)| other.resource() == guard.resource() && told == description)
        {
            continue;
        }
        held.watch.lock().wait_for_next_guard();
        let call = || description.call().direction(direction);
        let entering = guard.enter_async(&call(), None);
        let entered = entering.await;
        if let Some(style) = layer.settings.quota_headers {
            let refusal = entered.as_ref().err().and_then(Error::rejected);
            // A quota that cannot be read is no reason to refuse the request.
            let found = quota_headers(&guard, &call(), refusal, style).unwrap_or_default();
            if found.tightness > headers.tightness {
                *headers = found;
            }
        }
        let permit = entered?;
        let wait = permit.wait();
        timeout = timeout.into_iter().chain(permit.timeout()).min();
        held.watch.lock().add(guard.clone(), permit.into_id(), direction);
        charged.push((guard, description.clone()));
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }
    request.extensions.insert(Charged(charged));
    Ok(timeout)
}

fn quota_headers(
    guard: &Guard,
    call: &Call<'_>,
    refusal: Option<&Rejected>,
    style: HeaderStyle,
) -> Result<QuotaHeaders, Error> {
    let refused = match refusal.filter(|refusal| refusal.reason() == Reason::Limit) {
        Some(refusal) => refusal.quota(call)?.map(|quota| (quota.rule, refusal.retry_after())),
        None => None,
    };
    guard.quota_headers(call, refused, style)
}

/// It leaves the headers that the handler has set, and those of an inner layer's tighter limit.
fn add_quota_headers<B>(response: &mut Response<B>, headers: QuotaHeaders) {
    let inner = response.extensions().get().map(|Tightness(inner)| *inner);
    if headers.tightness <= inner.unwrap_or(0) {
        return;
    }
    for (name, value) in headers.items {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), value.try_into())
            && (inner.is_some() || !response.headers().contains_key(&name))
        {
            response.headers_mut().insert(name, value);
        }
    }
    response.extensions_mut().insert(Tightness(headers.tightness));
}

fn hold_for_body<B: Body>(
    response: Response<B>,
    mut held: Held,
    is_head: bool,
) -> Response<GuardedBody<B>> {
    let status = response.status();
    let length = response.headers().get(CONTENT_LENGTH);
    let length = length.and_then(|length| length.to_str().ok()?.parse().ok());
    // A server never asks for these bodies.
    let is_over = is_head
        || status.is_informational()
        || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
        || length == Some(0)
        || response.body().is_end_stream();
    held.ending = match outcome(status.as_u16()) {
        _ if response.extensions().get::<Refused>().is_some() => Ending::InnerRefusal,
        Outcome::Failure | Outcome::Timeout => Ending::Raised,
        Outcome::Neutral => Ending::Declined,
        Outcome::Success if is_over => Ending::Returned,
        // Until the body has ended, the only way for it to be dropped is that the client has left.
        Outcome::Success => Ending::ClientLeft,
    };
    response.map(|body| GuardedBody::new(body, (!is_over).then_some(held), length))
}
