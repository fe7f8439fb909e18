//! `farside devices`: lists the hardware devices, the software device and the card models.

pub mod card_file;

use std::io::Write;
use std::process::ExitCode;

use cards::Card;
use serde::Serialize;
use settings::Settings;
use verbs::{Capability, Device, DeviceInfo, LINK_LAYER_ETHERNET, Transport};

use crate::flags::SettingFlags;

const EXAMPLES: &str = "\
Examples:
  farside devices
  farside devices --json | jq -r '.[] | select(.default) | .name'
  farside devices --card-file mlx5_0 > our-card.toml";

/// List the RDMA devices, with a * beside the one that programs use by default, and the card models
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Print JSON, with each device's capabilities
    #[arg(long)]
    json: bool,
    /// Print the card file of this device, or of this built-in card
    #[arg(long, value_name = "NAME", conflicts_with = "json")]
    card_file: Option<String>,
    #[command(flatten)]
    flags: SettingFlags,
}

#[derive(Serialize)]
struct Listing {
    name: String,
    default: bool,
    software: bool,
    guid: String,
    ports: Vec<Port>,
    capabilities: Vec<String>,
    /// Why the device could not be asked for its ports and capabilities.
    error: Option<String>,
}

#[derive(Serialize)]
struct Port {
    number: u8,
    fabric: &'static str,
    state: String,
    mtu: Option<u32>,
    /// The LID on InfiniBand, else the IP address.
    address: Option<String>,
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let settings = arguments.flags.settings()?;
    let text = match arguments.card_file {
        Some(name) => match Card::built_in_text(&name) {
            Some(text) => text.into(),
            None => card_file::write(&Device::with_settings(&settings.with_device(name))?)?,
        },
        None if arguments.json => serde_json::to_string_pretty(&list(&settings))? + "\n",
        None => table(&list(&settings)) + &models(settings.card.as_deref())?,
    };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn list(settings: &Settings) -> Vec<Listing> {
    let default = Device::with_settings(settings).map(|device| device.name().to_owned());
    let default = default
        .inspect_err(|error| eprintln!("farside: warning: {error}"))
        .ok();
    let describe = |info| describe(info, settings, default.as_deref());
    verbs::devices().into_iter().map(describe).collect()
}

/// The built-in cards, and the `chosen` one with a `*`.
fn models(chosen: Option<&str>) -> anyhow::Result<String> {
    let file = chosen.filter(|name| Card::built_in_text(name).is_none());
    let mut text =
        String::from("\nWith --card or FARSIDE_CARD, soft0 acts as a card file or one of:\n");
    for name in cards::built_in_names().into_iter().chain(file) {
        let is_chosen = chosen.is_some_and(|chosen| chosen.eq_ignore_ascii_case(name));
        let (card, mark) = (Card::load(name)?, if is_chosen { '*' } else { ' ' });
        text += &format!(
            "{mark} {name:14}  {:10}  {}\n",
            card.fabric, card.description
        );
    }
    Ok(text)
}

fn describe(info: DeviceInfo, settings: &Settings, default: Option<&str>) -> Listing {
    let opened = Device::with_settings(&settings.clone().with_device(info.name.clone()));
    let details = opened.and_then(|device| {
        let is_plain = device.is_software() && settings.card.is_none();
        let ports = 1..=device.attributes().phys_port_cnt;
        let ports = ports.map(|number| port(&device, number, is_plain));
        let supported = Capability::ALL
            .iter()
            .filter(|&&capability| device.supports(capability));
        let capabilities = supported
            .map(|capability| format!("{capability:?}"))
            .collect();
        Ok((ports.collect::<verbs::Result<_>>()?, capabilities))
    });
    let error = details.as_ref().err().map(ToString::to_string);
    let (ports, capabilities) = details.unwrap_or_default();
    Listing {
        default: default == Some(&info.name),
        name: info.name,
        software: info.is_software,
        guid: format!("{:016x}", info.guid),
        ports,
        capabilities,
        error,
    }
}

fn port(device: &Device, number: u8, is_plain_soft0: bool) -> verbs::Result<Port> {
    let attributes = device.port(number)?;
    let ip = || {
        device
            .default_gid(number)
            .ok()
            .map(|entry| entry.gid.ip().to_string())
    };
    let (fabric, address) = match (device.transport(), attributes.link_layer) {
        _ if is_plain_soft0 => ("software", ip()),
        // An iWARP port's GID is its MAC address.
        (Transport::IWARP, _) => ("iWARP", device.ip_address().ok().map(|ip| ip.to_string())),
        (_, LINK_LAYER_ETHERNET) => ("RoCE", ip()),
        _ => ("InfiniBand", Some(format!("LID {}", attributes.lid))),
    };
    let (state, mtu) = (
        attributes.state.to_string().to_lowercase(),
        attributes.active_mtu.bytes(),
    );
    Ok(Port {
        number,
        fabric,
        state,
        mtu,
        address,
    })
}

fn table(listings: &[Listing]) -> String {
    let width = listings
        .iter()
        .fold(6, |most, device| device.name.len().max(most));
    let mut text = format!(
        "  {:width$}  Port  Fabric      State    MTU  Address\n",
        "Device"
    );
    for device in listings {
        let start = format!(
            "{} {:width$}",
            if device.default { '*' } else { ' ' },
            device.name
        );
        text.extend(
            device
                .error
                .iter()
                .map(|error| format!("{start}  {error}\n")),
        );
        for Port {
            number,
            fabric,
            state,
            mtu,
            address,
        } in &device.ports
        {
            let (mtu, address) = (mtu.unwrap_or(0), address.as_deref().unwrap_or("none"));
            text += &format!("{start}  {number:4}  {fabric:10}  {state:6}  {mtu:4}  {address}\n");
        }
    }
    text
}
