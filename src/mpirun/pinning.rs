//! Chooses the processors of each rank.
//!
//! Pinning is a plain affinity mask, so a library's background thread can widen its own again.

use std::collections::BTreeMap;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

/// What a rank is pinned to.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Binding {
    #[default]
    #[value(alias = "hwthread")]
    Core,
    #[value(alias = "package")]
    Socket,
    Numa,
    None,
}

impl Binding {
    /// Text that is equal for the processors that a rank on `cpu` may use, if there are others.
    fn domain(self, cpu: usize) -> Option<String> {
        let folder = format!("/sys/devices/system/cpu/cpu{cpu}");
        let found = match self {
            Self::Core | Self::None => return None,
            Self::Socket => std::fs::read_to_string(folder + "/topology/physical_package_id").ok(),
            Self::Numa => {
                let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
                let mut names =
                    entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
                names.find(|name| name.starts_with("node"))
            }
        };
        Some(found.unwrap_or_default())
    }
}

/// A mask for each processor that this process may use, or `None` if the job's `ranks` should not
/// be pinned: there is only one, or there are more than those processors.
pub fn masks(ranks: usize, binding: Binding) -> Option<impl Iterator<Item = CpuSet>> {
    // This count also heeds a container's CPU quota.
    if binding == Binding::None
        || ranks < 2
        || ranks > std::thread::available_parallelism().ok()?.get()
    {
        return None;
    }
    let allowed = sched_getaffinity(Pid::this()).ok()?;
    let processors = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
    let domains: BTreeMap<_, _> = processors.map(|cpu| (cpu, binding.domain(cpu))).collect();
    let order = spread(domains.keys().map(|&cpu| (cpu, siblings(cpu))).collect());
    Some(order.into_iter().filter_map(move |own| {
        let mut mask = CpuSet::new();
        for (&cpu, domain) in &domains {
            if cpu == own || domain.is_some() && *domain == domains[&own] {
                mask.set(cpu).ok()?;
            }
        }
        Some(mask)
    }))
}

/// Text that is equal for the hardware threads of one core.
fn siblings(cpu: usize) -> String {
    let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    std::fs::read_to_string(path).unwrap_or_else(|_| cpu.to_string())
}

/// Orders processors so that every core is used once before any is used twice.
fn spread(processors: Vec<(usize, String)>) -> Vec<usize> {
    let mut uses = BTreeMap::new();
    let mut order = Vec::new();
    for (cpu, core) in processors {
        order.push((*uses.entry(core).and_modify(|n| *n += 1).or_insert(0), cpu));
    }
    order.sort_unstable();
    order.into_iter().map(|(_, cpu)| cpu).collect()
}

#[test]
fn hardware_threads_of_one_core_are_used_last() {
    let cores = ["0-1", "0-1", "2-3", "2-3"].map(String::from);
    assert_eq!(spread((0..).zip(cores).collect()), [0, 2, 1, 3]);
}
