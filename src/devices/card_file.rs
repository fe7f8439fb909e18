//! Writes the card file of a device, from its attributes and from making queues on it. No packet
//! is sent.

use cards::{Atomics, Behaviour, Card, Fabric, Features, Limits, Memlock, QueueSizes, Rounding};
use verbs::{
    Capability, CompletionQueue, Device, DeviceCaps, ErrorKind, LINK_LAYER_ETHERNET, Locality,
    ProtectionDomain, QpCap, QpOptions, Rc, Result, Transport,
};

const HEAD: &str = "\
# Written by `farside devices --card-file`, from the device's attributes and from making queues on it.
";
const UNKNOWN: &str = "\
# It could not find these, which have their usual values: [cm], and in [behaviour] all but
# flushes_posts_in_error. On iWARP it leaves cq_resize, send_with_imm and write_with_imm false.
";

/// Sizes that tell the rules of rounding apart.
const SIZES: [u32; 10] = [1, 2, 5, 16, 17, 33, 100, 129, 250, 1000];
/// The largest queue and the longest inline request that are tried.
const MOST_REQUESTS: u32 = 1 << 15;
const MOST_INLINE: u32 = 1 << 12;

pub fn write(device: &Device) -> anyhow::Result<String> {
    let (card, notes) = describe(device)?;
    Ok(text(&format!("{HEAD}{notes}"), &card))
}

/// The file of `card`, after the `comments`.
pub fn text(comments: &str, card: &Card) -> String {
    let text = format!("{comments}\n{}", card.to_toml());
    if let Err(error) = Card::parse("as written", &text) {
        eprintln!("farside: warning: the file needs correcting by hand: {error}");
    }
    text
}

/// The device as a card without costs, and comments on what could not be found.
pub fn describe(device: &Device) -> anyhow::Result<(Card, String)> {
    let probe = Probe {
        pd: device.create_pd()?,
        cq: device.create_cq(16)?,
    };
    let port = device.port(device.default_port())?;
    let fabric = match (device.transport(), port.link_layer) {
        (Transport::IWARP, _) => Fabric::Iwarp,
        (_, LINK_LAYER_ETHERNET) => Fabric::Roce,
        _ => Fabric::InfiniBand,
    };
    let (limits, mut notes) = (probe.limits(port.max_msg_sz)?, String::from(UNKNOWN));
    let card = Card {
        format: cards::FORMAT,
        extends: None,
        description: format!("The figures of {}", device.name()),
        fabric,
        memlock: Memlock(device.lockable_bytes()),
        port: cards::Port {
            mtu: port.active_mtu.bytes().unwrap_or(256),
            gid_tbl_len: port.gid_tbl_len as u32,
            ipoib: fabric != Fabric::InfiniBand || device.ip_address().is_ok(),
        },
        features: probe.features(),
        behaviour: Behaviour {
            flushes_posts_in_error: probe.takes_posts_in_error()?,
            ..Behaviour::default()
        },
        cm: Default::default(),
        rounding: probe.rounding(&limits, &mut notes)?,
        limits,
        costs: None,
    };
    Ok((card, notes))
}

struct Probe {
    pd: ProtectionDomain,
    cq: CompletionQueue,
}

impl Probe {
    /// What the device gives when `options` change those of the smallest queue pair.
    fn sizes(&self, options: impl FnOnce(QpOptions) -> QpOptions) -> Result<QpCap> {
        let smallest = QpOptions::new(&self.cq).send_depth(1).recv_depth(1);
        let qp = self.pd.create_qp::<Rc>(&options(smallest.max_inline(0)))?;
        Ok(qp.capacity())
    }

