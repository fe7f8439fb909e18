//! The process at the other end of a `shm` link, whose private memory the kernel can copy.

use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use crate::memory::Span;
use crate::os::Descriptor;
use crate::os::socket::peer_credentials;

/// Its id, or zero if it is in a namespace that this one cannot see, or may not be read.
pub struct Process(AtomicI32);

impl Process {
    pub fn behind(socket: &Descriptor) -> Self {
        let id = peer_credentials(socket).map_or(0, |peer| peer.pid);
        Self(id.into())
    }

    /// Copies its bytes at `address` to `sink`, and says whether all came. The id is that of the
    /// peer only for as long as the peer lives.
    pub fn read(&self, address: u64, sink: Span<'_>) -> bool {
        let id = self.0.load(Relaxed);
        let [local, remote] = [
            sink.start(),
            std::ptr::without_provenance_mut(address as usize),
        ]
        .map(|start| libc::iovec {
            iov_base: start.cast(),
            iov_len: sink.len(),
        });
        // SAFETY: the kernel writes only to the sink.
        let read = || unsafe {
            libc::syscall(
                libc::SYS_process_vm_readv,
                id,
                &local,
                1usize,
                &remote,
                1usize,
                0usize,
            )
        };
        let Some(copied) = (id != 0).then(read) else {
            return false;
        };
        if copied < 0 && std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT) {
            self.0.store(0, Relaxed);
        }
        copied == sink.len() as libc::c_long
    }
}
