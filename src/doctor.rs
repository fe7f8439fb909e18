//! `farside doctor`: tries what this machine allows, and says how to mend what it lacks.

use std::io::Write;
use std::process::ExitCode;
use std::{fmt, fs};

use anyhow::ensure;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use settings::{Io, Link, Settings};
use verbs::{Device, PortState, QpOptions, Rc};

use crate::flags::SettingFlags;
use crate::libraries::Libraries;

/// Less than this stops most programs on a card.
const AMPLE_LOCKED_BYTES: u64 = 1 << 30;

const EXAMPLES: &str = "\
Examples:
  farside doctor
  farside doctor --link tcp --addr eth0    Check the settings for a job on several hosts";

/// Check what this machine allows, which paths will be used, and how to mend what is missing
///
/// It sends a message over each of soft0's links and on each card. The status is 1 if something
/// that the settings ask for does not work.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    flags: SettingFlags,
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let settings = arguments.flags.settings()?;
    let mut report = Report::default();
    check_software_device(&mut report, &settings);
    check_cards(&mut report, &settings);
    check_programs(&mut report, &settings);
    std::io::stdout().write_all(report.text.as_bytes())?;
    Ok(ExitCode::from(u8::from(report.has_failure)))
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Ok,
    /// Missing, but the settings do not depend on it.
    Note,
    Failure,
}

#[derive(Default)]
struct Report {
    text: String,
    has_failure: bool,
}

impl Report {
    fn heading(&mut self, title: &str) {
        let gap = if self.text.is_empty() { "" } else { "\n" };
        self.text += &format!("{gap}{title}\n");
    }

    fn add(&mut self, verdict: Verdict, subject: &str, finding: impl fmt::Display) {
        let word = match verdict {
            Verdict::Ok => "ok",
            Verdict::Note => "note",
            Verdict::Failure => "FAIL",
        };
        self.has_failure |= verdict == Verdict::Failure;
        self.text += &format!("  {word:4}  {subject:14}  {finding}\n");
    }

    /// Adds the outcome of a trial, whose error is a failure if the settings `need` it to work.
    fn trial(&mut self, subject: &str, need: bool, outcome: anyhow::Result<impl fmt::Display>) {
        match outcome {
            Ok(finding) => self.add(Verdict::Ok, subject, finding),
            Err(error) if need => self.add(Verdict::Failure, subject, error),
            Err(error) => self.add(Verdict::Note, subject, error),
        }
    }
}

fn check_software_device(report: &mut Report, settings: &Settings) {
    report.heading("Software device");
    let settings = settings.clone().with_device(soft_rdma::NAME.into());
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

/// Sends a message between two openings of the device that `settings` name.
fn exchange(settings: &Settings) -> anyhow::Result<()> {
    const MESSAGE: &[u8] = b"farside doctor";
    let devices = [
        Device::with_settings(settings)?,
        Device::with_settings(settings)?,
    ];
    let (mut a, mut b) = verbs::pair_between::<Rc>(&devices[0], &devices[1], QpOptions::new)?;
    b.qp.recv(0, b.pd.allocate(MESSAGE.len())?)
        .map_err(verbs::Error::from)?;
    a.qp.send(0, a.pd.allocate_from(MESSAGE)?)
        .map_err(verbs::Error::from)?;
    a.complete()?;
    let received = b.complete()?.into_buffer();
    ensure!(
        received.as_deref() == Some(MESSAGE),
        "the message arrived changed"
    );
    Ok(())
}

fn check_cards(report: &mut Report, settings: &Settings) {
    report.heading("Cards");
    let mut cards = verbs::devices();
    cards.retain(|device| !device.is_software);
    if cards.is_empty() {
        return report.add(Verdict::Note, "none", why_no_cards());
    }
    for card in cards {
        let need = settings.device_names().any(|name| name == card.name);
        let outcome = try_card(&settings.clone().with_device(card.name.clone()));
        report.trial(&card.name, need, outcome);
    }
    report.trial("locked memory", false, lockable_memory());
}

fn why_no_cards() -> &'static str {
    let has_entries = |folder| fs::read_dir(folder).is_ok_and(|mut all| all.next().is_some());
    if !has_entries("/sys/class/infiniband") {
        "the kernel has no RDMA device, and soft0 needs none"
    } else if !has_entries("/dev/infiniband") {
        "the kernel has a device, but /dev/infiniband is missing. Run `modprobe ib_uverbs`, or \
         give the container `--device /dev/infiniband`"
    } else {
        "the kernel has a device that libibverbs does not offer. Install rdma-core's libraries \
         (on Debian: ibverbs-providers librdmacm1), and run this outside `farside run`"
    }
}

fn try_card(settings: &Settings) -> anyhow::Result<String> {
    let device = Device::with_settings(settings)?;
    let port = device.default_port();
    ensure!(
        device.port(port)?.state == PortState::ACTIVE,
        "no port is active. Check the cable, the interface and, on InfiniBand, the subnet manager"
    );
    exchange(settings)?;
    Ok(format!("works on port {port}"))
}

fn lockable_memory() -> anyhow::Result<String> {
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK)?;
    ensure!(
        limit >= AMPLE_LOCKED_BYTES,
        "a process without CAP_IPC_LOCK can register {} KiB on a card. Raise `ulimit -l`, or give \
         the container `--ulimit memlock=-1`",
        limit >> 10
    );
    Ok(match limit {
        RLIM_INFINITY => "unlimited".into(),
        _ => format!("{} MiB", limit >> 20),
    })
}

fn check_programs(report: &mut Report, settings: &Settings) {
    report.heading("Programs");
    let device = Device::with_settings(settings).map_err(anyhow::Error::from);
    let finding = device.map(|device| format!("Rust and MPI programs use {}", device.name()));
    report.trial("device", true, finding);
    for (subject, libraries) in [
        ("farside run", Libraries::Verbs),
        ("libmpi", Libraries::Mpi),
    ] {
        let folder = libraries.folder();
        report.trial(
            subject,
            false,
            folder.map(|path| path.display().to_string()),
        );
    }
}
