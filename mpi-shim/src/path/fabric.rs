//! The ranks agree on a network that all their cards are on.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use verbs::Network;

/// The most cards that a rank offers.
pub const MOST_CARDS: usize = 16;

/// A [`Network`] as plain bytes: its kind in the low two bits, which are never 0, and a hash.
pub type Label = u64;
/// The networks of a rank's cards, best first and then zeros.
pub type Offer = [Label; MOST_CARDS];

const KIND: Label = 3;

pub fn label(network: Network) -> Label {
    let kind = match network {
        Network::InfiniBand(_) => 1,
        Network::Roce(_) => 2,
        _ => 3,
    };
    FxBuildHasher.hash_one(network) << 2 | kind
}

/// The best network that every rank with a card is on. Failing that, routers may join networks of
/// one kind, and this gives only the kind. If no rank has a card, it gives 0.
pub fn choose(offers: &[Offer]) -> Result<Label, String> {
    let with_cards = || offers.iter().enumerate().filter(|offer| offer.1[0] != 0);
    let Some((first, wishes)) = with_cards().next() else {
        return Ok(0);
    };
    let lacking = |label| with_cards().find(|offer| pick(offer.1, label).is_none());
    let wishes = wishes.iter().copied().take_while(|&label| label != 0);
    let mut labels = wishes
        .clone()
        .chain(wishes.clone().map(|label| label & KIND));
    labels
        .find(|&label| lacking(label).is_none())
        .ok_or_else(|| {
            let kind = offers[first][0] & KIND;
            let name = ["InfiniBand", "RoCE", "iWARP"][kind as usize - 1];
            let other = lacking(kind).map_or(first, |offer| offer.0);
            format!(
                "the ranks' cards have no fabric in common: rank {first} is on {name}, and rank \
             {other} is not; set FARSIDE_DEVICE"
            )
        })
}

/// The place of the best card on the network, or of the kind, that was `chosen`.
pub fn pick(offer: &Offer, chosen: Label) -> Option<usize> {
    let fits = |&label: &Label| label != 0 && [label, label & KIND].contains(&chosen);
    offer.iter().position(fits)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roce(subnet: u8) -> Network {
        Network::Roce(Some([10, subnet, 0, 0].into()))
    }

    /// The place of each rank's card.
    fn picks(ranks: &[&[Network]]) -> Result<Vec<Option<usize>>, String> {
        let offer =
            |cards: &&[Network]| std::array::from_fn(|at| cards.get(at).copied().map_or(0, label));
        let offers: Vec<Offer> = ranks.iter().map(offer).collect();
        let chosen = choose(&offers)?;
        Ok(offers.iter().map(|offer| pick(offer, chosen)).collect())
    }

    #[test]
    fn each_rank_takes_the_card_that_reaches_the_others() {
        let infiniband = Network::InfiniBand(0xfe80 << 48);
        let one_subnet = picks(&[&[infiniband, roce(1), roce(2)], &[roce(3), roce(2)]]);
        assert_eq!(one_subnet, Ok(vec![Some(2), Some(1)]));
        let routed = picks(&[&[infiniband, roce(1)], &[roce(2)]]);
        assert_eq!(routed, Ok(vec![Some(1), Some(0)]));
        assert_eq!(picks(&[&[], &[]]), Ok(vec![None, None]));
        let error = picks(&[&[infiniband], &[roce(1)]]).unwrap_err();
        assert!(error.contains("rank 0 is on InfiniBand, and rank 1 is not"));
    }
}
