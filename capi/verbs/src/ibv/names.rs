//! Constants in words, and link rates in numbers.

use std::ffi::{CStr, c_char, c_int};

/// The name that `names` has for `value`, where the first is that of `first`.
pub fn name_in(names: &[&'static CStr], first: c_int, value: c_int) -> *const c_char {
    let index = usize::try_from(value.wrapping_sub(first)).ok();
    let name = index.and_then(|index| names.get(index));
    name.unwrap_or(&c"unknown").as_ptr()
}

// Programs and their scripts match on these words, so they are libibverbs'.

#[unsafe(no_mangle)]
extern "C" fn ibv_node_type_str(node_type: c_int) -> *const c_char {
    const NAMES: [&CStr; 7] = [
        c"InfiniBand channel adapter",
        c"InfiniBand switch",
        c"InfiniBand router",
        c"iWARP NIC",
        c"usNIC",
        c"usNIC UDP",
        c"unspecified",
    ];
    name_in(&NAMES, 1, node_type)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_port_state_str(state: c_int) -> *const c_char {
    const NAMES: [&CStr; 6] = [
        c"no state change (NOP)",
        c"down",
        c"init",
        c"armed",
        c"active",
        c"active defer",
    ];
    name_in(&NAMES, 0, state)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_event_type_str(event_type: c_int) -> *const c_char {
    const NAMES: [&CStr; 20] = [
        c"CQ error",
        c"local work queue catastrophic error",
        c"invalid request local work queue error",
        c"local access violation work queue error",
        c"communication established",
        c"send queue drained",
        c"path migrated",
        c"path migration request error",
        c"local catastrophic error",
        c"port active",
        c"port error",
        c"LID change",
        c"P_Key change",
        c"SM change",
        c"SRQ catastrophic error",
        c"SRQ limit reached",
        c"last WQE reached",
        c"client reregistration",
        c"GID table change",
        c"WQ fatal",
    ];
    name_in(&NAMES, 0, event_type)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_wc_status_str(status: c_int) -> *const c_char {
    const NAMES: [&CStr; 24] = [
        c"success",
        c"local length error",
        c"local QP operation error",
        c"local EE context operation error",
        c"local protection error",
        c"Work Request Flushed Error",
        c"memory management operation error",
        c"bad response error",
        c"local access error",
        c"remote invalid request error",
        c"remote access error",
        c"remote operation error",
        c"transport retry counter exceeded",
        c"RNR retry counter exceeded",
        c"local RDD violation error",
        c"remote invalid RD request",
        c"aborted error",
        c"invalid EE context number",
        c"invalid EE context state",
        c"fatal error",
        c"response timeout error",
        c"general error",
        c"TM error",
        c"TM software rendezvous",
    ];
    name_in(&NAMES, 0, status)
}

/// For each `enum ibv_rate`: its value, its multiple of 2.5 Gb/s or -1, and its Mb/s.
const RATES: [[c_int; 3]; 23] = [
    [2, 1, 2500],
    [3, 4, 10000],
    [4, 12, 30000],
    [5, 2, 5000],
    [6, 8, 20000],
    [7, 16, 40000],
    [8, 24, 60000],
    [9, 32, 80000],
    [10, 48, 120000],
    [11, -1, 14062],
    [12, -1, 56250],
    [13, -1, 112500],
    [14, -1, 168750],
    [15, -1, 25781],
    [16, -1, 103125],
    [17, -1, 206250],
    [18, -1, 309375],
    [19, 11, 28125],
    [20, 20, 53125],
    [21, 160, 425000],
    [22, 240, 637500],
    [23, 320, 850000],
    [24, 480, 1275000],
];
const RATE: usize = 0;
const MULTIPLE: usize = 1;
const MEGABITS: usize = 2;
/// `IBV_RATE_MAX`.
const NO_RATE: c_int = 0;

fn convert(from: usize, value: c_int, to: usize) -> Option<c_int> {
    let row = RATES.iter().find(|row| value > 0 && row[from] == value);
    row.map(|row| row[to])
}

#[unsafe(no_mangle)]
extern "C" fn ibv_rate_to_mult(rate: c_int) -> c_int {
    convert(RATE, rate, MULTIPLE).unwrap_or(-1)
}

#[unsafe(no_mangle)]
extern "C" fn mult_to_ibv_rate(multiple: c_int) -> c_int {
    convert(MULTIPLE, multiple, RATE).unwrap_or(NO_RATE)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_rate_to_mbps(rate: c_int) -> c_int {
    convert(RATE, rate, MEGABITS).unwrap_or(-1)
}

#[unsafe(no_mangle)]
extern "C" fn mbps_to_ibv_rate(megabits: c_int) -> c_int {
    convert(MEGABITS, megabits, RATE).unwrap_or(NO_RATE)
}
