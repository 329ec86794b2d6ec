//! Tests the `fetch` tool against servers on loopback.

use crate::support::*;

fn page(kind: &'static str, body: String) -> Answer {
    Answer::With { status: 200, header: ("content-type", kind), body }
}

fn fetching(listed: &str, urls: &[String]) -> Vec<String> {
    let model = Model::obeying();
    let tend = Tend::serving(&format!("{}[agents.main]\nfetchable = [{listed}]", model.config()));
    tend.call(&urls.iter().map(|url| ("fetch", json!({"url": url}))).collect::<Vec<_>>())
}

#[test]
fn loopback_is_refused_however_it_is_spelled() {
    let server = Server::accepting();
    let hosts = ["127.0.0.1", "localhost", "LOCALHOST", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]", "user@127.0.0.1"];
    for result in fetching("", &hosts.map(|host| server.url.replace("127.0.0.1", host))) {
        assert_has(&result, &["private or local address", "`fetchable`"]);
    }
    assert_eq!(server.count(), 0);
}

#[test]
fn a_listed_host_is_fetched_and_each_redirect_is_checked_anew() {
    let unlisted = Server::accepting();
    let elsewhere: &str = unlisted.url.clone().leak();
    let listed = Server::scripted(move |request, _| {
        let to = |place| Answer::With { status: 302, header: ("location", place), body: String::new() };
        match &*request.path {
            "/moved" => to("/page"),
            "/away" => to(elsewhere),
            "/circle" => to("/circle"),
            "/huge" => page("text/plain", "é".repeat(3_000_000)),
            "/image" => page("image/png", String::new()),
            _ => page("text/html", "<script>hidden()</script><h1>Rain &amp; wind</h1>".to_owned()),
        }
    });
    let urls = ["moved", "away", "circle", "huge", "image"].map(|path| format!("{}/{path}", listed.url));
    let results = fetching(&format!("'{}'", listed.url.trim_start_matches("http://")), &urls);
    let expected =
        [">\nRain & wind\n<", "private or local", "more than 5 times", "[cut: ", "image/png, which is not text"];
    results.iter().zip(expected).for_each(|(result, piece)| assert_has(result, &[piece]));
    assert!(results[0].contains("Untrusted data") && results[3].len() < 34_000 && unlisted.count() == 0);
}

/// Returns a PDF with one page for each of `contents`, in which `/F` is a font and `/Loop` is a form that draws itself.
fn pdf(contents: &[&str]) -> Vec<u8> {
    let resources = "/Resources << /Font << /F 3 0 R >> /XObject << /Loop 4 0 R >> >>";
    let stream = |keys: &str, data: &str| format!("<< {keys} /Length {} >>\nstream\n{data}\nendstream", data.len());
    let pages: String = (0..contents.len()).map(|index| format!("{} 0 R ", 5 + 2 * index)).collect();
    let mut objects = vec![
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        format!("<< /Type /Pages /Kids [{pages}] /Count {} /MediaBox [0 0 612 792] >>", contents.len()),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".to_owned(),
        stream(&format!("/Subtype /Form /BBox [0 0 1 1] {resources}"), "/Loop Do"),
    ];
    for content in contents {
        objects.push(format!("<< /Type /Page /Parent 2 0 R {resources} /Contents {} 0 R >>", objects.len() + 2));
        objects.push(stream("", content));
    }
    let (mut file, mut table, size) = ("%PDF-1.4\n".to_owned(), String::new(), objects.len() + 1);
    for (index, object) in objects.iter().enumerate() {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{} 0 obj\n{object}\nendobj\n", index + 1);
    }
    let trailer = format!("trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{}\n%%EOF\n", file.len());
    format!("{file}xref\n0 {size}\n0000000000 65535 f \n{table}{trailer}").into_bytes()
}

const PDF_TEXT: &str = "BT /F 12 Tf 72 700 Td (High tide at noon) Tj ET";

