//! The types of the verbs ABI, with the layouts and field names of libibverbs and librdmacm.
#![allow(
    missing_docs,
    reason = "the names are libibverbs', and its manual pages define them"
)]

mod attributes;
mod constants;
mod flags;
pub mod objects;
pub mod rdmacm;
mod work;

pub use attributes::*;
pub use constants::*;
pub use flags::*;
pub use work::*;

/// Gives C structs their all-zero default.
macro_rules! zeroed_default {
    ($($name:ty),*) => {$(
        impl Default for $name {
            #[inline]
            fn default() -> Self {
                // SAFETY: the struct holds only integers, arrays of them and raw pointers.
                unsafe { std::mem::zeroed() }
            }
        }
    )*};
}
use zeroed_default;

#[cfg(all(test, target_pointer_width = "64"))]
mod tests {
    use super::*;

    #[test]
    fn structs_have_the_sizes_of_libibverbs() {
        assert_eq!(size_of::<Sge>(), 16);
        assert_eq!(size_of::<SendWr>(), 128);
        assert_eq!(size_of::<RecvWr>(), 32);
        assert_eq!(size_of::<Wc>(), 48);
        assert_eq!(size_of::<Mr>(), 48);
        assert_eq!(size_of::<Mw>(), 32);
        assert_eq!(size_of::<AhAttr>(), 32);
        assert_eq!(size_of::<QpAttr>(), 144);
        assert_eq!(size_of::<DeviceAttr>(), 232);
        assert_eq!(size_of::<GidEntry>(), 32);
    }

    #[test]
    fn a_constant_prints_as_its_name_or_its_number() {
        assert_eq!(WcStatus::REM_ACCESS_ERR.to_string(), "REM_ACCESS_ERR");
        assert_eq!(WcStatus(99).to_string(), "WcStatus(99)");
    }
}
