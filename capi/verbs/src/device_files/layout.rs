//! What a kernel driver would show of the device in `/sys` and `/dev`, in the kernel's formats.

use std::ffi::{CStr, c_char};
use std::fmt::Display;

use provider::abi::{GidType, LINK_LAYER_INFINIBAND, Transport};
use provider::{Context, Result};
use soft_rdma::NAME;

use crate::ibv::{PKEY, PORT};

/// Stands where a card's PCI function does. `preload/paths.c` lists the top folders too.
const PARENT: &str = "sys/devices/soft0";

#[derive(Hash)]
pub enum Entry {
    Line(String),
    Link(String),
}

#[derive(Default, Hash)]
pub struct Layout(Vec<(String, Entry)>);

impl Layout {
    pub fn of(context: &dyn Context) -> Result<Self> {
        let (mut layout, device) = (Self::default(), format!("{PARENT}/infiniband/{NAME}"));
        layout.link(format!("dev/infiniband/{NAME}"), "/dev/null");
        layout.line(PARENT, "numa_node", -1);
        for class in ["infiniband", "infiniband_verbs"] {
            let path = format!("{PARENT}/{class}/{NAME}");
            layout.link(
                format!("sys/class/{class}/{NAME}"),
                path.replace("sys/", "../../"),
            );
            layout.link(format!("{path}/device"), format!("../../../{NAME}"));
        }
        layout.line(&format!("{PARENT}/infiniband_verbs/{NAME}"), "ibdev", NAME);
        layout.add_identity(&device, context)?;
        let port = format!("{device}/ports/{PORT}");
        layout.add_port(&port, context)?;
        layout.add_gids(&port, context)?;
        Ok(layout)
    }

    /// Each has its path from the root.
    pub fn entries(&self) -> &[(String, Entry)] {
        &self.0
    }

    fn line(&mut self, folder: &str, name: impl Display, text: impl Display) {
        (self.0).push((format!("{folder}/{name}"), Entry::Line(text.to_string())));
    }

    fn link(&mut self, path: String, target: impl Into<String>) {
        self.0.push((path, Entry::Link(target.into())));
    }

    fn add_identity(&mut self, folder: &str, context: &dyn Context) -> Result<()> {
        let attr = context.query_device()?;
        let node_type = match context.transport() {
            Transport::IWARP => "4: RNIC",
            _ => "1: CA",
        };
        self.line(folder, "node_type", node_type);
        self.line(folder, "node_desc", NAME);
        self.line(folder, "fw_ver", text_of(&attr.fw_ver));
        self.line(
            folder,
            "node_guid",
            in_groups(&attr.node_guid.to_ne_bytes()),
        );
        self.line(
            folder,
            "sys_image_guid",
            in_groups(&attr.sys_image_guid.to_ne_bytes()),
        );
        Ok(())
    }

    fn add_port(&mut self, folder: &str, context: &dyn Context) -> Result<()> {
        let port = context.query_port(PORT)?;
        let link_layer = match port.link_layer {
            LINK_LAYER_INFINIBAND => "InfiniBand",
            _ => "Ethernet",
        };
        self.line(folder, "link_layer", link_layer);
        self.line(folder, "state", "4: ACTIVE");
        self.line(folder, "phys_state", "5: LinkUp");
        // The width and speed that `ibv_query_port` gives under every model.
        self.line(folder, "rate", "100 Gb/sec (4X EDR)");
        self.line(folder, "cap_mask", format!("{:#010x}", port.port_cap_flags));
        self.line(folder, "lid", format!("{:#x}", port.lid));
        self.line(folder, "lid_mask_count", port.lmc);
        self.line(folder, "sm_lid", format!("{:#x}", port.sm_lid));
        self.line(folder, "sm_sl", port.sm_sl);
        self.line(folder, "pkeys/0", format!("{PKEY:#06x}"));
        Ok(())
    }

    fn add_gids(&mut self, folder: &str, context: &dyn Context) -> Result<()> {
        for index in 0..context.query_port(PORT)?.gid_tbl_len as u32 {
            let entry = context.query_gid(PORT, index)?;
            let gid = entry.unwrap_or_default().gid;
            self.line(folder, format!("gids/{index}"), in_groups(&gid.0));
            let Some(entry) = entry else { continue };
            let gid_type = match entry.gid_type {
                GidType::ROCE_V2 => "RoCE v2",
                _ => "IB/RoCE v1",
            };
            self.line(folder, format!("gid_attrs/types/{index}"), gid_type);
            if let Some(name) = interface_name(entry.ndev_ifindex) {
                self.line(folder, format!("gid_attrs/ndevs/{index}"), &name);
                self.link(
                    format!("{PARENT}/net/{name}"),
                    format!("/sys/class/net/{name}"),
                );
            }
        }
        Ok(())
    }
}

/// Hexadecimal, with a colon after every second byte.
fn in_groups(bytes: &[u8]) -> String {
    let group = |pair: &[u8]| format!("{:02x}{:02x}", pair[0], pair[1]);
    Vec::from_iter(bytes.chunks(2).map(group)).join(":")
}

fn text_of(characters: &[c_char]) -> String {
    let bytes = Vec::from_iter(characters.iter().map(|&character| character as u8));
    let text = CStr::from_bytes_until_nul(&bytes).unwrap_or_default();
    text.to_string_lossy().into_owned()
}

fn interface_name(index: u32) -> Option<String> {
    let mut name = [0; libc::IF_NAMESIZE];
    // SAFETY: the buffer has the size that the call requires.
    let found = unsafe { libc::if_indextoname(index, name.as_mut_ptr()) };
    (!found.is_null()).then(|| text_of(&name))
}
