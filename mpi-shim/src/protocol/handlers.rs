//! The table of active-message handlers.

use super::active::HandlerId;

/// A place for each id. A handler is out of its place while it runs, so nothing can enter it twice.
pub struct Handlers<H>(Vec<Option<H>>);

impl<H> Handlers<H> {
    pub fn new() -> Self {
        Self(HandlerId::all().map(|_| None).collect())
    }

    /// Installs a handler in place of any other.
    pub fn install(&mut self, id: HandlerId, handler: H) {
        *self.place(id) = Some(handler);
    }

    #[inline]
    pub fn has(&self, id: HandlerId) -> bool {
        self.0[usize::from(id.0)].is_some()
    }

    pub fn get_mut(&mut self, id: HandlerId) -> Option<&mut H> {
        self.place(id).as_mut()
    }

    /// Takes a handler out to run it.
    #[inline]
    pub fn take(&mut self, id: HandlerId) -> Option<H> {
        self.place(id).take()
    }

    /// Undoes that, unless it has installed its successor.
    #[inline]
    pub fn put_back(&mut self, id: HandlerId, handler: H) {
        self.place(id).get_or_insert(handler);
    }

    #[inline]
    fn place(&mut self, id: HandlerId) -> &mut Option<H> {
        &mut self.0[usize::from(id.0)]
    }
}
