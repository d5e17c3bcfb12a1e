//! Who sent a request: one key for each client, however its address is written.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::{Error, printable};

/// The header that trusted proxies are taken to write, unless another is named.
pub const FORWARDED_HEADER: &str = "x-forwarded-for";

const LOOPBACK: &str = "127.0.0.0/8 ::1";
const PRIVATE: &str = "127.0.0.0/8 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 ::1 fc00::/7";

/// The proxies whose word on a client's address is believed. By default there are none, but for a
/// peer on a Unix socket, which is on this host and has no address of its own to go by.
#[derive(Clone, Debug, Default)]
pub struct TrustedProxies(Vec<Network>);

impl TrustedProxies {
    /// Reads addresses, networks such as `10.0.0.0/8`, and the words `loopback` and `private`, with
    /// commas or spaces between them.
    pub fn parse(list: &str) -> Result<Self, Error> {
        let mut networks = Vec::new();
        for entry in list.split([',', ' ', '\t', '\n']).filter(|entry| !entry.is_empty()) {
            match entry {
                "loopback" => networks.extend(Self::parse(LOOPBACK)?.0),
                "private" => networks.extend(Self::parse(PRIVATE)?.0),
                _ => networks.push(Network::parse(entry).ok_or_else(|| {
                    Error::Invalid(format!(
                        "the trusted proxy \"{}\" is not an IP address, a network such as \
                         10.0.0.0/8, \"loopback\" or \"private\"",
                        printable(entry)
                    ))
                })?),
            }
        }
        Ok(Self(networks))
    }

    /// The key of a request's client, or `None` if nothing says who that is.
    ///
    /// `peer` is the other end of the connection, as the server writes it. `forwarded` is all the
    /// lines of the one header that the proxies write, joined with commas. It is read from the
    /// right, and only as far as trusted proxies wrote it: the rest is the client's own claim.
    pub fn client_key(&self, peer: &[u8], forwarded: &[u8]) -> Option<ClientKey> {
        // Most peers are these. The parser takes one spelling of each, so the text is the key.
        if let Ok(text) = str::from_utf8(peer)
            && let text = text.split_once(':').map_or(text, |(address, _)| address)
            && let Ok(address) = text.parse()
            && (forwarded.is_empty() || !self.contains(IpAddr::V4(address)))
        {
            self.warn_if_proxy(IpAddr::V4(address), forwarded);
            return Some(ClientKey::verbatim(text.as_bytes()));
        }
        match Hop::parse(peer) {
            Hop::Address(address) => Some(self.client_key_of(address, forwarded)),
            Hop::UnixSocket => self.follow(None, forwarded).map(ClientKey::from),
            Hop::Other => Some(ClientKey::verbatim(peer)),
        }
    }

    /// Like [`client_key`](Self::client_key), for a peer that is known to have an IP address.
    pub fn client_key_of(&self, peer: IpAddr, forwarded: &[u8]) -> ClientKey {
        self.warn_if_proxy(peer, forwarded);
        self.follow(Some(peer), forwarded).unwrap_or(peer).into()
    }

    /// Says once that a peer looks like a proxy of the server's own, and is not trusted.
    fn warn_if_proxy(&self, peer: IpAddr, forwarded: &[u8]) {
        // Relaxed: it guards no other word.
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        if forwarded.is_empty() || HAS_WARNED.load(Relaxed) || self.contains(peer) {
            return;
        }
        let peer = peer.to_canonical();
        let is_private = match peer {
            IpAddr::V4(address) => address.is_private(),
            IpAddr::V6(address) => address.is_unique_local(),
        };
        // A server that reads the header itself gives one of its addresses as the peer.
        let is_peer = |entry| matches!(Hop::parse(node_of(entry)), Hop::Address(it) if it.to_canonical() == peer);
        if (is_private || peer.is_loopback())
            && !split_from_right(forwarded, b',').any(is_peer)
            && !HAS_WARNED.swap(true, Relaxed)
        {
            super::warn(&format!(
                "requests come through a proxy at {peer}, so rules with per = \"key\" count all of \
                 its clients as one; if it is yours, list it among the middleware's trusted proxies"
            ));
        }
    }

    fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(address))
    }

    fn follow(&self, peer: Option<IpAddr>, forwarded: &[u8]) -> Option<IpAddr> {
        let (mut client, mut entries) = (peer, split_from_right(forwarded, b','));
        while client.is_none_or(|address| self.contains(address)) {
            match entries.next().map(|entry| Hop::parse(node_of(entry))) {
                Some(Hop::Address(address)) => client = Some(address),
                // Nothing vouches for what is to the left of a hop that has no address.
                Some(Hop::UnixSocket | Hop::Other) | None => break,
            }
        }
        client
    }
}

