//! Installs the drop-in libibverbs and librdmacm, and what `farside run` preloads with them.

use super::{Dist, whole_archive};
use crate::Result;

/// The package in `capi/verbs`.
pub const PACKAGE: &str = "farside-capi-verbs";

/// Fills `lib/farside/verbs` with one library under all its names. The loader knows a file that it
/// has loaded under another name, so both interfaces share one device.
pub fn install(dist: &Dist) -> Result {
    const FOLDER: &str = "lib/farside/verbs";
    const LIBRARY: &str = "libibverbs.so.1";
    let archive = dist.built("libfarside_capi_verbs.a");
    let exports = "capi/verbs/link/exports.map";
    dist.link(&format!("{FOLDER}/{LIBRARY}"), exports, |cc| {
        // The device's thread and signal handlers outlive a `dlclose`.
        cc.args(["-Wl,-z,nodelete", "capi/verbs/link/private.c"])
            .arg("capi/verbs/link/rsockets.c")
            .args(whole_archive(archive))
    })?;
    // Some programs `dlopen` the names that have no version. No RPATH has the last, which is preloaded.
    for name in [
        "librdmacm.so.1",
        "libibverbs.so",
        "librdmacm.so",
        "libfarside-verbs.so",
    ] {
        dist.symlink(LIBRARY, &format!("{FOLDER}/{name}"))?;
    }
    let exports = "capi/verbs/preload/exports.map";
    dist.link(&format!("{FOLDER}/libfarside-run.so"), exports, |cc| {
        // Some compilers fortify by default, which would rename the calls that it defines.
        cc.args(["-U_FORTIFY_SOURCE", "-Wl,-rpath,$ORIGIN"])
            .args(["files", "loading", "paths"].map(|name| format!("capi/verbs/preload/{name}.c")))
            .arg(dist.path(&format!("{FOLDER}/{LIBRARY}")))
    })
}
