//! The MPI libraries that are compared: how each is installed, compiled for and launched.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::table::OTHER_BUILD;
use super::workshop;
use crate::Result;
use crate::shell::{Run, command, is_root, root};

/// The longest that one run may take, in seconds.
pub const LIMIT: u32 = 180;

#[derive(PartialEq)]
enum Package {
    /// In this folder, or else in `target/dist`.
    Farside(Option<PathBuf>),
    OpenMpi,
    Intel,
    Mpich,
}

pub struct Library {
    /// What `--peers` calls it.
    key: &'static str,
    pub name: &'static str,
    package: Package,
    /// Its variables on both links, on `shm`, and on `tcp`.
    variables: [&'static str; 3],
    /// The starts of the rows in which it uses shared memory even when told to use TCP.
    pub not_over_tcp: &'static [&'static str],
}

pub const FARSIDE: &Library = &Library {
    key: "farside",
    name: "Farside",
    package: Package::Farside(None),
    variables: [
        "FARSIDE_DEVICE=soft0",
        "FARSIDE_LINK=shm",
        "FARSIDE_LINK=tcp",
    ],
    not_over_tcp: &[],
};

pub const INTEL: &Library = &PEERS[2];

pub const PEERS: &[Library] = &[
    Library {
        key: "ucx",
        name: "Open MPI, UCX",
        package: Package::OpenMpi,
        variables: [
            "OMPI_MCA_pml=ucx OMPI_MCA_osc=ucx \
             OMPI_MCA_opal_common_ucx_tls=any OMPI_MCA_opal_common_ucx_devices=any",
            "UCX_TLS=sm,self",
            "UCX_TLS=tcp,self UCX_NET_DEVICES=lo",
        ],
        not_over_tcp: &[],
    },
    Library {
        key: "ob1",
        name: "Open MPI, ob1",
        package: Package::OpenMpi,
        variables: [
            "OMPI_MCA_pml=ob1",
            "OMPI_MCA_btl=self,sm",
            "OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo",
        ],
        not_over_tcp: &["put", "get", "rma"],
    },
    Library {
        key: "intel",
        name: "Intel MPI",
        package: Package::Intel,
        variables: [
            "",
            "I_MPI_FABRICS=shm",
            "I_MPI_FABRICS=ofi FI_PROVIDER=tcp FI_TCP_IFACE=lo",
        ],
        not_over_tcp: &["all", "All", "coll", "comm", "nwchem", "lammps"],
    },
    Library {
        key: "mpich",
        name: "MPICH",
        package: Package::Mpich,
        variables: [
            "",
            "",
            "MPIR_CVAR_NOLOCAL=1 UCX_TLS=tcp,self UCX_NET_DEVICES=lo FI_PROVIDER=tcp FI_TCP_IFACE=lo",
        ],
        not_over_tcp: &[],
    },
];

