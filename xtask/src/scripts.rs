//! Lints every shell and Python script that git tracks.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::shell::{Run, command, root};

const PYTHON_LINTERS: [&str; 2] = ["ruff==0.14.*", "mypy==1.18.*"];

#[derive(Clone, Copy, PartialEq)]
enum Language {
    Shell,
    Python,
}

/// Runs shellcheck, ruff and mypy.
pub fn lint() -> Result {
    let tracked = command("git").args(["ls-files", "-z"]).read()?;
    let written_in = |wanted| {
        let files = tracked.split_terminator('\0');
        files.filter(move |file| language(&root().join(file)) == Some(wanted))
    };
    command("shellcheck")
        .args(written_in(Language::Shell))
        .run()?;

    let linters = install_python_linters()?;
    command(linters.join("ruff"))
        .args(["check", "--no-cache"])
        .args(written_in(Language::Python))
        .run()?;
    // One at a time, since scripts in different folders may share a name.
    written_in(Language::Python).try_for_each(|script| {
        command(linters.join("mypy"))
            .args(["--disallow-untyped-defs", "--ignore-missing-imports"])
            .args(["--cache-dir=target/linters/cache", script])
            .run()
    })
}

/// Goes by the file's extension, or else by its `#!` line.
fn language(file: &Path) -> Option<Language> {
    let text = fs::read_to_string(file).ok()?;
    let interpreter = text.lines().next()?.strip_prefix("#!").unwrap_or_default();
    let extension = file.extension().unwrap_or_default();
    if extension == "py" || interpreter.contains("python") {
        Some(Language::Python)
    } else if extension == "sh" || interpreter.ends_with("sh") {
        Some(Language::Shell)
    } else {
        None
    }
}

/// Returns the folder that holds them.
fn install_python_linters() -> Result<PathBuf> {
    let environment = root().join("target/linters");
    let programs = environment.join("bin");
    if !programs.join("pip").exists() {
        let mut python = command("python3");
        python.args(["-m", "venv"]).arg(&environment).run()?;
    }
    command(programs.join("pip"))
        .args(["install", "--quiet"])
        .args(PYTHON_LINTERS)
        .run()?;
    Ok(programs)
}
