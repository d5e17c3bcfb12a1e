//! Reaching the server. Every error from it passes through here, and leaves with no password.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use redis::cluster::{ClusterClient, ClusterConnection, cluster_pipe};
use redis::{
    Client, ClientTlsConfig, Cmd, ConnectionAddr, ConnectionInfo, ConnectionLike,
    IntoConnectionInfo, RedisError, RedisResult, TlsCertificates, Value, from_redis_value_ref,
};

use super::Request;

const PASSWORD_VARIABLE: &str = "RESILIENCE_REDIS_PASSWORD";
/// The longest from a request to its answer. After that the answer is given up.
pub const TIMEOUT: Duration = Duration::from_secs(1);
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

/// The names that rustls gives to certificates which OpenSSL makes by default, and what to do.
const CERTIFICATE_ADVICE: [(&str, &str); 2] = [
    (
        "CaUsedAsEndEntity",
        "the server's certificate is marked as an authority's; make it with \
         `-addext basicConstraints=CA:FALSE`",
    ),
    (
        "UnsupportedCertVersion",
        "the certificate of --redis-cert, or the server's, is not X.509 version 3; make it with an \
         extension, such as subjectAltName",
    ),
];

/// A server can repeat a command's arguments in its error.
fn explain(info: &ConnectionInfo, error: &RedisError) -> anyhow::Error {
    let cause = match info.redis_settings().password() {
        _ if error.is_timeout() => format!("no answer within {TIMEOUT:?}"),
        Some(password) if !password.is_empty() => error.to_string().replace(password, "***"),
        _ => error.to_string(),
    };
    let advice = CERTIFICATE_ADVICE.iter().find(|(name, _)| cause.contains(name));
    anyhow!("Redis at {}: {}", info.addr(), advice.map_or(&cause[..], |(_, advice)| advice))
}

/// A server, and a connection to it that is made whenever there is none.
pub struct Server {
    info: ConnectionInfo,
    client: Client,
    certificates: Option<TlsCertificates>,
    namespace: String,
    connection: Option<Connection>,
}

enum Connection {
    Node(Box<redis::Connection>),
    Cluster(Box<Cluster>),
}

impl Connection {
    fn as_like(&mut self) -> &mut dyn ConnectionLike {
        match self {
            Self::Node(inner) => inner,
            Self::Cluster(cluster) => &mut cluster.inner,
        }
    }

    /// Sends all of `commands` before it reads an answer.
    fn pipeline(&mut self, commands: Vec<Cmd>) -> RedisResult<Vec<RedisResult<Value>>> {
        match self {
            // `redis::Pipeline` would wait out the timeout once for each answer.
            Self::Node(inner) => {
                let packed: Vec<u8> = commands.iter().flat_map(Cmd::get_packed_command).collect();
                inner.send_packed_command(&packed)?;
                commands.iter().map(|_| inner.recv_response().map(Value::extract_error)).collect()
            }
            Self::Cluster(cluster) => {
                let mut pipeline = cluster_pipe();
                commands.iter().for_each(|command| _ = pipeline.add_command(command.clone()));
                Ok(match pipeline.query::<Vec<Value>>(&mut cluster.inner) {
                    Ok(answers) => answers.into_iter().map(Ok).collect(),
                    // One node's failure fails the pipeline, and must not fail the other nodes' keys.
                    Err(_) => {
                        commands.iter().map(|command| command.query(&mut cluster.inner)).collect()
                    }
                })
            }
        }
    }
}

/// Whether the server that gave this error may serve the next request. One that has become a
/// replica will not, and before Redis 7 it says so inside a script's ERR.
fn spares_connection(error: &RedisError) -> bool {
    matches!(error.code(), Some("ERR" | "WRONGTYPE" | "OOM" | "NOSCRIPT"))
        && !error.detail().is_some_and(|detail| detail.contains("READONLY"))
}

struct Cluster {
    inner: ClusterConnection,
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

