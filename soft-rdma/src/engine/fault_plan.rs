//! The faults that happen at a chosen request: its failure, and the port's going down.

use std::time::{Duration, Instant};

use provider::abi::WcStatus;
use settings::Faults;

pub struct FaultPlan {
    /// Send requests that the device has accepted.
    pub posted: u64,
    fail: Option<u64>,
    down: Option<u64>,
    outage: Option<Duration>,
    /// When the port comes back.
    pub up_at: Option<Instant>,
}

impl FaultPlan {
    pub fn new(faults: &Faults) -> Option<Self> {
        let Faults { fail, down, up, .. } = *faults;
        fail.or(down).map(|_| Self {
            posted: 0,
            fail,
            down,
            outage: up,
            up_at: None,
        })
    }

    /// How the next request ends.
    pub fn fate(&self) -> WcStatus {
        match self.fail == Some(self.posted + 1) {
            true => WcStatus::RETRY_EXC_ERR,
            false => WcStatus::SUCCESS,
        }
    }

    /// Whether the port goes down now, before the next request.
    pub fn takes_port_down(&mut self) -> bool {
        let is_due = self.down.take_if(|down| *down == self.posted + 1).is_some();
        if is_due {
            self.up_at = self.outage.map(|outage| Instant::now() + outage);
        }
        is_due
    }
}
