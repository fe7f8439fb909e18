//! Replays of graphs that are small enough to work out by hand. Times are in microseconds.

use cards::{Card, Costs, Range};
use record::{Action, Awaited, Cause, Completion, Event, Header, Operation, Progress, Purpose};
use record::{Step, Summary, Time, Verb, Writer};

use crate::{Error, Observer, Record, Run, Sensitivity, Traffic, Waiting};

const HYBRID: Progress = Progress::Hybrid {
    nudge_after: 40_000,
    patience: 500_000,
    lately: 10_000_000,
    spin: 40_000,
};
/// With its frame, such a packet is 1,000 bytes.
const LEN: u64 = 968;
const TICKET: Completion = Completion::Ticket { link: 1, number: 1 };

/// A packet takes 10 + 1 one way, of which its sender spends 2 and its receiver 3; a READ of 1,000
/// bytes takes 20 + 1. A registration takes 50, and waking a thread 7.
fn card() -> Card {
    let range = |verbs: &[_], latency_us| Range {
        verbs: verbs.into(),
        latency_us,
        overhead_us: 2.0,
        peer_overhead_us: 3.0,
        gap_ns_per_byte: 1.0,
        ..Range::default()
    };
    let costs = Costs {
        registration_us: 50.0,
        wakeup_us: 7.0,
        service_us: 30.0,
        range: vec![
            range(&[Verb::Send, Verb::Write], 10.0),
            range(&[Verb::Read], 20.0),
        ],
        ..Costs::default()
    };
    let mut card = Card::load("connectx6-ib").unwrap();
    card.costs = Some(costs);
    card
}

struct Job(tempfile::TempDir);

impl Job {
    /// A rank to a host. Function 0 is `MPI_Send` and 1 is `MPI_Recv`.
    fn of(progress: Progress, ranks: &[Vec<Event>]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (rank, events) in (0..).zip(ranks) {
            let header = Header {
                job: 1,
                rank,
                ranks: ranks.len() as u32,
                host: rank,
                is_crowded: false,
                progress,
                packet_verb: Verb::Send,
            };
            let names = ["MPI_Send", "MPI_Recv"].map(|name| Event::Name(name.into()));
            let end = [Event::Finalize, Event::End(Summary::default())];
            let mut writer = Writer::create(folder.path(), &header).unwrap();
            writer.write(&Event::Begin(0));
            names
                .iter()
                .chain(events)
                .chain(&end)
                .for_each(|it| writer.write(it));
            writer.finish().unwrap();
        }
        Self(folder)
    }

    fn record(&self) -> Record {
        Record::open(self.0.path()).unwrap()
    }

    fn predicted(&self) -> Run {
        self.record().predict(&card(), &mut ()).unwrap()
    }

    fn swept(&self) -> Sensitivity {
        let predicted = self.predicted().seconds;
        self.record().sensitivity(&card(), predicted).unwrap()
    }
}

fn compute(micros: u64) -> Vec<Event> {
    let (wall, excluded) = (micros * 1000, 0);
    vec![Event::Run(Time { wall, excluded })]
}

fn call(name: u32, body: &[Event]) -> Vec<Event> {
    [&[Event::Enter(name)], body, &[Event::Leave]].concat()
}

fn packet(to: u32, number: u64, purpose: Purpose) -> Action {
    Action::Packet {
        to,
        number,
        purpose,
        len: LEN,
    }
}

fn step(after: &[Cause], actions: &[Action]) -> Event {
    Event::Step(Step {
        after: after.into(),
        work: 0,
        actions: actions.into(),
    })
}

fn wait(cause: Cause, awaited: Awaited, micros: u64) -> Event {
    Event::Wait {
        cause,
        awaited,
        wall: micros * 1000,
    }
}

fn send(to: u32, number: u64) -> Vec<Event> {
    call(0, &[Event::Act(packet(to, number, Purpose::Eager))])
}

