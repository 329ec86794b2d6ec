//! Parses the command line, in which a flag such as `--exact` may or may not be followed by `true` or `false`.

use std::ffi::OsString;

use clap::{
    Error, Parser,
    error::{ContextKind, ErrorKind},
};

/// Clap takes any word after such a flag as its value, even a job's name. Where it has, the flag gets its own.
pub fn parse<Cli: Parser>(mut words: Vec<OsString>) -> Result<Cli, Error> {
    let error = match Cli::try_parse_from(&words) {
        Err(error) if error.kind() == ErrorKind::InvalidValue => error,
        parsed => return parsed,
    };
    let Some(place) = place_of_the_flag(&error, &words) else { return Err(error) };
    words[place].push("=true");
    // If the command has no use for that word either, it was meant as the value.
    parse(words).map_err(|next| if next.kind() == ErrorKind::UnknownArgument { error } else { next })
}

fn place_of_the_flag(error: &Error, words: &[OsString]) -> Option<usize> {
    let (usage, value) = (error.get(ContextKind::InvalidArg)?.to_string(), error.get(ContextKind::InvalidValue)?);
    let flag = usage.strip_suffix(" [<BOOL>]")?;
    words.windows(2).position(|pair| pair[0] == flag && pair[1] == *value.to_string())
}
