//! The groups of benchmarks: which commands fill each table.

use std::path::Path;

use super::libraries::{FARSIDE, INTEL, Library, isolated, limited};
use super::table::{FLOOR, Table};
use super::{Figure, Reader, Selection, Trial, applications, parse, targets, workshop};
use crate::Result;
use crate::shell::{Run, command, root};

type Group = fn(&Selection) -> Result<Vec<Table>>;

pub const GROUPS: &[(&str, Group)] = &[
    ("yardstick", |chosen| on_each_link(chosen, yardstick)),
    ("patterns", |chosen| on_each_link(chosen, patterns)),
    ("mappings", mappings),
    ("imb", |chosen| on_each_link(chosen, imb)),
    ("perftest", |chosen| on_each_link(chosen, perftest)),
    ("nwchem", applications::nwchem),
    ("lammps", applications::lammps),
    ("files", super::files::tables),
    ("confined", |chosen| on_each_link(chosen, confined)),
    ("io", io),
    ("instructions", instructions),
    ("idle", |chosen| on_each_link(chosen, idle)),
];

/// The rows that have a floor: the row, and its figure in `limits.c` on `shm` and on `tcp`.
const FLOORS: [(&str, &str, &str); 9] = [
    ("latency_0B", "cache_line_latency", "tcp_latency"),
    (
        "bandwidth_1MiB",
        "memcpy_bandwidth_1MiB",
        "tcp_bandwidth_1MiB",
    ),
    (
        "put_bandwidth_1MiB",
        "memcpy_bandwidth_1MiB",
        "tcp_bandwidth_1MiB",
    ),
    ("ib_send_lat", "cache_line_latency", "tcp_latency"),
    ("ib_write_lat", "cache_line_latency", "tcp_latency"),
    ("ib_read_lat", "", ""),
    ("ib_send_bw", "memcpy_bandwidth_1MiB", "tcp_bandwidth_1MiB"),
    ("ib_write_bw", "memcpy_bandwidth_1MiB", "tcp_bandwidth_1MiB"),
    ("ib_read_bw", "memcpy_bandwidth_1MiB", "tcp_bandwidth_1MiB"),
];

/// Runs a perftest server and its client on a core each, and prints the client's output.
const PERFTEST_PAIR: &str = r#"
    farside=$1; shift
    timeout 60 taskset -c 0 "$farside" run -- "$@" >&2 &
    while [ -z "$(ss -Hltn 'sport = 18515')" ]; do kill -0 $! || exit 1; sleep 0.02; done
    timeout 60 taskset -c 1 "$farside" run -- "$@" 127.0.0.1 || kill $!
    wait $!"#;

fn on_each_link(
    chosen: &Selection,
    table: fn(&Selection, &str) -> Result<Table>,
) -> Result<Vec<Table>> {
    chosen
        .links
        .iter()
        .map(|link| table(chosen, link))
        .collect()
}

pub fn libraries(chosen: &Selection) -> impl Iterator<Item = &'static Library> {
    [FARSIDE].into_iter().chain(chosen.peers.clone())
}

/// A run of an MPI program, less the rows in which the library does not use `link`.
pub fn mpi_trial(
    library: &Library,
    link: &str,
    ranks: usize,
    program: &Path,
    read: Reader,
) -> Result<Trial> {
    let unfair = if link == "tcp" {
        library.not_over_tcp
    } else {
        &[]
    };
    let read = Box::new(move |output: &str, seconds| {
        let mut figures = read(output, seconds);
        figures.retain(|figure| !unfair.iter().any(|start| figure.row.starts_with(start)));
        figures
    });
    Ok(Trial {
        column: library.name,
        command: library.launch(link, ranks, program)?,
        read,
    })
}

fn own_program(library: &Library, link: &str, ranks: usize, name: &str) -> Result<Trial> {
    mpi_trial(
        library,
        link,
        ranks,
        &library.compile(name)?,
        Box::new(parse::plain),
    )
}

/// Runs of a program that takes the chosen rows as its arguments.
fn on_every_library(chosen: &Selection, link: &str, name: &str) -> Result<Vec<Trial>> {
    let trial = |library| {
        let mut trial = own_program(library, link, 2, name)?;
        trial.command.args(&chosen.rows);
        Ok(trial)
    };
    libraries(chosen).map(trial).collect()
}