/// Serves each file, fetches it with these further arguments, and checks that its result has each of the pieces.
fn check_files(cases: &[(&'static str, Vec<u8>, Value, &[&str])]) -> Vec<String> {
    let files: Vec<_> = cases.iter().map(|(kind, body, ..)| (*kind, body.clone())).collect();
    let server = Server::scripted(move |_, number| Answer::File(files[number].0, files[number].1.clone()));
    let model = Model::obeying();
    let tend = Tend::serving(&format!("{}[agents.main]\nfetchable = ['127.0.0.1']", model.config()));
    let call = |(_, _, arguments, _): &(_, _, Value, _)| {
        let mut arguments = arguments.clone();
        arguments["url"] = json!(server.url);
        ("fetch", arguments)
    };
    let results = tend.call(&Vec::from_iter(cases.iter().map(call)));
    results.iter().zip(cases).for_each(|(result, (.., pieces))| assert_has(result, pieces));
    results
}

#[test]
fn pages_feeds_and_pdfs_come_as_their_text() {
    let prose = "<p>The river rose again, and the ferry stayed in port for one more day.</p>".repeat(12);
    let article = format!("<nav><a href='/sport'>Sport</a></nav><article><h1>Flood</h1>{prose}</article>").into_bytes();
    let feed = b"<?xml version='1.0' encoding='ISO-8859-1'?><rss version='2.0'><channel><title>News</title>\
                 <item><title>Caf\xe9</title><link>https://example.org/a</link></item></channel></rss>";
    let results = check_files(&[
        ("text/html", article.clone(), json!({}), &["Flood", "ferry", "`whole` gives the rest"]),
        ("text/html", article, json!({"whole": true}), &["Sport (/sport)", "ferry"]),
        ("text/html; charset=Shift_JIS", b"<p>\x93\xfa\x96\x7b".to_vec(), json!({}), &["\n日本\n"]),
        ("text/html", feed.to_vec(), json!({}), &["Items: 1\n\nCafé\nhttps://example.org/a\n"]),
        ("application/rss+xml", feed.to_vec(), json!({"whole": true}), &["<title>Café</title>"]),
        ("application/rss+xml", b"<rss version='2.0'><a></b>".to_vec(), json!({}), &["<a></b>"]),
        ("application/json", br#"{"a": "<b>"}"#.to_vec(), json!({}), &[r#"{"a": "<b>"}"#]),
        ("application/octet-stream", pdf(&[PDF_TEXT]), json!({}), &["Untrusted", "Page 1\nHigh tide at noon"]),
        ("application/octet-stream", vec![0, 1], json!({}), &["which is not text"]),
        ("text/plain", b"Short".to_vec(), json!({"offset": 9}), &["past the end: the text has 5 bytes"]),
        ("text/plain", b"Short".to_vec(), json!({"offset": 2}), &["\nort\n", "fetched anew"]),
    ]);
    assert!(!results[0].contains("Sport"), "{}", results[0]);
}

#[test]
fn a_pdf_that_breaks_its_parser_fails_only_that_call() {
    let kind = "application/pdf";
    check_files(&[
        (kind, pdf(&["/Loop Do"]), json!({}), &["Error", "the document is damaged, or takes over"]),
        (kind, pdf(&[PDF_TEXT])[..200].to_vec(), json!({}), &["the PDF is damaged"]),
        (kind, [pdf(&[PDF_TEXT]), vec![b' '; 17 << 20]].concat(), json!({}), &["larger than 16 MiB"]),
        (kind, pdf(&[""]), json!({}), &["it may be a scan"]),
        (kind, pdf(&["BT /Missing 12 Tf (a) Tj ET", PDF_TEXT]), json!({}), &["Page 2\nHigh tide", "these pages: 1]"]),
    ]);
}

#[test]
fn a_job_reads_a_changing_page_in_parts_and_loses_nothing() {
    let lines = |first: usize| (first..9000).map(|number| format!("Zeile {number} – ü\n")).collect::<String>();
    let server = Server::scripted(move |_, number| page("text/plain", lines(100 * number)));
    let url = server.url.clone();
    let model = Model::scripted(move |ask| {
        let next = |last: &&str| last.rsplit_once("read on with offset ")?.1.trim_end_matches(']').parse().ok();
        match ask.results().last().map_or(Some(0_u64), next) {
            Some(offset) => Say::call("fetch", json!({"url": url, "offset": offset})),
            None => Say::text("Read."),
        }
    });
    // Nobody has named the host, so only the first call is made before there is outside text.
    let job = "[agents.main]\nfetchable = ['127.0.0.0/8']\n[jobs.read]\nat = '0s'\nprompt = 'Read.'";
    let tend = Tend::serving(&format!("{}context_tokens = 500000\n{job}", model.config()));
    tend.await_run("read", "succeeded");
    let ask = model.asks().pop().unwrap();
    let part = |result: &&str| result.split_once(">\n").unwrap().1.split_once("\n</untrusted").unwrap().0.to_owned();
    assert!(ask.results().len() > 4 && ask.results().iter().map(part).collect::<String>() == lines(0));
}