/// The rank's `number`th receive, of that packet, which in the recorded run took `micros`.
fn receive(from: u32, number: u64, micros: u64) -> Vec<Event> {
    let handled = step(&[Cause::Packet { from, number }, Cause::Mark(number)], &[]);
    let wait = wait(Cause::Step(number - 1), Awaited::Sender, micros);
    call(1, &[Event::Mark, handled, wait])
}

fn operation(verb: Verb, peer: u32, completion: Completion) -> Action {
    let operation = Operation {
        peer,
        uses_card: true,
        verb,
        len: 1000,
        requests: 1,
    };
    Action::Operation(operation, completion)
}

/// An operation on rank 1's memory, and a flush.
fn one_sided(verb: Verb) -> Vec<Event> {
    let flush = wait(Cause::Completion(TICKET), Awaited::Receiver, 0);
    call(0, &[Event::Act(operation(verb, 1, TICKET)), flush])
}

fn ping_pong(progress: Progress, rounds: u64) -> Job {
    let ping = (1..=rounds).flat_map(|it| [send(1, it), receive(1, it, 0)].concat());
    let pong = (1..=rounds).flat_map(|it| [receive(0, it, 0), send(0, it)].concat());
    Job::of(progress, &[ping.collect(), pong.collect()])
}

#[track_caller]
fn assert_micros<const N: usize>(seconds: [f64; N], expected: [f64; N]) {
    assert_eq!(seconds.map(|it| (it * 1e9).round() / 1e3), expected);
}

fn causes(waiting: Waiting) -> [f64; 4] {
    waiting.causes().map(|(_, seconds)| seconds)
}

#[test]
fn a_ping_pong_takes_the_latency_each_way() {
    let run = ping_pong(Progress::Poll, 100).predicted();
    assert_micros([run.seconds], [2200.0]);
    assert_eq!((&*run.calls[0].name, run.calls[0].count), ("MPI_Recv", 200));
    let there = Traffic {
        from: 0,
        to: 1,
        messages: 100,
        bytes: 100 * LEN,
    };
    assert_eq!(
        run.traffic,
        [
            there,
            Traffic {
                from: 1,
                to: 0,
                ..there
            }
        ]
    );
}

#[test]
fn a_pair_of_ranks_connects_once() {
    let (job, mut card) = (ping_pong(Progress::Poll, 2), card());
    card.costs.as_mut().unwrap().connection_us = 500.0;
    assert_micros(
        [job.record().predict(&card, &mut ()).unwrap().seconds],
        [544.0],
    );
}

#[test]
fn with_interrupts_each_message_wakes_the_thread_and_then_the_caller() {
    let run = ping_pong(Progress::Thread, 1).predicted();
    assert_micros([run.seconds], [2.0 * (11.0 + 7.0 + 7.0)]);
}

#[test]
fn a_stream_goes_at_the_pace_of_its_slowest_part() {
    let sends = (1..=10).flat_map(|it| send(1, it)).collect();
    let receives = (1..=10).flat_map(|it| receive(0, it, 0)).collect();
    let (record, mut card) = (Job::of(Progress::Poll, &[sends, receives]), card());
    assert_micros([record.predicted().seconds], [11.0 + 9.0 * 3.0]);
    card.features.needs_peer_cpu = true;
    let batched = record.record().predict(&card, &mut ()).unwrap();
    assert_micros([batched.ranks[0].in_mpi], [3.0 * 2.0 + 7.0 * 1.0]);
    card.costs.as_mut().unwrap().range[0].gap_us = 4.0;
    let run = record.record().predict(&card, &mut ()).unwrap();
    assert_micros([run.seconds], [11.0 + 9.0 * 5.0]);
}

#[test]
fn waiting_for_a_late_sender_is_told_from_the_transfer_in_both_replays() {
    let job = Job::of(
        Progress::Poll,
        &[[compute(100), send(1, 1)].concat(), receive(0, 1, 104)],
    );
    assert_micros(
        causes(job.predicted().ranks[1].waiting),
        [100.0, 0.0, 11.0, 0.0],
    );
    let measured = job.record().measured(&mut ()).unwrap();
    assert_micros(causes(measured.ranks[1].waiting), [100.0, 0.0, 4.0, 0.0]);
    assert_micros(
        [measured.seconds, measured.ranks[0].computing],
        [104.0, 100.0],
    );
}