/// IPv4 networks are held in their mapped form, so that one comparison serves both families.
#[derive(Clone, Copy, Debug)]
struct Network {
    bits: u128,
    host_bit_count: u32,
}

impl Network {
    fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = text.split_once('/').map_or((text, None), |(a, p)| (a, Some(p)));
        let address: IpAddr = address.parse().ok()?;
        let width: u32 = if address.is_ipv4() { 32 } else { 128 };
        let prefix = prefix.map_or(Some(width), |prefix| prefix.parse().ok())?;
        Some(Self { bits: mapped_bits(address), host_bit_count: width.checked_sub(prefix)? })
    }

    fn contains(self, address: IpAddr) -> bool {
        (self.bits ^ mapped_bits(address)).checked_shr(self.host_bit_count).unwrap_or(0) == 0
    }
}

fn mapped_bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

enum Hop {
    Address(IpAddr),
    UnixSocket,
    Other,
}

impl Hop {
    fn parse(text: &[u8]) -> Self {
        let Ok(text) = str::from_utf8(text.trim_ascii()) else { return Self::Other };
        // Each server has its own way to say that the peer is on a Unix socket.
        if matches!(text, "" | "localhost")
            || text.starts_with(['@', '/'])
            || text.starts_with("unix:")
        {
            return Self::UnixSocket;
        }
        let parse = |text: &str| text.split('%').next()?.parse().ok();
        match text.strip_prefix('[') {
            Some(bracketed) => parse(bracketed.split(']').next().unwrap_or_default()),
            None => parse(text).or_else(|| parse(text.rsplit_once(':')?.0)),
        }
        .map_or(Self::Other, Self::Address)
    }
}

/// The parts that are not empty, last first. A separator inside quotes does not count. Working from
/// the right means that a quote which a client left open cannot swallow what a proxy appended.
fn split_from_right(mut rest: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let mut is_quoted = false;
        let found = (0..rest.len()).rev().find(|&at| {
            if rest[at] == b'"' {
                let backslashes = rest[..at].iter().rev().take_while(|byte| **byte == b'\\');
                is_quoted ^= backslashes.count() % 2 == 0;
            }
            rest[at] == separator && !is_quoted
        });
        let part = &rest[found.map_or(0, |at| at + 1)..];
        rest = &rest[..found.unwrap_or(0)];
        Some(part.trim_ascii())
    })
    .filter(|part| !part.is_empty())
}

/// The `for` parameter of an entry of `Forwarded` (RFC 7239), or else the whole entry.
fn node_of(entry: &[u8]) -> &[u8] {
    let node = split_from_right(entry, b';').find_map(|pair| {
        let (name, value) = pair.split_at_checked(4)?;
        name.eq_ignore_ascii_case(b"for=").then_some(value)
    });
    let node = node.unwrap_or(entry);
    node.strip_prefix(b"\"").and_then(|node| node.strip_suffix(b"\"")).unwrap_or(node)
}

/// A client's key: its IPv4 address, such as `192.0.2.7`, or its IPv6 network, such as
/// `2001:db8:1:2::/64`, since one host may use every address of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientKey {
    bytes: [u8; Self::MAX_BYTES],
    length: usize,
}

impl ClientKey {
    /// No key is longer.
    pub const MAX_BYTES: usize = 64;

    /// Its text.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    fn verbatim(text: &[u8]) -> Self {
        Self::written(|out| out.write_all(text))
    }

    fn written(write: impl FnOnce(&mut &mut [u8]) -> std::io::Result<()>) -> Self {
        let mut bytes = [0; Self::MAX_BYTES];
        let mut room = &mut bytes[..];
        // It fails only by filling the buffer, and what fits is then the key.
        let _ = write(&mut room);
        Self { length: Self::MAX_BYTES - room.len(), bytes }
    }
}

impl From<IpAddr> for ClientKey {
    fn from(address: IpAddr) -> Self {
        Self::written(|out| match address.to_canonical() {
            IpAddr::V4(address) => write!(out, "{address}"),
            IpAddr::V6(address) => match address.segments() {
                // A translator puts every IPv4 client into this one network (RFC 6052).
                [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
                    write!(out, "{}", Ipv4Addr::from_bits(address.to_bits() as u32))
                }
                _ if address.is_loopback() => write!(out, "{address}"),
                _ => write!(out, "{}/64", Ipv6Addr::from_bits(address.to_bits() >> 64 << 64)),
            },
        })
    }
}
