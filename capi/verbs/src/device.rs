//! The list of devices, which holds `soft0` alone, and opening it with its table of inlined calls.

use std::ffi::{c_char, c_int};
use std::sync::{Arc, LazyLock};
use std::{mem, ptr};

use provider::abi::Transport;
use provider::abi::objects::{self, ABI_IS_EXTENDED, ContextOps, Slot, VerbsContext};
use provider::{Error, Result};

use crate::call::{Arg, or_minus_one, or_null, or_value};
use crate::context::{COMPLETION_VECTORS, Context, ContextArg, Owner};
use crate::ibv::{clock, cq, cq_ex, mw, qp, qp_ex, query, srq};
use crate::{instance, unsupported};

const NODE_CHANNEL_ADAPTER: c_int = 1;
const NODE_RNIC: c_int = 4;

struct Description(objects::Device);

// SAFETY: it is never written, and its pointers are null.
unsafe impl Send for Description {}
// SAFETY: as for `Send`.
unsafe impl Sync for Description {}

/// The one `struct ibv_device`. Its paths are where a card's would be; `farside run` shows them.
fn soft0() -> *mut objects::Device {
    static SOFT0: LazyLock<Description> = LazyLock::new(|| {
        let name = soft_rdma::NAME;
        let context = instance::get().and_then(|instance| instance.context());
        let transport_type = context.map_or(Transport::IB, |context| context.transport());
        Description(objects::Device {
            node_type: match transport_type {
                Transport::IWARP => NODE_RNIC,
                _ => NODE_CHANNEL_ADAPTER,
            },
            transport_type,
            name: c_text(name),
            dev_name: c_text(name),
            dev_path: c_text(&format!("/sys/class/infiniband_verbs/{name}")),
            ibdev_path: c_text(&format!("/sys/class/infiniband/{name}")),
            ..Default::default()
        })
    });
    ptr::from_ref(&SOFT0.0).cast_mut()
}

fn c_text<const LEN: usize>(text: &str) -> [c_char; LEN] {
    std::array::from_fn(|index| *text.as_bytes().get(index).unwrap_or(&0) as c_char)
}

/// A list of one pointer and its terminating null.
pub type List<T> = [*mut T; 2];

pub fn list_of<T>(only: *mut T, count: &Arg<c_int>) -> *mut List<T> {
    count.set_if_given(1);
    Box::into_raw(Box::new([only, ptr::null_mut()]))
}

/// # Safety
///
/// `list` is null, or came from [`list_of`] and is not used again.
pub unsafe fn free_list<T>(list: *mut List<T>) {
    if !list.is_null() {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(list) });
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_list(count: Arg<c_int>) -> *mut List<objects::Device> {
    count.set_if_given(0);
    or_null("ibv_get_device_list", || {
        instance::get()?;
        Ok(list_of(soft0(), &count))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_free_device_list(list: *mut List<objects::Device>) {
    // SAFETY: the call's contract.
    unsafe { free_list(list) }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_name(device: Arg<objects::Device>) -> *const c_char {
    or_value("ibv_get_device_name", ptr::null(), || {
        Ok(device.get("device")?.name.as_ptr())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_guid(_device: Arg<objects::Device>) -> u64 {
    or_value("ibv_get_device_guid", 0, || {
        Ok(instance::get()?.context()?.query_device()?.node_guid)
    })
}

/// The kernel's index of the device: -1 stands for a kernel that gives none.
#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_index(_device: Arg<objects::Device>) -> c_int {
    -1
}

#[allow(clippy::missing_transmute_annotations, reason = "the slots give them")]
fn public_part(async_fd: c_int) -> VerbsContext {
    macro_rules! typed {
        ($function:path) => {
            // SAFETY: the function has the slot's signature, but for `Arg`s in place of pointers.
            Some(unsafe { mem::transmute($function as Slot) })
        };
    }
    let ops = ContextOps {
        compat_query_device: query::ibv_query_device as Slot,
        compat_query_port: query::ibv_query_port as Slot,
        alloc_mw: typed!(mw::alloc_mw),
        bind_mw: typed!(mw::bind_mw),
        dealloc_mw: typed!(mw::dealloc_mw),
        poll_cq: typed!(cq::poll_cq),
        req_notify_cq: typed!(cq::req_notify_cq),
        post_srq_recv: typed!(srq::post_srq_recv),
        post_send: typed!(qp::post_send),
        post_recv: typed!(qp::post_recv),
        ..Default::default()
    };
    let mut verbs = VerbsContext {
        query_port: typed!(query::query_port),
        query_device_ex: query::query_device_ex as Slot,
        create_cq_ex: cq_ex::create_cq_ex as Slot,
        create_qp_ex: qp_ex::create_qp_ex as Slot,
        query_rt_values: clock::query_rt_values as Slot,
        sz: size_of::<VerbsContext>(),
        context: objects::Context {
            device: soft0(),
            ops,
            cmd_fd: async_fd, // Nothing reads it, but programs duplicate it.
            async_fd,
            num_comp_vectors: COMPLETION_VECTORS as c_int,
            abi_compat: ABI_IS_EXTENDED,
            ..Default::default()
        },
        ..Default::default()
    };
    unsupported::fill_slots(&mut verbs);
    verbs
}

pub fn open(owner: Owner) -> Result<Arc<Context>> {
    Context::open(owner, public_part)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_open_device(device: Arg<objects::Device>) -> *mut objects::Context {
    or_null("ibv_open_device", || {
        if device.raw() != soft0() {
            let reason = "the device did not come from ibv_get_device_list";
            return Err(Error::new(libc::ENODEV, reason));
        }
        Ok(open(Owner::Program)?.into_public())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_close_device(context: ContextArg) -> c_int {
    or_minus_one("ibv_close_device", || context.close())
}