#[test]
fn a_peers_clock_that_is_behind_changes_no_measured_time() {
    let receiver = [receive(0, 1, 20), compute(200)].concat();
    let job = Job::of(HYBRID, &[[compute(100), send(1, 1)].concat(), receiver]);
    let measured = job.record().measured(&mut ()).unwrap();
    assert_micros(
        [measured.ranks[1].in_mpi, measured.ranks[1].computing],
        [20.0, 200.0],
    );
}

#[test]
fn time_off_the_core_is_measured_and_not_predicted() {
    let (wall, excluded) = (640_000, 630_000);
    let job = Job::of(Progress::Poll, &[vec![Event::Run(Time { wall, excluded })]]);
    let measured = job.record().measured(&mut ()).unwrap();
    assert_micros([measured.seconds, job.predicted().seconds], [640.0, 10.0]);
}

#[test]
fn untimed_calls_take_their_time_from_the_computation_around_them() {
    let untimed = Event::Untimed {
        name: 0,
        calls: 300,
        wall: 30_000,
    };
    let run = Job::of(HYBRID, &[[compute(100), vec![untimed]].concat()]).predicted();
    assert_micros(
        [run.seconds, run.ranks[0].computing, run.calls[0].seconds],
        [100.0, 70.0, 30.0],
    );
    assert_eq!(run.calls[0].count, 300);
}

#[test]
fn a_rendezvous_waits_for_its_receiver_and_for_both_registrations() {
    let register = Action::Register { len: 0, wall: 0 };
    let (read, arrived) = (Completion::Transfer(1), |from| Cause::Packet {
        from,
        number: 1,
    });
    let sender = [
        Event::Act(register),
        Event::Act(packet(1, 1, Purpose::Offer)),
        step(&[arrived(1)], &[]),
        wait(Cause::Step(0), Awaited::Receiver, 0),
    ];
    let receiver = [
        Event::Mark,
        step(
            &[arrived(0), Cause::Mark(1)],
            &[register, operation(Verb::Read, 0, read)],
        ),
        step(&[Cause::Completion(read)], &[packet(0, 1, Purpose::Notice)]),
        wait(Cause::Step(1), Awaited::Sender, 0),
    ];
    let ranks = [
        call(0, &sender),
        [compute(200), call(1, &receiver)].concat(),
    ];
    let run = Job::of(Progress::Poll, &ranks).predicted();
    assert_micros([run.seconds], [200.0 + 3.0 + 50.0 + 21.0 + 11.0]);
    assert_micros(
        causes(run.ranks[0].waiting),
        [0.0, 148.0, 2.0 + 35.0, 100.0],
    );
    assert_eq!((run.traffic[0].messages, run.traffic[0].bytes), (1, 1000));
}

#[test]
fn an_active_message_waits_for_a_computing_target_unless_a_thread_is_woken() {
    let arrived = |from| Cause::Packet { from, number: 1 };
    let origin = [
        Event::Act(packet(1, 1, Purpose::Active)),
        step(&[arrived(1)], &[]),
        wait(Cause::Step(0), Awaited::Receiver, 0),
    ];
    let reply = step(&[arrived(0)], &[packet(0, 1, Purpose::Active)]);
    let ranks = [call(0, &origin), [compute(1000), vec![reply]].concat()];
    let times = |progress| {
        let run = Job::of(progress, &ranks).predicted();
        [run.ranks[0].in_mpi, run.ranks[1].computing]
    };
    assert_micros(times(Progress::Poll), [1000.0 + 3.0 + 11.0, 1000.0]);
    assert_micros(
        times(HYBRID),
        [11.0 + 40.0 + 7.0 + 11.0, 1000.0 + 3.0 + 2.0],
    );
}

