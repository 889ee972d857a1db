//! The option that moves blame past wrappers, in every command that shows stacks.

use clap::builder::NonEmptyStringValueParser;

#[derive(clap::Args)]
pub struct BlameArgs {
    /// Blame the callers of frames whose function, file or module contains this; may be repeated
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    pub blame_through: Vec<String>,
}
