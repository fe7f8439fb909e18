//! PMI-1, as a rank reads it and as `farside mpirun` does.
#![no_main]

#[expect(dead_code, reason = "the launcher uses the rest")]
#[path = "../../src/mpirun/pmi.rs"]
mod pmi;

#[derive(Clone, Copy)]
struct Rank(usize);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    mpi_shim::pmi::fuzz(input);
    let mut server = pmi::Server::new(3);
    for line in String::from_utf8_lossy(input).lines() {
        server.handle(Rank(line.len() % 3), line);
    }
});