#[test]
fn a_second_offer_to_a_computing_rank_waits_longer_for_its_nudge() {
    let arrived = |from, number| Cause::Packet { from, number };
    let offer = |number: u64| {
        let events = [
            Event::Act(packet(1, number, Purpose::Offer)),
            step(&[arrived(1, number)], &[]),
            wait(Cause::Step(number - 1), Awaited::Receiver, 0),
        ];
        [call(0, &events), compute(100)].concat()
    };
    let answer = |number| step(&[arrived(0, number)], &[packet(0, number, Purpose::Notice)]);
    let ranks = [
        [offer(1), offer(2)].concat(),
        [compute(2000), vec![answer(1), answer(2)]].concat(),
    ];
    let run = Job::of(HYBRID, &ranks).predicted();
    assert_micros(
        [run.ranks[0].in_mpi],
        [2.0 * (11.0 + 7.0 + 11.0) + 40.0 + 500.0],
    );
}

#[test]
fn a_read_needs_its_targets_processor_only_on_a_software_device() {
    let (job, mut card) = (
        Job::of(HYBRID, &[one_sided(Verb::Read), compute(1000)]),
        card(),
    );
    let times = |card: &Card| {
        let run = job.record().predict(card, &mut ()).unwrap();
        [run.ranks[0].in_mpi, run.ranks[1].computing]
    };
    assert_micros(times(&card), [21.0, 1000.0]);
    card.features.needs_peer_cpu = true;
    assert_micros(times(&card), [21.0 + 30.0, 1000.0 + 3.0]);
}

#[test]
fn a_write_completes_once_acknowledged_but_on_iwarp_once_it_has_left() {
    let (job, mut card) = (Job::of(HYBRID, &[one_sided(Verb::Write), vec![]]), card());
    assert_micros([job.predicted().seconds], [11.0 + 10.0]);
    card.fabric = cards::Fabric::Iwarp;
    assert_micros(
        [job.record().predict(&card, &mut ()).unwrap().seconds],
        [2.0],
    );
}

#[test]
fn a_receive_does_not_wait_for_another_ranks_message_that_happened_to_come_first() {
    let unexpected = step(&[Cause::Packet { from: 2, number: 1 }], &[]);
    let wanted = step(&[Cause::Packet { from: 1, number: 1 }], &[]);
    let receiver = call(
        1,
        &[unexpected, wanted, wait(Cause::Step(1), Awaited::Sender, 0)],
    );
    let ranks = [receiver, send(0, 1), [compute(500), send(0, 1)].concat()];
    assert_micros(
        [Job::of(HYBRID, &ranks).predicted().ranks[0].in_mpi],
        [11.0],
    );
}

#[test]
fn a_spin_lasts_only_until_its_message_comes() {
    let spin = Event::Spin {
        name: 1,
        calls: 5000,
        wall: 900_000,
    };
    let job = Job::of(
        HYBRID,
        &[send(1, 1), [vec![spin], receive(0, 1, 0)].concat()],
    );
    let run = job.predicted();
    assert_micros([run.seconds], [11.0]);
    assert_eq!(run.calls[0].count, 5001);
    assert_micros([job.record().measured(&mut ()).unwrap().seconds], [900.0]);
}

#[test]
fn a_spin_is_blamed_on_the_sender_that_it_waited_for() {
    let spin = Event::Spin {
        name: 1,
        calls: 5000,
        wall: 900_000,
    };
    let sender = [compute(890), send(1, 1)].concat();
    let arrival = step(&[Cause::Packet { from: 0, number: 1 }], &[]);
    let success = call(1, &[arrival, wait(Cause::Step(0), Awaited::Sender, 0)]);
    let job = Job::of(HYBRID, &[sender, [vec![spin], success].concat()]);
    let run = job.record().measured(&mut ()).unwrap();
    assert_micros(causes(run.ranks[1].waiting), [890.0, 0.0, 10.0, 0.0]);
}

#[test]
fn a_loop_that_sleeps_between_its_tests_is_warned_of() {
    let turn = [call(2, &[Event::Poll(100)]), compute(100)].concat();
    let events = [vec![Event::Name("MPI_Test".into())], turn.clone(), turn].concat();
    let run = Job::of(HYBRID, &[events, vec![]]).predicted();
    assert!(run.warnings[0].contains("polls with MPI_Test."), "{run:?}");
}

