//! A scripted SMTP server.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use mail_parser::MimeHeaders;

use super::*;

pub fn host(service: Arc<Service>) -> (String, DropGuard) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("smtp://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let service = service.clone();
            thread::spawn(move || converse(&service, &client));
        }
    });
    (url, CancellationToken::new().drop_guard())
}

fn converse(service: &Service, mut client: &TcpStream) -> Option<()> {
    let (mut lines, mut to, mut answer) =
        (BufReader::new(client).lines().map_while(Result::ok), String::new(), "220 ready");
    let login = format!("AUTH PLAIN {}", BASE64_STANDARD.encode(format!("\0tend\0{TOKEN}")));
    loop {
        write!(client, "{answer}\r\n").ok()?;
        let line = lines.next()?;
        answer = match line.get(..4)? {
            // smtp-relay.gmail.com rejects a generic name with this reply (support.google.com/a/answer/2956491).
            "EHLO" if line.contains("127.0.0.1") || line.contains("localhost") => {
                "421 4.7.0 Try again later, closing connection. (EHLO)"
            }
            "EHLO" => {
                service.record().greetings.push(line[5..].to_owned());
                "250-here\r\n250 AUTH PLAIN"
            }
            "AUTH" if line == login => "235 welcome",
            "AUTH" => "535 bad credentials",
            "RCPT" if line.contains("404") => "550 no such user",
            "RCPT" => {
                to = line.split(['<', '>']).nth(1)?.to_owned();
                "250 ok"
            }
            "DATA" => {
                write!(client, "354 go on\r\n").ok()?;
                let letter = lines.by_ref().take_while(|line| line != ".").collect::<Vec<_>>().join("\r\n");
                // RFC 3463 defines this code for content that the server does not accept.
                if letter.contains("text/html") && service.record().refuses_markup {
                    answer = "554 5.6.1 media not supported";
                    continue;
                }
                let posted = read(&letter, &to);
                // RFC 1870 has this reply for a mail over the server's limit.
                if posted.files.iter().any(|(_, content)| service.is_too_large(content.len())) {
                    answer = "552 5.3.4 message size exceeds fixed maximum message size";
                    continue;
                }
                match service.take(posted, false).0 {
                    SendBehavior::Take => "250 queued",
                    SendBehavior::Limit | SendBehavior::Unavailable => "451 try later",
                    _ => return lines.next().map(drop),
                }
            }
            _ => "250 ok",
        };
    }
}

fn read(letter: &str, to: &str) -> Posted {
    let parsed = mail_parser::MessageParser::new().parse(letter).unwrap();
    let request =
        json!({"head": letter.split("\r\n\r\n").next(), "subject": parsed.subject(), "html": parsed.body_html(0)});
    let text = parsed.body_text(0).unwrap().replace("\r\n", "\n");
    let files = parsed.attachments().map(|part| (part.attachment_name().unwrap().to_owned(), part.contents().to_vec()));
    Posted {
        files: files.collect(),
        address: to.to_owned(),
        text,
        key: parsed.message_id().map(str::to_owned),
        request,
        ..Posted::default()
    }
}
