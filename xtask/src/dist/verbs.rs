//! Installs the drop-in libibverbs and librdmacm.

use super::{Dist, whole_archive};
use crate::Result;

/// The package in `capi/verbs`.
pub const PACKAGE: &str = "farside-capi-verbs";

/// Fills `lib/farside/verbs`.
pub fn install(dist: &Dist) -> Result {
    let archive = dist.built("libfarside_capi_verbs.a");
    let library = "lib/farside/verbs/libibverbs.so.1";
    dist.link(library, "capi/verbs/link/exports.map", |cc| {
        cc.args(whole_archive(archive))
    })?;
    dist.symlink("libibverbs.so.1", "lib/farside/verbs/libibverbs.so")
}
