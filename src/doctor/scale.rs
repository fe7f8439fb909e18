//! Says what a card's limits, and those on locked memory, mean for a large job.

use std::num::NonZeroU32;

use anyhow::{anyhow, ensure};
use mpi_shim::engine::{Forecast, check_monitor, forecast};
use settings::Settings;
use verbs::{Capability, Device};

use super::report::{Report, Verdict};

/// Less than this stops most programs on a card.
const AMPLE_LOCKED_BYTES: u64 = 1 << 30;
/// The hosts of the job that is considered unless the user gives a number.
const USUAL_HOSTS: u32 = 16;

pub fn check_memory(report: &mut Report, device: &Device) {
    match device.lockable_bytes() {
        None => report.add(Verdict::Ok, "locked memory", "unlimited"),
        Some(limit @ AMPLE_LOCKED_BYTES..) => {
            report.add(Verdict::Ok, "locked memory", format!("{} MiB", limit >> 20));
        }
        Some(limit) => {
            let finding = format!(
                "a process can register {} KiB, so MPI copies long messages and has no room for \
                 large windows. Raise `ulimit -l`, or give the container `--ulimit memlock=-1`",
                limit >> 10
            );
            report.add(Verdict::Note, "locked memory", finding);
        }
    }
    let monitor = check_monitor().map_err(|reason| {
        anyhow!(
            "{reason}. MPI registers a buffer anew for each long message. To keep registrations, \
             use Linux 5.18 or later, and allow the call in a container's seccomp profile"
        )
    });
    let finding = "works, so MPI can keep registrations";
    report.trial("userfaultfd", false, monitor.map(|()| finding));
    if !device.supports(Capability::Srq) {
        let finding = "the card has none, so each of MPI's connections pins its own receive \
            buffers. Fewer ranks on each host pin less";
        report.add(Verdict::Note, "shared queues", finding);
    }
}

/// A misfit is a failure if the user has named the job's `hosts`, and the settings `need` the card.
pub fn check_job(report: &mut Report, settings: &Settings, hosts: Option<u32>, need: bool) {
    let cores = std::thread::available_parallelism().ok();
    let each = settings
        .ranks_per_host
        .or(cores.and_then(|it| it.try_into().ok()));
    let (each, need) = (each.unwrap_or(NonZeroU32::MIN), need && hosts.is_some());
    let hosts = hosts.unwrap_or(USUAL_HOSTS);
    let job = format!("on {hosts} hosts of {each} ranks");
    let ranks = hosts as usize * each.get() as usize;
    let plan = match ranks <= mpi_shim::pmi::MAX_RANKS {
        true => forecast(settings, ranks, each).map_err(|failure| anyhow!("{job}, {failure}")),
        false => Err(anyhow!(
            "a job has at most {} ranks",
            mpi_shim::pmi::MAX_RANKS
        )),
    };
    let plan = match plan {
        Ok(plan) => plan,
        Err(error) => return report.trial("large job", need, Err::<&str, _>(error)),
    };
    let (eager, pinned) = (plan.mapping.eager, plan.pinned_bytes >> 10);
    let finding =
        format!("{job}, the eager mapping is {eager}, and a rank pins up to {pinned} KiB");
    report.add(Verdict::Ok, "large job", finding);
    report.trial("queue pairs", need, count_queue_pairs(&plan));
}

fn count_queue_pairs(plan: &Forecast) -> anyhow::Result<String> {
    let (needed, most) = (plan.queue_pairs, plan.max_qp);
    let finding =
        format!("if every rank calls every other, a host needs {needed}, and max_qp is {most}");
    ensure!(
        needed <= most,
        "{finding}. Run fewer ranks on each host, or a program whose ranks call few peers"
    );
    Ok(finding)
}
