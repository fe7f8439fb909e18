//! Writes the traffic of any link to a pcap file, as the RoCEv2 frames that a card would have sent.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use provider::Result;

use crate::address::Address;
use crate::limits::PORT_MTU;
use crate::memory::Span;
use crate::os::{Descriptor, Doing};
use crate::wire::{Flags, Flow, Header, Traits};

/// Times in nanoseconds, version 2.4, frames of up to 64 KiB that start with their IP header.
const FILE_HEADER: [u32; 6] = [
    0xa1b2_3c4d,
    u32::from_ne_bytes(bytemuck::must_cast([2u16, 4])),
    0,
    0,
    0xffff,
    101,
];
/// A sender's UDP port is this plus its slot, so that processes on one host can be told apart.
const FIRST_PORT: u16 = 0xc000;

pub struct Capture {
    /// Unbuffered, so that a process that is killed leaves all its frames. `None` after a failure.
    file: Option<Descriptor<File>>,
}

impl Capture {
    pub fn create(folder: &Path, own: Address) -> Result<Self> {
        let path = folder.join(format!("farside-{}-{}.pcap", std::process::id(), own.slot));
        // It holds payloads and remote keys.
        let created = fs::create_dir_all(folder).and_then(|()| {
            let mut options = OpenOptions::new();
            runtime::streams::avoiding(|| {
                options.write(true).create_new(true).mode(0o600).open(&path)
            })
        });
        let file = created.and_then(|mut file| {
            file.write_all(bytemuck::bytes_of(&FILE_HEADER))
                .map(|()| file)
        });
        Ok(Self {
            file: Some(Descriptor::of(
                file.doing(&format!("write {} for FARSIDE_PCAP", path.display()))?,
            )),
        })
    }

    /// Records a packet, which a large one stands for several of.
    pub fn record(&mut self, from: Address, to: IpAddr, header: &Header, payload: &[u8]) {
        let flow = Flow {
            from: SocketAddr::new(from.host.ip, FIRST_PORT + from.slot),
            to,
        };
        let traits = header.opcode.traits();
        let tells_mtu = !traits.contains(Traits::RESPONSE) && (8..=12).contains(&header.detail);
        let mtu = if tells_mtu {
            1 << header.detail
        } else {
            PORT_MTU as usize
        };
        let count = payload.len().div_ceil(mtu).max(1);
        let (mut records, mut packet) = (Vec::new(), Vec::new());
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        for index in 0..count {
            let piece = &payload[index * mtu..payload.len().min((index + 1) * mtu)];
            let is_last = index + 1 == count;
            let part = Header {
                opcode: header.opcode.part(index == 0, is_last),
                flags: if is_last {
                    header.flags
                } else {
                    Flags::empty()
                },
                psn: header.psn.plus(index as u32),
                len: piece.len() as u32,
                ..*header
            };
            part.write_roce(
                |packet| Span::from(piece).append_to(packet),
                flow,
                &mut packet,
            )
            .expect("a slice can be read");
            let headers = flow.headers(header.marking(), packet.len());
            let len = (headers.len() + packet.len()) as u32;
            records.extend_from_slice(bytemuck::bytes_of(&[
                now.as_secs() as u32,
                now.subsec_nanos(),
                len,
                len,
            ]));
            records.extend(headers.iter().chain(&packet));
        }
        if let Some(Err(error)) = self
            .file
            .as_mut()
            .map(|file| file.get_mut().write_all(&records))
        {
            runtime::error!("the capture ends here: {error}");
            self.file = None;
        }
    }
}
