//! Extracts the text of a PDF, page by page.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pdf_extract::{Document, PlainTextOutput, output_doc_page};

use super::Text;
use crate::domain::base::text::list_first;

const MAX_LISTED_PAGES: usize = 20;

pub fn to_text(body: &[u8]) -> Result<Text, String> {
    let mut document = Document::load_mem(body).map_err(|_| "the PDF is damaged, or needs a password")?;
    // A PDF that only forbids changes is encrypted with the empty password.
    if document.is_encrypted() && document.decrypt("").is_err() {
        return Err("the PDF needs a password".to_owned());
    }
    let (mut pages, mut unread) = (Vec::new(), Vec::new());
    for number in document.get_pages().into_keys() {
        match text_of_page(&document, number) {
            Some(text) => pages.push(format!("Page {number}\n{text}")),
            None => unread.push(number.to_string()),
        }
    }
    if pages.is_empty() {
        return Err("the PDF has no text that can be read; it may be a scan, or damaged".to_owned());
    }
    let note = format!("no text could be read on these pages: {}", list_first(&unread, MAX_LISTED_PAGES));
    Ok(Text { text: pages.join("\n\n"), notes: Vec::from_iter((!unread.is_empty()).then_some(note)) })
}

fn text_of_page(document: &Document, number: u32) -> Option<String> {
    let mut text = String::new();
    // The library panics on some fonts, which should cost only the pages that use them.
    let extract = AssertUnwindSafe(|| output_doc_page(document, &mut PlainTextOutput::new(&mut text), number));
    catch_unwind(extract).ok()?.ok()?;
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}
