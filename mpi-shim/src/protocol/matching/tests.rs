//! Holds the queues to a model that searches plain lists.

use super::*;
use crate::base::{ContextId, Envelope, MatchTag, WorldRank};

#[derive(Default)]
struct Both {
    posted: Posted<u32>,
    unexpected: Unexpected<u32>,
    positions: std::collections::HashMap<u32, Position>,
    model_posted: Vec<(Envelope, u32)>,
    model_unexpected: Vec<(Envelope, u32)>,
}

/// Written apart from `Envelope::accepts`, so that the model shares no code with the queues.
fn fits(pattern: Envelope, message: Envelope) -> bool {
    [message.peer, WorldRank::ANY].contains(&pattern.peer)
        && [message.tag, MatchTag::ANY].contains(&pattern.tag)
        && pattern.context == message.context
}

impl Both {
    fn arrive(&mut self, message: Envelope, id: u32, seed: u64) {
        let index = self
            .model_posted
            .iter()
            .position(|entry| fits(entry.0, message));
        let expected = index.map(|index| self.model_posted.remove(index).1);
        assert_eq!(self.posted.take(message), expected, "seed {seed}");
        if expected.is_none() {
            self.positions.insert(id, self.unexpected.push(message, id));
            self.model_unexpected.push((message, id));
        }
    }

    fn receive(&mut self, pattern: Envelope, id: u32, seed: u64) {
        let index = self
            .model_unexpected
            .iter()
            .position(|entry| fits(pattern, entry.0));
        let expected = index.map(|index| self.model_unexpected.remove(index));
        let found = self.unexpected.find(pattern);
        assert_eq!(
            found.map(|at| self.unexpected.remove(at)),
            expected,
            "seed {seed}"
        );
        if expected.is_none() {
            self.posted.push(pattern, id);
            self.model_posted.push((pattern, id));
        }
    }

    fn cancel_receive(&mut self, index: usize, seed: u64) {
        let (_, id) = self.model_posted.remove(index);
        assert!(self.posted.cancel(id), "seed {seed}");
        assert!(!self.posted.cancel(id), "seed {seed}");
    }

    fn cancel_send(&mut self, index: usize, seed: u64) {
        let (envelope, id) = self.model_unexpected.remove(index);
        let removed = self.unexpected.remove(self.positions[&id]);
        assert_eq!(removed, (envelope, id), "seed {seed}");
    }
}

#[test]
fn matching_agrees_with_a_list_model() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (values, wildcards) = (random.u32(1..7), random.f32() / 2.0);
        let (mut both, mut arrivals) = (Both::default(), 0.5);
        for id in 0..2000 {
            // Runs of mostly one side make each queue deep, and then empty it.
            if id % 400 == 0 {
                arrivals = random.f32();
            }
            let mut envelope = Envelope {
                peer: WorldRank(random.u32(..values)),
                context: ContextId(random.u32(..2)),
                tag: MatchTag(random.u32(..values)),
            };
            match random.u32(..20) {
                0 if !both.model_posted.is_empty() => {
                    both.cancel_receive(random.usize(..both.model_posted.len()), seed);
                }
                1 if !both.model_unexpected.is_empty() => {
                    both.cancel_send(random.usize(..both.model_unexpected.len()), seed);
                }
                _ if random.f32() < arrivals => both.arrive(envelope, id, seed),
                _ => {
                    if random.f32() < wildcards {
                        envelope.peer = WorldRank::ANY;
                    }
                    if random.f32() < wildcards {
                        envelope.tag = MatchTag::ANY;
                    }
                    both.receive(envelope, id, seed);
                }
            }
        }
    }
}
