//! Reads a form, which is `multipart/form-data` (RFC 7578) or URL-encoded.

use super::*;

#[derive(Default)]
pub struct Form {
    /// The fields that are not files, as strings.
    pub fields: Value,
    /// Each file's name and content, under the name of its field.
    pub files: HashMap<String, (String, Vec<u8>)>,
}

impl Form {
    pub(super) fn of(call: &Call) -> Option<Self> {
        if call.headers.get("content-type")? == "application/x-www-form-urlencoded" {
            return Some(Self { fields: url::form_urlencoded::parse(&call.raw).collect(), ..Self::default() });
        }
        Self::multipart(&call.headers, &call.raw)
    }

    pub fn multipart(headers: &HeaderMap, body: &[u8]) -> Option<Self> {
        let boundary = headers.get("content-type")?.to_str().ok()?.strip_prefix("multipart/form-data; boundary=")?;
        let (mut form, mut rest) = (Self::default(), body.strip_prefix(format!("--{boundary}").as_bytes())?);
        while !rest.starts_with(b"--") {
            let (head, after_head) = split(rest, "\r\n\r\n")?;
            let (content, after_part) = split(after_head, &format!("\r\n--{boundary}"))?;
            let disposition = str::from_utf8(head).ok()?.trim_start().lines().next()?;
            let (field, more) = disposition.split_once("; name=\"")?.1.split_once('"')?;
            if let Some(quoted) = more.strip_prefix("; filename=\"") {
                let name = quoted.strip_suffix('"')?.replace("\\\"", "\"");
                form.files.insert(field.to_owned(), (name, content.to_vec()));
            } else {
                form.fields[field] = json!(str::from_utf8(content).ok()?);
            }
            rest = after_part;
        }
        Some(form)
    }
}

fn split<'a>(bytes: &'a [u8], separator: &str) -> Option<(&'a [u8], &'a [u8])> {
    let at = bytes.windows(separator.len()).position(|window| window == separator.as_bytes())?;
    Some((&bytes[..at], &bytes[at + separator.len()..]))
}