impl Library {
    pub fn called(key: &str) -> Result<&'static Self> {
        let found = PEERS.iter().find(|peer| peer.key == key);
        Ok(found.ok_or(format!(
            "no peer is called {key:?}; there are ucx, ob1, intel and mpich"
        ))?)
    }

    /// Another build of Farside, which is in `folder`.
    pub fn earlier(folder: &str) -> Result<&'static Self> {
        let folder = std::path::absolute(folder)?;
        if !folder.join("bin/farside").exists() {
            return Err(format!("{} has no bin/farside", folder.display()).into());
        }
        Ok(Box::leak(Box::new(Self {
            name: OTHER_BUILD,
            package: Package::Farside(Some(folder)),
            ..*FARSIDE
        })))
    }

    pub fn is_farside(&self) -> bool {
        matches!(self.package, Package::Farside(_))
    }

    /// How the text of its `MPI_Get_library_version` starts.
    pub fn version_text(&self) -> &'static str {
        match self.package {
            Package::Farside(_) => "Farside",
            Package::OpenMpi => "Open MPI",
            Package::Intel => "Intel(R) MPI",
            Package::Mpich => "MPICH Version:      5.0",
        }
    }

    pub fn has_mpich_abi(&self) -> bool {
        self.package != Package::OpenMpi
    }

    /// The folder with its `bin` and `lib`. A peer is installed there the first time.
    pub fn prefix(&self) -> Result<PathBuf> {
        let (name, packages): (_, &[_]) = match &self.package {
            Package::Farside(folder) => {
                return Ok(root().join(folder.as_deref().unwrap_or("target/dist".as_ref())));
            }
            Package::OpenMpi => ("openmpi-5.0", &["openmpi=5.0", "ucx"]),
            Package::Intel => ("intel-2021.18", &["impi-rt==2021.18.*"]),
            Package::Mpich => ("mpich-5.0", &["mpich=5.0"]),
        };
        let cache = env::home_dir()
            .ok_or("no home folder")?
            .join(".cache/farside-bench");
        let (prefix, done) = (cache.join(name), cache.join(format!("{name}/.installed")));
        if done.exists() {
            return Ok(prefix);
        }
        eprintln!(
            "xtask: installing {} in {}",
            packages.join(" "),
            prefix.display()
        );
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        if self.package == Package::Intel {
            command("python3")
                .args(["-m", "venv"])
                .arg(&prefix)
                .read()?;
            command(prefix.join("bin/pip"))
                .arg("install")
                .args(packages)
                .read()?;
        } else {
            let create = [
                "create",
                "--quiet",
                "--yes",
                "--channel",
                "conda-forge",
                "--prefix",
            ];
            command("micromamba")
                .args(create)
                .arg(&prefix)
                .args(packages)
                .read()?;
        }
        if self.has_mpich_abi() {
            // The names that Debian's binaries ask for.
            symlink("libmpi.so.12", prefix.join("lib/libmpich.so.12"))?;
            symlink("libmpifort.so.12", prefix.join("lib/libmpichfort.so.12"))?;
        }
        fs::write(done, "")?;
        Ok(prefix)
    }

    /// Compiles `benches/NAME.c`. The libraries with MPICH's ABI all run the same binary.
    pub fn compile(&self, name: &str) -> Result<PathBuf> {
        let (mut compiler, abi) = match self.package {
            Package::OpenMpi => (command(self.prefix()?.join("bin/mpicc")), "openmpi"),
            _ => (command("mpicc.mpich"), "mpich"),
        };
        let program = workshop().join(format!("{name}.{abi}"));
        let source = format!("benches/{name}.c");
        compiler
            .env("OMPI_CC", "cc")
            .args(["-O2", "-w", &source, "-o"])
            .arg(&program)
            .run()?;
        Ok(program)
    }

    /// A command that runs `program` on `ranks` ranks, one to a core if there are enough.
    pub fn launch(&self, link: &str, ranks: usize, program: &Path) -> Result<Command> {
        let prefix = self.prefix()?;
        let fits = ranks <= std::thread::available_parallelism()?.get();
        let flags = match self.package {
            Package::OpenMpi => {
                "--allow-run-as-root --oversubscribe --bind-to core:overload-allowed"
            }
            Package::Mpich if fits => "-bind-to core",
            _ => "",
        };
        let mut launch = isolated()?;
        match self.package {
            Package::Farside(_) => launch.arg(prefix.join("bin/farside")).arg("mpirun"),
            _ => launch
                .arg(prefix.join("bin/mpiexec"))
                .env("LD_LIBRARY_PATH", prefix.join("lib")),
        };
        if self.package == Package::Intel {
            let path = format!("{}:{}", prefix.join("bin").display(), env::var("PATH")?);
            launch
                .env("PATH", path)
                .env("FI_PROVIDER_PATH", prefix.join("lib"));
        }
        launch
            .envs(self.variables_on(link))
            .args(flags.split_whitespace());
        launch.args(["-n", &ranks.to_string()]).arg(program);
        Ok(launch)
    }

    pub fn variables_on(&self, link: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
        let [both, shm, tcp] = self.variables;
        let words = [both, if link == "shm" { shm } else { tcp }]
            .into_iter()
            .flat_map(str::split_whitespace);
        words.filter_map(|word| word.split_once('='))
    }
}

/// The start of a command that is ended after [`LIMIT`].
pub fn limited() -> Command {
    let mut timeout = Command::new("timeout");
    timeout.args(["--foreground", "--kill-after=10", &LIMIT.to_string()]);
    timeout.env("OMP_NUM_THREADS", "1").current_dir(workshop());
    timeout
}

/// As [`limited`], in a network that has only loopback.
pub fn isolated() -> Result<Command> {
    let mut unshare = limited();
    unshare
        .args(["unshare", "--net"])
        .args((!is_root()?).then_some("--map-root-user"));
    unshare.args(["sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]);
    Ok(unshare)
}
