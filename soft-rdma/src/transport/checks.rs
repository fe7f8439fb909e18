//! Checks of what a program asks of its queues.

use provider::abi::Sge;
use provider::{Error, PostError, Result};

/// The outcome of posting a list.
pub type Posted<Request> = std::result::Result<(), PostError<Request>>;

#[cold]
pub fn refuse<Request>(first_refused: *const Request, error: Error) -> PostError<Request> {
    PostError {
        first_refused,
        error,
    }
}

pub fn check_limit(what: &str, asked: u32, most: u32) -> Result<()> {
    if asked <= most {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{what}: {asked} is more than soft0's limit of {most}"
    )))
}

/// # Safety
/// `list` must point at `count` entries, if `count` is positive.
#[inline]
pub unsafe fn scatter_gather_list<'a>(
    list: *const Sge,
    count: i32,
    most: u32,
) -> Result<&'a [Sge]> {
    #[cold]
    fn refusal(count: i32, most: u32) -> Error {
        Error::invalid(format!(
            "the request lists {count} buffers, and the queue was made for {most}"
        ))
    }
    match count as u32 {
        0 => Ok(&[]),
        len if len <= most && !list.is_null() => {
            // SAFETY: the caller's promise.
            Ok(unsafe { std::slice::from_raw_parts(list, len as usize) })
        }
        _ => Err(refusal(count, most)),
    }
}