fn floor(link: &str) -> Result<Trial> {
    let program = workshop().join("limits");
    command("cc")
        .args(["-O2", "benches/limits.c", "-o"])
        .arg(&program)
        .run()?;
    let mut command = isolated()?;
    command.arg(program);
    let is_shm = link == "shm";
    let read = Box::new(move |output: &str, seconds| {
        let limits = parse::plain(output, seconds);
        let floor = |(row, shm, tcp): (&str, &str, &str)| {
            let limit = limits
                .iter()
                .find(|it| it.row == if is_shm { shm } else { tcp })?;
            Some(Figure {
                row: row.into(),
                value: limit.value,
                unit: limit.unit.clone(),
            })
        };
        FLOORS.into_iter().filter_map(floor).collect()
    });
    Ok(Trial {
        column: FLOOR,
        command,
        read,
    })
}

fn yardstick(chosen: &Selection, link: &str) -> Result<Table> {
    let mut trials = on_every_library(chosen, link, "yardstick")?;
    if FLOORS[..3].iter().any(|(row, ..)| chosen.wants(row)) {
        trials.push(floor(link)?);
    }
    let target = if link == "shm" {
        targets::yardstick_shm
    } else {
        targets::yardstick_tcp
    };
    Ok(Table::new(format!("Yardstick, {link}"), trials, target))
}

fn patterns(chosen: &Selection, link: &str) -> Result<Table> {
    let (title, trials) = (
        format!("What applications do, {link}"),
        on_every_library(chosen, link, "patterns")?,
    );
    Ok(Table::new(title, trials, targets::pattern).with_mean(targets::MEAN_OF_PATTERNS))
}

/// What the path of most cards costs, and what the progress thread does.
fn mappings(_: &Selection) -> Result<Vec<Table>> {
    let table = |variable: &str, columns: [&'static str; 2], rows: &[&str], target| {
        let trial = |column| {
            let mut trial = own_program(FARSIDE, "shm", 2, "yardstick")?;
            trial.command.env(variable, column).args(rows);
            Ok(Trial { column, ..trial })
        };
        let trials = columns.into_iter().map(trial).collect::<Result<_>>()?;
        Ok(Table::new(format!("{variable}, shm"), trials, target))
    };
    let (short, long) = (["latency_0B"], ["latency", "bandwidth_1MiB"]);
    [
        table(
            "FARSIDE_EAGER",
            ["send", "write"],
            &short,
            targets::within_twice as fn(&str) -> _,
        ),
        table(
            "FARSIDE_PROGRESS",
            ["hybrid", "poll"],
            &long,
            targets::within_3_percent,
        ),
    ]
    .into_iter()
    .collect()
}

/// Intel's binary has MPICH's ABI, so Open MPI cannot run it.
fn imb(chosen: &Selection, link: &str) -> Result<Table> {
    let program = INTEL.prefix()?.join("bin/IMB-MPI1");
    let mut names = vec!["PingPong", "Allreduce", "Alltoall"];
    if names.iter().any(|name| chosen.wants(name)) {
        names.retain(|name| chosen.wants(name));
    }
    let mut trials = Vec::new();
    for library in libraries(chosen).filter(|library| library.has_mpich_abi()) {
        let mut trial = mpi_trial(library, link, 2, &program, Box::new(parse::imb))?;
        trial.command.args(&names);
        trials.push(trial);
    }
    Ok(Table::new(
        format!("IMB, {link}"),
        trials,
        targets::within_a_quarter,
    ))
}

