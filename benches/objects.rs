//! What many queue pairs and regions cost on `soft0`, beside a tenth as many.

use std::time::Instant;

use verbs::{Access, Device, QpOptions, QueuePair, Rc, Result, Settings};

fn resident_bytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux has /proc");
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))
        .expect("the status has VmRSS");
    1024.0
        * line
            .trim_end_matches("kB")
            .trim()
            .parse::<f64>()
            .expect("it is a number")
}

/// Connects `count` queue pairs to as many on another device, and sends a message on each.
fn queue_pairs(count: usize) -> Result<Box<dyn std::any::Any>> {
    let mut sides = Vec::new();
    for _ in 0..2 {
        let device = Device::with_settings(&Settings::default().with_device("soft0".into()))?;
        let (pd, cq) = (device.create_pd()?, device.create_cq(count as u32)?);
        let options = QpOptions::new(&cq).send_depth(16).recv_depth(16);
        let qps: Result<Vec<QueuePair<Rc>>> = (0..count).map(|_| pd.create_qp(&options)).collect();
        sides.push((
            qps?,
            pd.allocate(8 * count)?.into_chunks(8).collect::<Vec<_>>(),
            cq,
        ));
    }
    let [(senders, sources, _), (receivers, sinks, _)] = &mut sides[..] else {
        unreachable!("there are two")
    };
    for ((sender, source), (receiver, sink)) in senders
        .iter()
        .zip(sources.drain(..))
        .zip(receivers.iter().zip(sinks.drain(..)))
    {
        sender.connect(&receiver.address()?)?;
        receiver.connect(&sender.address()?)?;
        receiver.recv(0, sink)?;
        sender.send(0, source)?;
    }
    for (.., cq) in &mut sides {
        for _ in 0..count {
            cq.wait(std::time::Duration::from_secs(60))?.into_result()?;
        }
    }
    Ok(Box::new(sides))
}

/// Registers `count` regions that peers may write, and leaves their pages untouched.
fn regions(count: usize) -> Result<Box<dyn std::any::Any>> {
    let pd =
        Device::with_settings(&Settings::default().with_device("soft0".into()))?.create_pd()?;
    let regions =
        (0..count).map(|_| pd.allocate_exposed(4096, Access::LOCAL_WRITE | Access::REMOTE_WRITE));
    Ok(Box::new(regions.collect::<Result<Vec<_>>>()?))
}

fn main() -> Result<()> {
    println!("| Objects | Count | µs each | Bytes each |\n|---|--:|--:|--:|");
    // Everything is kept, so that no round reuses the memory of an earlier one.
    let mut kept = Vec::new();
    for (name, make, most) in [
        ("pairs of queue pairs", queue_pairs as fn(_) -> _, 10_000),
        ("regions", regions, 100_000),
    ] {
        for count in [most / 10, most] {
            let (start, before) = (Instant::now(), resident_bytes());
            kept.push(make(count)?);
            let (micros, bytes) = (
                start.elapsed().as_secs_f64() * 1e6,
                resident_bytes() - before,
            );
            println!(
                "| {name} | {count} | {:.1} | {:.0} |",
                micros / count as f64,
                bytes / count as f64
            );
        }
    }
    Ok(())
}
