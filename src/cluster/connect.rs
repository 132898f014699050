//! The HTTP stack for each API server.
//!
//! kube's own stack speaks HTTP/1.1, where a dead connection looks like a quiet watch, and retries
//! writes for minutes. This one shares an HTTP/2 connection, pings it, and retries nothing.

use std::time::{Duration, SystemTime};

use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::Intercept,
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::client::{Body, ConfigExt, middleware::BaseUriLayer};
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::net::TcpStream;
use tower::{BoxError, ServiceBuilder, ServiceExt, timeout::Timeout, util::BoxCloneSyncService};

use super::{
    certificate,
    connect_error::ConnectError,
    credentials::{Login, Server, TokenFile},
};

const CONNECT: Duration = Duration::from_secs(10);
/// Leaves time to try other servers within one call's deadline.
const CONNECT_TO_ONE_OF_SEVERAL: Duration = Duration::from_secs(3);
const PING_AFTER: Duration = Duration::from_secs(15);
const PING_ANSWER: Duration = Duration::from_secs(10);
/// How much of a list may wait in memory to be parsed.
const WINDOW: u32 = 256 * 1024;

/// Opens a stream to a server, directly or through a proxy.
type Route = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// Each has a connection of its own, which its first request makes.
#[derive(Clone, Copy)]
pub enum Channel {
    Shared,
    Election,
}

pub struct Clients {
    /// In the order of the login's servers, and then by channel.
    pub by_server: Vec<[kube::Client; 2]>,
    /// When the certificate ends, if there is an exec plugin that may give another.
    pub expiry: Option<SystemTime>,
}

/// It blocks while an exec plugin runs.
pub fn clients(Login { mut config, servers }: Login) -> Result<Clients, ConnectError> {
    let unusable = |error| ConnectError::UseCredentials(Box::new(error));
    certificate::export_expiry(&config.auth_info);
    let token = TokenFile::take_from(&mut config)?;
    let urls =
        servers.iter().flat_map(|server| [Some(&server.url), server.proxy.as_ref().map(Intercept::uri)]);
    if urls.flatten().all(|url| url.scheme_str() != Some("https")) {
        // Plain HTTP needs no CA certificates, so skip loading the system's.
        config.root_cert.get_or_insert_default();
    }
    let tls = config.rustls_client_config().map_err(unusable)?;
    let server_name =
        config.tls_server_name.clone().filter(|name| !name.is_empty()).map(ServerName::try_from);
    let server_name = server_name.transpose().map_err(|_| ConnectError::ParseServerName)?;
    let auth = config.auth_layer().map_err(unusable)?;
    // kube runs a plugin once for a certificate and once for a token, and hides a failure of the first run.
    let is_anonymous = auth.is_none() && token.is_none() && !tls.client_auth_cert_resolver.has_certs();
    if is_anonymous && config.auth_info.exec.is_some() {
        return Err(ConnectError::PluginGaveNothing);
    }
    let headers = config.extra_headers_layer().map_err(unusable)?;
    let patience = if servers.len() > 1 { CONNECT_TO_ONE_OF_SEVERAL } else { CONNECT };

    let client = |server: &Server| {
        let mut https = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
        if let Some(name) = server_name.clone() {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let connector = https.enable_all_versions().wrap_connector(route(server.proxy.clone(), &tls));
        let http = http_settings().build::<_, Body>(Timeout::new(connector, patience).map_future(Box::pin));
        let mut token = token.clone();
        let service = ServiceBuilder::new()
            .layer(BaseUriLayer::new(server.url.clone()))
            .option_layer(auth.as_ref())
            .layer(&headers)
            .map_request(move |mut request: http::Request<Body>| {
                if let Some(token) = &mut token {
                    request.headers_mut().insert(http::header::AUTHORIZATION, token.header());
                }
                request
            })
            .map_err(BoxError::from)
            .service(http);
        kube::Client::new(service, config.default_namespace.clone())
    };
    let by_server = servers.iter().map(|server| [client(server), client(server)]);
    let expiry = config.auth_info.exec.as_ref().and_then(|_| certificate::expiry(&tls));
    Ok(Clients { by_server: by_server.collect(), expiry })
}

fn http_settings() -> hyper_util::client::legacy::Builder {
    let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .http2_keep_alive_interval(PING_AFTER)
        .http2_keep_alive_timeout(PING_ANSWER)
        .http2_keep_alive_while_idle(true)
        .http2_initial_stream_window_size(WINDOW)
        .http2_initial_connection_window_size(WINDOW * 4)
        .pool_idle_timeout(None)
        // Over HTTP/1.1, each dead connection in the pool makes one request time out.
        .pool_max_idle_per_host(1);
    builder
}

fn route(proxy: Option<Intercept>, tls: &ClientConfig) -> Route {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let Some(proxy) = proxy else {
        return Route::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from));
    };
    if matches!(proxy.uri().scheme_str(), Some("socks5" | "socks5h")) {
        let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.to_owned(), password.to_owned());
        }
        return Route::new(socks.map_response(MaybeHttpsStream::Http).map_err(BoxError::from));
    }
    // As with kubectl, an https:// proxy must be signed by an authority that the kubeconfig trusts.
    let to_proxy = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
    let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy.enable_http1().wrap_connector(tcp));
    if let Some(login) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(login.clone());
    }
    Route::new(tunnel.map_err(BoxError::from))
}
