//! Registered memory: regions, the buffers that they split into, and windows onto them.

mod bounce;
mod buffer;
mod exposed;
mod keys;
mod pool;
mod region;
mod scope;
mod window;

pub(crate) use bounce::Bounce;
pub(crate) use buffer::Span;
pub use buffer::{Buffer, Exposed, Lent, Local, ReadSink};
pub use keys::{LocalKey, RemoteBuffer, RemoteKey};
pub use pool::BufferPool;
pub use region::Region;
pub use scope::Scope;
pub use window::{Window, WindowType};

/// The memory of one request: a buffer or a scatter/gather list of one kind. Posting takes
/// anything that converts into this, and the completion gives the same variant back.
#[derive(Debug, Default)]
#[non_exhaustive]
pub enum Memory {
    /// The request had none, or its data was inline.
    #[default]
    None,
    /// A local buffer.
    Local(Buffer<Local>),
    /// An exposed buffer.
    Exposed(Buffer<Exposed>),
    /// A buffer of borrowed memory.
    Lent(Buffer<Lent>),
    /// A list of local buffers.
    LocalList(Vec<Buffer<Local>>),
    /// A list of exposed buffers.
    ExposedList(Vec<Buffer<Exposed>>),
    /// A list of buffers of borrowed memory.
    LentList(Vec<Buffer<Lent>>),
}

macro_rules! conversions {
    ($($variant:ident($held:ty)),*) => {$(
        impl From<$held> for Memory {
            #[inline]
            fn from(held: $held) -> Self {
                Self::$variant(held)
            }
        }

        impl TryFrom<Memory> for $held {
            type Error = Memory;

            #[inline]
            fn try_from(memory: Memory) -> Result<Self, Memory> {
                match memory {
                    Memory::$variant(held) => Ok(held),
                    other => Err(other),
                }
            }
        }
    )*};
}

conversions! {
    Local(Buffer<Local>), Exposed(Buffer<Exposed>), Lent(Buffer<Lent>),
    LocalList(Vec<Buffer<Local>>), ExposedList(Vec<Buffer<Exposed>>), LentList(Vec<Buffer<Lent>>)
}

impl Memory {
    /// The local buffer, if that is what this is.
    #[inline]
    pub fn into_buffer(self) -> Option<Buffer> {
        self.try_into().ok()
    }

    /// The exposed buffer, if that is what this is.
    #[inline]
    pub fn into_exposed(self) -> Option<Buffer<Exposed>> {
        self.try_into().ok()
    }

    /// Whether any of it is a shared borrow. The region's rights alone do not protect that: mlx5
    /// delivers small messages in their completions, and its library copies them out unchecked.
    #[inline(always)]
    pub(crate) fn is_read_only(&self) -> bool {
        let is_read_only = |buffer: &Buffer<Lent>| buffer.span.backing.is_read_only;
        match self {
            Self::Lent(buffer) => is_read_only(buffer),
            Self::LentList(list) => list.iter().any(is_read_only),
            _ => false,
        }
    }

    /// Visits each buffer until one fails. A single buffer costs no loop.
    #[inline(always)]
    pub(crate) fn try_for_each_span<E>(
        &mut self,
        mut visit: impl FnMut(&mut Span) -> Result<(), E>,
    ) -> Result<(), E> {
        let list = match self {
            Self::None => return Ok(()),
            Self::Local(Buffer { span, .. })
            | Self::Exposed(Buffer { span, .. })
            | Self::Lent(Buffer { span, .. }) => return visit(span),
            Self::LocalList(list) => Buffer::spans(list),
            Self::ExposedList(list) => Buffer::spans(list),
            Self::LentList(list) => Buffer::spans(list),
        };
        for span in list {
            visit(span)?;
        }
        Ok(())
    }
}
