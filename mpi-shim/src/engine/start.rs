//! Start-up: the ranks open their devices, agree on a plan, and publish where they are.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use settings::{Progress, Secret, Settings};

use super::policy::Policy;
use super::recording;
use super::sleepers::Descriptors;
use crate::base::{Failure, Result, WorldRank, os};
use crate::mapping::{Channel, Plan, Transport, Wishes};
use crate::path::{ByLocality, Devices, Directory, Hosts, Locality, Paths, Registry, Survey};
use crate::pmi::Launcher;
use crate::protocol::Core;

/// What a rank tells rank 0.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Profile {
    wishes: Wishes,
    paths: ByLocality<Survey>,
    devices: u64,
    /// The first core that the rank may run on, and how many there are.
    cores: [u32; 2],
}

/// What rank 0 tells every rank.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Verdict {
    paths: ByLocality<Survey>,
    /// Not zero if ranks outnumber cores on some machine.
    is_crowded: u64,
}

/// A rank that has joined its job.
pub struct Joined {
    pub core: Core,
    pub descriptors: Descriptors,
    pub plan: Plan,
    pub policy: Policy,
    pub is_crowded: bool,
    /// The device of the job's widest path.
    pub device_name: String,
    pub device_address: Option<std::net::IpAddr>,
}

/// If a step fails on any rank, it fails on all, with the reason.
pub fn join(settings: &Settings, launcher: &Launcher) -> Result<Joined> {
    let rank = launcher.lock().rank();
    let machines = launcher.lock().hosts()?;
    let hosts = Arc::new(Hosts::new(rank, &machines, Hosts::pretended(settings)));
    let [job, key @ ..] = share_secret(launcher, rank)?;
    let mut settings = settings.clone();
    let key = || Secret::new(hex::encode(bytemuck::bytes_of(&key)));
    settings.key.get_or_insert_with(key);

    let devices = Devices::open(&settings, &hosts, job, launcher);
    let opened = devices.and_then(|devices| describe(&settings, &hosts, devices));
    let profile = opened.as_ref().map(|opened| &opened.1);
    let verdict = launcher.agree("profile", profile, |all| judge(launcher, all, &machines))?;
    let (devices, _) = opened?;
    let attributes = ByLocality::from_fn(|path| verdict.paths[path].attributes());
    let plan = Plan::choose(&settings, &hosts, &attributes)?;
    let is_crowded = verdict.is_crowded != 0;
    let is_crowded_here =
        is_crowded && launcher.get::<u8>(&crowded_key(machines[rank.index()]))? != 0;
    let is_slow = |path| hosts.uses(path) && attributes[path].needs_cpu && !attributes[path].direct;
    let is_slow = Locality::ALL.into_iter().any(is_slow);
    let policy = Policy::new(settings.progress, is_crowded_here, is_slow);

    let open_paths = || {
        let recorder =
            recording::start(&settings, (job, &hosts), plan.mapping, is_crowded, is_slow)?;
        let directory = Directory::new(launcher.clone(), job as u32);
        let sizes = ByLocality::from_fn(|path| plan.schemes[path].queues);
        let paths = Paths::new(
            Registry::new(
                &devices,
                settings.registration,
                plan.pinned,
                hosts.fullest,
                recorder,
            )?,
            directory,
            hosts.clone(),
            attributes,
            sizes,
        )?;
        let nudge_after = (settings.progress == Progress::Hybrid).then_some(policy.nudge_after);
        let mut core = Core::new(Transport::new(
            Channel::new(paths, &plan)?,
            nudge_after,
            is_crowded,
        ));
        let pmi = launcher.lock().descriptor();
        Ok((Descriptors::new(&mut core, settings.progress, pmi)?, core))
    };
    let opened = open_paths();
    launcher.agree("ready", opened.as_ref().map(|_| &0u8), |_| Ok(0u8))?;
    let (descriptors, core) = opened?;
    Ok(Joined {
        core,
        descriptors,
        plan,
        policy,
        is_crowded,
        device_name: devices.of(hosts.widest()).name().into(),
        device_address: devices.of(hosts.widest()).ip_address().ok(),
    })
}

/// Random words from rank 0: one that names the job, and a key for the `tcp` link.
fn share_secret(launcher: &Launcher, rank: WorldRank) -> Result<[u64; 5]> {
    const KEY: &str = "farside-secret";
    if rank == WorldRank(0) {
        launcher.put(KEY, &[(); 5].map(|()| os::random()))?;
    }
    launcher.lock().barrier()?;
    launcher.get(KEY)
}

fn describe(settings: &Settings, hosts: &Hosts, devices: Devices) -> Result<(Devices, Profile)> {
    if let Some(folder) = &settings.stats {
        std::fs::create_dir_all(folder).map_err(|error| {
            Failure::Startup(format!(
                "cannot make FARSIDE_STATS, {}: {error}",
                folder.display()
            ))
        })?;
    }
    let (first, count) = os::cores();
    let profile = Profile {
        wishes: Wishes::new(settings),
        paths: devices.survey(hosts)?,
        devices: devices.count() as u64,
        cores: [first as u32, count as u32],
    };
    Ok((devices, profile))
}

/// Rank 0's part.
fn judge(launcher: &Launcher, profiles: &[Profile], machines: &[u32]) -> Result<Verdict> {
    for (rank, profile) in profiles.iter().enumerate() {
        profiles[0].wishes.check_agreement(rank, &profile.wishes)?;
    }
    let paths = ByLocality::try_from_fn(|path| {
        let surveys: Vec<_> = profiles.iter().map(|profile| profile.paths[path]).collect();
        Survey::common(&surveys).map_err(Failure::Startup)
    })?;
    if let Some(rank) = profiles
        .iter()
        .position(|it| it.devices != profiles[0].devices)
    {
        return Err(Failure::Startup(format!(
            "ranks disagree on FARSIDE_DEVICE: of ranks 0 and {rank}, only one uses two devices"
        )));
    }
    let mut cores = FxHashMap::<u32, Vec<[u32; 2]>>::default();
    for (machine, profile) in machines.iter().zip(profiles) {
        cores.entry(*machine).or_default().push(profile.cores);
    }
    let mut is_crowded = 0;
    for (machine, mut sets) in cores {
        let ranks = sets.len();
        sets.sort_unstable();
        sets.dedup();
        // Of two sets that start alike, the wider is that of a process that may run anywhere.
        let roaming = sets.windows(2).find(|pair| pair[0][0] == pair[1][0]);
        let sets = roaming.map_or(&sets[..], |pair| &pair[1..]);
        let is_short = sets.iter().map(|[_, count]| *count as usize).sum::<usize>() < ranks;
        launcher.put(&crowded_key(machine), &u8::from(is_short))?;
        is_crowded |= u64::from(is_short);
    }
    Ok(Verdict { paths, is_crowded })
}

fn crowded_key(machine: u32) -> String {
    format!("farside-crowded-{machine}")
}
