//! Uploads files to Slack, and downloads those that users send.

use bytes::Bytes;
use reqwest::{
    Method, Response, Url,
    header::{AUTHORIZATION, CONTENT_DISPOSITION, CONTENT_TYPE},
};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::{Slack, call};
use crate::{
    channels::{
        Failure, split_address,
        transfer::{redirect_target, timeout_for},
        web::{execute, items, required_id, text_of},
    },
    domain::{
        chat::RemoteFile,
        message::{attachment::File, sending::SendAttempt},
    },
};

impl Slack {
    /// Returns the file's id. Slack creates the message later, so that has no id yet.
    pub(super) async fn post_file(&self, send: &SendAttempt, file: &File) -> Result<String, Failure> {
        let (chat, thread) = split_address(send.route.address());
        let channel = self.conversation(chat).await.map_err(Failure::before_sending)?;
        if let Some(thread) = thread {
            self.check_thread(&channel, thread).await.map_err(Failure::before_sending)?;
        }
        let id = self.upload(file).await.map_err(Failure::before_sending)?;
        let files = json!([{"id": id, "title": format!("{} {}", file.attachment.name, title_mark(send))}]).to_string();
        let form = [("files", Some(&*files)), ("channel_id", Some(&*channel)), ("thread_ts", thread)];
        call(self.bot.request(Method::POST, &["files.completeUploadExternal"]).await?.form(&form), "token").await?;
        Ok(id)
    }

    /// Hands Slack the bytes, which nobody sees until the upload is completed.
    async fn upload(&self, File { attachment, content }: &File) -> Result<String, Failure> {
        let form = [("filename", &attachment.name), ("length", &content.len().to_string())];
        let request = self.bot.request(Method::POST, &["files.getUploadURLExternal"]).await?;
        let ticket = call(request.form(&form), "token").await?;
        let request = self.bot.request_without_token(Method::POST, &required_id(&ticket["upload_url"])?).await?;
        let request = request.header(CONTENT_TYPE, "application/octet-stream").body(content.clone());
        let answer = execute(request.timeout(timeout_for(content.len(), self.bot.timeout))).await?;
        if answer.is_success() { required_id(&ticket["file_id"]) } else { Err(answer.failure("error")) }
    }

    pub(super) async fn get_file(&self, file: &RemoteFile) -> Result<Bytes, Failure> {
        let is_at_slack = Url::parse(&file.source).is_ok_and(|url| is_slacks_own(&url, &self.bot.base_url));
        let token = self.bot.authorization.as_ref().filter(|_| is_at_slack);
        let token = token.ok_or_else(|| Failure::rejected("it is not stored at Slack"))?;
        let request = self.bot.request_without_token(Method::GET, &file.source).await?;
        let response = self.bot.begin_download(request.header(AUTHORIZATION, token.expose_secret())).await?;
        if is_sign_in(&response, file) {
            return Err(Failure::rejected("the Slack app needs the scope `files:read`; add it, and reinstall the app"));
        }
        self.bot.finish_download(response).await
    }
}

/// An upload cannot have metadata, so its title carries the key by which it is found after an unknown outcome.
fn title_mark(send: &SendAttempt) -> String {
    format!("({})", send.idempotency_key())
}

/// Returns the id of the file that an earlier try at this send has shared.
pub fn find_upload(history: &[Value], send: &SendAttempt) -> Option<String> {
    let is_ours = |file: &&Value| file["title"].as_str().is_some_and(|title| title.ends_with(&title_mark(send)));
    text_of(&history.iter().flat_map(|message| items(&message["files"])).find(is_ours)?["id"])
}

fn is_slacks_own(url: &Url, base_url: &Url) -> bool {
    let is_under = |domain: &str| url.domain().is_some_and(|host| host.ends_with(&format!(".{domain}")));
    url.origin() == base_url.origin()
        || url.scheme() == "https" && ["slack.com", "slack-gov.com"].into_iter().any(is_under)
}

/// Slack answers a token that may not read files with its sign-in page, or with a redirect to that page.
fn is_sign_in(response: &Response, file: &RemoteFile) -> bool {
    let headers = response.headers();
    let is_page = headers.get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"text/html"))
        && !headers.contains_key(CONTENT_DISPOSITION);
    match redirect_target(response) {
        Some(target) => target.query_pairs().any(|(name, _)| name == "redir"),
        None => {
            response.status() == 403
                || response.status() == 200 && is_page && file.media_type.as_deref() != Some("text/html")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_slack_and_the_configured_server_get_the_token() {
        let base_url = Url::parse("http://proxy.example:8080/api/").unwrap();
        for (url, expected) in [
            ("https://files.slack.com/files-pri/T1-F1/a.png", true),
            ("http://proxy.example:8080/a.png", true),
            ("http://proxy.example:8081/a.png", false),
            ("http://files.slack.com/a.png", false),
            ("https://files.slack.com.evil.example/a.png", false),
            ("https://files.slack.com@evil.example/a.png", false),
            ("https://notslack.com/a.png", false),
        ] {
            assert_eq!(is_slacks_own(&Url::parse(url).unwrap(), &base_url), expected, "{url}");
        }
    }
}
