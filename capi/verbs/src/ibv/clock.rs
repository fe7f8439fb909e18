//! The device's clock, in which completions are stamped.

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::UNIX_EPOCH;

use provider::Error;

use crate::call::{Arg, or_errno};
use crate::context::ContextArg;

/// `hca_core_clock`: a cycle is a nanosecond.
pub const KILOHERTZ: u64 = 1_000_000;
/// `IBV_VALUES_MASK_RAW_CLOCK`.
const RAW_CLOCK: u32 = 1;

/// `struct ibv_values_ex`.
#[repr(C)]
pub struct Values {
    comp_mask: u32,
    raw_clock: libc::timespec,
}

pub extern "C" fn query_rt_values(context: ContextArg, values: Arg<Values>) -> c_int {
    or_errno("ibv_query_rt_values_ex", || {
        context.get()?;
        let comp_mask = values.get("values")?.comp_mask;
        if comp_mask & !RAW_CLOCK != 0 {
            return Err(Error::invalid("the only value is the raw clock"));
        }
        // Cards put the whole count of cycles in the nanoseconds.
        let raw_clock = libc::timespec {
            tv_sec: 0,
            tv_nsec: soft_rdma::clock() as _,
        };
        values.output("values")?.set(Values {
            comp_mask,
            raw_clock,
        });
        Ok(())
    })
}

/// A reading of the device's clock, as nanoseconds since 1970.
pub fn to_wallclock(stamp: u64) -> u64 {
    /// It changes only when a measurement rules it out, so that jitter does not reach the stamps.
    static OFFSET: AtomicU64 = AtomicU64::new(0);
    let before = soft_rdma::clock();
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    let possible = now.saturating_sub(soft_rdma::clock())..=now.saturating_sub(before);
    let offset = OFFSET
        .load(Relaxed)
        .clamp(*possible.start(), *possible.end());
    OFFSET.store(offset, Relaxed);
    stamp + offset
}
