//! `soft0`'s entries in `/sys` and `/dev`, as scripts meet them.

use std::fs;
use std::os::unix::fs::symlink;

use testkit::{Run, farside, scratch};

use crate::DEADLINE;
use crate::place::Place;

in_places!([shm confined]: scripts_find_the_device);

fn scripts_find_the_device(place: &Place) {
    let python = "import glob, os; print(*glob.glob('/dev/infiniband/*'), \
                  os.path.realpath('/sys/class/infiniband/soft0/device'))";
    for (script, expected) in [
        ("ls /sys/class/infiniband", "soft0"),
        (
            "ls -l /dev/infiniband | grep -o '^crw-rw-rw-'",
            "crw-rw-rw-",
        ),
        ("ls -lR /sys/class/infiniband/soft0/ | grep -c guid", "2"),
        ("cat /sys/class/infiniband/*/ports/1/state", "4: ACTIVE"),
        ("cd /sys/class/infiniband/soft0; ls device/net", "lo"),
        (
            "cd /sys/class; cat ./infiniband//soft0/device/numa_node",
            "-1",
        ),
        (
            "realpath /sys/class/infiniband/soft0/../..",
            "/sys/devices/soft0",
        ),
        (
            "find /sys/class/infiniband/soft0/ -name 'node_t*'",
            "/sys/class/infiniband/soft0/node_type",
        ),
        (
            "test -c /dev/infiniband/soft0 -a -w /dev/infiniband/soft0; echo $?",
            "0",
        ),
        (
            "(echo >/sys/class/infiniband/soft0/node_desc) 2>&1 | grep -o denied",
            "denied",
        ),
        (
            &format!("/usr/bin/python3 -c \"{python}\""),
            "/dev/infiniband/soft0 /sys/devices/soft0",
        ),
    ] {
        for shell in ["bash", "dash"] {
            let run = place.run([shell, "-ec", script]).succeeds_within(DEADLINE);
            assert_eq!((run.stdout.trim(), &*run.stderr), (expected, ""), "{run}");
        }
    }
}

#[test]
#[ignore = "needs root and target/dist"]
fn the_files_follow_the_card_and_the_address() {
    const FILES: &str = "cd /sys/class/infiniband/soft0; cat node_type; cd ports/1; cat link_layer lid; \
        ls gids | wc -l; grep -r . gid_attrs | sort; cat gids/0 gids/3 2>&1";
    let [place, _peer] = Place::pair();
    let files = |card: &str| {
        let mut command = place.run(["sh", "-c", FILES]);
        command.env("FARSIDE_CARD", card).finishes_within(DEADLINE)
    };
    (files("").says("1: CA\nEthernet\n0x0\n16\n"))
        .says("gid_attrs/ndevs/1:eth0\n")
        .says("0000:0000:0000:0000:0000:ffff:0a4e:0001\n0000:0000:0000:0000:0000:0000:0000:0000");
    (files("connectx6-roce").says("types/2:IB/RoCE v1\ngid_attrs/types/3:RoCE v2\n"))
        .says("fe80:0000:0000:0000:02fa:51de:0a4e:0001\n0000:0000:0000:0000:0000:ffff:0a4e:0001");
    let infiniband = files("connectx6-ib");
    assert!(
        !infiniband
            .says("InfiniBand\n0x1\n")
            .stdout
            .contains("ndevs")
    );
    files("e810-iwarp").says("4: RNIC\nEthernet\n");
}

#[test]
#[ignore = "needs target/dist"]
fn other_paths_are_untouched_and_make_no_files() {
    let (folder, temporary) = (scratch(), scratch());
    let script = "umask 027; mkdir -p sys/class/infiniband; echo mine >sys/class/infiniband/soft0; \
        cat $PWD/sys/class/infiniband/soft0; stat -c %a sys/class/infiniband/*; \
        test ! -e /sys/class/infiniband_mine; realpath /dev/null; cat /sys/class/infiniband/../net/lo/type";
    let run = (farside().args(["run", "sh", "-ec", script]))
        .current_dir(&folder)
        .env("TMPDIR", temporary.path())
        .succeeds_within(DEADLINE);
    assert_eq!(run.stdout, "mine\n640\n/dev/null\n772\n");
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "needs target/dist"]
fn lost_files_come_back_and_a_folder_that_is_not_the_users_own_is_refused() {
    let (temporary, elsewhere) = (scratch(), scratch());
    let run = |script| {
        let mut command = farside();
        command
            .args(["run", "sh", "-ec", script])
            .env("TMPDIR", temporary.path())
            .finishes_within(DEADLINE)
    };
    let read = "cat /sys/class/infiniband/soft0/node_type";
    run(read).says("1: CA");
    assert!(
        run("rm $TMPDIR/*/*/sys/devices/soft0/infiniband/soft0/node_type")
            .status
            .success()
    );
    run(read).says("1: CA");

    let folder = temporary
        .path()
        .read_dir()
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    fs::remove_dir_all(&folder).unwrap();
    symlink(&elsewhere, &folder).unwrap();
    run(read)
        .says("TMPDIR moves it")
        .says("not this user's own folder");
    assert_eq!(elsewhere.path().read_dir().unwrap().count(), 0);
}
