//! Reaching the server. Every error from it passes through here, and leaves with no password.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use redis::cluster::ClusterClient;
use redis::{
    Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, ConnectionLike, IntoConnectionInfo,
    RedisError, RedisResult, TlsCertificates, Value, from_redis_value_ref,
};

const PASSWORD_VARIABLE: &str = "RESILIENCE_REDIS_PASSWORD";
const TIMEOUT: Duration = Duration::from_secs(1);
/// How often to look for a new layout of a cluster while one of its nodes is failing.
const REMAP_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(next_help_heading = "Redis")]
pub struct RedisArgs {
    /// A Redis or Valkey server, or any node of a cluster: redis://HOST:PORT, or rediss:// for
    /// TLS. The password is read from the URL, or else from RESILIENCE_REDIS_PASSWORD
    // A plain string, because clap would repeat a value that it cannot parse.
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// What this fleet's keys start with. Fleets that share a server each need their own
    #[arg(long, default_value = "resilience", requires = "redis")]
    namespace: String,
    /// Trust the certificates in this PEM file, in place of the system's
    #[arg(long, value_name = "FILE", requires = "redis")]
    redis_ca: Option<PathBuf>,
    /// The client certificate, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["redis", "redis_key"])]
    redis_cert: Option<PathBuf>,
    /// The client certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "redis_cert")]
    redis_key: Option<PathBuf>,
}

fn read_pem(path: Option<&PathBuf>) -> anyhow::Result<Option<Vec<u8>>> {
    path.map(|path| std::fs::read(path).with_context(|| format!("cannot read {path:?}")))
        .transpose()
}

fn parse_url(url: &str) -> anyhow::Result<ConnectionInfo> {
    const FORM: &str = "--redis takes redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], or rediss:// \
        for TLS; percent-encode any / ? # or @ in a password";
    let info = url.into_connection_info().map_err(|_| anyhow!(FORM))?;
    let settings = info.redis_settings().clone();
    // Otherwise a part of the password has been taken for the address, which is printed.
    let has_user = settings.username().or(settings.password()).is_some();
    ensure!(url.matches('@').count() <= has_user.into(), FORM);
    Ok(match std::env::var(PASSWORD_VARIABLE) {
        Ok(password) if settings.password().is_none() && !password.is_empty() => {
            info.set_redis_settings(settings.set_password(password))
        }
        _ => info,
    })
}

impl RedisArgs {
    /// The server, if one is named. It is not reached yet.
    pub fn server(&self) -> anyhow::Result<Option<Server>> {
        let Some(url) = &self.redis else { return Ok(None) };
        let info = parse_url(url)?;
        let identity = read_pem(self.redis_cert.as_ref())?.zip(read_pem(self.redis_key.as_ref())?);
        let certificates = TlsCertificates {
            client_tls: identity
                .map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key }),
            root_cert: read_pem(self.redis_ca.as_ref())?,
        };
        let certificates = Some(certificates)
            .filter(|given| given.client_tls.is_some() || given.root_cert.is_some());
        let client = match certificates.clone() {
            Some(certificates) => Client::build_with_tls(info.clone(), certificates),
            None => Client::open(info.clone()),
        };
        let client = client.map_err(|error| explain(&info, &error))?;
        let namespace = self.namespace.clone();
        Ok(Some(Server { info, client, certificates, namespace, connection: None }))
    }
}

/// A server can repeat a command's arguments in its error.
fn explain(info: &ConnectionInfo, error: &RedisError) -> anyhow::Error {
    let cause = match info.redis_settings().password() {
        _ if error.is_timeout() => format!("no answer within {TIMEOUT:?}"),
        Some(password) if !password.is_empty() => error.to_string().replace(password, "***"),
        _ => error.to_string(),
    };
    anyhow!("Redis at {}: {cause}", info.addr())
}

/// A server, and a connection to it that is made whenever there is none.
pub struct Server {
    info: ConnectionInfo,
    client: Client,
    certificates: Option<TlsCertificates>,
    namespace: String,
    connection: Option<Connection>,
}

struct Connection {
    link: Box<dyn ConnectionLike + Send>,
    cluster: Option<Cluster>,
}

