//! Programs that must not compile. This is no module: `compile_fail.rs` gives it to the compiler.

use verbs::*;

fn reading_a_buffer_under_a_receive(qp: &QueuePair, buffer: Buffer) -> u8 {
    qp.recv(0, buffer);
    buffer[0] // fails: E0382
}

fn writing_a_buffer_under_a_send(qp: &QueuePair, mut buffer: Buffer) {
    qp.send(0, buffer);
    buffer[0] = 1; // fails: E0382
}

fn freeing_a_buffer_under_a_write(qp: &QueuePair, buffer: Buffer, target: RemoteBuffer) {
    qp.write(0, buffer, target);
    drop(buffer); // fails: E0382
}

fn keeping_a_slice_across_a_post(qp: &QueuePair, buffer: Buffer) -> u8 {
    let slice = &buffer[..];
    qp.recv(0, buffer); // fails: E0505
    slice[0]
}

fn receiving_into_borrowed_memory(qp: &QueuePair, bytes: &mut [u8]) {
    qp.recv(0, bytes); // fails: E0277
}

fn receiving_into_a_borrowed_buffer(qp: &QueuePair, buffer: &mut Buffer) {
    qp.recv(0, buffer); // fails: E0277
}

fn copying_a_local_buffer(buffer: &Buffer) -> Buffer {
    <Buffer as Clone>::clone(buffer) // fails: E0277
}

fn slicing_exposed_memory(buffer: &Buffer<Exposed>) -> &[u8] {
    buffer // fails: E0308
}

fn slicing_lent_memory(buffer: &Buffer<Lent>) -> &[u8] {
    buffer // fails: E0308
}

fn naming_a_local_buffer_to_a_peer(buffer: &Buffer) -> RemoteBuffer {
    buffer.remote() // fails: E0599
}

fn binding_a_window_to_a_local_buffer(qp: &QueuePair, window: &mut Window, buffer: &Buffer) {
    qp.bind(0, window, buffer, Access::REMOTE); // fails: E0308
}

fn keeping_an_atomic_while_making_a_slice(buffer: Buffer<Exposed>) {
    let word = buffer.atomic_u64(0);
    buffer.into_local(); // fails: E0505
    drop(word);
}

fn touching_memory_while_it_is_lent(pd: &ProtectionDomain, mut bytes: [u8; 8]) {
    pd.scope(|scope| {
        scope.lend_mut(&mut bytes, Access::REMOTE);
        bytes[0] = 1; // fails: E0506
    });
}

fn lending_what_dies_before_the_scope(pd: &ProtectionDomain) {
    pd.scope(|scope| {
        let bytes = [0; 8];
        scope.lend(&bytes, Access::REMOTE_READ); // fails: E0597
    });
}

fn forgetting_a_scope(pd: &ProtectionDomain) {
    pd.scope(|scope| std::mem::forget(*scope)); // fails: E0507
}

fn keeping_a_scope(pd: &ProtectionDomain) {
    let scope = pd.scope(|scope| scope); // fails: other
}

fn reading_on_an_unreliable_connection(qp: &QueuePair<Uc>, sink: Buffer<Exposed>) {
    qp.post(Request::read(sink, RemoteBuffer::default())); // fails: E0308
}

fn writing_with_datagrams(qp: &QueuePair<Ud>) {
    qp.write(0, b"x", RemoteBuffer::default()); // fails: E0599
}

fn addressing_a_connected_send(qp: &QueuePair<Rc>, destination: &AddressHandle) {
    qp.send_to(0, b"x", destination); // fails: E0599
}

fn registering_any_memory(pd: &ProtectionDomain, bytes: &mut [u8]) {
    pd.register(bytes.as_mut_ptr(), bytes.len(), Access::REMOTE); // fails: E0133
}

fn posting_a_raw_request(qp: &QueuePair) {
    qp.post_raw(&mut [raw::Request::send(&[])]); // fails: E0133
}

struct Imitation;

impl From<Imitation> for Memory {
    fn from(_: Imitation) -> Self {
        Self::None
    }
}

impl ReadSink for Imitation {} // fails: E0277
