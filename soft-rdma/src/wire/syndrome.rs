//! What an acknowledgement says.

use std::time::Duration;

/// Why a responder refused a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nak {
    Sequence = 0,
    InvalidRequest = 1,
    RemoteAccess = 2,
    RemoteOperation = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    Ack,
    /// No receive was posted; holds the code of the time to wait.
    NotReady(u8),
    Nak(Nak),
}

impl Syndrome {
    pub fn encode(self) -> u8 {
        match self {
            // All ones in place of a credit count: end-to-end flow control is not in use.
            Self::Ack => 0x1f,
            Self::NotReady(timer) => 0x20 | timer,
            Self::Nak(nak) => 0x60 | nak as u8,
        }
    }

    pub fn decode(byte: u8) -> Option<Self> {
        Some(match byte {
            0x00..0x20 => Self::Ack,
            0x20..0x40 => Self::NotReady(byte & 0x1f),
            0x60 => Self::Nak(Nak::Sequence),
            0x61 => Self::Nak(Nak::InvalidRequest),
            0x62 => Self::Nak(Nak::RemoteAccess),
            0x63 => Self::Nak(Nak::RemoteOperation),
            _ => return None,
        })
    }
}

/// The wait that a 5-bit `min_rnr_timer` code stands for.
pub fn rnr_delay(code: u8) -> Duration {
    let micros = match code {
        0 => 655_360,
        1 => 10,
        even if even % 2 == 0 => 10 << (even / 2),
        odd => 15 << (odd / 2),
    };
    Duration::from_micros(micros)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rnr_codes_give_the_specifications_times() {
        let micros = [1, 2, 3, 12, 13, 31, 0].map(|code| rnr_delay(code).as_micros());
        assert_eq!(micros, [10, 20, 30, 640, 960, 491_520, 655_360]);
    }
}
