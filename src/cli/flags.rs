//! Parses the command line, in which a flag such as `--exact` may or may not be followed by `true` or `false`.

use std::ffi::OsString;

use clap::{
    Error, Parser,
    error::{ContextKind, ErrorKind},
};

/// Parses the arguments. Clap takes any word after an optional boolean flag as the flag's value, even a job's name.
/// When that causes an error, the flag is rewritten as `--flag=true` and the arguments are parsed again.
pub fn parse<Cli: Parser>(mut words: Vec<OsString>) -> Result<Cli, Error> {
    let error = match Cli::try_parse_from(&words) {
        Err(error) if error.kind() == ErrorKind::InvalidValue => error,
        parsed => return parsed,
    };
    let Some(index) = flag_index(&error, &words) else { return Err(error) };
    words[index].push("=true");
    // If the word is not a valid argument of the command either, it was meant as the flag's value, so the first error
    // is the one to report.
    parse(words).map_err(|next| if next.kind() == ErrorKind::UnknownArgument { error } else { next })
}

/// Returns the index of the optional boolean flag that `error` is about.
fn flag_index(error: &Error, words: &[OsString]) -> Option<usize> {
    let (usage, value) = (error.get(ContextKind::InvalidArg)?.to_string(), error.get(ContextKind::InvalidValue)?);
    let flag = usage.strip_suffix(" [<BOOL>]")?;
    words.windows(2).position(|pair| pair[0] == flag && pair[1] == *value.to_string())
}
