//! One replay: lets the ranks and the network act in order of time, and sums up.

use std::collections::BTreeMap;

use record::{Event, Header, Reader, Summary};

use crate::agenda::Agenda;
use crate::costs::Fabric;
use crate::limits;
use crate::network::{Content, Delivery, Network, Post};
use crate::rank::Rank;
use crate::results::{CallTime, Error, Observer, Run, seconds};
use crate::script::{Detail, Script};

struct Simulation<'a> {
    ranks: Vec<Rank>,
    network: Network<'a>,
    /// The ranks' turns. An entry is void unless `booked` has its time.
    turns: Agenda<usize>,
    booked: Vec<f64>,
    observer: &'a mut dyn Observer,
}

pub fn run(
    records: &[(Header, Reader)],
    fabric: &Fabric,
    detail: Detail,
    observer: &mut dyn Observer,
    is_interrupted: fn() -> bool,
) -> Result<Run, Error> {
    let headers: Vec<_> = records.iter().map(|(header, _)| *header).collect();
    let mut simulation = Simulation {
        ranks: start_ranks(records, fabric, detail)?,
        network: Network::new(fabric, headers.clone()),
        turns: Agenda::new(),
        booked: vec![f64::INFINITY; records.len()],
        observer,
    };
    (0..records.len()).for_each(|rank| simulation.book(rank));
    while simulation.advance()? {
        if is_interrupted() {
            return Err(Error::Interrupted);
        }
    }
    simulation.sum_up(&headers)
}

/// Under a card's costs all start at once, and otherwise as they did.
fn start_ranks(
    records: &[(Header, Reader)],
    fabric: &Fabric,
    detail: Detail,
) -> Result<Vec<Rank>, Error> {
    let begin = |(header, reader): &(Header, Reader)| {
        let mut script = Script::new(reader.clone(), detail);
        match script.next_event()? {
            Event::Begin(date) => Ok((*header, script, date)),
            _ => Err(script.damaged()),
        }
    };
    let begun = records.iter().map(begin).collect::<Result<Vec<_>, _>>()?;
    let first = begun.iter().map(|(_, _, date)| *date).min().unwrap_or(0);
    let rank = |(header, script, date): (Header, Script, u64)| {
        let start = if fabric.is_as_recorded() {
            date - first
        } else {
            0
        };
        Rank::new(&header, script, seconds(start))
    };
    Ok(begun.into_iter().map(rank).collect())
}

impl Simulation<'_> {
    /// Does what comes next, and says whether there was anything.
    fn advance(&mut self) -> Result<bool, Error> {
        if self.network.deliveries.next_time() <= self.turns.next_time() {
            let Some((now, delivery)) = self.network.deliveries.take() else {
                return Ok(false);
            };
            self.deliver(now, delivery)?;
        } else if let Some((now, rank)) = self.turns.take()
            && self.booked[rank] == now
        {
            self.booked[rank] = f64::INFINITY;
            self.give_turns(now, rank)?;
        }
        Ok(true)
    }

    fn deliver(&mut self, time: f64, delivery: Delivery) -> Result<(), Error> {
        let Delivery {
            from,
            to: rank,
            blame,
            ..
        } = delivery;
        match delivery.content {
            Content::Request(operation, done) if !self.network.fabric.needs_peer_cpu => {
                self.network
                    .serve(Post::alone(rank, time, blame), from, operation, done)?;
                if delivery.bytes > 0 {
                    self.observer
                        .message(from, delivery.sent, rank, time, delivery.bytes);
                }
            }
            _ => {
                self.ranks[rank].receive(time, delivery, self.network.fabric);
                self.book_from(time, rank);
            }
        }
        Ok(())
    }

    /// Lets a rank go on for as long as nothing else comes first.
    fn give_turns(&mut self, mut now: f64, rank: usize) -> Result<(), Error> {
        loop {
            self.ranks[rank].take_turn(now, &mut self.network, self.observer)?;
            now = self.ranks[rank].next_turn();
            if now >= self.network.deliveries.next_time() || now > self.turns.next_time() {
                self.book(rank);
                return Ok(());
            }
        }
    }

    fn book(&mut self, rank: usize) {
        self.book_from(0.0, rank);
    }

    fn book_from(&mut self, now: f64, rank: usize) {
        let time = self.ranks[rank].next_turn().max(now);
        if time < self.booked[rank] {
            self.booked[rank] = time;
            self.turns.add(time, rank);
        }
    }

    fn sum_up(mut self, headers: &[Header]) -> Result<Run, Error> {
        let summaries = self.ranks.iter_mut().map(Rank::finish);
        let summaries: Vec<Summary> = summaries.collect::<Result<_, _>>()?;
        let ledgers = || self.ranks.iter().map(|rank| &rank.ledger);
        let mut by_name = BTreeMap::<&str, CallTime>::new();
        for call in ledgers().flat_map(|ledger| ledger.calls()) {
            let sum = by_name.entry(&call.name).or_default();
            sum.name.clone_from(&call.name);
            sum.count += call.count;
            sum.seconds += call.seconds;
            sum.waiting += call.waiting;
        }
        let mut calls: Vec<_> = by_name.into_values().collect();
        calls.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        let warnings = match self.network.fabric.is_as_recorded() {
            true => limits::of_measurement(headers, &summaries),
            false => limits::of_prediction(headers, &summaries, &calls),
        };
        Ok(Run {
            seconds: ledgers().map(|ledger| ledger.end()).fold(0.0, f64::max),
            ranks: ledgers().map(|ledger| ledger.total()).collect(),
            traffic: self.network.traffic(),
            calls,
            warnings,
        })
    }
}