    fn limits(&self, max_msg_sz: u32) -> Result<Limits> {
        let attr = self.pd.device().attributes();
        let max_qp_wr = attr.max_qp_wr as u32;
        let most_sends = max_qp_wr.min(MOST_REQUESTS);
        let max_send_wr = match self.sizes(|options| options.send_depth(most_sends)) {
            // Any other refusal may be for want of locked memory.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                Some(self.largest(most_sends, QpOptions::send_depth))
            }
            _ => None,
        };
        // A device that makes no queue pair at all must not seem to take nothing inline.
        self.sizes(|options| options)?;
        Ok(Limits {
            max_qp: attr.max_qp as u32,
            max_qp_wr,
            max_send_wr,
            max_sge: attr.max_sge as u32,
            max_send_sge: None,
            max_sge_rd: attr.max_sge_rd.max(1) as u32,
            max_inline_data: self.largest(MOST_INLINE, QpOptions::max_inline),
            max_qp_rd_atom: attr.max_qp_rd_atom as u32,
            max_qp_init_rd_atom: attr.max_qp_init_rd_atom as u32,
            max_msg_sz,
            max_cq: attr.max_cq as u32,
            max_cqe: attr.max_cqe as u32,
            max_mr: attr.max_mr as u32,
            max_srq_wr: (attr.max_srq > 0).then_some(attr.max_srq_wr as u32),
        })
    }

    /// The largest value of an option, up to `most`, with which the device makes a queue pair.
    fn largest(&self, most: u32, set: fn(QpOptions, u32) -> QpOptions) -> u32 {
        let is_taken = |&value: &u32| self.sizes(|options| set(options, value)).is_ok();
        Vec::from_iter(1..=most).partition_point(is_taken) as u32
    }

    fn features(&self) -> Features {
        let device = self.pd.device();
        let has = |capability| device.supports(capability);
        let windows = has(Capability::WindowType1) || has(Capability::WindowType2);
        let flags = device.attributes().device_cap_flags;
        let window_flags = DeviceCaps::MEM_WINDOW
            | DeviceCaps::MEM_WINDOW_TYPE_2A
            | DeviceCaps::MEM_WINDOW_TYPE_2B;
        let path = device.path_properties(Locality::SameHost);
        Features {
            atomic_cap: match (has(Capability::Atomics), has(Capability::GlobalAtomics)) {
                (_, true) => Atomics::Glob,
                (true, _) => Atomics::Hca,
                _ => Atomics::None,
            },
            ud: has(Capability::Ud),
            uc: has(Capability::Uc),
            srq: has(Capability::Srq),
            srq_resize: has(Capability::SrqResize),
            cq_resize: device
                .create_cq(16)
                .and_then(|mut cq| cq.resize(64))
                .is_ok(),
            windows,
            claims_windows: !windows && flags.intersects(window_flags),
            send_with_imm: has(Capability::Immediate),
            write_with_imm: has(Capability::Immediate),
            data_in_order: has(Capability::WriteInOrder),
            implicit_region: has(Capability::ImplicitRegion),
            cheap_registration: has(Capability::CheapRegistration),
            needs_peer_cpu: path.needs_peer_cpu,
            direct: path.is_direct,
        }
    }

    fn takes_posts_in_error(&self) -> Result<bool> {
        let qp = self.pd.create_qp::<Rc>(&QpOptions::new(&self.cq))?;
        qp.set_error()?;
        Ok(qp.recv(0, self.pd.allocate(8)?).is_ok())
    }

    /// The rule of each kind of queue. One that no rule fits gets a line in `notes`.
    fn rounding(&self, limits: &Limits, notes: &mut String) -> Result<QueueSizes> {
        let mut rule = |queue, limit, size: &dyn Fn(u32) -> Result<u32>| {
            let asked = SIZES.into_iter().filter(|&asked| asked <= limit);
            let seen = asked.map(|asked| Ok((asked, size(asked)?)));
            let seen = seen.collect::<Result<Vec<_>>>()?;
            Result::<_>::Ok(fit(&seen, limit).unwrap_or_else(|| {
                *notes += &format!("# No rule fits rounding.{queue}. Asked and given: {seen:?}\n");
                Rounding::default()
            }))
        };
        let sends = limits.max_send_wr.unwrap_or(limits.max_qp_wr);
        Ok(QueueSizes {
            send: rule("send", sends, &|asked| {
                Ok(self.sizes(|options| options.send_depth(asked))?.max_send_wr)
            })?,
            recv: rule("recv", limits.max_qp_wr, &|asked| {
                Ok(self.sizes(|options| options.recv_depth(asked))?.max_recv_wr)
            })?,
            srq: rule("srq", limits.max_srq_wr.unwrap_or(0), &|asked| {
                Ok(self.pd.create_srq(asked, 1)?.query()?.max_wr)
            })?,
            cq: rule("cq", limits.max_cqe, &|asked| {
                Ok(self.pd.device().create_cq(asked)?.capacity())
            })?,
        })
    }
}

/// The simplest rule that gives each size that was `seen` for the size that was asked for.
fn fit(seen: &[(u32, u32)], limit: u32) -> Option<Rounding> {
    let smallest = seen.first().map_or(0, |&(_, given)| given);
    let steps = [1, 2, 4, 8, 16, 32, 64]
        .into_iter()
        .flat_map(|multiple_of| {
            [(1, false), (1, true), (2, false), (2, true)].map(|(times, power_of_two)| Rounding {
                multiple_of,
                times,
                power_of_two,
                ..Rounding::default()
            })
        });
    let rules = steps.flat_map(|steps| (0..=512).map(move |reserve| Rounding { reserve, ..steps }));
    rules
        .flat_map(|rule| [0, smallest].map(|at_least| Rounding { at_least, ..rule }))
        .find(|rule| {
            seen.iter()
                .all(|&(asked, given)| rule.apply(asked, limit) == given)
        })
}
