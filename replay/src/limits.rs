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

/// Calls that return at once, and that a program may repeat until they succeed.
const TESTS: [&str; 9] = [
    "MPI_Test",
    "MPI_Testall",
    "MPI_Testany",
    "MPI_Testsome",
    "MPI_Iprobe",
    "MPI_Improbe",
    "MPI_Request_get_status",
    "MPI_Parrived",
    "MPI_Win_test",
];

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

pub fn of_prediction(headers: &[Header], summaries: &[Summary], calls: &[CallTime]) -> Vec<String> {
    let total = |count: fn(&Summary) -> u64| summaries.iter().map(count).sum::<u64>();
    let (wildcards, locks) = (total(|it| it.wildcards), total(|it| it.contended_locks));
    let called = |functions: &[&str]| {
        let names = calls.iter().map(|call| &*call.name);
        Vec::from_iter(names.filter(|name| functions.contains(name))).join(" and ")
    };
    let (choosers, tests) = (called(&CHOOSERS), called(&TESTS));
    let is_dynamic =
        |call: &CallTime| matches!(&*call.name, "MPI_Fetch_and_op" | "MPI_Compare_and_swap");
    those_that_apply([
        (
            headers.iter().all(|it| it.host == headers[0].host),
            "All ranks were on one host, so the card carries nothing.".into(),
        ),
        (
            !tests.is_empty(),
            format!(
                "The program polls with {tests}. A tight spin is replayed as a wait for what ended it. A loop \
                 that sleeps or works between its tests goes round as often as it did here, which may be far too often."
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
             a core also share its caches, and so compute more slowly than they would alone. \
             So does a rank that waits for threads of its own, as under OpenMP."
                .into(),
        ),
    ])
}

fn those_that_apply<const N: usize>(warnings: [(bool, String); N]) -> Vec<String> {
    let applies = |(applies, text): (bool, String)| applies.then_some(text);
    warnings.into_iter().filter_map(applies).collect()
}
