//! The sliding window with which each eager mapping keeps a sender from overrunning its receiver.

/// A window in each direction, in the mapping's own unit. The counts wrap.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    pub sent: u32,
    /// How much of `sent` the peer is known to have consumed.
    pub acknowledged: u32,
    pub consumed: u32,
    /// How much of `consumed` the peer has been told of.
    pub reported: u32,
}

impl Window {
    #[inline]
    pub fn outstanding(&self) -> u32 {
        self.sent.wrapping_sub(self.acknowledged)
    }

    #[inline]
    pub fn unreported(&self) -> u32 {
        self.consumed.wrapping_sub(self.reported)
    }

    #[inline]
    pub fn send(&mut self, amount: u32) {
        self.sent = self.sent.wrapping_add(amount);
    }

    #[inline]
    pub fn consume(&mut self, amount: u32) {
        self.consumed = self.consumed.wrapping_add(amount);
    }

    /// The count to put in a packet that is leaving.
    #[inline]
    pub fn report(&mut self) -> u32 {
        self.reported = self.consumed;
        self.consumed
    }

    /// Takes the peer's count unless it is stale, and returns how far it moved the window.
    #[inline]
    pub fn acknowledge(&mut self, consumed: u32) -> u32 {
        let advance = consumed.wrapping_sub(self.acknowledged);
        if advance > self.outstanding() {
            return 0;
        }
        self.acknowledged = consumed;
        advance
    }
}
