//! Programs that use Farside's libibverbs and librdmacm, run from `target/dist`.

/// Makes a module of tests for each function, which runs it in each of the named places.
macro_rules! in_places {
    ($places:tt: $($test:ident)*) => {$(in_places!(@one $test $places);)*};
    (@one $test:ident [$($place:ident)*]) => {
        mod $test {$(
            #[test]
            #[ignore = "needs root, target/dist and Debian's RDMA packages"]
            fn $place() {
                super::$test(&crate::place::Place::$place());
            }
        )*}
    };
}

mod cards;
mod checker;
mod command;
mod debian;
mod device_files;
mod place;
mod preload;
mod pyverbs;
mod roce;
mod scenarios;
mod stacks;
mod symbols;
mod traffic;

/// Seconds that anything may take.
const DEADLINE: u64 = 120;
