//! How a driver rounds the sizes of queues.

use serde::{Deserialize, Serialize};

/// The rule for each kind of queue; by default a queue holds what was asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct QueueSizes {
    /// Send queues.
    pub send: Rounding,
    /// Receive queues.
    pub recv: Rounding,
    /// Shared receive queues.
    pub srq: Rounding,
    /// Completion queues.
    pub cq: Rounding,
}

/// The steps from the size that was asked for to the size that is given, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rounding {
    /// Entries that the driver keeps for itself: added first, and taken off before `at_least`.
    pub reserve: u32,
    /// The size is rounded up to a multiple of this,
    pub multiple_of: u32,
    /// multiplied by this,
    pub times: u32,
    /// rounded up to a power of two, if this is set,
    pub power_of_two: bool,
    /// and raised to this.
    pub at_least: u32,
}

impl Default for Rounding {
    fn default() -> Self {
        Self {
            reserve: 0,
            multiple_of: 1,
            times: 1,
            power_of_two: false,
            at_least: 0,
        }
    }
}

impl Rounding {
    /// The size given for `asked`. Rounding never takes it beyond `limit`, and leaves 0 alone.
    pub fn apply(self, asked: u32, limit: u32) -> u32 {
        if asked == 0 {
            return 0;
        }
        let reserve = u128::from(self.reserve);
        let mut size = (u128::from(asked) + reserve).next_multiple_of(self.multiple_of.into());
        size *= u128::from(self.times);
        if self.power_of_two {
            size = size.next_power_of_two();
        }
        let size = (size - reserve).max(self.at_least.into());
        asked.max(size.min(limit.into()) as u32)
    }
}
