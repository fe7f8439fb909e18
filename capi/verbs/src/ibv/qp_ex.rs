//! The extended queue pair, whose send requests are built by the `ibv_wr_*` calls.

use std::ffi::{c_int, c_void};
use std::iter;
use std::mem::offset_of;

use provider::abi::objects::{self, QpInitAttr, Slot};
use provider::abi::{
    Ah, AtomicTarget, BindMw, Mw, MwBindInfo, RdmaTarget, SendWr, Sge, UdTarget, WrOpcode,
};
use provider::{Error, Result};

use super::batch::{Batch, Operations};
use super::pd::Pd;
use super::qp::{self, Qp, QpEx, SendOps};
use crate::call::{Arg, field, or_errno, or_null};
use crate::context::ContextArg;
use crate::object::Object;

const HAS_PD: u32 = 1;
const HAS_CREATE_FLAGS: u32 = 1 << 2;
const HAS_SEND_OPERATIONS: u32 = 1 << 6;

/// `struct ibv_qp_init_attr_ex`. An older program's ends early, and its `comp_mask` says so.
#[repr(C)]
struct QpInitAttrEx {
    /// `struct ibv_qp_init_attr`, without the padding at its end.
    base: [u8; offset_of!(QpInitAttr, sq_sig_all) + size_of::<c_int>()],
    comp_mask: u32,
    pd: *mut objects::Pd,
    xrcd: *mut c_void,
    create_flags: u32,
    max_tso_header: u16,
    receive_side_scaling: [u64; 4],
    source_qpn: u32,
    send_ops_flags: u64,
}

/// What an extended request for a queue pair adds to a plain one.
pub struct Extensions {
    /// Null if the request names none.
    pub pd: Arg<Object<Pd>>,
    pub send_ops: Option<SendOps>,
}

impl Extensions {
    /// # Safety
    ///
    /// `attr` must be the start of a `struct ibv_qp_init_attr_ex`.
    pub unsafe fn read(attr: &Arg<QpInitAttr>) -> Result<Self> {
        let qp_type = attr.get("qp_init_attr")?.qp_type;
        let attr = attr.raw().cast::<QpInitAttrEx>();
        // SAFETY: the caller's promise; each later field is read only if the mask names it.
        unsafe {
            let mask = (*attr).comp_mask;
            if mask & !(HAS_PD | HAS_CREATE_FLAGS | HAS_SEND_OPERATIONS) != 0
                || mask & HAS_CREATE_FLAGS != 0 && (*attr).create_flags != 0
            {
                let reason = "there are no XRC domains, offloads or creation flags";
                return Err(Error::unsupported(reason));
            }
            let pd = (mask & HAS_PD != 0).then(|| (*attr).pd);
            let operations = (mask & HAS_SEND_OPERATIONS != 0)
                .then(|| Operations::new((*attr).send_ops_flags, qp_type));
            Ok(Self {
                pd: Object::behind(pd.unwrap_or_default()),
                send_ops: operations.transpose()?.map(|allowed| SendOps {
                    allowed,
                    calls: CALLS,
                }),
            })
        }
    }
}

pub unsafe extern "C" fn create_qp_ex(context: ContextArg, attr: Arg<QpInitAttr>) -> *mut QpEx {
    or_null("ibv_create_qp_ex", || {
        // SAFETY: the call takes the extended struct.
        let Extensions { pd, send_ops } = unsafe { Extensions::read(&attr)? };
        let pd = pd.get("pd")?.within(context.get()?)?;
        let mut init = *attr.get("qp_init_attr")?;
        // SAFETY: the program may name only live queues.
        let qp = unsafe { qp::create(pd, &mut init, send_ops)? };
        qp::report_sizes(&attr, init.cap);
        Ok(qp.pointer())
    })
}

