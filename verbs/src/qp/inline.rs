//! Joins the entries of an inline request, for a device that cannot gather as many.

use std::ptr;

use provider::PostError;
use provider::abi::{SendFlags, SendWr, Sge};

use super::{QpCore, QueuePair};

/// More than any card carries inline.
const MOST_BYTES: usize = 1024;

type Posted = Result<(), PostError<SendWr>>;

impl<T> QueuePair<T> {
    /// Whether the device would refuse or cut short the list of a request that is inline.
    #[inline(always)]
    pub(super) fn must_join(&self, wr: &SendWr) -> bool {
        wr.num_sge > self.rules.inline_segments && wr.send_flags.contains(SendFlags::INLINE)
    }

    /// Gives raw requests to the device, one at a time if it `must_join` the entries of any.
    ///
    /// # Safety
    ///
    /// As for [`Self::post_raw`], and `first` starts a well-formed list.
    #[inline(always)]
    pub(super) unsafe fn post_send(&self, first: *const SendWr, must_join: bool) -> Posted {
        // SAFETY: only safe requests can have the queue pair stopped. The caller vouches for the rest.
        unsafe {
            match must_join {
                false => self.core.pd.context().post_send(self.core.handle, first),
                true => post_joined(&self.core, first),
            }
        }
    }
}

/// # Safety
///
/// As for [`QueuePair::post_send`].
#[inline(never)]
unsafe fn post_joined(core: &QpCore, mut next: *const SendWr) -> Posted {
    let mut bytes = arrayvec::ArrayVec::<u8, MOST_BYTES>::new();
    // SAFETY: the list is well formed, and its inline bytes are readable. The device has copied
    // `bytes` when its post returns.
    unsafe {
        while let Some(given) = next.as_ref() {
            let refuse = |error| PostError {
                first_refused: next,
                error,
            };
            let (mut wr, joined) = (*given, &mut Sge::default());
            wr.next = ptr::null();
            if wr.num_sge > 1 && wr.send_flags.contains(SendFlags::INLINE) {
                bytes.clear();
                for entry in std::slice::from_raw_parts(wr.sg_list, wr.num_sge as usize) {
                    let len = entry.length as usize;
                    if len > bytes.remaining_capacity() {
                        return Err(refuse(provider::Error::invalid("too many inline bytes")));
                    }
                    let from = ptr::with_exposed_provenance(entry.addr as usize);
                    provider::copy_racing(from, bytes.as_mut_ptr().add(bytes.len()), len);
                    bytes.set_len(bytes.len() + len);
                }
                joined.addr = bytes.as_ptr().expose_provenance() as u64;
                joined.length = bytes.len() as u32;
                (wr.sg_list, wr.num_sge) = (joined, 1);
            }
            let posted = core.pd.context().post_send(core.handle, &wr);
            posted.map_err(|cut| refuse(cut.error))?;
            next = given.next;
        }
    }
    Ok(())
}
