//! `farside devices`: lists the hardware devices and the software device.

use std::io::Write;
use std::process::ExitCode;

use serde::Serialize;
use settings::Settings;
use verbs::{Capability, Device, DeviceInfo, LINK_LAYER_ETHERNET, Transport};

const EXAMPLES: &str = "\
Examples:
  farside devices
  farside devices --json | jq -r '.[] | select(.default) | .name'";

/// List the RDMA devices, with a * beside the one that programs use by default
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Print JSON, with each device's capabilities
    #[arg(long)]
    json: bool,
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
    let settings = Settings::from_env()?;
    let default = Device::with_settings(&settings).map(|device| device.name().to_owned());
    let default = default
        .inspect_err(|error| eprintln!("farside: warning: {error}"))
        .ok();
    let list = |info| describe(info, &settings, default.as_deref());
    let listings: Vec<_> = verbs::devices().into_iter().map(list).collect();
    let text = if arguments.json {
        serde_json::to_string_pretty(&listings)? + "\n"
    } else {
        table(&listings)
    };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn describe(info: DeviceInfo, settings: &Settings, default: Option<&str>) -> Listing {
    let opened = Device::with_settings(&settings.clone().with_device(info.name.clone()));
    let details = opened.and_then(|device| {
        let ports = (1..=device.attributes().phys_port_cnt).map(|number| port(&device, number));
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

fn port(device: &Device, number: u8) -> verbs::Result<Port> {
    let attributes = device.port(number)?;
    let ip = || {
        device
            .default_gid(number)
            .ok()
            .map(|entry| entry.gid.ip().to_string())
    };
    let (fabric, address) = match (device.transport(), attributes.link_layer) {
        _ if device.is_software() => ("software", ip()),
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
