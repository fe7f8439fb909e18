//! Programs that would load another libibverbs, and programs that preloading must not disturb.

use std::path::Path;

use tempfile::TempDir;
use testkit::{Run, dist, scratch, shell};

use crate::DEADLINE;

/// What the scripts start with: `list.c` prints the first device, `open.c` does so through the
/// library that it is given, and `lib` has a copy of rdma-core's under two names, as in conda and in a wheel.
const SOURCES: &str = r#"
    cat >list.c <<'END'
#include <infiniband/verbs.h>
#include <stdio.h>
int main(void) { struct ibv_device **all = ibv_get_device_list(0); puts(all && *all ? (*all)->name : "none"); }
END
    cat >open.c <<'END'
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>
int main(int count, char **words) {
    void *library = dlopen(words[1], RTLD_NOW);
    if (!library) return puts(dlerror());
    struct ibv_device **(*list)(int *) = dlsym(library, "ibv_get_device_list"), **all = list ? list(0) : 0;
    puts(all && *all ? (*all)->name : "none");
}
END
    mkdir lib
    cp "$(cc -print-file-name=libibverbs.so.1)" "$(cc -print-file-name=librdmacm.so.1)" lib
    sed 's/libibverbs\.so\.1/libibverbs-a.so/' lib/libibverbs.so.1 >lib/libibverbs-a.so
    rpath=-Wl,--disable-new-dtags,-rpath,$PWD/lib
"#;

/// What `script` prints, in which `run` is `farside run` of the tree at `dist`.
fn output_of(dist: &Path, script: &str) -> String {
    let folder = scratch();
    let run = shell(&format!(
        "{SOURCES}\nrun() {{ \"$FARSIDE\" run -- \"$@\"; }}\n{script}"
    ))
    .env("FARSIDE", dist.join("bin/farside"))
    .current_dir(&folder)
    .succeeds_within(DEADLINE);
    assert_eq!(run.stderr, "", "{run}");
    run.stdout
}

fn dist_with_a_space() -> TempDir {
    let folder = TempDir::with_prefix("farside test ").unwrap();
    shell(r#"mkdir -p "$2/bin" "$2/lib/farside"; cp "$1/bin/farside" "$2/bin"; ln -s "$1/lib/farside/verbs" "$2/lib/farside""#)
        .args([&dist(), folder.path()])
        .succeeds_within(DEADLINE);
    folder
}

#[test]
#[ignore = "needs target/dist and Debian's RDMA packages"]
fn no_other_copy_of_libibverbs_is_used_wherever_farside_is_installed() {
    let script = r#"
        cc list.c lib/libibverbs.so.1 "$rpath" -o conda
        cc list.c lib/libibverbs-a.so "$rpath" -o wheel
        cc open.c "$rpath" -o open
        grep -q libibverbs-a.so wheel
        run ./conda; run ./wheel
        for name in libibverbs.so librdmacm.so.1 libibverbs-a.so "$PWD/lib/libibverbs.so.1"; do
            run ./open "$name"
        done"#;
    for dist in [&dist(), dist_with_a_space().path()] {
        assert_eq!(output_of(dist, script), "soft0\n".repeat(6));
    }
}

#[test]
#[ignore = "needs target/dist and Debian's RDMA packages"]
fn other_libraries_are_still_found_through_the_callers_runpath() {
    let script = r#"
        echo 'int plugin;' | cc -shared -xc - -o lib/libibverbs-helper.so
        cc open.c -Wl,--enable-new-dtags,-rpath,"$PWD/lib" -o open
        run ./open libibverbs-helper.so"#;
    assert_eq!(output_of(&dist(), script), "none\n");
}

#[test]
#[ignore = "needs target/dist and Debian's RDMA packages"]
fn another_librarys_function_may_have_the_name_of_one_in_librdmacm() {
    let script = r#"
        echo 'int rsocket(void) { return 7; }' | cc -shared -xc - -o lib/libmine.so
        echo 'int rsocket(void), printf(const char *, ...); int main(void) { printf("%d\n", rsocket()); }' >call.c
        cc call.c -Llib -lmine "$rpath" -o mine; cc call.c -lrdmacm -o theirs
        run ./mine; run ./theirs"#;
    assert_eq!(output_of(&dist(), script), "7\n-1\n");
}

#[test]
#[ignore = "needs target/dist and Debian's RDMA packages"]
fn the_users_own_preload_comes_first_and_a_second_run_adds_nothing() {
    let script = r#"
        echo 'void *ibv_get_device_list(void) { return 0; }' | cc -shared -xc - -o mine.so
        cc list.c -libverbs -o list
        export LD_PRELOAD=$PWD/mine.so
        run ./list
        run "$FARSIDE" run printenv LD_PRELOAD | tr : '\n' | xargs -d '\n' -n 1 basename"#;
    let expected = "none\nmine.so\nlibfarside-verbs.so\nlibfarside-run.so\n";
    assert_eq!(output_of(&dist(), script), expected);
}

#[test]
#[ignore = "needs target/dist and Debian's RDMA packages"]
fn sanitizers_and_a_replaced_library_path_do_no_harm() {
    let script = r#"
        for sanitizer in address thread; do
            cc -fsanitize=$sanitizer list.c -libverbs -o list
            ASAN_OPTIONS=detect_leaks=0 run setarch -R ./list
        done
        cc list.c -libverbs -o list
        run env LD_LIBRARY_PATH="$PWD/lib" ./list"#;
    assert_eq!(output_of(&dist(), script), "soft0\n".repeat(3));
}
