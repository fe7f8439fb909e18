//! A project that has Farside's libraries as git dependencies.

pub use mpi_shim;

#[test]
fn a_message_arrives() -> verbs::Result<()> {
    let (a, mut b) = verbs::pair()?;
    b.qp.recv(1, b.pd.allocate(64)?)?;
    a.qp.send(2, a.pd.allocate_from(b"hello")?)?;
    assert_eq!(&b.complete()?.into_buffer().unwrap()[..], b"hello");
    Ok(())
}
