//! An MCP server over HTTP with its own OAuth server, and a person who signs in with `tend mcp login`.
//!
//! The server is strict. It binds tokens to its address (RFC 8707), checks PKCE (RFC 7636), rotates refresh tokens, and
//! revokes the grant when one is used twice (RFC 9700, section 4.14.2).

use std::{
    collections::BTreeMap,
    fs::File,
    io::Write,
    process::Stdio,
    sync::{Arc, Mutex, MutexGuard},
};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::{Url, redirect::Policy};
use sha2::{Digest, Sha256};

use super::{Answer, Latch, Outcome, Request, Server, Tend, Value, exit_code, json, tiny_png, until_some};

/// Every token and the client's secret begin with this.
pub const TOKEN_PREFIX: &str = "hush-hush";

pub struct OAuthServer {
    pub server: Server,
    state: Arc<Mutex<OAuthState>>,
}

#[derive(Default)]
pub struct OAuthState {
    /// Whether the server asks for no token at all.
    pub is_public: bool,
    pub refuses_registration: bool,
    pub refuses_consent: bool,
    /// The token endpoint answers 503.
    pub is_down: bool,
    pub is_revoked: bool,
    /// The current access token is refused, although it has not expired.
    pub is_stale: bool,
    /// The access token becomes stale when the tools have next been listed.
    pub goes_stale_after_listing: bool,
    /// The grant is revoked when the tools have next been listed.
    pub is_revoked_after_listing: bool,
    /// Holds back the answer to a refresh.
    pub refresh_latch: Option<Latch>,
    pub refreshes: usize,
    /// The tools that were carried out.
    pub calls: Vec<String>,
    /// The parameters of the latest request for consent.
    pub consent: BTreeMap<String, String>,
    generation: usize,
}

impl OAuthServer {
    pub fn start() -> Self {
        let state = Arc::<Mutex<OAuthState>>::default();
        let shared = state.clone();
        Self { server: Server::scripted(move |request, _| shared.lock().unwrap().answer(request)), state }
    }

    /// Returns the config of the server `crm`, with all its tools for the main agent. The caller may append more keys.
    pub fn config(&self) -> String {
        format!("[agents.main]\ntools = ['crm.*']\n[mcp.crm]\nurl = '{}'\n", self.server.url)
    }

    pub fn state(&self) -> MutexGuard<'_, OAuthState> {
        self.state.lock().unwrap()
    }
}

impl OAuthState {
    fn answer(&mut self, request: &Request) -> Answer {
        let origin = format!("http://{}", request.headers["host"].to_str().unwrap());
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        match path {
            "/.well-known/oauth-protected-resource" => {
                reply(200, json!({"resource": origin, "authorization_servers": [origin], "scopes_supported": ["read"]}))
            }
            "/.well-known/oauth-authorization-server" => reply(
                200,
                json!({
                    "issuer": origin,
                    "authorization_endpoint": format!("{origin}/authorize"),
                    "token_endpoint": format!("{origin}/token"),
                    "registration_endpoint": (!self.refuses_registration).then(|| format!("{origin}/register")),
                    "code_challenge_methods_supported": ["S256"],
                }),
            ),
            "/register" => {
                let (secret, uris) = (format!("{TOKEN_PREFIX}-client"), &request.body["redirect_uris"]);
                reply(201, json!({"client_id": "app", "client_secret": secret, "redirect_uris": uris}))
            }
            "/authorize" => {
                self.consent = form(query);
                let mut back = Url::parse(&self.consent["redirect_uri"]).unwrap();
                let verdict = if self.refuses_consent { ("error", "access_denied") } else { ("code", "the code") };
                back.query_pairs_mut().extend_pairs([verdict, ("state", &self.consent["state"])]);
                Answer::With { status: 302, header: ("location", back.to_string().leak()), body: String::new() }
            }
            "/token" => self.grant(request, &origin),
            _ if path.contains(".well-known") => Answer::Status(404),
            _ => self.serve(request),
        }
    }

    fn token(&self, kind: &str) -> String {
        format!("{TOKEN_PREFIX}-{kind}-{}", self.generation)
    }

