//! UDP datagrams, with the fields of their IP headers that a sender may choose.

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};

use rustix::io::{Errno, Result};
use rustix::net::SocketAddrAny;
use rustix::net::addr::SocketAddrStorage;

use crate::os::Descriptor;
use crate::wire::Marking;

/// A control message of at most four bytes. Its padding is that of `CMSG_SPACE`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Field {
    header: libc::cmsghdr,
    value: [u8; 4],
}

/// A level and a type of control message.
type Kind = (c_int, c_int);
const CLASS: Kind = (libc::IPPROTO_IP, libc::IP_TOS);
const TTL: Kind = (libc::IPPROTO_IP, libc::IP_TTL);
const FLOW_INFO: Kind = (libc::IPPROTO_IPV6, libc::IPV6_FLOWINFO);
const CLASS_V6: Kind = (libc::IPPROTO_IPV6, libc::IPV6_TCLASS);
const HOP_LIMIT: Kind = (libc::IPPROTO_IPV6, libc::IPV6_HOPLIMIT);

impl Field {
    fn new((level, kind): Kind, value: [u8; 4]) -> Self {
        // SAFETY: the struct holds only integers.
        let mut header: libc::cmsghdr = unsafe { std::mem::zeroed() };
        (header.cmsg_level, header.cmsg_type) = (level, kind);
        header.cmsg_len = (size_of::<libc::cmsghdr>() + value.len()) as _;
        Self { header, value }
    }
}

/// Makes [`receive`] see the markings on a socket that is bound to `ip`.
pub fn report_markings(socket: &Descriptor, ip: IpAddr) -> Result<()> {
    let (level, options) = match ip {
        IpAddr::V4(_) => (libc::IPPROTO_IP, [libc::IP_RECVTOS, libc::IP_RECVTTL]),
        IpAddr::V6(_) => (
            libc::IPPROTO_IPV6,
            [libc::IPV6_FLOWINFO, libc::IPV6_RECVHOPLIMIT],
        ),
    };
    options.into_iter().try_for_each(|option| {
        let (on, len) = (1 as c_int, size_of::<c_int>() as _);
        // SAFETY: the kernel reads `len` bytes of `on`.
        let result =
            unsafe { libc::setsockopt(socket.raw(), level, option, (&raw const on).cast(), len) };
        checked(result.into()).map(drop)
    })
}

pub fn send(socket: &Descriptor, to: SocketAddr, marking: Marking, bytes: &[u8]) -> Result<()> {
    // Linux refuses a time to live of zero.
    let hops = u32::from(marking.hop_limit.max(1)).to_ne_bytes();
    let class = u32::from(marking.traffic_class()).to_ne_bytes();
    let fields: &mut [Field] = match to {
        SocketAddr::V4(_) => &mut [Field::new(CLASS, class), Field::new(TTL, hops)],
        SocketAddr::V6(_) => &mut [
            Field::new(CLASS_V6, class),
            Field::new(FLOW_INFO, marking.flow_info().to_be_bytes()),
            Field::new(HOP_LIMIT, hops),
        ],
    };
    // Programs ask for one hop and still cross routers, as Linux gives RoCE the route's limit.
    let count = fields.len() - usize::from(!to.ip().is_loopback());
    let fields = &mut fields[..count];
    let mut to = SocketAddrAny::from(to);
    let name = (to.as_mut_ptr(), to.addr_len());
    // SAFETY: a send only reads the name and the bytes, which are that long.
    unsafe {
        transfer(
            libc::SYS_sendmsg,
            socket,
            name,
            std::ptr::from_ref(bytes).cast_mut(),
            fields,
        )
    }
    .map(drop)
}

/// The length of the next datagram, its sender and its marking.
pub fn receive(socket: &Descriptor, bytes: &mut [u8]) -> Result<(usize, SocketAddr, Marking)> {
    let mut fields = [Field::new((-1, -1), [0; 4]); 2];
    // SAFETY: the storage is plain bytes.
    let mut from: SocketAddrStorage = unsafe { std::mem::zeroed() };
    let name = (&raw mut from, size_of_val(&from) as _);
    // SAFETY: the name and the bytes are borrowed for writing, and are that long.
    let len = unsafe { transfer(libc::SYS_recvmsg, socket, name, bytes, &mut fields) }?;
    // SAFETY: all of the storage is initialised, and the kernel has put an address at its front.
    let from = unsafe { SocketAddrAny::read(name.0, name.1) }.try_into()?;
    let mut marking = Marking::default();
    for Field { header, value } in fields {
        let hop_limit = marking.hop_limit;
        match (header.cmsg_level, header.cmsg_type) {
            CLASS => marking = Marking::new(value[0], 0, hop_limit),
            FLOW_INFO => marking = Marking::from_flow_info(u32::from_be_bytes(value), hop_limit),
            TTL | HOP_LIMIT => marking.hop_limit = u32::from_ne_bytes(value) as u8,
            _ => {}
        }
    }
    Ok((len, from, marking))
}

/// Calls `sendmsg` or `recvmsg`, but not through libc's wrappers, at which C programs can cancel a thread.
///
/// # Safety
/// `name` and `bytes` must be valid for what `call` does with them.
unsafe fn transfer(
    call: libc::c_long,
    socket: &Descriptor,
    name: (*mut SocketAddrStorage, libc::socklen_t),
    bytes: *mut [u8],
    fields: &mut [Field],
) -> Result<usize> {
    let mut piece = libc::iovec {
        iov_base: bytes.cast(),
        iov_len: bytes.len(),
    };
    // SAFETY: zeros are a message with no parts.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    (message.msg_name, message.msg_namelen) = (name.0.cast(), name.1);
    (message.msg_iov, message.msg_iovlen) = (&raw mut piece, 1);
    message.msg_controllen = size_of_val(fields) as _;
    message.msg_control = fields.as_mut_ptr().cast();
    // SAFETY: the caller's promise, and the other parts outlive the call.
    checked(unsafe { libc::syscall(call, socket.raw(), &raw mut message, 0) })
}

fn checked(result: libc::c_long) -> Result<usize> {
    usize::try_from(result)
        .map_err(|_| Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO))
}
