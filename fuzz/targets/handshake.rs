//! A TCP peer that lacks the key.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| soft_rdma::harness::fuzz::handshake(input));