struct Cluster {
    nodes: Vec<(String, u16)>,
    mapped_at: Instant,
}

/// The host and port of an item of `CLUSTER SLOTS`, if it is a node.
fn node_address(item: &Value) -> Option<(String, u16)> {
    let [host, port, ..] = item.as_sequence()? else { return None };
    Some((from_redis_value_ref(host).ok()?, from_redis_value_ref(port).ok()?))
}

impl Server {
    /// The same server, with a connection of its own.
    pub fn twin(&self) -> Self {
        Self {
            info: self.info.clone(),
            client: self.client.clone(),
            certificates: self.certificates.clone(),
            namespace: self.namespace.clone(),
            connection: None,
        }
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}:{name}", self.namespace)
    }

    /// Whether the next request can do without connecting.
    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    fn connect(&self) -> RedisResult<Connection> {
        let mut node = self.client.get_connection_with_timeout(TIMEOUT)?;
        node.set_read_timeout(Some(TIMEOUT))?;
        node.set_write_timeout(Some(TIMEOUT))?;
        match redis::cmd("INFO").arg("cluster").query::<String>(&mut node) {
            Ok(info) if info.contains("cluster_enabled:1") => self.connect_to_cluster(&[]),
            // An error with a code is a proxy or an access list that does not allow the question.
            Err(error) if error.code().is_none() => Err(error),
            _ => Ok(Connection { link: Box::new(node), cluster: None }),
        }
    }

    /// Connects through the node that was named, or any of the `known` ones.
    fn connect_to_cluster(&self, known: &[(String, u16)]) -> RedisResult<Connection> {
        let seed = |(node_host, node_port): &(String, u16)| {
            let mut address = self.info.addr().clone();
            if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
                &mut address
            {
                (*host, *port) = (node_host.clone(), *node_port);
            }
            self.info.clone().set_addr(address)
        };
        // One retry follows a redirection. The caller's next request does the rest.
        let mut builder = ClusterClient::builder(known.iter().map(seed).chain([self.info.clone()]))
            .connection_timeout(TIMEOUT)
            .response_timeout(TIMEOUT)
            .retries(1)
            .min_retry_wait(1)
            .max_retry_wait(10);
        if let Some(certificates) = self.certificates.clone() {
            builder = builder.certs(certificates);
        }
        let mut link = builder.build()?.get_connection()?;
        link.set_read_timeout(Some(TIMEOUT))?;
        link.set_write_timeout(Some(TIMEOUT))?;
        let ranges: Vec<Vec<Value>> = redis::cmd("CLUSTER").arg("SLOTS").query(&mut link)?;
        let mut nodes: Vec<_> = ranges.iter().flatten().filter_map(node_address).collect();
        nodes.sort_unstable();
        nodes.dedup();
        let cluster = Cluster { nodes, mapped_at: Instant::now() };
        Ok(Connection { link: Box::new(link), cluster: Some(cluster) })
    }

    /// What is left to use of a connection after an error.
    fn mend(&self, mut connection: Connection, error: &RedisError) -> Option<Connection> {
        match &mut connection.cluster {
            _ if matches!(error.code(), Some("ERR" | "WRONGTYPE")) => Some(connection),
            // Only connecting again leaves a server that has died, or has become a replica.
            None => None,
            Some(cluster) if cluster.mapped_at.elapsed() < REMAP_INTERVAL => Some(connection),
            // A cluster's connection would go on trying a dead node after a replica has taken over.
            Some(cluster) => {
                let fresh = self.connect_to_cluster(&cluster.nodes);
                cluster.mapped_at = Instant::now();
                Some(fresh.unwrap_or(connection))
            }
        }
    }

    pub fn request<T>(
        &mut self,
        request: impl FnOnce(&mut dyn ConnectionLike) -> RedisResult<T>,
    ) -> anyhow::Result<T> {
        let connection = self.connection.take().map_or_else(|| self.connect(), Ok);
        let mut connection = connection.map_err(|error| explain(&self.info, &error))?;
        let result = request(&mut *connection.link);
        self.connection = match &result {
            Ok(_) => Some(connection),
            Err(error) => self.mend(connection, error),
        };
        result.map_err(|error| explain(&self.info, &error))
    }
}
