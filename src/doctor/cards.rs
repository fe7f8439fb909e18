//! Checks each card, or the one that `soft0` acts as.

use settings::Settings;
use verbs::{Capability, Device, DeviceCaps, Network, cm};

use super::report::{Report, Verdict};
use super::scale;
use super::trials::{exchange, run_job};
use crate::flags::SettingFlags;

pub fn check(report: &mut Report, settings: &Settings, flags: &SettingFlags, hosts: Option<u32>) {
    let listed = verbs::devices().into_iter();
    let wanted = listed.filter(|info| info.is_software == settings.card.is_some());
    let names = Vec::from_iter(wanted.map(|info| info.name));
    if names.is_empty() {
        report.heading("Cards");
        return match Device::open_cards(settings) {
            Ok(_) => report.add(
                Verdict::Note,
                "none",
                "there is no card, and soft0 needs none",
            ),
            Err(error) => report.add(Verdict::Note, "none", error),
        };
    }
    let default = Device::with_settings(settings).map(|device| device.name().to_owned());
    for name in &names {
        report.heading(&format!("Card {}", settings.card.as_ref().unwrap_or(name)));
        let need = settings.card.is_some()
            || default.as_ref().is_ok_and(|default| default == name)
            || settings.device_names().any(|named| named == name);
        let of_job = match need {
            true => settings.clone(),
            false => settings
                .clone()
                .with_device(format!("{name},{}", soft_rdma::NAME)),
        };
        let settings = settings.clone().with_device(name.clone());
        let device =
            match Device::with_settings(&settings).and_then(|it| it.check_port().map(|()| it)) {
                Ok(device) => device,
                Err(error) => {
                    report.trial("port", need, Err::<&str, _>(error.into()));
                    continue;
                }
            };
        report.trial("port", need, describe_port(&device));
        if !check_address(report, &device, need) {
            continue;
        }
        report.trial(
            "verbs",
            need,
            exchange(&settings).map(|()| "a message arrives"),
        );
        let job = run_job(flags, name).map(|()| "a job of two ranks runs");
        report.trial("MPI", need, job);
        check_limits(report, &device);
        scale::check_memory(report, &device);
        scale::check_job(report, &of_job, hosts, need);
    }
}

fn describe_port(device: &Device) -> anyhow::Result<String> {
    let number = device.default_port();
    let (port, network) = (device.port(number)?, device.network()?);
    let place = match network {
        Network::InfiniBand(_) => format!("InfiniBand, with LID {}", port.lid),
        Network::Roce(_) => format!(
            "RoCE, with GID index {}",
            device.default_gid(number)?.gid_index
        ),
        _ => "iWARP".into(),
    };
    Ok(format!("{number} is active on {place}"))
}

/// Says whether anything can connect.
fn check_address(report: &mut Report, device: &Device, need: bool) -> bool {
    let has_datagrams = device.supports(Capability::Ud);
    match cm::Channel::new(device).and_then(|_| device.ip_address()) {
        Ok(ip) => report.add(Verdict::Ok, "address", ip),
        Err(error) if has_datagrams => {
            let reach = if device.is_infiniband() {
                ""
            } else {
                ", but not across a router"
            };
            let finding = format!(
                "{error}. Programs that use the connection manager fail. MPI connects over UD instead{reach}"
            );
            report.add(Verdict::Note, "address", finding);
        }
        Err(error) => {
            report.trial("address", need, Err::<&str, _>(error.into()));
            return false;
        }
    }
    true
}

/// What a program that was written for another card may trip over.
fn check_limits(report: &mut Report, device: &Device) {
    let (limits, port) = (device.attributes(), device.port(device.default_port()));
    let longest = match port.map_or(0, |port| port.max_msg_sz) {
        0 => String::new(),
        bytes => format!(", max_msg_sz {bytes}"),
    };
    let (list, read) = (limits.max_sge, limits.max_sge_rd);
    let finding = format!("max_sge {list}, max_sge_rd {read}{longest}; MPI keeps within them");
    report.add(Verdict::Ok, "requests", finding);
    if limits.device_cap_flags.contains(DeviceCaps::MEM_WINDOW)
        && !device.supports(Capability::WindowType1)
    {
        let finding = "the card sets their flag, but its driver cannot make one. Use regions";
        report.add(Verdict::Note, "memory windows", finding);
    }
    if device.inline_segments() < limits.max_sge {
        let finding = "before rdma-core 44, its driver sends only the first entry of an inline \
            list. Farside joins the entries; for C verbs programs, upgrade rdma-core";
        report.add(Verdict::Note, "inline data", finding);
    }
}