    fn grant(&mut self, request: &Request, origin: &str) -> Answer {
        let (form, refuse) = (form(&request.raw), |status, error: &str| reply(status, json!({"error": error})));
        let client = format!("Basic {}", BASE64_STANDARD.encode(format!("app:{TOKEN_PREFIX}-client")));
        let is_refresh = form["grant_type"] == "refresh_token";
        self.refreshes += usize::from(is_refresh);
        if self.is_down {
            return refuse(503, "invalid_grant");
        } else if request.headers.get("authorization").is_none_or(|given| given != &client) {
            return refuse(401, "invalid_client");
        } else if form["resource"] != origin {
            return refuse(400, "invalid_target");
        }
        self.is_revoked = match is_refresh {
            true => self.is_revoked || form["refresh_token"] != self.token("refresh"),
            false => {
                BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&form["code_verifier"])) != self.consent["code_challenge"]
                    || (form["code"].as_str(), &form["redirect_uri"]) != ("the code", &self.consent["redirect_uri"])
            }
        };
        if self.is_revoked {
            let description = format!("{} is not valid", form.get("refresh_token").map_or("it", String::as_str));
            return reply(400, json!({"error": "invalid_grant", "error_description": description}));
        }
        (self.generation, self.is_stale) = (self.generation + 1, false);
        let (access, refresh) = (self.token("access"), self.token("refresh"));
        let tokens =
            json!({"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600});
        match self.refresh_latch.clone().filter(|_| is_refresh) {
            Some(latch) => Answer::After(latch, Box::new(reply(200, tokens))),
            None => reply(200, tokens),
        }
    }

    fn serve(&mut self, request: &Request) -> Answer {
        let challenge = |status, text| Answer::With { status, header: ("www-authenticate", text), body: String::new() };
        let given = request.headers.get("authorization").map_or("", |given| given.to_str().unwrap());
        let is_valid = given == format!("Bearer {}", self.token("access")) && !self.is_stale && !self.is_revoked;
        let tool = request.body["params"]["name"].as_str().unwrap_or_default();
        let result = match request.body["method"].as_str() {
            _ if !is_valid && !self.is_public => return challenge(401, "Bearer"),
            Some("initialize") => {
                let about = json!({"name": "crm", "version": "1"});
                json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about})
            }
            Some("notifications/initialized") => return Answer::Status(202),
            Some("tools/list") => {
                self.is_stale |= std::mem::take(&mut self.goes_stale_after_listing);
                self.is_revoked |= std::mem::take(&mut self.is_revoked_after_listing);
                let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
                json!({"tools": (["add", "erase", "whoami", "photo"].map(tool))})
            }
            Some("tools/call") if tool == "erase" && !self.consent["scope"].contains("admin") => {
                return challenge(403, "Bearer error=\"insufficient_scope\", scope=\"admin\"");
            }
            Some("tools/call") => {
                self.calls.push(tool.to_owned());
                let image = |bytes: &[u8]| {
                    let data = BASE64_STANDARD.encode(bytes);
                    json!({"type": "image", "mimeType": "image/jpeg", "data": data})
                };
                json!({"content": match tool {
                    "photo" => json!([image(b"no image at all"), image(&tiny_png())]),
                    "whoami" => json!([{"type": "text", "text": given}]),
                    _ => json!([{"type": "text", "text": "done"}]),
                }})
            }
            _ => return Answer::Status(400),
        };
        reply(200, json!({"jsonrpc": "2.0", "id": request.body["id"], "result": result}))
    }
}

fn reply(status: u16, body: Value) -> Answer {
    Answer::With { status, header: ("content-type", "application/json"), body: body.to_string() }
}

fn form(encoded: &str) -> BTreeMap<String, String> {
    url::form_urlencoded::parse(encoded.as_bytes()).into_owned().collect()
}

/// Where the person's browser runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Browser {
    Local,
    /// The browser cannot reach the command, so the person pastes the address that it ends on.
    Elsewhere,
}

/// Runs `tend mcp login`, and opens the link that it prints, if it gets that far.
pub fn log_in(tend: &Tend, server: &str, browser: Browser) -> Outcome {
    let file = |name: &str| File::create(tend.path(name)).unwrap();
    let mut command = tend.command(&format!("mcp login {server}"));
    let mut login = command.stdin(Stdio::piped()).stdout(file("login")).stderr(file("login.err")).spawn().unwrap();
    let link = until_some(|| {
        let link = tend.lines("login.err").into_iter().find(|line| line.starts_with("http"));
        (link.is_some() || login.try_wait().unwrap().is_some()).then_some(link)
    });
    if let Some(link) = link {
        let address = open(&link).expect("the consent page redirects");
        match browser {
            Browser::Local => drop(open(&address)),
            Browser::Elsewhere => {
                write!(login.stdin.take().unwrap(), "http://localhost/?code=1&state=other\n {address} \r\n").unwrap()
            }
        }
    }
    Outcome { code: exit_code(login).unwrap(), stdout: tend.read("login"), stderr: tend.read("login.err") }
}

/// Opens a page, and returns the address that it redirects to.
fn open(address: &str) -> Option<String> {
    let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().redirect(Policy::none()).build().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let response = runtime.block_on(async { client.get(address).send().await }).ok()?;
    Some(response.headers().get("location")?.to_str().unwrap().to_owned())
}