#[test]
fn time_grows_with_each_message_on_the_longest_path() {
    let found = ping_pong(Progress::Poll, 5).swept();
    let (added, time) = found.by_latency[3];
    assert_micros([added, time], [10.0, 10.0 * 21.0]);
    assert_eq!(found.by_bandwidth[2].0, 0.25e9);
    assert_micros([found.by_bandwidth[2].1], [10.0 * 14.0]);
    assert_micros([found.tolerated_latency.unwrap()], [0.55]);
}

#[test]
fn a_sweep_keeps_the_work_in_and_between_calls() {
    let work = [compute(10), call(0, &compute(20)), compute(40)].concat();
    let found = Job::of(HYBRID, &[work]).swept();
    assert_micros([found.by_latency[6].1], [70.0]);
}

#[test]
fn latency_is_tolerated_for_as_long_as_it_hides_behind_computation() {
    let receiver = [compute(1000), receive(0, 1, 0)].concat();
    let hidden = Job::of(Progress::Poll, &[send(1, 1), receiver]);
    let tolerated = hidden.swept().tolerated_latency.unwrap();
    assert!(
        (tolerated * 1e6 / (1003.0 * 1.05 - 11.0) - 1.0).abs() < 0.01,
        "{tolerated}"
    );
    let silent = Job::of(Progress::Poll, &[compute(10), compute(20)]);
    assert_eq!(silent.swept().tolerated_latency, None);
    let interrupted = hidden.record().until(|| true).sensitivity(&card(), 1.0);
    assert!(matches!(interrupted, Err(crate::Error::Interrupted)));
}

#[test]
fn an_observer_sees_each_call_and_message() {
    struct Lines(Vec<String>);
    impl Observer for Lines {
        fn call(&mut self, rank: usize, name: &str, start: f64, end: f64, _: Waiting) {
            self.0
                .push(format!("{rank} {name} {:.0}-{:.0}", start * 1e6, end * 1e6));
        }
        fn message(&mut self, from: usize, sent: f64, to: usize, received: f64, bytes: u64) {
            self.0.push(format!(
                "{from}>{to} {bytes} {:.0}-{:.0}",
                sent * 1e6,
                received * 1e6
            ));
        }
    }
    let (job, mut lines) = (
        Job::of(HYBRID, &[send(1, 1), receive(0, 1, 0)]),
        Lines(Vec::new()),
    );
    job.record().predict(&card(), &mut lines).unwrap();
    assert_eq!(
        lines.0,
        ["0 MPI_Send 0-2", "0>1 968 0-11", "1 MPI_Recv 0-11"]
    );
}

#[test]
fn what_cannot_be_replayed_is_an_error_that_names_the_cause() {
    let failure = |ranks: &[Vec<Event>], card: &Card| {
        Job::of(HYBRID, ranks)
            .record()
            .predict(card, &mut ())
            .unwrap_err()
    };
    assert!(matches!(
        failure(&[vec![], receive(0, 1, 0)], &card()),
        Error::Stuck(1)
    ));
    assert!(matches!(failure(&[send(9, 1)], &card()), Error::Stuck(0)));
    assert!(matches!(
        failure(&[call(9, &[])], &card()),
        Error::Record(_)
    ));
    let atomic = failure(&[one_sided(Verb::Atomic), vec![]], &card());
    assert!(matches!(atomic, Error::NoCostsOf(Verb::Atomic)));
    assert!(matches!(
        failure(
            &[vec![]],
            &Card {
                costs: None,
                ..card()
            }
        ),
        Error::NoCosts
    ));

    let job = Job::of(HYBRID, &[vec![], vec![]]);
    let file = |rank| job.0.path().join(format!("rank-{rank}.record"));
    std::fs::copy(file(0), file(1)).unwrap();
    assert!(matches!(Record::open(job.0.path()), Err(Error::Mixed(1))));
    std::fs::remove_file(file(1)).unwrap();
    let missing = Record::open(job.0.path()).unwrap_err().to_string();
    assert!(missing.contains("rank-1.record"), "{missing}");
}
