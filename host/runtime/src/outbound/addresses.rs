//! Finding a host's addresses, and keeping a pattern's grant out of private networks. The check is
//! on the addresses that are then dialled, so a name cannot change its answer in between.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;

use ipnet::IpNet;
use verdict_node::rules::Reach;

/// From IANA's registries of special-purpose addresses, with multicast. Those that wrap an IPv4
/// address (Teredo, 6to4) are left out whole.
const NOT_PUBLIC: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 \
    172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 \
    203.0.113.0/24 224.0.0.0/3 ::/3 2001::/23 2001:db8::/32 2002::/16 4000::/2 8000::/1";
/// A network with only IPv6 reaches each IPv4 address behind these first 96 bits.
const NAT64: u128 = 0x0064_ff9b << 64;

#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("{0} is not a public address, which takes a grant that names its host")]
    Private(IpAddr),
    #[error("{0}")]
    Unknown(io::Error),
}

fn is_public(address: IpAddr) -> bool {
    static NETWORKS: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
        NOT_PUBLIC.split(' ').map(|net| net.parse().expect("it is a network")).collect()
    });
    let address = match address.to_canonical() {
        IpAddr::V6(wrapped) if wrapped.to_bits() >> 32 == NAT64 => {
            IpAddr::V4((wrapped.to_bits() as u32).into())
        }
        plain => plain,
    };
    !NETWORKS.iter().any(|network| network.contains(&address))
}

pub fn check(address: IpAddr, reach: Reach) -> Result<(), Unusable> {
    if reach == Reach::Any || is_public(address) { Ok(()) } else { Err(Unusable::Private(address)) }
}

pub async fn resolve(host: &str, reach: Reach) -> Result<Vec<SocketAddr>, Unusable> {
    let found = tokio::net::lookup_host((host, 0)).await.map_err(Unusable::Unknown)?;
    found.map(|address| check(address.ip(), reach).map(|()| address)).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_addresses_of_the_public_internet_are_public() {
        let public = "1.2.3.4 172.32.0.1 100.128.0.1 2a00::1 ::ffff:1.2.3.4 64:ff9b::102:304";
        let private = "0.0.0.0 127.9.9.9 10.1.1.1 172.31.0.1 192.168.1.1 169.254.1.1 100.64.0.1 \
            255.255.255.255 :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.1.1.1 64:ff9b::7f00:1 2002:7f00:1::";
        for (addresses, expected) in [(public, true), (private, false)] {
            for address in addresses.split(' ') {
                assert_eq!(super::is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
