//! The safe API of windows and active messages.

mod active;
mod epoch;
mod window;

pub use active::ActiveMessages;
pub use epoch::Epoch;
pub use window::Window;

use crate::Element;
use crate::raw::Buffer;

fn source<T: Element>(items: &[T]) -> Buffer<'static> {
    buffer(items.as_ptr().cast_mut(), items.len())
}

fn sink<T: Element>(items: &mut [T]) -> Buffer<'static> {
    buffer(items.as_mut_ptr(), items.len())
}

fn buffer<T: Element>(start: *mut T, count: usize) -> Buffer<'static> {
    Buffer {
        address: start.cast(),
        count,
        datatype: T::datatype(),
    }
}
