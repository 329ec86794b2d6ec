//! Shows the links that a received message hides behind words.

/// Returns the words followed by their link in brackets, or only the words if they already spell the link.
pub fn reveal(words: &str, url: &str) -> String {
    let bare = ["https://", "http://", "mailto:", "tel:"].iter().find_map(|scheme| url.strip_prefix(scheme));
    let is_spelt = |link: &str| link.trim_end_matches('/') == words.trim().trim_end_matches('/');
    if url.is_empty() || is_spelt(url) || bare.is_some_and(is_spelt) {
        words.to_owned()
    } else {
        format!("{words} ({url})")
    }
}
