//! The layer, and its settings.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

#[cfg(feature = "axum")]
use axum::{Router, extract::connect_info::IntoMakeServiceWithConnectInfo};
use http::request::Parts;
use http::{HeaderName, HeaderValue};
use resilience::http::{ClientKey, FORWARDED_HEADER, HeaderStyle, TrustedProxies};
use resilience::{Engine, Error, Priority};
use tower_layer::Layer;

use crate::Guarded;
use crate::routes::Resources;

type Reader<T> = Option<Arc<dyn Fn(&Parts) -> Option<T> + Send + Sync>>;

/// Makes each request an inbound call, which holds its permit until its response's body ends.
#[derive(Clone)]
pub struct GuardLayer {
    pub(crate) resources: Arc<Resources>,
    pub(crate) settings: Arc<Settings>,
}

#[derive(Clone)]
pub(crate) struct Settings {
    exempt: Vec<String>,
    proxies: TrustedProxies,
    forwarded_header: HeaderName,
    peer: Reader<IpAddr>,
    pub(crate) resource: Reader<String>,
    pub(crate) key: Reader<String>,
    pub(crate) origin: Reader<String>,
    pub(crate) priority: Reader<Priority>,
    pub(crate) quota_headers: Option<HeaderStyle>,
    /// Whether it is known to be on every route of its router.
    pub(crate) is_on_every_route: bool,
}

impl GuardLayer {
    /// Guards each request by its route, with its client's address as the key.
    pub fn new(engine: &Engine) -> Self {
        let settings = Settings {
            exempt: Vec::new(),
            proxies: TrustedProxies::default(),
            forwarded_header: HeaderName::from_static(FORWARDED_HEADER),
            peer: None,
            resource: None,
            key: None,
            origin: None,
            priority: None,
            quota_headers: None,
            is_on_every_route: false,
        };
        Self {
            resources: Arc::new(Resources::new(engine, Vec::new())),
            settings: Arc::new(settings),
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }

    /// Never guards these routes, such as `/health` or `GET /metrics`.
    pub fn exempt(self, routes: impl IntoIterator<Item: Into<String>>) -> Self {
        let Self { resources, settings } =
            self.with(|settings| settings.exempt.extend(routes.into_iter().map(Into::into)));
        Self {
            resources: Arc::new(Resources::new(&resources.engine, settings.exempt.clone())),
            settings,
        }
    }

    /// Believes these peers' word on a client's address. See [`TrustedProxies::parse`].
    pub fn trusted_proxies(self, list: &str) -> Result<Self, Error> {
        let proxies = TrustedProxies::parse(list)?;
        Ok(self.with(|settings| settings.proxies = proxies))
    }

    /// Names the header that those proxies write, in place of `X-Forwarded-For`.
    pub fn forwarded_header(self, name: HeaderName) -> Self {
        self.with(|settings| settings.forwarded_header = name)
    }

    /// Tells each client where it stands with its tightest limit.
    pub fn quota_headers(self, style: HeaderStyle) -> Self {
        self.with(|settings| settings.quota_headers = Some(style))
    }

    /// Gives the address of a request's peer, in place of axum's `ConnectInfo<SocketAddr>`.
    /// `None` stands for a peer on a Unix socket, which is always a trusted proxy.
    pub fn peer(self, read: impl Fn(&Parts) -> Option<IpAddr> + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.peer = Some(Arc::new(read)))
    }

    /// Names a request's resource, or leaves that to its route. Never give text that a client chose.
    pub fn resource(self, read: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.resource = Some(Arc::new(read)))
    }

    /// Gives a request's key, or leaves it to be the client's address.
    pub fn key(self, read: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.key = Some(Arc::new(read)))
    }

    /// Names a request's caller, which its handler's calls inherit. A header is only as honest as its sender.
    pub fn origin(self, read: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.origin = Some(Arc::new(read)))
    }

    /// Gives a request's priority, which the calls that its handler makes inherit.
    pub fn priority(
        self,
        read: impl Fn(&Parts) -> Option<Priority> + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.priority = Some(Arc::new(read)))
    }

    /// Guards every route of a finished router, and gives what `axum::serve` takes.
    ///
    /// `Router::layer` misses the routes that are added after it, and leaves telling the layer of
    /// each client's address to you. No route can be added to this, and it tells the address.
    #[cfg(feature = "axum")]
    pub fn wrap(self, router: Router) -> IntoMakeServiceWithConnectInfo<Router, SocketAddr> {
        let layer = self.with(|settings| settings.is_on_every_route = true);
        router.layer(layer).into_make_service_with_connect_info()
    }

    pub(crate) fn client_key(&self, request: &Parts) -> Option<ClientKey> {
        let settings = &self.settings;
        let peer = match (&settings.peer, connected_peer(request)) {
            (Some(read), _) => read(request),
            (None, Some(address)) => Some(address),
            (None, None) => {
                self.resources.warn_of_no_peer();
                return None;
            }
        };
        let lines: Vec<&[u8]> = (request.headers.get_all(&settings.forwarded_header).iter())
            .map(HeaderValue::as_bytes)
            .collect();
        let forwarded = lines.join(&b',');
        match peer {
            Some(address) => Some(settings.proxies.client_key_of(address, &forwarded)),
            None => settings.proxies.client_key(b"unix:", &forwarded),
        }
    }
}

#[cfg(feature = "axum")]
fn connected_peer(request: &Parts) -> Option<IpAddr> {
    use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
    let real = request.extensions.get().map(|ConnectInfo(peer)| peer);
    real.or_else(|| request.extensions.get().map(|MockConnectInfo(peer)| peer)).map(SocketAddr::ip)
}

#[cfg(not(feature = "axum"))]
fn connected_peer(request: &Parts) -> Option<IpAddr> {
    request.extensions.get().map(SocketAddr::ip)
}

impl<S> Layer<S> for GuardLayer {
    type Service = Guarded<S>;

    fn layer(&self, inner: S) -> Guarded<S> {
        Guarded { inner, layer: self.clone() }
    }
}

impl fmt::Debug for GuardLayer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("GuardLayer")
            .field("exempt", &self.settings.exempt)
            .finish_non_exhaustive()
    }
}
