//! Serves the dashboard. Its files are embedded in the binary, run in the browser, and use only the API.

mod origins;

use axum::{
    Router,
    http::{
        HeaderMap, StatusCode,
        header::{
            CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, IF_NONE_MATCH, REFERRER_POLICY,
            X_CONTENT_TYPE_OPTIONS,
        },
    },
    middleware::from_fn_with_state,
    response::{IntoResponse, Response},
    routing::get,
};
use include_dir::{Dir, DirEntry, File, include_dir};

use crate::{config, domain::base::text::digest};

/// The content security policy, which allows no external and no inline content. It requires trusted types and allows no
/// policy for them, so text can never become markup. `blob:` is for attached images, which are fetched with the pass.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; \
                      connect-src 'self'; manifest-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

static ASSETS: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/web/assets");

/// Adds the dashboard's files to `api`, and rejects every request whose host or origin is not this gateway's.
pub fn with_dashboard(api: Router, config: config::CurrentConfig) -> Router {
    add_folder(api, &ASSETS).layer(from_fn_with_state(config, origins::reject_foreign_origins))
}

fn add_folder(router: Router, folder: &'static Dir) -> Router {
    folder.entries().iter().fold(router, |router, entry| match entry {
        DirEntry::Dir(folder) => add_folder(router, folder),
        DirEntry::File(file) => {
            let path = format!("/{}", file.path().display());
            router.route(path.trim_end_matches("index.html"), get(async move |headers| serve(file, &headers)))
        }
    })
}

/// Answers with the file, or with 304 if the browser has it already.
fn serve(file: &'static File, request: &HeaderMap) -> Response {
    let (kind, tag) =
        (mime_guess::from_path(file.path()).first_or_text_plain(), format!("\"{}\"", digest(file.contents())));
    let kind = if kind.type_() == "text" { format!("{kind}; charset=utf-8") } else { kind.to_string() };
    let headers = [
        (CONTENT_TYPE, kind.as_str()),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-cache"),
        (ETAG, &tag),
    ];
    match request.get(IF_NONE_MATCH).is_some_and(|known| *known == tag) {
        true => (StatusCode::NOT_MODIFIED, headers).into_response(),
        false => (headers, file.contents()).into_response(),
    }
}
