//! Holds `mpi.h` against MPICH's, and the library's exports against both the header and the manual.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::process::Command;

use testkit::{Run, dist, repository, scratch};

use crate::{Program, SECONDS};

/// Constants that MPI 4.1 added, which Debian's MPICH lacks, with their values in MPICH 4.3.
const NEWER_CONSTANTS: &str = "
#ifndef MPI_BUFFER_AUTOMATIC
#define MPI_BUFFER_AUTOMATIC -2
#define MPI_COMBINER_VALUE_INDEX 20
#define MPI_COMM_TYPE_RESOURCE_GUIDED 4
#define MPI_ERR_ERRHANDLER 80
#endif
";

/// `mpi.h` and its parts, as they are installed.
fn whole_header() -> String {
    let include = dist().join("include");
    let parts = fs::read_dir(include.join("farside")).unwrap();
    let parts = parts.map(|part| part.unwrap().path());
    let files = parts.chain([include.join("mpi.h")]);
    files
        .map(|file| fs::read_to_string(file).unwrap())
        .collect()
}

/// The result, name and parameters of each call that `header` declares.
fn calls(header: &str) -> impl Iterator<Item = [&str; 3]> {
    header.split("\nFARSIDE_CALL(").skip(1).map(|rest| {
        let mut parts = rest.split_once(");").unwrap().0.splitn(3, ',');
        [(); 3].map(|()| parts.next().unwrap().trim())
    })
}

/// What `program` prints when it is built with each `mpicc`.
fn printed_by_both(program: &str) -> [String; 2] {
    let folder = scratch();
    let file = folder.path().join("abi.c");
    fs::write(&file, program).unwrap();
    [dist().join("bin/mpicc"), "mpicc.mpich".into()].map(|mpicc| {
        let program = Program::build(Command::new(mpicc).arg(&file));
        Command::new(&program.path).succeeds_within(SECONDS).stdout
    })
}

#[test]
#[ignore = "needs `cargo xtask dist` and libmpich-dev"]
fn constants_and_layouts_are_mpichs() {
    let header = whole_header();
    let defined = header
        .lines()
        .filter_map(|line| line.strip_prefix("#define ")?.split_once(' '));
    let is_comparable = |name: &str| {
        name.starts_with("MPI") && !name.ends_with("VERSION") && !name.ends_with("DUP_FN")
    };
    let constants = defined
        .map(|(name, _)| name)
        .filter(|name| is_comparable(name));
    let types = [
        "Aint",
        "Count",
        "Offset",
        "Fint",
        "Comm",
        "File",
        "Status",
        "F08_status",
    ];
    let fields =
        ["SOURCE", "TAG", "ERROR"].map(|field| format!("offsetof(MPI_Status, MPI_{field})"));
    let values = constants
        .map(String::from)
        .chain(types.map(|name| format!("sizeof(MPI_{name})")));

    let includes = "#include <mpi.h>\n#include <stddef.h>\n#include <stdio.h>";
    let mut program = format!("{includes}{NEWER_CONSTANTS}int main() {{");
    for value in values.chain(fields) {
        writeln!(program, r#"printf("{value} %ld\n", (long)({value}));"#).unwrap();
    }
    let [ours, theirs] = printed_by_both(&(program + "}"));
    assert!(ours.lines().count() > 300, "{ours}");
    let differing: Vec<_> = ours
        .lines()
        .zip(theirs.lines())
        .filter(|(a, b)| a != b)
        .collect();
    assert_eq!(differing, []);
}

/// A compiler refuses a second declaration that differs from the first.
#[test]
#[ignore = "needs `cargo xtask dist` and libmpich-dev"]
fn prototypes_are_mpichs() {
    let mut program = "#include <mpi.h>\ntypedef int FARSIDE_Rank_range[3];\n".to_owned();
    // Debian's MPICH lacks the `const` that the standard gives this call's list.
    let is_comparable = |[_, name, _]: &[&str; 3]| *name != "MPI_Pready_list";
    for [result, name, parameters] in calls(&whole_header()).filter(is_comparable) {
        writeln!(program, "{result} ({name})({parameters});").unwrap();
    }
    assert!(program.matches(';').count() > 400, "{program}");
    let mut compiler = Command::new("mpicc.mpich")
        .args(["-fsyntax-only", "-xc", "-"])
        .background();
    compiler.send(program);
    compiler.succeeds_within(SECONDS);
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn the_library_exports_each_declared_call_under_both_names_and_no_other() {
    let mut nm = Command::new("nm");
    nm.args(["--dynamic", "--defined-only"])
        .arg(dist().join("lib/farside/mpi/libmpi.so"));
    let (listing, header) = (nm.succeeds_within(SECONDS).stdout, whole_header());
    let declared: BTreeSet<_> = calls(&header).map(|[_, name, _]| name).collect();
    for prefix in [" T ", " T P"] {
        let names = listing
            .lines()
            .filter_map(|line| Some(line.split_once(prefix)?.1));
        let is_mpi_4 = |name: &&str| name.starts_with("MPI_") && !name.starts_with("MPI_Abi_");
        let exported: BTreeSet<_> = names.filter(is_mpi_4).collect();
        let differing: Vec<_> = declared.symmetric_difference(&exported).collect();
        assert!(differing.is_empty(), "{differing:?}");
    }
}

#[test]
fn the_manual_lists_every_unsupported_call() {
    let manual = fs::read_to_string(repository().join("docs/libmpi.md")).unwrap();
    let header = repository().join("capi/mpi/include/farside/mpi_unsupported.h");
    let header = fs::read_to_string(header).unwrap();
    let extensions = fs::read_to_string(repository().join("capi/mpi/src/extensions.rs")).unwrap();
    let refused = extensions
        .split_once(
            "
refuse_on_comm! {",
        )
        .unwrap()
        .1
        .split_whitespace();
    let declared = calls(&header).map(|[_, name, _]| name);
    let names: Vec<_> = declared
        .chain(refused.filter(|word| word.starts_with("MPI")))
        .collect();
    assert!(names.contains(&"MPI_Comm_spawn"));
    let missing: Vec<_> = names
        .iter()
        .filter(|name| !manual.contains(&format!("`{name}`")))
        .collect();
    assert!(missing.is_empty(), "{missing:?}");
}