/// The `ibv_wr_*` calls, in the order of `struct ibv_qp_ex`.
const CALLS: [Slot; 22] = [
    compare_and_swap as Slot,
    fetch_and_add as Slot,
    bind_window as Slot,
    invalidate as Slot,
    read as Slot,
    write as Slot,
    write_with_immediate as Slot,
    send as Slot,
    send_with_immediate as Slot,
    send_with_invalidate as Slot,
    unsupported as Slot, // wr_send_tso
    set_destination as Slot,
    unsupported as Slot, // wr_set_xrc_srqn
    set_inline as Slot,
    set_inline_list as Slot,
    set_element as Slot,
    set_elements as Slot,
    start as Slot,
    complete as Slot,
    abort as Slot,
    unsupported as Slot, // wr_atomic_write
    unsupported as Slot, // wr_flush
];

type This = Arg<Object<Qp>>;

#[unsafe(no_mangle)]
extern "C" fn ibv_qp_to_qp_ex(qp: This) -> *mut QpEx {
    or_null("ibv_qp_to_qp_ex", || match qp.get("qp")? {
        qp if qp.batch.is_some() => Ok(qp.pointer()),
        _ => Err(Error::invalid("the queue pair has no send_ops_flags")),
    })
}

extern "C" fn start(qp: This) {
    if let Some(batch) = qp.optional().and_then(|qp| qp.batch.as_ref()) {
        batch.enter();
    }
}

/// Ends the batch with `last`, which is given its requests.
fn end(qp: &Object<Qp>, last: impl FnOnce(&mut Batch) -> Result<()>) -> Result<()> {
    let unstarted = || Error::invalid("ibv_wr_start has not been called");
    let section = qp.batch.as_ref().ok_or_else(unstarted)?;
    // SAFETY: only the thread that started the batch may end it.
    let outcome = unsafe {
        section.with(|batch| {
            let outcome = last(batch);
            batch.clear();
            outcome
        })
    };
    section.leave();
    outcome.ok_or_else(unstarted)?
}

fn post_batch(qp: &Object<Qp>, batch: &mut Batch) -> Result<()> {
    let requests = batch.finish()?;
    // A batch is posted whole or not at all. No other thread may post meanwhile.
    let (count, device) = (requests.len(), qp.context.instance);
    if count > 1 && count > device.send_room(qp.handle)? as usize {
        let reason = format!("the send queue has no room for {count} more requests");
        return Err(Error::new(libc::ENOMEM, reason));
    }
    if requests.is_empty() {
        return Ok(());
    }
    // SAFETY: the queue pair is live, and the program answers for the requests' memory.
    unsafe { qp.device().post_send(qp.handle, requests.as_ptr()) }.map_err(|cut| cut.error)
}

extern "C" fn complete(qp: This) -> c_int {
    or_errno("ibv_wr_complete", || {
        let qp = qp.get("qp")?;
        end(qp, |batch| post_batch(qp, batch))
    })
}

extern "C" fn abort(qp: This) {
    or_errno("ibv_wr_abort", || end(qp.get("qp")?, |_| Ok(())));
}

#[inline]
fn step(qp: &This, step: impl FnOnce(&mut Batch) -> Result<()>) {
    if let Some(section) = qp.optional().and_then(|qp| qp.batch.as_ref()) {
        // SAFETY: only the thread that started the batch may add to it.
        unsafe { section.with(|batch| batch.step(step)) };
    }
}

/// Adds a request, of which `describe` sets what its opcode needs.
#[inline]
fn begin(qp: &This, opcode: WrOpcode, describe: impl FnOnce(&mut SendWr)) {
    step(qp, |batch| {
        let qp = qp.get("qp")?;
        let mut request = SendWr {
            wr_id: field!(qp, wr_id).get(),
            send_flags: field!(qp, wr_flags).get(),
            opcode,
            ..Default::default()
        };
        describe(&mut request);
        batch.begin(request)
    });
}

fn atomic(qp: &This, opcode: WrOpcode, rkey: u32, remote_addr: u64, operands: [u64; 2]) {
    let [compare_add, swap] = operands;
    begin(qp, opcode, |request| {
        request.wr.atomic = AtomicTarget {
            remote_addr,
            compare_add,
            swap,
            rkey,
        }
    });
}

extern "C" fn compare_and_swap(qp: This, rkey: u32, address: u64, compare: u64, swap: u64) {
    let opcode = WrOpcode::ATOMIC_CMP_AND_SWP;
    atomic(&qp, opcode, rkey, address, [compare, swap]);
}

