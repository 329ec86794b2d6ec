//! Serves the dashboard. Its files are embedded in the binary, run in the browser, and use only the API.

mod origins;

use axum::{
    Router,
    http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS},
    middleware::from_fn_with_state,
    routing::get,
};

use crate::config;

/// The content security policy, which allows no external and no inline content. It requires trusted types and allows no
/// policy for them, so text can never become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($kind:literal: $($name:literal)+;)+) => {
        &[$($((concat!("/", $name), $kind, include_str!(concat!("assets/", $name))),)+)+]
    };
}

const PAGE: (&str, &str, &str) = ("/", "text/html; charset=utf-8", include_str!("assets/index.html"));
const FILES: &[(&str, &str, &str)] = files! {
    "image/svg+xml": "icon.svg";
    "text/css; charset=utf-8": "styles/charts.css" "styles/chat.css" "styles/frame.css" "styles/parts.css";
    "text/javascript; charset=utf-8":
        "api.js" "dom.js" "events.js" "format.js" "frame.js" "main.js" "view.js"
        "parts/actions.js" "parts/attention.js" "parts/buttons.js" "parts/conversation.js" "parts/form.js"
        "parts/goal.js" "parts/layout.js" "parts/lists.js" "parts/steps.js" "parts/streaming.js" "parts/timeline.js"
        "pages/chat.js" "pages/goal_form.js" "pages/goals.js" "pages/heartbeat.js" "pages/job_form.js"
        "pages/job_keys.js" "pages/jobs.js" "pages/outbox.js" "pages/overview.js" "pages/runs.js" "pages/spend.js";
};

/// Adds the dashboard's files to `api`, and rejects every request whose host or origin is not this gateway's.
pub fn with_dashboard(api: Router, config: config::CurrentConfig) -> Router {
    let serve = |router: Router, &(path, kind, text): &(&str, &'static str, &'static str)| {
        let headers = [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (REFERRER_POLICY, "same-origin"),
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get(async move || (headers, text)))
    };
    FILES.iter().chain([&PAGE]).fold(api, serve).layer(from_fn_with_state(config, origins::reject_foreign_origins))
}
