//! The values that no card can have.

use rustc_hash::FxHashMap;

use crate::{Atomics, Card, Costs, Fabric};

/// An impossible value.
pub struct Mistake {
    /// The keys that bring it about, the likeliest first, such as `costs.range.0.gap_us`.
    pub keys: Vec<String>,
    pub reason: String,
}

type Checked = Result<(), Mistake>;

/// Queue pair numbers have 24 bits.
pub const MOST_QPS: u32 = 1 << 24;
/// `ibv_query_device` reports its limits as `int`.
const MOST: u32 = i32::MAX as u32;
/// The largest cost, in its own unit. In microseconds it is over ten days.
const LONGEST: f64 = 1e12;

fn require(holds: bool, keys: &[&str], reason: impl Into<String>) -> Checked {
    holds.then_some(()).ok_or_else(|| Mistake {
        keys: keys.iter().map(|&key| key.into()).collect(),
        reason: reason.into(),
    })
}

fn within(key: &str, value: u32, least: u32, most: u32) -> Checked {
    let reason = format!("{key} must be from {least} to {most}, not {value}");
    require((least..=most).contains(&value), &[key], reason)
}

pub fn card(card: &Card) -> Checked {
    limits(card)?;
    features(card)?;
    let (mtu, gids) = (card.port.mtu, card.port.gid_tbl_len);
    require(
        mtu.is_power_of_two() && (256..=4096).contains(&mtu),
        &["port.mtu"],
        format!("port.mtu must be 256, 512, 1024, 2048 or 4096, not {mtu}"),
    )?;
    within("port.gid_tbl_len", gids, 1, 1 << 16)?;
    require(
        card.fabric != Fabric::Roce || gids >= 4,
        &["port.gid_tbl_len", "fabric"],
        "a RoCE port has 4 GIDs in use, so port.gid_tbl_len must be at least that",
    )?;
    require(
        card.port.ipoib || card.fabric == Fabric::InfiniBand,
        &["port.ipoib", "fabric"],
        "only an InfiniBand port can lack IPoIB",
    )?;
    within("cm.min_rnr_timer", card.cm.min_rnr_timer.into(), 0, 31)?;
    let (no_listener, by_peer) = card.reject_statuses();
    for (key, status) in [("no_listener", no_listener), ("by_peer", by_peer)] {
        let key = format!("cm.reject_{key}");
        require(status != 0, &[&key], format!("{key} cannot be 0"))?;
    }
    let sizes = &card.rounding;
    for (queue, rule) in [
        ("send", sizes.send),
        ("recv", sizes.recv),
        ("srq", sizes.srq),
        ("cq", sizes.cq),
    ] {
        for (step, value) in [("multiple_of", rule.multiple_of), ("times", rule.times)] {
            within(&format!("rounding.{queue}.{step}"), value, 1, MOST)?;
        }
    }
    card.costs.as_ref().map_or(Ok(()), costs)
}

fn limits(card: &Card) -> Checked {
    let limits = &card.limits;
    let given = |limit: Option<u32>| limit.unwrap_or(1);
    [
        ("max_qp", limits.max_qp, 1, MOST_QPS),
        ("max_qp_wr", limits.max_qp_wr, 1, MOST),
        ("max_send_wr", given(limits.max_send_wr), 1, MOST),
        ("max_sge", limits.max_sge, 1, MOST),
        ("max_send_sge", given(limits.max_send_sge), 1, MOST),
        ("max_sge_rd", limits.max_sge_rd, 1, MOST),
        ("max_qp_rd_atom", limits.max_qp_rd_atom, 0, 255),
        ("max_qp_init_rd_atom", limits.max_qp_init_rd_atom, 0, 255),
        ("max_msg_sz", limits.max_msg_sz, 1, u32::MAX),
        ("max_cq", limits.max_cq, 1, MOST),
        ("max_cqe", limits.max_cqe, 1, MOST),
        ("max_mr", limits.max_mr, 1, MOST),
        ("max_srq_wr", given(limits.max_srq_wr), 1, MOST),
    ]
    .into_iter()
    .try_for_each(|(name, value, least, most)| {
        within(&format!("limits.{name}"), value, least, most)
    })
}

fn features(card: &Card) -> Checked {
    let features = &card.features;
    for (name, has) in [
        ("ud", features.ud),
        ("uc", features.uc),
        ("atomic_cap", features.atomic_cap != Atomics::None),
    ] {
        let key = format!("features.{name}");
        let reason = format!("an iWARP card cannot have {key}");
        require(
            !has || card.fabric != Fabric::Iwarp,
            &[&key, "fabric"],
            reason,
        )?;
    }
    Ok(())
}

fn costs(costs: &Costs) -> Checked {
    figures("costs", &costs.figures(), &costs.assumed)?;
    let mut starts = FxHashMap::default();
    for (index, range) in costs.range.iter().enumerate() {
        let table = format!("costs.range.{index}");
        figures(&table, &range.figures(), &range.assumed)?;
        for verb in &range.verbs {
            let before = starts.insert(verb, range.from_bytes);
            require(
                before.map_or(range.from_bytes == 0, |before| before < range.from_bytes),
                &[&format!("{table}.from_bytes"), &table],
                "a verb's ranges must start at 0 bytes, and rise",
            )?;
        }
    }
    Ok(())
}

fn figures(table: &str, figures: &[(&str, f64)], assumed: &[String]) -> Checked {
    for &(name, value) in figures {
        let reason = format!("{name} must be a time from 0 to {LONGEST:e}, not {value:?}");
        let is_time = (0.0..=LONGEST).contains(&value);
        require(is_time, &[&format!("{table}.{name}")], reason)?;
    }
    assumed.iter().try_for_each(|name| {
        let is_known = figures.iter().any(|(known, _)| known == name);
        let reason = format!("assumed names {name:?}, which is no figure of this table");
        require(is_known, &[&format!("{table}.assumed")], reason)
    })
}
