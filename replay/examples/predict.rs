//! `predict RECORD CARD...` prints a record's time as it ran, and then its predicted time on each
//! card, in seconds and a line each. Standard error says where the time goes.

use cards::Card;
use replay::{Record, Run};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let record = Record::open(arguments.next().ok_or("usage: predict RECORD CARD...")?)?;
    show("as it ran", &record.measured(&mut ())?);
    for name in arguments {
        show(&name, &record.predict(&Card::load(&name)?, &mut ())?);
    }
    Ok(())
}

fn show(title: &str, run: &Run) {
    println!("{}", run.seconds);
    let computing: f64 = run.ranks.iter().map(|rank| rank.computing).sum();
    eprintln!("{title}, summed over the ranks: {computing:.4} s of computing");
    for call in run.calls.iter().take(8) {
        let causes = call
            .waiting
            .causes()
            .map(|(name, time)| format!("{name} {time:.4}"));
        let (name, count, causes) = (&call.name, call.count, causes.join(", "));
        eprintln!(
            "  {name:24} {count:9} calls {:.4} s: {causes}",
            call.seconds
        );
    }
    run.warnings
        .iter()
        .for_each(|warning| eprintln!("  {warning}"));
}
