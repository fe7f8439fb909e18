use std::fs;

use super::check;

/// The faults of a crate that has `files` in its `src`.
fn faults(layers: &str, files: &[(&str, &str)]) -> Vec<String> {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let file = root.path().join("c/src").join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    check(root.path(), "c", layers).unwrap()
}

/// The faults of a crate whose lower layer has `text` as the second line of a nested file.
fn faults_of_lower(text: &str) -> Vec<String> {
    let root = "mod high; mod low; pub use high::{Top as Renamed, Made}; pub use high::more::*;
        pub use low::Bottom; pub use std::fmt; pub const NAME: u8 = 0;";
    let high = "use crate::low::Bottom; pub struct Top; make!(Made);
        pub mod more { pub struct Globbed; }";
    let files = [
        ("lib.rs", root),
        ("high.rs", high),
        ("low/mod.rs", "mod inner; pub struct Bottom;"),
        ("low/inner.rs", &format!("\n{text}")),
    ];
    faults("high low", &files)
}

#[test]
fn every_form_of_upward_import_is_found_with_its_line() {
    for text in [
        "use crate::high::Top;",
        "use crate::high::*;",
        "use crate::high::{self as h};",
        "use crate::{low::Bottom, high::{more::{Globbed}}};",
        "use super::super::high;",
        "mod deeper { use super::super::super::high::Top; }",
        "fn f() { use crate::high::Top; }",
        "fn f() -> Vec<crate::high::Top> {}",
        "fn f() { println!(\"{}\", (crate::high::f())) }",
        "macro_rules! m { () => { $crate::high::Top } }",
        "use crate::Renamed;",
        "use crate::Made;",
        "use crate::Globbed;",
        "use crate::*; fn f(_: Renamed) {}",
        "use crate as root; fn f(_: root::high::Top) {}",
        "#[cfg(any(test, feature = \"f\"))] use crate::high;",
    ] {
        let expected = "c/src/low/inner.rs:2: `low` imports `high`, which is above it";
        assert_eq!(faults_of_lower(text), [expected], "{text}");
    }
}

#[test]
fn tests_doc_links_and_other_imports_are_no_faults() {
    for text in [
        "#[cfg(test)] mod tests { use crate::high::Top; }",
        "#[cfg(all(test, unix))] mod tests;",
        "#[cfg(test)] use crate::high::Top;",
        "impl X { #[cfg(test)] fn f(_: crate::high::Top) {} }",
        "/// [`crate::high::Top`]\nfn f() { let high = \"crate::high\"; }",
        "use crate::{Bottom, NAME, fmt};",
        "use other::high::Top;",
        "use crate::*; struct Renamed; fn f(_: Renamed) {}",
    ] {
        assert_eq!(faults_of_lower(text), [""; 0], "{text}");
    }
}

#[test]
fn the_table_lists_exactly_the_modules() {
    let files = [("lib.rs", "mod a {}\nmod b {}\n#[cfg(test)] mod tests;")];
    let expected = [
        "c/src/lib.rs:2: the table of layers lacks `b`",
        "c: there is no module `gone`",
    ];
    assert_eq!(faults("a gone", &files), expected);
}

#[test]
fn a_cycle_among_siblings_is_found_through_folders_and_re_exports() {
    let files = |last| {
        [
            ("lib.rs", "mod top;"),
            ("top.rs", "mod a; mod b; mod c; mod d; pub use a::A;"),
            ("top/a.rs", "pub struct A(super::b::B, super::d::D);"),
            ("top/b/mod.rs", "mod part;"),
            ("top/b/part.rs", "use crate::top::c::C;"),
            ("top/c.rs", last),
            ("top/d.rs", ""),
        ]
    };
    assert_eq!(faults("top", &files("use super::d::D;")), [""; 0]);
    let expected = [
        "c/src/top/a.rs:1: `a` imports `b`, on a cycle in `top`",
        "c/src/top/b/part.rs:1: `b` imports `c`, on a cycle in `top`",
        "c/src/top/c.rs:1: `c` imports `a`, on a cycle in `top`",
    ];
    assert_eq!(faults("top", &files("use super::A;")), expected);
}
