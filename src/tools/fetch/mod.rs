//! Implements the `fetch` tool, which downloads a document, turns it into text, and returns one part of that text.

mod download;
mod paging;
pub mod reader;

use std::sync::Arc;

use reqwest::Url;
use serde::Deserialize;

pub use self::paging::OpenDocuments;
use self::{download::Access, paging::Document};
use super::Toolbox;
use crate::{
    config::HostHeaders,
    domain::base::{fetch_policy::AllowedHost, redaction::Redactor},
    http,
};

#[derive(Deserialize)]
pub struct Fetch {
    url: String,
    offset: Option<usize>,
    whole: Option<bool>,
}

impl Toolbox<'_> {
    pub(super) async fn fetch(
        &self,
        Fetch { url, offset, whole }: Fetch,
        redactor: &Redactor,
    ) -> Result<String, String> {
        let (url, offset, whole) = (http::parse_http_url(&url)?, offset.unwrap_or_default(), whole.unwrap_or_default());
        if offset > 0
            && let Some(document) = self.documents.find(&url, whole)
        {
            return document.part_from(offset);
        }
        let document = Arc::new(self.load(url, whole, redactor).await?);
        self.documents.keep(document.clone());
        let mut part = document.part_from(offset)?;
        if offset > 0 {
            part += "\n[fetched anew: if it has changed since an earlier part was read, its text has shifted]";
        }
        Ok(part)
    }

    /// Returns the hosts that the owner has chosen for this turn: those in `fetchable`, and those that get headers.
    pub fn allowed_hosts(&self) -> Vec<AllowedHost> {
        let with_headers = self.agent.hosts_for(self.turn).map(HostHeaders::as_allowed_host);
        self.agent.fetchable.iter().cloned().chain(with_headers).collect()
    }

    async fn load(&self, asked: Url, whole: bool, redactor: &Redactor) -> Result<Document, String> {
        let access = Access {
            allowed_hosts: self.allowed_hosts(),
            // A stranger's redirect must not choose what is requested in the owner's name.
            hosts: self.agent.hosts_for(self.turn).filter(|host| host.url.host() == asked.host()).collect(),
            exposure: Some(&self.exposure).filter(|_| !self.is_approved),
        };
        let download = download::get(&asked, &access).await?;
        let reader::Text { text, mut notes } = reader::read(&download, whole).await?;
        let is_for_host = |host: &HostHeaders| host.applies_to(&download.url);
        if self.agent.hosts.iter().any(is_for_host) && !self.agent.hosts_for(self.turn).any(is_for_host) {
            notes.push("sent without this host's headers, which only `guests = true` gives to such a turn".to_owned());
        }
        // The text is redacted as a whole, because half of a secret at the end of a part would not be recognised.
        let text = redactor.redact_text(&text);
        Ok(Document { asked, whole, status: download.status, url: download.url, text, notes })
    }
}
