//! The extended completion queue, which is read one completion and one field at a time.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use provider::abi::Wc;
use provider::abi::objects::Slot;
use provider::{Error, Result};

use super::channel::Channel;
use super::clock;
use super::cq::{self, Cq, CqEx};
use crate::call::{Arg, explain, field, guarded, or_null, or_value};
use crate::context::ContextArg;
use crate::object::Object;

/// `IBV_WC_STANDARD_FLAGS`: the fields of `struct ibv_wc`.
const STANDARD_FIELDS: u64 = 0x7f;
/// `IBV_WC_EX_WITH_COMPLETION_TIMESTAMP`, and its `_WALLCLOCK`.
const TIMESTAMPS: u64 = 1 << 7 | 1 << 11;
const HAS_FLAGS: u32 = 1;
const SINGLE_THREADED: u32 = 1;

/// `struct ibv_cq_init_attr_ex`, up to the fields that the device can honour.
#[repr(C)]
pub struct CqInitAttrEx {
    cqe: u32,
    cq_context: *mut c_void,
    channel: Arg<Object<Channel>>,
    comp_vector: u32,
    wc_flags: u64,
    comp_mask: u32,
    flags: u32,
}

/// Fills in the calls of a queue that the program has not seen yet.
fn extend(cq: &Object<Cq>) {
    macro_rules! readers {
        ($($wc:ident => $value:expr),* $(,)?) => {[$({
            // Narrower results are returned in the same register.
            extern "C" fn read(cq: Arg<Object<Cq>>) -> u32 {
                let $wc = current(&cq);
                $value
            }
            read as Slot
        }),*]};
    }
    field!(cq, polling).set([start_poll as Slot, next_poll as Slot, end_poll as Slot]);
    field!(cq, readers).set(readers![
        wc => wc.opcode.0,
        wc => wc.vendor_err,
        wc => wc.byte_len,
        wc => wc.imm_data,
        wc => wc.qp_num,
        wc => wc.src_qp,
        wc => wc.wc_flags.bits(),
        wc => wc.slid.into(),
        wc => wc.sl.into(),
        wc => wc.dlid_path_bits.into(),
    ]);
    field!(cq, absent_readers).set([read_zero as Slot; 3]);
    field!(cq, read_completion_ts).set(read_timestamp as Slot);
    field!(cq, read_completion_wallclock_ns).set(read_wallclock as Slot);
}

pub extern "C" fn create_cq_ex(context: ContextArg, attr: Arg<CqInitAttrEx>) -> *mut CqEx {
    or_null("ibv_create_cq_ex", || {
        let (context, attr) = (context.get()?, attr.get("cq_attr")?);
        check(attr)?;
        let (channel, vector) = (attr.channel.optional(), attr.comp_vector);
        let cq = cq::create(context, attr.cqe, attr.cq_context, channel, vector)?;
        if attr.wc_flags & TIMESTAMPS != 0 {
            // SAFETY: the queue has just been made.
            unsafe { context.instance.stamp_completions(cq.handle)? };
        }
        extend(&cq);
        Ok(cq.pointer())
    })
}

fn check(attr: &CqInitAttrEx) -> Result<()> {
    let lacking = if attr.wc_flags & !(STANDARD_FIELDS | TIMESTAMPS) != 0 {
        "completions have only the standard fields and timestamps"
    } else if attr.comp_mask & !HAS_FLAGS != 0 {
        "there are no parent domains"
    } else if attr.comp_mask != 0 && attr.flags & !SINGLE_THREADED != 0 {
        "a completion queue cannot ignore overruns"
    } else {
        return Ok(());
    };
    Err(Error::unsupported(lacking))
}

extern "C" fn start_poll(cq: Arg<Object<Cq>>, _attr: Arg<u32>) -> c_int {
    let Some(cq) = cq.optional() else {
        return libc::EINVAL;
    };
    cq.current.enter();
    let outcome = advance("ibv_start_poll", cq);
    if outcome != 0 {
        cq.current.leave();
    }
    outcome
}

extern "C" fn next_poll(cq: Arg<Object<Cq>>) -> c_int {
    let next = cq.optional().map(|cq| advance("ibv_next_poll", cq));
    next.unwrap_or(libc::EINVAL)
}

extern "C" fn end_poll(cq: Arg<Object<Cq>>) {
    if let Some(cq) = cq.optional() {
        cq.current.leave();
    }
}

/// Makes the next completion the current one, or returns `ENOENT`.
fn advance(call: &str, cq: &Object<Cq>) -> c_int {
    let mut polled = [MaybeUninit::uninit()];
    // SAFETY: the queue is live.
    match guarded(|| unsafe { cq.device().poll_cq(cq.handle, &mut polled) }) {
        Ok(0) => libc::ENOENT,
        Ok(_) => {
            // SAFETY: the device has filled it.
            let completion = unsafe { polled[0].assume_init() };
            field!(cq, status).set(completion.status);
            field!(cq, wr_id).set(completion.wr_id);
            // SAFETY: only the thread that started the poll may continue it.
            unsafe { cq.current.with(|current| *current = completion) };
            0
        }
        Err(error) => explain(call, &error),
    }
}

fn current(cq: &Arg<Object<Cq>>) -> Wc {
    // SAFETY: only the thread that started the poll may read its completion.
    let read = |cq: &Object<Cq>| unsafe { cq.current.with(|current| *current) };
    cq.optional().and_then(read).unwrap_or_default()
}

extern "C" fn read_timestamp(cq: Arg<Object<Cq>>) -> u64 {
    or_value("ibv_wc_read_completion_ts", 0, || {
        let cq = cq.get("cq")?;
        // SAFETY: the queue is live.
        unsafe { cq.context.instance.completion_time(cq.handle) }
    })
}

extern "C" fn read_wallclock(cq: Arg<Object<Cq>>) -> u64 {
    clock::to_wallclock(read_timestamp(cq))
}

extern "C" fn read_zero() -> u64 {
    0
}
