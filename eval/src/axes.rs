//! The settings that choose a mapping, and which of them can matter to a program.

use settings::TABLE;

use crate::catalogue::Metric;
use crate::experiments::Sample;

/// The eager limits that a program may be tried under.
const EAGER_LIMITS: [u64; 4] = [1 << 10, 16 << 10, 256 << 10, 4 << 20];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    Eager,
    Rendezvous,
    Rma,
    Progress,
    EagerLimit,
    Registration,
}

impl Axis {
    pub const ALL: [Self; 6] = {
        use Axis::*;
        [Eager, Rendezvous, Rma, Progress, EagerLimit, Registration]
    };

    /// The name of its setting.
    pub fn name(self) -> &'static str {
        match self {
            Self::Eager => "eager",
            Self::Rendezvous => "rendezvous",
            Self::Rma => "rma",
            Self::Progress => "progress",
            Self::EagerLimit => "eager-limit",
            Self::Registration => "registration",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Eager => "eager mapping",
            Self::Rendezvous => "rendezvous mapping",
            Self::Rma => "one-sided mapping",
            Self::Progress => "progress mode",
            Self::EagerLimit => "eager limit",
            Self::Registration => "registration",
        }
    }

    /// What is true of a program that has no use for it.
    pub fn why_unused(self) -> &'static str {
        match self {
            Self::Eager => "the program sent no message",
            Self::Rendezvous => "no message needed a rendezvous",
            Self::Rma => "the program made no one-sided call",
            Self::Progress => "the program did not communicate",
            Self::EagerLimit => "no other limit would change how a message is sent",
            Self::Registration => "no buffer of the program's needed a registration",
        }
    }

    /// The words that it takes. Only for registration is `auto` more than a choice among the others.
    pub fn choices(self) -> Vec<String> {
        let entry = TABLE.iter().find(|entry| entry.name == self.name());
        let words = entry.expect("an axis is a setting").choices.iter();
        let own = words.filter(|&&word| word != "auto" || self == Self::Registration);
        own.map(|&word| word.into()).collect()
    }
}

/// What a program did with nothing changed.
pub struct Usage<'a> {
    pub samples: &'a [Sample],
    pub eager_limit: u64,
}

impl Usage<'_> {
    /// The values of `axis` that are worth a job; none if the program has no use for it.
    pub fn values(&self, axis: Axis) -> Vec<String> {
        let messages = self.count(&["eager_messages", "rendezvous_messages", "active_messages"]);
        let one_sided = self.count(&["rma_shared", "rma_native", "rma_message", "rma_server"]);
        let has_rendezvous = self.count(&["rendezvous_messages"]) > 0.0
            || self.count(&["active_messages"]) > 0.0 && self.moves(self.eager_limit, u64::MAX);
        let is_used = match axis {
            Axis::Eager => messages > 0.0,
            Axis::Rendezvous => has_rendezvous,
            Axis::Rma => one_sided > 0.0,
            Axis::Progress => messages + one_sided > 0.0,
            Axis::Registration => has_rendezvous || self.count(&["rma_native"]) > 0.0,
            Axis::EagerLimit => return self.eager_limits(has_rendezvous),
        };
        if is_used { axis.choices() } else { Vec::new() }
    }

    /// The nearest limit on each side of the present one that changes how some message is sent.
    fn eager_limits(&self, has_rendezvous: bool) -> Vec<String> {
        let (present, limits) = (self.eager_limit, EAGER_LIMITS.into_iter());
        // Sizes in the bucket that starts at a lower limit may all be equal to it.
        let lower = limits
            .clone()
            .rfind(|&limit| self.moves(2 * limit, present));
        let mut higher = limits.filter(|&limit| has_rendezvous && self.moves(present, limit));
        let both = lower.into_iter().chain(higher.next());
        both.map(|limit| limit.to_string()).collect()
    }

    /// Whether some message is in a bucket that has sizes above `low`, and none above `high`. The
    /// buckets also hold one-sided operations that are no messages.
    fn moves(&self, low: u64, high: u64) -> bool {
        let overlaps = |least: u64| least < high && least.saturating_mul(2) > low + 1;
        let between = |metric| self.sum(metric, |it| it.x.is_some_and(overlaps));
        low < high && between(Metric::MessageSizes) > between(Metric::OneSidedSizes)
    }

    fn count(&self, counters: &[&str]) -> f64 {
        self.sum(Metric::Counter, |it| counters.contains(&&*it.case))
    }

    fn sum(&self, metric: Metric, counts: impl Fn(&Sample) -> bool) -> f64 {
        let all = self.samples.iter();
        let counted = all.filter(|it| it.metric == metric && counts(it));
        counted.map(|it| it.value).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values of each axis, for ten operations of `size` bytes that `counter` counted.
    fn values(counter: &str, size: u64) -> [Vec<String>; 6] {
        let one_sided = if counter.starts_with("rma_") {
            10.0
        } else {
            0.0
        };
        let usage = Usage {
            samples: &[
                Sample::new(Metric::Counter, counter, None, 10.0),
                Sample::new(Metric::MessageSizes, "", Some(size), 10.0),
                Sample::new(Metric::OneSidedSizes, "", Some(size), one_sided),
            ],
            eager_limit: 32 << 10,
        };
        Axis::ALL.map(|axis| usage.values(axis))
    }

    #[test]
    fn only_axes_that_touch_what_the_program_did_are_varied() {
        let used = |counter, size| {
            let axes = Axis::ALL.into_iter().zip(values(counter, size));
            let used = axes.filter(|(_, values)| !values.is_empty());
            Vec::from_iter(used.map(|(axis, _)| axis.name())).join(" ")
        };
        assert_eq!(used("eager_messages", 8), "eager progress");
        assert_eq!(used("rma_shared", 4096), "rma progress");
        assert_eq!(used("rma_native", 1 << 20), "rma progress registration");
        for counter in ["rendezvous_messages", "active_messages"] {
            let all_but_rma = "eager rendezvous progress eager-limit registration";
            assert_eq!(used(counter, 1 << 20), all_but_rma);
        }
    }

    #[test]
    fn many_one_sided_operations_do_not_hide_a_few_messages() {
        let usage = Usage {
            samples: &[
                Sample::new(Metric::Counter, "rma_native", None, 5000.0),
                Sample::new(Metric::MessageSizes, "", Some(4096), 5050.0),
                Sample::new(Metric::OneSidedSizes, "", Some(4096), 5000.0),
                Sample::new(Metric::Counter, "rma_shared", None, 500.0),
            ],
            eager_limit: 32 << 10,
        };
        assert_eq!(usage.values(Axis::EagerLimit), ["1024"]);
    }

    #[test]
    fn an_eager_limit_is_tried_only_if_it_moves_a_message() {
        let limits = |counter, size| values(counter, size)[Axis::EagerLimit as usize].join(" ");
        assert_eq!(limits("eager_messages", 512), "");
        assert_eq!(limits("eager_messages", 4096), "1024");
        assert_eq!(limits("rendezvous_messages", 64 << 10), "262144");
        assert_eq!(limits("eager_messages", 16 << 10), "1024");
        assert_eq!(limits("rendezvous_messages", 256 << 10), "4194304");
        assert_eq!(limits("rendezvous_messages", 64 << 20), "");
    }
}
