//! How a device introduces itself, on every kind of connection.

use std::net::IpAddr;

use bytemuck::{Pod, Zeroable};
use provider::abi::Gid;

use crate::address::Address;
use crate::limits::SLOTS;

const MAGIC: [u8; 8] = *b"farside\n";
/// Changes whenever a frame, a message or shared memory changes its layout. A peer of the other
/// byte order reads it as another number.
const VERSION: u32 = 3;

pub const OUT_OF_DESCRIPTORS: &str = "is out of descriptors; raise the limit with `ulimit -n`";

/// Why a connection is refused that does not start with a hello.
pub const STRANGER: &str = "it is not a Farside device";

/// Its size and its first two fields are the same in every version.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Hello {
    magic: [u8; 8],
    version: u32,
    pub slot: u16,
    pub verdict: Verdict,
    ip: [u8; 16],
    nonce: [u8; 16],
}

/// What the side that was dialled has decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Verdict(u16);

impl Verdict {
    pub const WELCOME: Self = Self(0);
    /// The two dialled each other at once, and the other connection is the one to keep.
    pub const CROSSED: Self = Self(1);
    pub const WRONG_KEY: Self = Self(2);
    pub const NO_DESCRIPTORS: Self = Self(3);
}

impl Hello {
    pub fn new(own: Address, verdict: Verdict) -> Self {
        Self {
            magic: MAGIC,
            version: VERSION,
            slot: own.slot,
            verdict,
            ip: Gid::from(own.host.ip).0,
            nonce: crate::os::random(),
        }
    }

    /// Reads a peer's introduction, or says why it is refused.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        match bytemuck::try_pod_read_unaligned::<Self>(bytes) {
            Ok(Self {
                magic: MAGIC,
                version,
                ..
            }) if version != VERSION => Err(format!(
                "it speaks version {version} of the protocol, and this process version {VERSION}"
            )),
            Ok(Self {
                magic: MAGIC,
                verdict: Verdict::NO_DESCRIPTORS,
                ..
            }) => Err(format!("its process {OUT_OF_DESCRIPTORS}")),
            Ok(
                hello @ Self {
                    magic: MAGIC, slot, ..
                },
            ) if SLOTS.contains(&slot) => Ok(hello),
            _ => Err(STRANGER.into()),
        }
    }

    pub fn ip(&self) -> IpAddr {
        Gid(self.ip).ip()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::Host;

    #[test]
    fn strangers_and_other_versions_are_named() {
        let own = Address {
            host: Host {
                ip: [10, 0, 0, 1].into(),
                is_local: true,
            },
            slot: 9,
        };
        let hello = Hello::new(own, Verdict::WELCOME);
        let parse =
            |hello| Hello::parse(bytemuck::bytes_of(&hello)).map(|hello| (hello.ip(), hello.slot));
        assert_eq!(parse(hello), Ok((own.host.ip, 9)));
        assert!(
            parse(Hello {
                version: 77,
                ..hello
            })
            .unwrap_err()
            .contains("version 77")
        );
        assert!(
            parse(Hello { slot: 0, ..hello })
                .unwrap_err()
                .contains("not a Farside")
        );
        assert!(Hello::parse(b"GET / HTTP/1.0").is_err());
    }
}
