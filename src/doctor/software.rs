//! Checks `soft0` and its links.

use settings::{Io, Link, Settings};

use super::report::{Report, Verdict};
use super::trials::exchange;

pub fn check(report: &mut Report, settings: &Settings) {
    report.heading("Software device");
    let mut settings = settings.clone().with_device(soft_rdma::NAME.into());
    // Those are the card's, and are checked there.
    (settings.card, settings.ib_port) = (None, None);
    (settings.gid_index, settings.pkey) = (None, None);
    let facts = match soft_rdma::Device::open(&settings) {
        Ok(device) => device.describe(),
        Err(error) => return report.add(Verdict::Failure, soft_rdma::NAME, error),
    };
    for (subject, fact) in facts {
        report.add(Verdict::Ok, subject, fact);
    }
    if let Err(error) = soft_rdma::Device::open(&settings.clone().with_io(Io::Uring)) {
        let advice = "Nothing needs it; Docker's default seccomp profile denies it";
        let cause = std::io::Error::from_raw_os_error(error.errno);
        report.add(Verdict::Note, "io_uring", format!("{cause}. {advice}"));
    }

    let is_local = settings.addr.is_none();
    for link in [Link::Shm, Link::Tcp] {
        let peers = match (settings.link, link) {
            (Link::Auto, Link::Shm) => Some("this user's processes on this host"),
            (Link::Auto, _) if is_local => None,
            (Link::Auto, _) => Some("other hosts and users"),
            (chosen, _) => (chosen == link).then_some("every peer"),
        };
        let finding = peers.map_or("works".into(), |peers| format!("works, and serves {peers}"));
        let outcome = exchange(&settings.clone().with_link(link)).map(|()| finding);
        report.trial(&format!("{link} link"), peers.is_some(), outcome);
    }
    if is_local {
        let advice = "cannot reach soft0. Set FARSIDE_ADDR to an interface or address of this \
            host, and the same FARSIDE_KEY on each";
        report.add(Verdict::Note, "other hosts", advice);
    }
}
