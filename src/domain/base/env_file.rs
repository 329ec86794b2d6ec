//! Parses the `env` file. The syntax is that of systemd's `EnvironmentFile=` (systemd.exec(5)), in which `$` is an
//! ordinary character. A line may also begin with `export`, so that a shell can read the same file.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct EnvFile {
    pub variables: BTreeMap<String, String>,
    /// The numbers of the lines that are neither an assignment nor a comment.
    pub bad_lines: Vec<usize>,
}

pub fn parse(text: &str) -> EnvFile {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut file = EnvFile::default();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let (line, next_lines) = split_line(rest);
        let after = if line.starts_with(['#', ';']) {
            next_lines
        } else if let Some((name, value, after)) = assignment(rest) {
            file.variables.insert(name.to_owned(), value);
            after
        } else {
            file.bad_lines.push(text[..text.len() - rest.len()].matches('\n').count() + 1);
            next_lines
        };
        rest = after.trim_start();
    }
    file
}

pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// Parses the assignment at the start of `text`. Returns its name, its value and the remaining text.
fn assignment(text: &str) -> Option<(&str, String, &str)> {
    let (name, rest) = text.split_at(split_line(text).0.find('=')?);
    let name = name.strip_prefix("export ").unwrap_or(name).trim();
    let mut value = String::new();
    let mut rest = rest[1..].trim_start_matches([' ', '\t']);
    while let Some(quote) = rest.chars().next().filter(|c| ['"', '\''].contains(c)) {
        rest = read_quoted(&rest[1..], quote, &mut value)?.trim_start_matches([' ', '\t']);
        if rest.starts_with('#') {
            rest = &rest[split_line(rest).0.len()..];
        }
    }
    let after = read_unquoted(rest, &mut value);
    (is_variable_name(name) && !value.contains('\0')).then_some((name, value, after))
}

/// Appends a quoted string to `value`. Returns the text after the closing quote, or `None` if that quote is missing.
fn read_quoted<'a>(text: &'a str, quote: char, value: &mut String) -> Option<&'a str> {
    let mut chars = text.chars();
    loop {
        match chars.next()? {
            c if c == quote => return Some(chars.as_str()),
            '\\' if quote == '"' => match chars.next()? {
                '\n' => {}
                c @ ('"' | '\\' | '`' | '$') => value.push(c),
                c => value.extend(['\\', c]),
            },
            c => value.push(c),
        }
    }
}

/// Appends the rest of the line to `value`, without trailing spaces. Returns the text after that line.
fn read_unquoted<'a>(text: &'a str, value: &mut String) -> &'a str {
    let mut chars = text.chars();
    let mut length_without_spaces = value.len();
    while let Some(c) = chars.next().filter(|&c| c != '\n') {
        match c {
            '\\' => value.extend(chars.next().filter(|&c| c != '\n')),
            c => value.push(c),
        }
        if ![' ', '\t'].contains(&c) {
            length_without_spaces = value.len();
        }
    }
    value.truncate(length_without_spaces);
    chars.as_str()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_reads_as_systemd_reads_it() {
        let cases = [
            ("A=pa$$word#1", "pa$$word#1"),
            ("  export A = two words \t", "two words"),
            ("A=it's \"so\"", "it's \"so\""),
            ("A=one\\\ntwo\\\\", "onetwo\\"),
            ("A='x\\n\n$B' # why", "x\\n\n$B"),
            (r#"A="a\"\$b\n""#, "a\"$b\\n"),
            ("\u{feff}# A=no\r\n; A=no\r\nA=first\r\nA=last\r\n", "last"),
            ("A=", ""),
        ];
        for (text, value) in cases {
            let file = parse(&format!("{text}\nB=next"));
            assert_eq!(
                (&*file.variables["A"], &*file.variables["B"], file.bad_lines),
                (value, "next", vec![]),
                "{text}"
            );
        }
    }

    #[test]
    fn a_line_that_is_no_assignment_is_reported_and_the_rest_is_read() {
        let file = parse("just words\n\nA B=1\nC=\"open\nD=4");
        assert_eq!((file.bad_lines, Vec::from_iter(file.variables.into_keys())), (vec![1, 3, 4], vec!["D".to_owned()]));
    }
}
