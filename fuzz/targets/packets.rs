//! Packets in both framings, into a queue pair with work outstanding.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| soft_rdma::harness::fuzz::packets(input));
