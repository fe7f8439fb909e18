//! Which device a program gets when it names none.

use std::{fs, iter};

use crate::device::OPEN;
use crate::{Device, ErrorKind, LINK_LAYER_INFINIBAND, PortState, Result, Settings, Transport};

impl Device {
    /// Opens every card that can be used with `settings`, best first: those on InfiniBand or with
    /// an IP address come before the rest. It gives none where the machine has no card, and fails
    /// where it has some and none can be used.
    pub fn open_cards(settings: &Settings) -> Result<Vec<Self>> {
        let listed = crate::hardware::list();
        // Under `farside run`, libibverbs is Farside's own, and hides the cards on purpose.
        if listed.iter().any(|card| card.name == soft_rdma::NAME) {
            return Ok(Vec::new());
        }
        let (mut cards, mut obstacles) = (Vec::new(), Vec::new());
        for card in &listed {
            let opened = Self::hardware(&card.name, settings);
            match opened.and_then(|card| card.check_port().map(|()| card)) {
                Ok(card) => cards.push(card),
                Err(error) => {
                    log::info!("passing over a device: {error}");
                    obstacles.push(error.to_string());
                }
            }
        }
        if listed.is_empty() {
            obstacles.extend(unlisted_cards(
                &entries("/sys/class/infiniband"),
                &entries("/dev/infiniband"),
            ));
        }
        if cards.is_empty() && !obstacles.is_empty() {
            let reason = iter::once("no card can be used (FARSIDE_DEVICE=soft0 does without)")
                .chain(obstacles.iter().map(String::as_str));
            return Err(OPEN.error(ErrorKind::NotFound, Vec::from_iter(reason).join("; ")));
        }
        cards.sort_by_cached_key(|card| !card.is_infiniband() && card.ip_address().is_err());
        Ok(cards)
    }

    /// Fails unless its default port is active now.
    pub fn check_port(&self) -> Result<()> {
        let port = self.default_port();
        let advice = match self.port(port)?.state {
            PortState::ACTIVE => return Ok(()),
            PortState::INIT | PortState::ARMED => {
                "is waiting for a subnet manager: start one, such as opensm"
            }
            _ => "is down: check its cable and its network interface",
        };
        let reason = format!("port {port} {advice}");
        Err(self.call("send").error(ErrorKind::Unreachable, reason))
    }

    /// Whether its default port is on InfiniBand itself, where a LID reaches a peer.
    pub fn is_infiniband(&self) -> bool {
        let port = self.port(self.default_port());
        self.transport() == Transport::IB
            && port.is_ok_and(|port| port.link_layer == LINK_LAYER_INFINIBAND)
    }
}

fn entries(folder: &str) -> Vec<String> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.map(|entry| entry.file_name().to_string_lossy().into())
        .collect()
}

/// Why libibverbs offers none of the kernel's `cards`, given its device `files`.
fn unlisted_cards(cards: &[String], files: &[String]) -> Option<String> {
    let advice = match files.iter().any(|file| file.starts_with("uverbs")) {
        false => {
            "/dev/infiniband/uverbs* is missing: run `modprobe ib_uverbs`, or give the container \
             `--device /dev/infiniband`"
        }
        true => {
            "libibverbs offers none with reliable connections: install rdma-core 32 or later (on \
             Debian, ibverbs-providers and librdmacm1)"
        }
    };
    (!cards.is_empty()).then(|| format!("the kernel has {}, but {advice}", cards.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_that_only_the_kernel_knows_is_an_obstacle() {
        let (cards, files) = (["mlx5_0".into()], ["uverbs0".into()]);
        assert_eq!(unlisted_cards(&[], &[]), None);
        let reason = unlisted_cards(&cards, &[]).unwrap();
        assert!(reason.contains("mlx5_0") && reason.contains("--device /dev/infiniband"));
        assert!(
            unlisted_cards(&cards, &files)
                .unwrap()
                .contains("rdma-core")
        );
    }
}
