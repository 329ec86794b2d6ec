//! Parses the values of unit files: quoted words and booleans as in systemd.syntax(7), and time spans as in
//! systemd.time(7).

use crate::calendar::TimeDelta;

const DAY_SECONDS: f64 = 86_400.0;
/// The names of each unit of a time span, and its length in seconds. A number without a unit counts seconds.
const TIME_UNITS: [(&[&str], f64); 9] = [
    (&["us", "usec", "µs", "μs"], 1e-6),
    (&["ms", "msec"], 1e-3),
    (&["", "s", "sec", "second", "seconds"], 1.0),
    (&["m", "min", "minute", "minutes"], 60.0),
    (&["h", "hr", "hour", "hours"], 3600.0),
    (&["d", "day", "days"], DAY_SECONDS),
    (&["w", "week", "weeks"], 7.0 * DAY_SECONDS),
    (&["M", "month", "months"], 365.25 / 12.0 * DAY_SECONDS),
    (&["y", "year", "years"], 365.25 * DAY_SECONDS),
];
/// The longest time span, which is also the longest duration that a job can have.
const MAX_SPAN_SECONDS: f64 = 36_500.0 * DAY_SECONDS;

pub struct Word<'a> {
    /// The word as it was written, with its quotes and escapes.
    pub written: &'a str,
    pub text: String,
    /// Whether a backslash begins no known escape. Such a backslash stays in `text`.
    pub has_unknown_escape: bool,
}

/// Splits `line` at whitespace, and removes quotes and escapes. A quote may open in the middle of a word.
pub fn words(line: &str) -> Result<Vec<Word<'_>>, String> {
    let (mut words, mut rest) = (Vec::new(), line.trim_ascii_start());
    while !rest.is_empty() {
        let (start, mut bytes, mut quote, mut has_unknown_escape) = (rest, Vec::new(), None, false);
        while let Some(letter) = rest.chars().next().filter(|letter| quote.is_some() || !letter.is_ascii_whitespace()) {
            let (this, after) = rest.split_at(letter.len_utf8());
            rest = after;
            match letter {
                '\\' => {
                    let (unescaped, length) = escape(rest).unwrap_or_else(|| {
                        has_unknown_escape = true;
                        let length = rest.chars().next().map_or(0, char::len_utf8);
                        ([this, &rest[..length]].concat().into_bytes(), length)
                    });
                    bytes.extend(unescaped);
                    rest = &rest[length..];
                }
                '"' | '\'' if quote.is_none() => quote = Some(letter),
                _ if quote == Some(letter) => quote = None,
                _ => bytes.extend(this.bytes()),
            }
        }
        if quote.is_some() {
            return Err("a quote is not closed".to_owned());
        }
        let text = String::from_utf8(bytes).map_err(|_| "its escapes are not UTF-8")?;
        words.push(Word { written: &start[..start.len() - rest.len()], text, has_unknown_escape });
        rest = rest.trim_ascii_start();
    }
    Ok(words)
}

/// Reads the escape whose backslash came just before `text`. Returns its bytes, and how much of `text` it takes.
fn escape(text: &str) -> Option<(Vec<u8>, usize)> {
    let number = |from: usize, until: usize, radix| {
        let digits = text.get(from..until).filter(|digits| digits.chars().all(|digit| digit.is_digit(radix)))?;
        u32::from_str_radix(digits, radix).ok().filter(|&number| number != 0)
    };
    let byte = |from, radix| Some((vec![u8::try_from(number(from, 3, radix)?).ok()?], 3));
    let letter = |until| Some((char::from_u32(number(1, until, 16)?)?.to_string().into_bytes(), until));
    match text.chars().next()? {
        'x' => byte(1, 16),
        '0'..='7' => byte(0, 8),
        'u' => letter(5),
        'U' => letter(9),
        other => Some((vec![b"\x07\x08\x0c\n\r\t\x0b\\\"' "["abfnrtv\\\"'s".find(other)?]], 1)),
    }
}

pub fn boolean(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "1" | "yes" | "y" | "true" | "t" | "on" => Some(true),
        "0" | "no" | "n" | "false" | "f" | "off" => Some(false),
        _ => None,
    }
}

/// Parses the time span that `key` is set to. Returns `None` for `infinity`.
pub fn time_span(key: &str, text: &str) -> Result<Option<TimeDelta>, String> {
    if text == "infinity" {
        return Ok(None);
    }
    let invalid = || format!("{key}={text} is not a time span of up to 100 years; write it like \"1h 30min\"");
    let (mut seconds, mut rest) = (0.0, text);
    while !rest.is_empty() {
        let after_number = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number: f64 = rest[..rest.len() - after_number.len()].parse().map_err(|_| invalid())?;
        let from_unit = after_number.trim_start();
        let (unit, after) = from_unit.split_at(from_unit.find(|c: char| !c.is_alphabetic()).unwrap_or(from_unit.len()));
        seconds += number * TIME_UNITS.iter().find(|(names, _)| names.contains(&unit)).ok_or_else(invalid)?.1;
        rest = after.trim_start();
    }
    if seconds > MAX_SPAN_SECONDS {
        return Err(invalid());
    }
    Ok(Some(TimeDelta::from_millis((seconds * 1000.0).round() as i64)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_split_as_systemd_splits_them() {
        let cases: [(&str, &[&str]); 5] = [
            (" a\t b ", &["a", "b"]),
            (r#"--a="b c"d 'e "f"' """#, &["--a=b cd", "e \"f\"", ""]),
            (r"'x\ty' a\sb \\ \x41\303\251 \u65e5", &["x\ty", "a b", "\\", "Aé", "日"]),
            (r"a\.b a\ b \x00 \", &[r"a\.b", r"a\ b", r"\x00", r"\"]),
            ("> | & $(x)", &[">", "|", "&", "$(x)"]),
        ];
        for (line, expected) in cases {
            assert_eq!(Vec::from_iter(words(line).unwrap().into_iter().map(|word| word.text)), expected, "{line}");
        }
        assert!(words("it's").is_err() && words(r"\xff").is_err());
    }

    #[test]
    fn a_time_span_adds_up_its_terms() {
        let cases =
            [("50", "50s"), ("2min 200ms", "2m 200ms"), ("1.5 h", "1h 30m"), ("1w2d", "9d"), ("1M", "30d 10h 30m")];
        for (text, expected) in cases {
            assert_eq!(time_span("A", text).unwrap().unwrap().to_string(), expected);
        }
        assert_eq!(time_span("A", "infinity"), Ok(None));
        for text in ["soon", "-1", "5 fortnights", "1..2s", "101y"] {
            assert!(time_span("A", text).is_err(), "{text}");
        }
    }
}