fn perftest(chosen: &Selection, link: &str) -> Result<Table> {
    let mut trials = Vec::new();
    for &(tool, ..) in FLOORS[3..].iter().filter(|(tool, ..)| chosen.wants(tool)) {
        let flags = if tool.ends_with("_lat") {
            "-s 8 -n 20000"
        } else {
            "-s 1048576 -n 1000"
        };
        let mut command = isolated()?;
        command
            .args(["sh", "-c", PERFTEST_PAIR, "sh"])
            .arg(FARSIDE.prefix()?.join("bin/farside"));
        command
            .args([tool, "-F", "-d", "soft0"])
            .args(flags.split(' '))
            .envs(FARSIDE.variables_on(link));
        let read = Box::new(move |output: &str, _| Vec::from_iter(parse::perftest(tool, output)));
        trials.push(Trial {
            column: FARSIDE.name,
            command,
            read,
        });
    }
    trials.push(floor(link)?);
    let target = if link == "shm" {
        targets::perftest_shm
    } else {
        targets::none
    };
    Ok(Table::new(
        format!("perftest, {link}: latency of 8 B, bandwidth of 1 MiB"),
        trials,
        target,
    ))
}

fn confined(chosen: &Selection, link: &str) -> Result<Table> {
    // The container's user may not be able to read the repository.
    let script = r#"
        copy=$(mktemp -d); trap 'rm -rf "$copy"' EXIT
        cp -a "$1/target/dist" "$copy"; cp "$2" "$copy/yardstick"; chmod -R a+rX "$copy"
        confined=$1/tools/confined; shift 2
        "$confined" "$copy/dist/bin/farside" mpirun -n 2 "$copy/yardstick" "$@""#;
    let rows = if chosen.rows.is_empty() {
        &["latency", "bandwidth"][..]
    } else {
        &chosen.rows
    };
    let mut command = limited();
    command
        .args(["sh", "-ec", script, "sh"])
        .arg(root())
        .arg(FARSIDE.compile("yardstick")?);
    command.args(rows).envs(FARSIDE.variables_on(link));
    let inside = Trial {
        column: "Confined",
        command,
        read: Box::new(parse::plain),
    };
    let mut outside = own_program(FARSIDE, link, 2, "yardstick")?;
    outside.command.args(rows);
    let trials = vec![
        inside,
        Trial {
            column: "Unconfined",
            ..outside
        },
    ];
    Ok(Table::new(
        format!("Confined, {link}"),
        trials,
        targets::within_a_quarter,
    ))
}

fn io(_: &Selection) -> Result<Vec<Table>> {
    let mut trials = Vec::new();
    for ranks in [2, 33] {
        for (column, io) in [("io_uring", "uring"), ("Sockets", "sockets")] {
            let mut trial = own_program(FARSIDE, "tcp", ranks, "fan_out")?;
            trial.command.env("FARSIDE_IO", io);
            trials.push(Trial { column, ..trial });
        }
    }
    Ok(vec![Table::new(
        "One rank asks its peers, tcp".into(),
        trials,
        targets::none,
    )])
}

/// Counts rank 0's instructions within the named calls, which the load of the machine does not change.
fn instructions(chosen: &Selection) -> Result<Vec<Table>> {
    const COUNT_RANK_0: &str = r#"
        [ "$PMI_RANK" = 0 ] || exec "$0"
        exec valgrind --tool=callgrind --callgrind-out-file=callgrind.out "$@" "$0""#;
    let rows: [(_, &[_]); 3] = [
        ("send_8B", &["Send"]),
        ("receive_8B", &["Recv"]),
        ("put_flush_8B", &["Put", "Win_flush"]),
    ];
    let mut trials = Vec::new();
    for (row, calls) in rows.into_iter().filter(|(row, _)| chosen.wants(row)) {
        for library in libraries(chosen).filter(|library| library.is_farside()) {
            let read =
                Box::new(move |output: &str, _| Vec::from_iter(parse::callgrind(row, output)));
            let mut trial = mpi_trial(library, "shm", 2, Path::new("sh"), read)?;
            let toggles = calls
                .iter()
                .map(|call| format!("--toggle-collect=PMPI_{call}"));
            let program = library.compile("instructions")?;
            trial
                .command
                .args(["-c", COUNT_RANK_0])
                .arg(program)
                .args(toggles);
            trials.push(trial);
        }
    }
    let title = "Instructions, shm".into();
    Ok(vec![Table::new(title, trials, targets::instructions)])
}

fn idle(_: &Selection, link: &str) -> Result<Table> {
    let trials = vec![own_program(FARSIDE, link, 2, "idle")?];
    Ok(Table::new(format!("Idle, {link}"), trials, targets::idle))
}
