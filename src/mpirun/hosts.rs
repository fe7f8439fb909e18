//! Host lists and host files, which may name only this host, and the slots that they give it.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::saved_text;

/// The slots of each entry in `host[:slots],...`.
pub fn from_list(list: &str) -> Result<Vec<usize>> {
    list.split(',').map(entry).collect()
}

/// The slots of each line of a file in Hydra's form, `host:2`, or Open MPI's, `host slots=2`.
pub fn from_file(path: &Path) -> Result<Vec<usize>> {
    let mut slots = Vec::new();
    for (number, line) in saved_text::lines(path)? {
        let line = line.split('#').next().unwrap_or_default();
        slots.push(entry(line).with_context(|| format!("{}, line {number}", path.display()))?);
    }
    ensure!(!slots.is_empty(), "{} names no host", path.display());
    Ok(slots)
}

fn entry(text: &str) -> Result<usize> {
    let tight = |text: &str, sign: &str| {
        text.split(sign)
            .map(str::trim)
            .collect::<Vec<_>>()
            .join(sign)
    };
    let text = tight(&tight(&text.to_lowercase(), "="), ":");
    let mut words = text.split_whitespace();
    let first = words.next().context("a host's name is empty")?;
    let (host, mut slots) = match first.rsplit_once(':') {
        Some((host, slots)) if address(first).is_none() => (host, slots),
        _ => (first, "1"),
    };
    for word in words {
        match word.split_once('=') {
            Some(("slots" | "cpu" | "count", number)) => slots = number,
            // These limit oversubscription, or say how to reach another host.
            Some(("max_slots" | "max-slots" | "ifhn" | "user" | "port", _)) => {}
            _ => bail!("cannot understand {word:?}; write HOST, HOST:N or HOST slots=N"),
        }
    }
    ensure!(
        is_this_host(host)?,
        "{host:?} is not this host, and this launcher starts ranks only here. For other hosts, \
         use Hydra (`mpiexec.hydra`) or Slurm (`srun --mpi=pmi2`)"
    );
    let count = slots.parse::<u32>().ok().filter(|&count| count > 0);
    Ok(count.with_context(|| format!("{slots:?} is not a number of slots, from 1"))? as usize)
}

fn address(host: &str) -> Option<IpAddr> {
    let bare = host
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    bare.unwrap_or(host).parse().ok()
}

fn is_this_host(host: &str) -> Result<bool> {
    if let Some(ip) = address(host) {
        return Ok(ip.is_loopback() || if_addrs::get_if_addrs()?.iter().any(|own| own.ip() == ip));
    }
    let own = nix::unistd::gethostname()?.to_string_lossy().to_lowercase();
    Ok(is_same_name(host, "localhost") || is_same_name(host, &own))
}

/// Whether two names are one host's, where either may lack the domain.
fn is_same_name(one: &str, other: &str) -> bool {
    let is_short_for = |short, full: &str| full.split('.').next() == Some(short);
    one == other || is_short_for(one, other) || is_short_for(other, one)
}

#[test]
fn a_name_may_lack_its_domain_but_not_have_another() {
    assert!(is_same_name("node1", "node1.example") && is_same_name("node1.example", "node1"));
    assert!(!is_same_name("node1.example", "node1.test") && !is_same_name("node1", "node10"));
}
