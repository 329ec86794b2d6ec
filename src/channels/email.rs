//! The email channel, which sends by SMTP. The server accepts nothing before the end of the message data, so only a
//! failure at that step has an unknown outcome.

use std::{net::IpAddr, time::Duration};

use futures_util::FutureExt;
use lettre::{
    Address, Message,
    message::{
        Attachment, Body, Mailbox, MultiPart, SinglePart,
        header::{ContentTransferEncoding, ContentType},
    },
    transport::smtp::{
        self,
        authentication::{Credentials, DEFAULT_MECHANISMS},
        client::{AsyncSmtpConnection, TlsParameters},
        commands::{Data, Mail, Rcpt},
        extension::ClientId,
    },
};
use reqwest::Url;
use rustix::system::uname;
use tokio::time::timeout;

use super::{ChannelSettings, Failure, FailureKind, Kind, Service, ServiceFuture, markup, transfer::timeout_for};
use crate::domain::{
    base::{
        problem::BadKey,
        text::{root_cause, start_of},
    },
    message::{attachment::File, route::AddressFormat, sending::SendAttempt, split::SizeLimit},
};

pub const KIND: Kind = Kind {
    name: "email",
    keys: &["base_url", "from", "username", "password"],
    open,
    addressing: Some(AddressFormat {
        description: "one address such as \"you@example.org\"",
        is_valid: |to| to.parse::<Address>().is_ok(),
    }),
    // Any server accepts a text of this size, even when it is encoded and included twice, as plain text and as HTML.
    size: Some(SizeLimit { limit: 500_000, measure: |text| text.text.len() }),
    senders: None,
    can_check_delivery: false,
    bundles_files: true,
};

const SUBJECT_CHARS: usize = 70;
/// The reply to a mail that exceeds the server's limit on size.
const TOO_LARGE: u16 = 552;
const SERVER_URL_HINT: &str = "the server, like \"smtp://mail.example.org:587\" or \"smtps://mail.example.org:465\"";

struct Email {
    host: String,
    port: u16,
    security: Security,
    from: Mailbox,
    credentials: Option<Credentials>,
    timeout: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Security {
    Tls,
    StartTls,
    /// No TLS is required, which is allowed only for this machine. STARTTLS is still used if there is a login and the
    /// server offers it.
    Plain,
}

fn open(keys: &ChannelSettings) -> Result<Box<dyn Service>, BadKey> {
    let url = Url::parse(keys.required("base_url", SERVER_URL_HINT)?).ok().filter(|url| url.username().is_empty());
    let host = url.as_ref().and_then(Url::host_str).unwrap_or_default().trim_matches(['[', ']']).to_owned();
    let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let (security, default_port) = match url.as_ref().map(Url::scheme).filter(|_| !host.is_empty()) {
        Some("smtps") => (Security::Tls, 465),
        Some("smtp") if is_local => (Security::Plain, 25),
        Some("smtp") => (Security::StartTls, 587),
        _ => {
            return BadKey::refuse(
                "base_url",
                format!("`base_url` is {SERVER_URL_HINT}; a login goes in `username` and `password`"),
            );
        }
    };
    let from = keys.required("from", "the sender's address")?.parse().or_else(|error| {
        BadKey::refuse("from", format!("`from` is not an address ({error}); write it like \"Tend <tend@example.org>\""))
    })?;
    let credentials = match (keys.optional("username"), keys.optional("password")) {
        (None, None) => None,
        _ => Some(Credentials::new(
            keys.required("username", "whose password it is")?.into(),
            keys.required("password", "that user's")?.into(),
        )),
    };
    let port = url.and_then(|url| url.port()).unwrap_or(default_port);
    Ok(Box::new(Email { host, port, security, from, credentials, timeout: keys.timeout }))
}

impl Service for Email {
    fn send<'a>(&'a self, send: &'a SendAttempt) -> ServiceFuture<'a, String> {
        async move {
            let to: Address =
                send.route.address().parse().map_err(|_| Failure::rejected("that is no address").blame_key("to"))?;
            let id = format!("<{}@{}>", send.idempotency_key(), self.from.email.domain());
            let letter =
                self.build_message(send, &to, &id).map_err(|error| Failure::rejected(error.to_string()))?.formatted();
            let begun = timeout(self.timeout, self.start_transaction(to)).await;
            let mut server = begun
                .map_err(|_| Failure::not_sent("the server does not answer; if that lasts, check `base_url`"))??;
            let answer = timeout(timeout_for(letter.len(), self.timeout), server.message(&letter))
                .await
                .map_err(|_| Failure::unknown("no answer after the text"))?;
            answer.map_err(|error| data_failure(&error, !send.files.is_empty()))?;
            timeout(Duration::from_secs(1), server.quit()).await.ok();
            Ok(id)
        }
        .boxed()
    }
}

impl Email {
    fn build_message(&self, send: &SendAttempt, to: &Address, id: &str) -> Result<Message, lettre::error::Error> {
        let first_line = send.text.lines().find(|line| !line.trim().is_empty());
        let first_line = first_line.or(send.files.first().map(|file| &*file.attachment.name)).unwrap_or_default();
        let first_line =
            start_of(&first_line.trim_matches(['#', '*', ' ']).replace(char::is_control, " "), SUBJECT_CHARS);
        let about = send.job.as_deref().filter(|_| !send.notice).unwrap_or("Tend");
        let letter = Message::builder().from(self.from.clone()).to(to.clone().into()).message_id(Some(id.to_owned()));
        let letter = letter.subject(format!("{about}: {first_line}"));
        let plain = || SinglePart::plain(send.text.clone());
        let formatted = || MultiPart::alternative_plain_html(send.text.clone(), markup::html(&send.text));
        let mixed = match (send.is_markdown && !send.text.is_empty(), send.files.is_empty()) {
            (true, true) => return letter.multipart(formatted()),
            (false, true) => return letter.singlepart(plain()),
            (true, false) => MultiPart::mixed().multipart(formatted()),
            (false, false) => MultiPart::mixed().singlepart(plain()),
        };
        letter.multipart(send.files.iter().map(attachment_part).fold(mixed, MultiPart::singlepart))
    }

