//! `farside completions`: prints a completion script for a shell.

use std::io::Write;
use std::process::ExitCode;

use clap::CommandFactory;

const EXAMPLES: &str = "\
Examples:
  farside completions bash > ~/.local/share/bash-completion/completions/farside
  farside completions fish > ~/.config/fish/completions/farside.fish";

/// Print a completion script for a shell
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The shell that will read the script
    shell: clap_complete::Shell,
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let (mut command, mut script) = (crate::Farside::command(), Vec::new());
    clap_complete::generate(arguments.shell, &mut command, "farside", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
