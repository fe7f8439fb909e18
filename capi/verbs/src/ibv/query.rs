//! Questions about the device, its port and its addresses.

use std::ffi::{c_int, c_uint};
use std::mem::offset_of;

use provider::abi::{DeviceAttr, Gid, GidEntry, GidType, PortAttr};
use provider::{Error, Result};

use super::{PKEY, PORT, clock};
use crate::call::{Arg, explain, guarded, or_errno, or_minus_one, or_value};
use crate::context::{Context, ContextArg};

/// `struct ibv_device_attr_ex`. The gaps are capabilities that the device lacks.
#[derive(Default)]
#[repr(C)]
pub struct DeviceAttrEx {
    orig_attr: DeviceAttr,
    paging: [u64; 4],
    completion_timestamp_mask: u64,
    hca_core_clock: u64,
    device_cap_flags_ex: u64,
    offloads: [u32; 27],
    phys_port_cnt_ex: u32,
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_query_device(context: ContextArg, attr: Arg<DeviceAttr>) -> c_int {
    or_errno("ibv_query_device", || {
        let found = context.get()?.device.query_device()?;
        attr.output("device_attr").map(|attr| attr.set(found))
    })
}

pub unsafe extern "C" fn query_device_ex(
    context: ContextArg,
    _input: Arg<u32>,
    attr: Arg<DeviceAttrEx>,
    size: usize,
) -> c_int {
    or_errno("ibv_query_device_ex", || {
        let orig_attr = context.get()?.device.query_device()?;
        let found = DeviceAttrEx {
            orig_attr,
            completion_timestamp_mask: u64::MAX,
            hca_core_clock: clock::KILOHERTZ,
            device_cap_flags_ex: orig_attr.device_cap_flags.bits().into(),
            phys_port_cnt_ex: orig_attr.phys_port_cnt.into(),
            ..Default::default()
        };
        // SAFETY: the header passes the struct's size.
        unsafe { attr.output("attr")?.set_sized(&found, size) };
        Ok(())
    })
}

pub unsafe extern "C" fn query_port(
    context: ContextArg,
    port: u8,
    attr: Arg<PortAttr>,
    size: usize,
) -> c_int {
    or_errno("ibv_query_port", || {
        let found = context.get()?.device.query_port(port)?;
        // SAFETY: the header passes the struct's size.
        unsafe { attr.output("port_attr")?.set_sized(&found, size) };
        Ok(())
    })
}

/// The exported call, whose struct is the original, shorter one.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_query_port(context: ContextArg, port: u8, attr: Arg<PortAttr>) -> c_int {
    // SAFETY: every version of the struct has this much.
    unsafe { query_port(context, port, attr, offset_of!(PortAttr, port_cap_flags2)) }
}

/// The entries of the GID table that are not empty.
fn gid_table(context: &Context) -> Result<Vec<GidEntry>> {
    let len = context.device.query_port(PORT)?.gid_tbl_len as u32;
    let entries = (0..len).map(|index| context.device.query_gid(PORT, index));
    entries.filter_map(Result::transpose).collect()
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_gid(context: ContextArg, port: u8, index: u32, gid: Arg<Gid>) -> c_int {
    or_minus_one("ibv_query_gid", || {
        let entry = context.get()?.device.query_gid(port, index)?;
        gid.output("gid")?.set(entry.unwrap_or_default().gid);
        Ok(())
    })
}

/// `ibv_query_gid_type`, which `link/private.c` exports. It gives 1 for RoCEv2, and else 0.
#[unsafe(no_mangle)]
extern "C" fn farside_query_gid_type(
    context: ContextArg,
    port: u8,
    index: u32,
    gid_type: Arg<c_uint>,
) -> c_int {
    or_minus_one("ibv_query_gid_type", || {
        let entry = context.get()?.device.query_gid(port, index)?;
        let routable = entry.is_some_and(|entry| entry.gid_type == GidType::ROCE_V2);
        gid_type.output("type")?.set(routable.into());
        Ok(())
    })
}

fn check_gid_query(flags: u32, entry_size: usize) -> Result<()> {
    if flags != 0 || entry_size < size_of::<GidEntry>() {
        return Err(Error::invalid("flags must be 0, and entries whole"));
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn _ibv_query_gid_ex(
    context: ContextArg,
    port: u32,
    index: u32,
    entry: Arg<GidEntry>,
    flags: u32,
    entry_size: usize,
) -> c_int {
    or_errno("ibv_query_gid_ex", || {
        check_gid_query(flags, entry_size)?;
        let port = port.try_into().unwrap_or(u8::MAX);
        let found = context.get()?.device.query_gid(port, index)?;
        let empty = || Error::new(libc::ENODATA, format!("GID index {index} is empty"));
        entry.output("entry")?.set(found.ok_or_else(empty)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_table(
    context: ContextArg,
    entries: Arg<GidEntry>,
    room: usize,
    flags: u32,
    entry_size: usize,
) -> isize {
    let filled = guarded(|| {
        check_gid_query(flags, entry_size)?;
        let table = gid_table(context.get()?)?;
        if room < table.len() {
            let reason = format!("{} entries do not fit in {room}", table.len());
            return Err(Error::invalid(reason));
        }
        entries.output("entries")?;
        for (index, entry) in table.iter().enumerate() {
            // SAFETY: the array has `room` entries of `entry_size` bytes.
            unsafe { entries.raw().byte_add(index * entry_size).write(*entry) };
        }
        Ok(table.len() as isize)
    });
    filled.unwrap_or_else(|error| -explain("ibv_query_gid_table", &error) as isize)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_pkey(context: ContextArg, port: u8, index: c_int, pkey: Arg<u16>) -> c_int {
    or_minus_one("ibv_query_pkey", || {
        context.get()?.device.query_port(port)?;
        if index != 0 {
            return Err(Error::invalid("the only P_Key index is 0"));
        }
        pkey.output("pkey").map(|pkey| pkey.set(PKEY.to_be()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_pkey_index(context: ContextArg, port: u8, pkey: u16) -> c_int {
    or_value("ibv_get_pkey_index", -1, || {
        context.get()?.device.query_port(port)?;
        match u16::from_be(pkey) {
            PKEY => Ok(0),
            _ => Err(Error::new(libc::ENOENT, "the only P_Key is 0xffff")),
        }
    })
}
