//! Messages to a listening connection manager.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| soft_rdma::harness::fuzz::manager(input));
