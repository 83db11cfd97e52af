use std::{
    net::{Ipv4Addr, TcpListener, UdpSocket},
    ops::Range,
};

use crate::{Error, Result, pki::random};

/// Below the ports that systems give to outgoing connections, one of which could otherwise take a
/// server's port while it starts or restarts.
const CANDIDATES: Range<u16> = 20_000..32_000;

/// A free TCP port on loopback that no other sandbox picks, in any process, while this lives.
#[derive(Debug)]
pub(crate) struct Port {
    pub(crate) number: u16,
    /// Holding the UDP port of the same number is a lock that leaves no file behind.
    _claim: UdpSocket,
}

impl Port {
    pub(crate) fn claim() -> Result<Self> {
        let offset = usize::from(u16::from_ne_bytes(random()?)) % CANDIDATES.len();
        let mut numbers = CANDIDATES.cycle().skip(offset).take(CANDIDATES.len());
        numbers.find_map(Self::try_claim).ok_or_else(|| {
            Error::step("pick a port", format!("none in {CANDIDATES:?} is free on 127.0.0.1"))
        })
    }

    fn try_claim(number: u16) -> Option<Self> {
        let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        Some(Self { number, _claim: claim })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claimed_port_is_not_picked_again() {
        let port = Port::claim().unwrap();
        assert!(Port::try_claim(port.number).is_none());
    }
}
