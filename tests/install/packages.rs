//! The tarball and the Debian package, each in a locked-down container.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use testkit::{Confined, Run, free_port, repository};

const SECONDS: u64 = 300;

/// The file in `target/packages` whose name ends with `suffix`.
fn package(suffix: &str) -> PathBuf {
    let files = fs::read_dir(repository().join("target/packages"));
    let files = files.expect("no packages; run `cargo xtask dist`");
    let mut paths = files.map(|file| file.unwrap().path());
    let found = paths.find(|path| path.to_string_lossy().ends_with(suffix));
    found.unwrap_or_else(|| panic!("no package ends with {suffix}"))
}

/// Does what each kind of user does first, with the programs `farside` and `mpicc`.
fn try_out(container: &Confined, farside: &Path, mpicc: &Path) {
    let farside = |arguments: &str| {
        let mut command = container.command(farside);
        command.args(arguments.split(' '));
        command
    };
    farside("devices").succeeds_within(SECONDS).says("soft0");

    farside("eval --quick --out report").succeeds_within(SECONDS);
    assert!(container.home().join("report/index.html").exists());

    let port = free_port();
    let write_bw = format!("run -- ib_write_bw -F -n 100 -p {port}");
    let mut server = farside(&write_bw).background();
    server.wait_for_port(port, SECONDS);
    let client = farside(&write_bw).arg("127.0.0.1").succeeds_within(SECONDS);
    client.says("soft0").says("BW average");
    server.succeeds_within(SECONDS);

    let mut compile = container.command(mpicc);
    compile.arg(container.share(repository().join("tests/install/sum.c")));
    compile.args(["-o", "sum"]).succeeds_within(SECONDS);
    let run = farside("mpirun -n 3 ./sum").succeeds_within(SECONDS);
    run.says("sum 3 by Farside");
}

#[test]
#[ignore = "needs root, perftest and `cargo xtask dist`"]
fn the_tarball_works_from_any_folder() {
    let container = Confined::start();
    let unpack = r#"mkdir "any folder"; tar -xf "$0" -C "any folder" --strip-components=1"#;
    let mut shell = container.command("sh");
    shell.args(["-ec", unpack]);
    let tarball = container.share(package(".tar.gz"));
    shell.arg(tarball).succeeds_within(SECONDS);
    let bin = container.home().join("any folder/bin");
    try_out(&container, &bin.join("farside"), &bin.join("mpicc"));
}

#[test]
#[ignore = "needs root, perftest and `cargo xtask dist`"]
fn the_deb_installs_works_and_uninstalls() {
    let container = Confined::start();
    container.share(package(".deb"));
    // Overlays keep the installation inside the container.
    container.configure(
        r#"for top in opt usr var; do
            mkdir -p layers/$top/upper layers/$top/work
            layers=upperdir=$PWD/layers/$top/upper,workdir=$PWD/layers/$top/work
            mount -t overlay -o "lowerdir=/$top,$layers" overlay /$top
        done
        dpkg --install ./*.deb"#,
    );
    let mpicc = Path::new("/opt/farside/bin/mpicc");
    try_out(&container, Path::new("farside"), mpicc);
    container.configure("dpkg --purge farside; test ! -e /opt/farside; test ! -L /usr/bin/farside");
}

#[test]
#[ignore = "needs dpkg and `cargo xtask dist`"]
fn the_deb_puts_only_the_farside_command_on_a_search_path() {
    let mut list = Command::new("dpkg-deb");
    list.arg("--contents").arg(package(".deb"));
    let listing = list.succeeds_within(SECONDS).stdout;
    let paths = listing
        .lines()
        .flat_map(|line| line.split_whitespace().nth(5));
    let exposed: Vec<_> = paths
        .filter(|path| !path.ends_with('/'))
        .filter(|path| !path.starts_with("./opt/farside/") && !path.starts_with("./usr/share/"))
        .collect();
    assert_eq!(exposed, ["./usr/bin/farside"]);
}
