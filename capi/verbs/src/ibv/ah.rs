//! Address handles.

use std::ffi::c_int;
use std::net::IpAddr;
use std::sync::atomic::Ordering;

use provider::abi::{self, AhAttr, GRH_LEN, Gid, GidType, GlobalRoute, Wc, WcFlags};
use provider::{AhHandle, Error, Result};

use super::pd::Pd;
use crate::call::{Arg, or_minus_one, or_null};
use crate::context::{Context, ContextArg};
use crate::object::{Object, kind};

pub struct Ah {
    handle: AhHandle,
}
kind!(Ah, "address handle", abi::Ah, destroy_ah);

/// The front of a UD receive: an IPv6 header, or 20 unused bytes and an IPv4 header.
type Header = [u8; GRH_LEN];

fn create(pd: &Object<Pd>, attr: &AhAttr) -> Result<*mut abi::Ah> {
    // An address without a GID is tolerated so that InfiniBand programs can send. With nothing to
    // send from, the program is asking what the port takes, and gets a RoCE card's answer.
    if attr.is_global == 0
        && !pd.has_datagram_qp.load(Ordering::Relaxed)
        && pd.device().query_port(super::PORT)?.lid == 0
    {
        let reason = "is_global is 0, and a RoCE port needs a GID. soft0 does without one only in \
            a protection domain that has a UD queue pair";
        return Err(Error::invalid(reason));
    }
    let address = Object::create(&pd.context, |_| {
        // SAFETY: the domain is live.
        let handle = unsafe { pd.device().create_ah(pd.handle, attr)? };
        let public = abi::Ah {
            context: pd.context.public().cast(),
            pd: pd.pointer(),
            // SAFETY: a live address handle can be read through its handle.
            ..unsafe { *handle.0 }
        };
        Ok((public, Ah { handle }))
    })?;
    Ok(address.pointer())
}

/// The route back to a datagram's sender.
fn reply_route(header: &Header) -> Result<GlobalRoute> {
    fn bytes<const LEN: usize>(header: &Header, start: usize) -> [u8; LEN] {
        std::array::from_fn(|index| header[start + index])
    }
    let mut route = GlobalRoute {
        hop_limit: u8::MAX,
        ..Default::default()
    };
    if header[0] >> 4 == 6 {
        let first_word = u32::from_be_bytes(bytes(header, 0));
        (route.traffic_class, route.flow_label) = ((first_word >> 20) as u8, first_word & 0xf_ffff);
        route.dgid = Gid(bytes(header, 8));
        Ok(route)
    } else if header[20] >> 4 == 4 {
        let sender = IpAddr::from(bytes::<4>(header, 32));
        (route.traffic_class, route.dgid) = (header[21], sender.into());
        Ok(route)
    } else {
        let reason = "grh does not point at the first 40 bytes of a UD receive";
        Err(Error::new(libc::EPROTONOSUPPORT, reason))
    }
}

fn reply_path(context: &Context, port: u8, wc: &Wc, header: &Arg<Header>) -> Result<AhAttr> {
    let mut attr = AhAttr {
        dlid: wc.slid,
        sl: wc.sl,
        src_path_bits: wc.dlid_path_bits,
        port_num: port,
        ..Default::default()
    };
    if wc.wc_flags.contains(WcFlags::GRH) {
        (attr.grh, attr.is_global) = (reply_route(header.get("grh")?)?, 1);
        // It starts at the first GID of the sender's family, and of RoCEv2 if there is one.
        let mut gids = context.device.query_gids(port)?;
        gids.retain(|entry| entry.gid.ip().is_ipv4() == attr.grh.dgid.ip().is_ipv4());
        let own = gids
            .iter()
            .min_by_key(|entry| entry.gid_type != GidType::ROCE_V2);
        attr.grh.sgid_index = own.map_or(0, |entry| entry.gid_index as u8);
    }
    Ok(attr)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_ah(pd: Arg<Object<Pd>>, attr: Arg<AhAttr>) -> *mut abi::Ah {
    or_null("ibv_create_ah", || create(pd.get("pd")?, attr.get("attr")?))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_init_ah_from_wc(
    context: ContextArg,
    port: u8,
    wc: Arg<Wc>,
    header: Arg<Header>,
    attr: Arg<AhAttr>,
) -> c_int {
    or_minus_one("ibv_init_ah_from_wc", || {
        let path = reply_path(context.get()?, port, wc.get("wc")?, &header)?;
        attr.output("ah_attr").map(|attr| attr.set(path))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_ah_from_wc(
    pd: Arg<Object<Pd>>,
    wc: Arg<Wc>,
    header: Arg<Header>,
    port: u8,
) -> *mut abi::Ah {
    or_null("ibv_create_ah_from_wc", || {
        let pd = pd.get("pd")?;
        create(pd, &reply_path(&pd.context, port, wc.get("wc")?, &header)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_ah(ah: Arg<Object<Ah>>) -> c_int {
    Object::destroy_for("ibv_destroy_ah", ah)
}