extern "C" fn fetch_and_add(qp: This, rkey: u32, address: u64, add: u64) {
    atomic(&qp, WrOpcode::ATOMIC_FETCH_AND_ADD, rkey, address, [add, 0]);
}

extern "C" fn bind_window(qp: This, mw: *const Mw, rkey: u32, info: Arg<MwBindInfo>) {
    let bind_info = info.optional().copied().unwrap_or_default();
    begin(&qp, WrOpcode::BIND_MW, |request| {
        request.bind_mw = BindMw {
            mw,
            rkey,
            bind_info,
        }
    });
}

extern "C" fn invalidate(qp: This, rkey: u32) {
    begin(&qp, WrOpcode::LOCAL_INV, |request| request.imm_data = rkey);
}

fn one_sided(qp: &This, opcode: WrOpcode, rkey: u32, remote_addr: u64, immediate: u32) {
    begin(qp, opcode, |request| {
        request.wr.rdma = RdmaTarget { remote_addr, rkey };
        request.imm_data = immediate;
    });
}

extern "C" fn read(qp: This, rkey: u32, address: u64) {
    one_sided(&qp, WrOpcode::RDMA_READ, rkey, address, 0);
}

extern "C" fn write(qp: This, rkey: u32, address: u64) {
    one_sided(&qp, WrOpcode::RDMA_WRITE, rkey, address, 0);
}

extern "C" fn write_with_immediate(qp: This, rkey: u32, address: u64, immediate: u32) {
    one_sided(&qp, WrOpcode::RDMA_WRITE_WITH_IMM, rkey, address, immediate);
}

extern "C" fn send(qp: This) {
    begin(&qp, WrOpcode::SEND, |_| {});
}

extern "C" fn send_with_immediate(qp: This, immediate: u32) {
    let opcode = WrOpcode::SEND_WITH_IMM;
    begin(&qp, opcode, |request| request.imm_data = immediate);
}

extern "C" fn send_with_invalidate(qp: This, rkey: u32) {
    let opcode = WrOpcode::SEND_WITH_INV;
    begin(&qp, opcode, |request| request.imm_data = rkey);
}

extern "C" fn unsupported(qp: This) {
    let reason = "there is no segmentation offload, XRC, atomic WRITE or flush";
    step(&qp, |_| Err(Error::unsupported(reason)));
}

extern "C" fn set_destination(qp: This, ah: *const Ah, remote_qpn: u32, remote_qkey: u32) {
    step(&qp, |batch| {
        batch.set_destination(UdTarget {
            ah,
            remote_qpn,
            remote_qkey,
        })
    });
}

/// `struct ibv_data_buf`.
#[repr(C)]
struct DataBuffer {
    addr: Arg<u8>,
    length: usize,
}

impl DataBuffer {
    fn bytes(&self) -> Result<&[u8]> {
        // SAFETY: this is the length that the program gave.
        unsafe { self.addr.array("addr", self.length) }
    }
}

extern "C" fn set_inline(qp: This, addr: Arg<u8>, length: usize) {
    let buffer = DataBuffer { addr, length };
    step(&qp, |batch| batch.set_inline(iter::once(buffer.bytes())));
}

extern "C" fn set_inline_list(qp: This, count: usize, buffers: Arg<DataBuffer>) {
    step(&qp, |batch| {
        // SAFETY: this is the length that the program gave.
        let buffers = unsafe { buffers.array("buf_list", count)? };
        batch.set_inline(buffers.iter().map(DataBuffer::bytes))
    });
}

extern "C" fn set_element(qp: This, lkey: u32, addr: u64, length: u32) {
    let element = Sge { addr, length, lkey };
    step(&qp, |batch| batch.set_elements(&[element]));
}

extern "C" fn set_elements(qp: This, count: usize, elements: Arg<Sge>) {
    step(&qp, |batch| {
        // SAFETY: this is the length that the program gave.
        batch.set_elements(unsafe { elements.array("sg_list", count)? })
    });
}