    /// Connects, logs in and sends the envelope. Returns the connection at the point where the server waits for the
    /// text.
    async fn start_transaction(&self, to: Address) -> Result<AsyncSmtpConnection, Failure> {
        let about = |key| move |error| smtp_failure(&error, FailureKind::NotSent, Some(key));
        let me =
            ClientId::Domain(ehlo_name(&uname().nodename().to_string_lossy(), self.from.email.domain()).to_owned());
        let tls = || TlsParameters::new(self.host.clone()).map_err(about("base_url"));
        let implicit_tls = (self.security == Security::Tls).then(tls).transpose()?;
        let connecting =
            AsyncSmtpConnection::connect_tokio1((&*self.host, self.port), Some(self.timeout), &me, implicit_tls, None);
        let mut server = connecting.await.map_err(about("base_url"))?;
        if self.security == Security::StartTls || self.credentials.is_some() && server.can_starttls() {
            server.starttls(tls()?, &me).await.map_err(about("base_url"))?;
        }
        if let Some(credentials) = &self.credentials {
            server.auth(DEFAULT_MECHANISMS, credentials).await.map_err(about("password"))?;
        }
        server.command(Mail::new(Some(self.from.email.clone()), Vec::new())).await.map_err(about("from"))?;
        server.command(Rcpt::new(to, Vec::new())).await.map_err(about("to"))?;
        server.command(Data).await.map_err(about("to"))?;
        Ok(server)
    }
}

/// Every file is in base64, because servers change the line endings of any other encoding.
fn attachment_part(File { attachment, content }: &File) -> SinglePart {
    let is_utf8 = attachment.media_type.starts_with("text/") && str::from_utf8(content).is_ok();
    let media_type = format!("{}{}", attachment.media_type, if is_utf8 { "; charset=utf-8" } else { "" });
    let body = Body::new_with_encoding(content.to_vec(), ContentTransferEncoding::Base64);
    Attachment::new(attachment.name.clone()).body(
        body.expect("base64 holds any bytes"),
        ContentType::parse(&media_type).expect("the type comes from Tend's own tables"),
    )
}

/// Classifies the server's answer to a mail's data. Dropping the HTML would not save a mail whose files are too large.
fn data_failure(error: &smtp::Error, has_files: bool) -> Failure {
    let failure = smtp_failure(error, FailureKind::Unknown, None);
    if has_files && error.status().is_some_and(|code| u16::from(code) == TOO_LARGE) {
        Failure::rejected(format!("{}; send something smaller, or raise the server's limit", failure.error))
    } else {
        Failure { is_content_error: error.is_permanent(), ..failure }
    }
}

/// Returns the name to send in EHLO. Relays such as Google's reject a client that calls itself `localhost` or
/// `[127.0.0.1]`, so a host with no usable name sends the sender's domain.
fn ehlo_name<'a>(host: &'a str, senders_domain: &'a str) -> &'a str {
    let is_label = |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let is_named = host.split('.').all(is_label) && host.split('.').next() != Some("localhost");
    if is_named { host } else { senders_domain }
}

/// Classifies an SMTP error. `if_unanswered` is the kind of failure to report if the server sent no status code. `key`
/// is the config key that the failed step depends on.
fn smtp_failure(error: &smtp::Error, if_unanswered: FailureKind, key: Option<&str>) -> Failure {
    let failure = match error.status() {
        Some(code) if error.is_transient() => {
            return Failure::not_sent(format!("the server answered {code} {}", root_cause(error)));
        }
        Some(code) => Failure::rejected(format!("the server answered {code} {}", root_cause(error))),
        // The server lacks something that is needed, such as STARTTLS.
        None if error.is_client() && if_unanswered == FailureKind::NotSent => Failure::rejected(root_cause(error)),
        None => {
            return Failure {
                kind: if_unanswered,
                ..Failure::not_sent(format!(
                    "cannot talk to the server: {}; if that lasts, check `base_url`",
                    root_cause(error)
                ))
            };
        }
    };
    key.into_iter().fold(failure, Failure::blame_key)
}

#[cfg(test)]
mod tests {
    use super::ehlo_name;

    #[test]
    fn a_host_with_no_usable_name_greets_with_the_senders_domain() {
        for host in ["nas", "web-1.example.net"] {
            assert_eq!(ehlo_name(host, "example.org"), host);
        }
        for host in ["", "localhost", "localhost.localdomain", "(none)", "my_pc"] {
            assert_eq!(ehlo_name(host, "example.org"), "example.org");
        }
    }
}
