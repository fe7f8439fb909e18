//! What a replay leaves out, and what in a job makes it less sure.

use record::{Header, Summary};

use crate::results::CallTime;

/// What no prediction has in it, in sentences.
pub const LEFT_OUT: &[&str] = &[
    "Contention in the network: a message waits only for its own queue pair and its own host's port.",
    "A card's caches, which make it slower with many queue pairs or much registered memory.",
    "The mappings' own acknowledgements and credits, and waiting for room in a peer's buffers.",
    "Waiting for a window's lock, or for a flag that a peer sets in a window.",
    "Another processor: the program computes as fast as it did here, with this machine's caches, memory and disks.",
    "Noise from the operating system, which grows with the number of hosts.",
];

/// Calls that return whichever request is ready first.
const CHOOSERS: [&str; 4] = ["MPI_Waitany", "MPI_Waitsome", "MPI_Testany", "MPI_Testsome"];

const THREADS: &str = "Several threads of a rank were in MPI at once. They count as one, and time in \
                       which any of them waited counts as waiting.";

pub fn of_measurement(headers: &[Header], summaries: &[Summary]) -> Vec<String> {
    let crowded = "The ranks outnumbered the cores, so these times include waiting for a core.";
    let warnings = [
        (headers.iter().any(|it| it.is_crowded), crowded.into()),
        (summaries.iter().any(|it| it.has_threads), THREADS.into()),
    ];
    those_that_apply(warnings)
}

pub fn of_prediction(
    headers: &[Header],
    summaries: &[Summary],
    calls: &[CallTime],
    spun: u64,
) -> Vec<String> {
    let total = |count: fn(&Summary) -> u64| summaries.iter().map(count).sum::<u64>();
    let (wildcards, locks) = (total(|it| it.wildcards), total(|it| it.contended_locks));
    let choosers = calls.iter().filter(|call| CHOOSERS.contains(&&*call.name));
    let choosers = choosers
        .map(|call| &*call.name)
        .collect::<Vec<_>>()
        .join(" and ");
    let is_dynamic =
        |call: &CallTime| matches!(&*call.name, "MPI_Fetch_and_op" | "MPI_Compare_and_swap");
    those_that_apply([
        (
            headers.iter().all(|it| it.host == headers[0].host),
            "All ranks were on one host, so the card carries nothing.".into(),
        ),
        (
            spun > 0,
            format!(
                "The program spins on MPI_Test, MPI_Iprobe or the like ({spun} calls that found nothing). \
                 A spin is replayed as a wait for what ended it, and other work between tests as it was here."
            ),
        ),
        (
            wildcards > 0,
            format!(
                "{wildcards} receives or probes take MPI_ANY_SOURCE, so their matching may depend on \
                 timing. They match as they did here."
            ),
        ),
        (
            !choosers.is_empty(),
            format!("What {choosers} returns depends on timing. Requests complete in the order that they did here."),
        ),
        (
            calls.iter().any(is_dynamic),
            "If the program shares out its work by atomic counters, each rank keeps the share that it drew here.".into(),
        ),
        (
            locks > 0,
            format!("A window's lock was found taken {locks} times. That waiting is left out."),
        ),
        (summaries.iter().any(|it| it.has_threads), THREADS.into()),
        (
            headers.iter().any(|it| it.is_crowded),
            "The ranks outnumbered the cores. Waiting for a core is left out, but ranks that share \
             a core also share its caches, and so compute more slowly than they would alone."
                .into(),
        ),
    ])
}

fn those_that_apply<const N: usize>(warnings: [(bool, String); N]) -> Vec<String> {
    let applies = |(applies, text): (bool, String)| applies.then_some(text);
    warnings.into_iter().filter_map(applies).collect()
}
