//! The record that a C program leaves.

use replay::Record;
use testkit::Run;

use crate::{Program, SECONDS, mpirun};

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn each_call_is_recorded_by_its_name_and_a_job_that_does_not_finalize_is_refused() {
    let program = Program::of("recorded.c");
    let folder = program.folder().join("record");
    let mut job = mpirun(2, "shm", &program.path);
    job.env("FARSIDE_RECORD", &folder).succeeds_within(SECONDS);
    let run = Record::open(&folder).unwrap().measured(&mut ()).unwrap();
    let mut counts = Vec::from_iter(run.calls.iter().map(|call| (&*call.name, call.count)));
    counts.sort();
    let expected = [
        ("MPI_Comm_rank", 2000),
        ("MPI_Finalize", 2),
        ("MPI_Recv", 3),
        ("MPI_Send", 3),
    ];
    assert_eq!(counts, expected);
    assert_eq!((run.traffic[0].messages, run.traffic[0].bytes), (3, 12));

    job.arg("leave").background().finishes_within(SECONDS);
    let refusal = Record::open(&folder).unwrap_err().to_string();
    assert!(refusal.contains("is cut short"), "{refusal}");
}