    fn connect(&self) -> RedisResult<Connection> {
        let mut node = self.client.get_connection_with_timeout(TIMEOUT)?;
        node.set_read_timeout(Some(TIMEOUT))?;
        node.set_write_timeout(Some(TIMEOUT))?;
        match redis::cmd("INFO").arg("cluster").query::<String>(&mut node) {
            Ok(info) if info.contains("cluster_enabled:1") => self.connect_to_cluster(&[]),
            // An error with a code is a proxy or an access list that does not allow the question.
            Err(error) if error.code().is_none() => Err(error),
            _ => Ok(Connection::Node(Box::new(node))),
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
        let mut inner = builder.build()?.get_connection()?;
        inner.set_read_timeout(Some(TIMEOUT))?;
        inner.set_write_timeout(Some(TIMEOUT))?;
        let ranges: Vec<Vec<Value>> = redis::cmd("CLUSTER").arg("SLOTS").query(&mut inner)?;
        let mut nodes: Vec<_> = ranges.iter().flatten().filter_map(node_address).collect();
        nodes.sort_unstable();
        nodes.dedup();
        Ok(Connection::Cluster(Box::new(Cluster { inner, nodes, mapped_at: Instant::now() })))
    }

    /// What is left to use of a connection after an error.
    fn mend(&self, mut connection: Connection, error: &RedisError) -> Option<Connection> {
        match &mut connection {
            _ if spares_connection(error) => Some(connection),
            // Only connecting again leaves a server that has died, or has become a replica.
            Connection::Node(_) => None,
            Connection::Cluster(cluster) if cluster.mapped_at.elapsed() < REMAP_INTERVAL => {
                Some(connection)
            }
            // A cluster's connection would go on trying a dead node after a replica has taken over.
            Connection::Cluster(cluster) => {
                let fresh = self.connect_to_cluster(&cluster.nodes);
                cluster.mapped_at = Instant::now();
                Some(fresh.unwrap_or(connection))
            }
        }
    }

    fn with_connection<T>(
        &mut self,
        act: impl FnOnce(&mut Connection) -> RedisResult<T>,
    ) -> RedisResult<T> {
        let mut connection = self.connection.take().map_or_else(|| self.connect(), Ok)?;
        let result = act(&mut connection);
        self.connection = match &result {
            Ok(_) => Some(connection),
            Err(error) => self.mend(connection, error),
        };
        result
    }

    pub fn request<T>(
        &mut self,
        request: impl FnOnce(&mut dyn ConnectionLike) -> RedisResult<T>,
    ) -> anyhow::Result<T> {
        let result = self.with_connection(|connection| request(connection.as_like()));
        result.map_err(|error| explain(&self.info, &error))
    }

    /// Runs scripts in one round trip, or two if the server lacks one, and gives each one's answer.
    pub fn run_scripts(&mut self, requests: &[Request]) -> Vec<anyhow::Result<Value>> {
        let keys: Vec<String> = requests.iter().map(|request| self.key(&request.name)).collect();
        let command = |at: usize, sends_source| requests[at].command(&keys[at], sends_source);
        let run = |connection: &mut Connection| {
            let all = 0..requests.len();
            let mut answers =
                connection.pipeline(all.clone().map(|at| command(at, false)).collect())?;
            let is_unknown = |at: &usize| {
                answers[*at].as_ref().is_err_and(|error| error.code() == Some("NOSCRIPT"))
            };
            let unknown: Vec<usize> = all.filter(is_unknown).collect();
            if !unknown.is_empty() {
                let again =
                    connection.pipeline(unknown.iter().map(|at| command(*at, true)).collect())?;
                unknown.iter().zip(again).for_each(|(at, answer)| answers[*at] = answer);
            }
            Ok(answers)
        };
        let answers = match self.with_connection(run) {
            Ok(answers) => answers,
            Err(error) => {
                return requests.iter().map(|_| Err(explain(&self.info, &error))).collect();
            }
        };
        let mut errors = answers.iter().filter_map(|answer| answer.as_ref().err());
        if let Some(error) = errors.find(|error| !spares_connection(error)) {
            self.connection = self.connection.take().and_then(|broken| self.mend(broken, error));
        }
        let explained = |error: RedisError| explain(&self.info, &error);
        answers.into_iter().map(|answer| answer.map_err(explained)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_that_may_serve_again_keeps_its_connection() {
        for (reply, is_spared) in [
            // Redis 5 and 6, and then Redis 7.
            (
                "ERR Error running script (call to f_1): @user_script:9: -READONLY You can't write",
                false,
            ),
            ("READONLY You can't write against a read only replica. script: 1", false),
            ("LOADING Redis is loading the dataset in memory", false),
            ("MASTERDOWN Link with MASTER is down", false),
            ("OOM command not allowed when used memory > 'maxmemory'.", true),
            ("ERR a later report from this host has overtaken this one", true),
        ] {
            let value = redis::parse_redis_value(format!("-{reply}\r\n").as_bytes()).unwrap();
            assert_eq!(
                spares_connection(&value.extract_error().unwrap_err()),
                is_spared,
                "{reply}"
            );
        }
    }
}
