//! Parses the command lines of systemd.service(5), and writes them as lines of shell in which all text stays text.

use super::{
    environment::{Environment, is_name},
    specifiers::Manager,
    syntax,
    unit::Unit,
};

/// The words that a shell would not look up as programs, although a program may have such a name.
const SHELL_WORDS: &str = "echo printf test [ kill pwd time cd read wait type alias command eval exec exit export set \
    trap umask ulimit unset shift return break continue getopts hash jobs fg bg local readonly source times . : \
    if then else elif fi case esac for while until do done in function select";

pub struct Command {
    words: Vec<Word>,
    /// Whether the command had the prefix `-`.
    pub may_fail: bool,
}

enum Word {
    Text(String),
    /// Shell syntax, for a word that has a variable in it.
    Shell(String),
}

impl Command {
    /// Takes the commands of `key`, such as `ExecStart`.
    pub fn take(
        service: &mut Unit,
        key: &str,
        manager: &Manager,
        environment: &Environment,
    ) -> Result<Vec<Self>, String> {
        let mut commands = Vec::new();
        for line in service.take_list("Service", key) {
            let words = environment.check_command(&line).and_then(|()| syntax::words(&line));
            let words = words.map_err(|cause| format!("{key}: {cause}"))?;
            for words in words.split(|word| word.written == ";") {
                let Some((first, arguments)) = words.split_first() else { continue };
                let command = Self::parse(&first.text, arguments, service, manager, environment);
                commands.push(command.map_err(|cause| format!("{key}: {cause}"))?);
            }
        }
        Ok(commands)
    }

    fn parse(
        first: &str,
        arguments: &[syntax::Word],
        service: &mut Unit,
        manager: &Manager,
        environment: &Environment,
    ) -> Result<Self, String> {
        let (prefixes, program) = first.split_at(first.find(|c| !"@-:+!|".contains(c)).ok_or("it names no program")?);
        let program = manager.expand(service, program)?;
        if prefixes.contains('|') {
            return Err("Tend does not know the login shell that the prefix | asks for; write sh -c".to_owned());
        } else if !program.starts_with('/') && (program.is_empty() || program.contains(['/', '$', '='])) {
            return Err(format!("{program:?} is neither an absolute path nor the name of a program"));
        }
        if prefixes.contains(['+', '!']) {
            service.notes.push(format!("{program} ran with full privileges, and now has those of the gateway's user"));
        }
        let is_renamed = prefixes.contains('@');
        service.notes.extend(is_renamed.then(|| format!("dropped: the name that the prefix @ gives to {program}")));
        let mut words = vec![Word::Text(program)];
        for argument in arguments.iter().skip(is_renamed.into()) {
            let text =
                if argument.written == "\\;" { ";".to_owned() } else { manager.expand(service, &argument.text)? };
            match text.strip_prefix('$').filter(|name| !name.starts_with(['{', '$'])) {
                _ if prefixes.contains(':') => words.push(Word::Text(text.clone())),
                Some(name) => words.extend(split_variable(name, environment)?),
                None => words.push(with_variables(&text)),
            }
        }
        Ok(Self { words, may_fail: prefixes.contains('-') })
    }

    /// Returns the program and its arguments, if the command needs no shell to look up a variable.
    pub fn arguments(&self) -> Option<Vec<String>> {
        self.words.iter().map(|word| if let Word::Text(text) = word { Some(text.clone()) } else { None }).collect()
    }

    /// Returns the command as shell, which must run with `set -f`.
    pub fn to_shell(&self) -> String {
        let is_shell_word =
            matches!(&self.words[0], Word::Text(program) if SHELL_WORDS.split_whitespace().any(|word| word == program));
        let words = self.words.iter().map(|word| match word {
            Word::Text(text) => quote(text),
            Word::Shell(shell) => shell.clone(),
        });
        is_shell_word.then(|| "env".to_owned()).into_iter().chain(words).collect::<Vec<_>>().join(" ")
    }
}

/// Returns the words that `$name` stands for when it is a word of its own. systemd splits the value as a shell does,
/// except that it also respects the quotes in it.
fn split_variable(name: &str, environment: &Environment) -> Result<Vec<Word>, String> {
    let from_file = environment.from_files.get(name);
    match from_file.or(environment.variables.get(name)).filter(|value| value.contains(['"', '\'', '\\'])) {
        // No variable has such a name, so systemd finds no words.
        None if !is_name(name) => Ok(Vec::new()),
        None => Ok(vec![Word::Shell(format!("${name}"))]),
        Some(value) if from_file.is_none() && !value.contains('\\') => {
            Ok(syntax::words(value)?.into_iter().map(|word| Word::Text(word.text)).collect())
        }
        Some(_) => {
            Err(format!("the job would misread the quotes or escapes in ${name}; write its words in the command"))
        }
    }
}

/// Returns a word in which `${NAME}` is a variable, `$$` is a dollar sign, and everything else is text.
fn with_variables(word: &str) -> Word {
    let (mut shell, mut text, mut rest) = (String::new(), String::new(), word);
    while let Some((before, after)) = rest.split_once('$') {
        text += before;
        let variable = after.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        if let Some((name, after)) = variable.filter(|(name, _)| !name.contains(':')) {
            if is_name(name) {
                shell += &format!("{}\"${{{name}}}\"", quote_unless_empty(&std::mem::take(&mut text)));
            }
            rest = after;
        } else {
            text.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    text += rest;
    if shell.is_empty() { Word::Text(text) } else { Word::Shell(shell + &quote_unless_empty(&text)) }
}

fn quote_unless_empty(text: &str) -> String {
    if text.is_empty() { String::new() } else { quote(text) }
}

/// Writes `text` so that a shell reads it as one word, and changes nothing in it.
pub fn quote(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+=:,@%".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
