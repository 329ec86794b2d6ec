//! Parses a mail from the Gmail API, and renders it as the text that a job receives.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::Deserialize;

use crate::domain::base::{html, id::MessageId, text::truncate_middle};

const MAX_TEXT_BYTES: usize = 64 * 1024;
const HEADERS: [&str; 5] = ["From", "To", "Cc", "Date", "Subject"];

#[derive(Deserialize)]
pub struct Mail {
    payload: Part,
    #[serde(default)]
    snippet: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Part {
    mime_type: String,
    filename: String,
    headers: Vec<Header>,
    body: Body,
    parts: Vec<Part>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    name: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    data: String,
}

impl Mail {
    /// Renders the mail's headers, the names of its attachments, an empty line, and its body.
    pub fn text(&self) -> String {
        let parts = self.payload.all();
        let headers = HEADERS.into_iter().filter_map(|name| Some((name, self.header(name)?)));
        let attached =
            parts.iter().filter(|part| !part.filename.is_empty()).map(|part| ("Attachment", &*part.filename));
        let head: String = headers
            .chain(attached)
            .map(|(name, value)| format!("{name}: {}\n", value.replace(['\r', '\n'], " ")))
            .collect();
        let first = |kind: &str| {
            parts.iter().filter(|part| part.mime_type == kind && part.filename.is_empty()).find_map(|part| part.bytes())
        };
        let body = (first("text/plain").map(|text| String::from_utf8_lossy(&text).replace("\r\n", "\n")))
            .or_else(|| first("text/html").map(|page| html::to_text(&page)));
        let body =
            body.or_else(|| (!self.snippet.is_empty()).then(|| format!("{} [… the rest is not given]", self.snippet)));
        truncate_middle(&format!("{head}\n{}\n", body.unwrap_or_default().trim()), MAX_TEXT_BYTES)
    }

    /// Returns the id of the Tend message that this mail was sent as, if any. Tend's email channel puts that id in
    /// `Message-ID`.
    pub fn tend_message_id(&self) -> Option<MessageId> {
        MessageId::from_key(self.header("Message-ID")?.trim_start_matches('<'))
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.payload.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name)).map(|header| &*header.value)
    }
}

impl Part {
    fn all(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.parts.iter().flat_map(Self::all)).collect()
    }

    fn bytes(&self) -> Option<Vec<u8>> {
        BASE64_URL_SAFE_NO_PAD
            .decode(self.body.data.trim_end_matches('='))
            .ok()
            .filter(|bytes| !bytes.trim_ascii().is_empty())
    }
}
