//! Manages connections to MCP servers. A connection is opened when it is first needed, and reopened if it dies.

mod authorized_http;
mod content;
mod credentials;
mod login;
mod refresh;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use rmcp::{
    RoleClient, ServiceError,
    model::{CallToolRequestParams, ClientConfig, ErrorCode, Implementation, ProtocolVersion},
    service::{ClientCacheConfig, ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService},
    transport::{
        DynamicTransportError, StreamableHttpClientTransport,
        async_rw::AsyncRwTransport,
        streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError},
    },
};
use secrecy::ExposeSecret;
use serde_json::{Map, Value};
use tokio::time::timeout;

use self::{authorized_http::AuthorizedHttp, content::TaskOnlyTools, credentials::Credentials};
pub use self::{
    authorized_http::{Denial, DenialKind},
    content::ToolOutput,
    login::Login,
};
use crate::{
    calendar::{TimeDelta, Timestamp},
    clock,
    config::{Config, McpServer, Transport},
    domain::{
        agent::sign_in::login_command,
        base::{
            backoff::{self, RETRY_BACKOFF},
            redaction::Redactor,
            text::{digest, one_line_excerpt, root_cause, start_of},
        },
        run::turn::request::ToolDefinition,
    },
    http,
    process::{Program, StdioChild, orphans},
    store::Store,
};

/// The timeout for starting a server. It is long because `npx` and `uvx` may have to download the server first.
const SERVER_START_TIMEOUT: Duration = Duration::from_secs(60);
/// A running server that takes longer than this to list its tools is considered stuck.
const LIST_TOOLS_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_DESCRIPTION_CHARS: usize = 4000;

/// The MCP servers in use.
#[derive(Clone, Default)]
pub struct McpServers {
    by_fingerprint: Arc<Mutex<BTreeMap<String, Arc<Server>>>>,
    /// The store holds the sign-ins. Without one, no server is signed in to.
    store: Option<Store>,
}

/// One configured MCP server, with its connection if it has one.
pub struct Server {
    server_config: Arc<McpServer>,
    mark: String,
    secret_variables: BTreeSet<String>,
    task_only: TaskOnlyTools,
    credentials: Option<Arc<Credentials>>,
    state: tokio::sync::Mutex<State>,
}

#[derive(Default)]
struct State {
    connection: Option<Arc<Connection>>,
    tools: Vec<ToolDefinition>,
    /// The time and cause of each consecutive failure to start. The latest is last.
    failures: Vec<(Timestamp, String)>,
}

impl State {
    fn live_connection(&self) -> Option<&Arc<Connection>> {
        self.connection.as_ref().filter(|connection| !connection.client.is_transport_closed())
    }
}

struct Connection {
    client: RunningService<RoleClient, ClientConfig>,
    process: Option<StdioChild>,
}

pub enum CallError {
    /// The call was not made.
    Down(String),
    /// The call was not made, and none will be until a person signs in.
    NeedsSignIn(String),
    /// The call was not made, because the server refused its token.
    Denied(Denial),
    /// The call was sent and got no answer, so its outcome is unknown.
    Unanswered(String),
}

impl CallError {
    /// Returns the cause, and the command to type if `server` needs a sign-in.
    pub fn describe(&self, server: &str) -> String {
        match self {
            Self::Down(cause) | Self::Unanswered(cause) => cause.clone(),
            Self::NeedsSignIn(cause) => format!("{cause}; the owner has to type `{}`", login_command(server)),
            Self::Denied(Denial { kind: DenialKind::Unauthorized, .. }) => {
                "HTTP 401 Unauthorized; check `url` and `token`".to_owned()
            }
            Self::Denied(_) => "HTTP 403 Forbidden; check what its token may do".to_owned(),
        }
    }

    pub fn redacted(self, redactor: &Redactor) -> Self {
        match self {
            Self::Down(cause) => Self::Down(redactor.redact_text(&cause)),
            Self::NeedsSignIn(cause) => Self::NeedsSignIn(redactor.redact_text(&cause)),
            Self::Unanswered(cause) => Self::Unanswered(redactor.redact_text(&cause)),
            denied @ Self::Denied(_) => denied,
        }
    }
}

impl McpServers {
    pub fn new(store: Store) -> Self {
        Self { store: Some(store), ..Self::default() }
    }

    pub fn get(&self, name: &str, keys: &Arc<McpServer>, config: &Config) -> Arc<Server> {
        let new = || Arc::new(Server::new(name, keys, config, self.store.clone()));
        self.all().entry(keys.fingerprint.clone()).or_insert_with(new).clone()
    }

    /// Forgets the servers that are no longer in the config. Each one stops when the last turn that uses it ends.
    pub fn retain_configured(&self, config: &Config) {
        self.all().retain(|fingerprint, _| config.mcp.values().any(|keys| keys.fingerprint == *fingerprint));
    }

    /// Terminates every MCP server of this state folder, including those that a dead gateway started.
    pub async fn terminate_all(config: &Config) {
        if !config.mcp.is_empty() {
            orphans::terminate_across_gateways(&[mark(config)], &[]).await;
        }
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Server>>> {
        self.by_fingerprint.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn mark(config: &Config) -> String {
    format!("mcp_{}", digest(config.paths.state.as_os_str().as_encoded_bytes()))
}

impl Server {
    fn new(name: &str, keys: &Arc<McpServer>, config: &Config, store: Option<Store>) -> Self {
        Self {
            server_config: keys.clone(),
            mark: mark(config),
            secret_variables: config.secrets.variables.clone(),
            task_only: TaskOnlyTools::default(),
            credentials: store.zip(keys.oauth()).map(|(store, settings)| Credentials::new(store, name, settings)),
            state: Default::default(),
        }
    }

    /// Returns the server's tools, connecting if necessary.
    pub async fn tools(&self) -> Result<Vec<ToolDefinition>, CallError> {
        let tools = self.authorized(|| self.list_tools()).await;
        tools.map_err(|error| error.redacted(&self.token_redactor()))
    }

    pub async fn call(
        &self,
        tool: &str,
        arguments: Map<String, Value>,
        limit: TimeDelta,
    ) -> Result<ToolOutput, CallError> {
        let answer = self.authorized(|| self.call_once(tool, arguments.clone(), limit)).await;
        if let (Err(CallError::NeedsSignIn(_)), Some(credentials)) = (&answer, &self.credentials) {
            credentials.note_refused_call();
        }
        let redactor = self.token_redactor();
        let output = answer.map_err(|error| error.redacted(&redactor))?;
        Ok(ToolOutput { text: redactor.redact_text(&output.text), ..output })
    }

    /// Returns whether some of the server's tools need a new sign-in, even if it lists them.
    pub fn lacks_access(&self) -> bool {
        self.credentials.as_ref().is_some_and(|credentials| credentials.is_insufficient())
    }

    fn token_redactor(&self) -> Redactor {
        self.credentials.as_ref().map(|credentials| credentials.redactor()).unwrap_or_default()
    }

    /// Makes a request with a current token. If the server refuses that token, it has not carried out the request, so
    /// the request is made once more with a refreshed one.
    async fn authorized<T, Request: Future<Output = Result<T, CallError>>>(
        &self,
        request: impl Fn() -> Request,
    ) -> Result<T, CallError> {
        let Some(credentials) = &self.credentials else { return request().await };
        let mut rejected = None;
        loop {
            let tokens = credentials.prepare(rejected.clone()).await?;
            let denial = match request().await {
                Err(CallError::Denied(denial)) => denial,
                outcome => return outcome,
            };
            return Err(match denial.kind {
                DenialKind::Forbidden(_) => CallError::Denied(denial),
                _ if tokens.is_none() => credentials.not_signed_in(),
                DenialKind::LacksScopes(scopes) => credentials.demand_scopes(scopes).await,
                DenialKind::Unauthorized if rejected.is_some() => {
                    CallError::NeedsSignIn("it refuses even a new token".to_owned())
                }
                DenialKind::Unauthorized => {
                    rejected = tokens;
                    continue;
                }
            });
        }
    }

    /// A connection that fails to list the tools is replaced.
    async fn list_tools(&self) -> Result<Vec<ToolDefinition>, CallError> {
        let mut state = self.state.lock().await;
        match state.live_connection() {
            // A server that is busy with a call may not answer anything else, so the cached list is used.
            Some(connection) if Arc::strong_count(connection) > 1 => {}
            Some(connection) => match timeout(LIST_TOOLS_TIMEOUT, connection.tools()).await {
                Ok(Ok(tools)) => state.tools = tools,
                Ok(Err(denied @ CallError::Denied(_))) => return Err(denied),
                _ => drop(self.start(&mut state).await?),
            },
            None => drop(self.start(&mut state).await?),
        }
        Ok(state.tools.clone())
    }

    /// Returns the server's own instructions for using its tools.
    pub async fn instructions(&self) -> Option<String> {
        let info = self.state.lock().await.live_connection()?.client.peer_info()?;
        let instructions = info.instructions.as_deref().map(str::trim).filter(|text| !text.is_empty())?;
        Some(start_of(&self.token_redactor().redact_text(instructions), MAX_DESCRIPTION_CHARS))
    }

    /// Returns whether `tool` can only be called as an MCP task, which Tend does not support.
    pub fn needs_tasks(&self, tool: &str) -> bool {
        self.task_only.has(tool)
    }

    async fn call_once(
        &self,
        tool: &str,
        arguments: Map<String, Value>,
        limit: TimeDelta,
    ) -> Result<ToolOutput, CallError> {
        let connection = {
            let mut state = self.state.lock().await;
            match state.live_connection() {
                Some(connection) => connection.clone(),
                None => self.start(&mut state).await?,
            }
        };
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let answered = |output: ToolOutput, needs_tasks: bool| {
            if needs_tasks && matches!(self.server_config.transport, Transport::Http { .. }) {
                self.task_only.note_refusal(tool);
            }
            Ok(output)
        };
        let cause = match timeout(limit.to_std(), connection.client.call_tool(request)).await {
            Ok(Ok(result)) => {
                let output = ToolOutput::of(result);
                // The TypeScript SDK turns the error into a result.
                let needs_tasks = output.is_error && output.text.starts_with("MCP error -32601:");
                return answered(output, needs_tasks);
            }
            Ok(Err(ServiceError::McpError(error))) => {
                let output = ToolOutput { text: error.message.into_owned(), images: Vec::new(), is_error: true };
                return answered(output, error.code == ErrorCode::METHOD_NOT_FOUND);
            }
            Ok(Err(ServiceError::TransportSend(error))) if let Some(denial) = Denial::of(&error) => {
                return Err(CallError::Denied(denial));
            }
            Ok(Err(ServiceError::TransportSend(error))) if let Some(cause) = cannot_connect(&error) => {
                return Err(CallError::Down(cause));
            }
            Ok(Err(error)) => connection.explain(&error).await,
            Err(_) => format!("it gave no answer within {limit}"),
        };
        // The server may be stuck, so the connection is discarded. It closes when the last call that uses it ends.
        self.state.lock().await.connection.take_if(|current| Arc::ptr_eq(current, &connection));
        Err(CallError::Unanswered(cause))
    }

    /// Connects and lists the tools. After a failure, this returns the same error for a backoff period, so that a
    /// broken server does not delay every turn.
    async fn start(&self, state: &mut State) -> Result<Arc<Connection>, CallError> {
        state.connection = None;
        if let Some((at, error)) = state.failures.last()
            && (clock::now() - *at).abs() < backoff::nth(&RETRY_BACKOFF, state.failures.len() - 1)
        {
            return Err(CallError::Down(error.clone()));
        }
        self.task_only.clear();
        let started = async {
            let connection = Arc::new(self.connect(false).await?);
            connection.tools().await.map(|tools| (connection, tools))
        };
        match started.await {
            Ok((connection, tools)) => {
                *state = State { connection: Some(connection.clone()), tools, failures: Vec::new() };
                Ok(connection)
            }
            Err(CallError::Down(error)) => {
                state.failures.truncate(RETRY_BACKOFF.len());
                state.failures.push((clock::now(), error.clone()));
                Err(CallError::Down(error))
            }
            // A refusal is quick, and a new token must be tried at once.
            Err(denied) => Err(denied),
        }
    }

    /// Opens a connection. A server that takes over 10 s to start is assumed to use the legacy protocol. If it then
    /// refuses that version, this function calls itself again with `is_modern` set.
    async fn connect(&self, is_modern: bool) -> Result<Connection, CallError> {
        let client = ClientConfig::new(Default::default(), Implementation::new("tend", env!("CARGO_PKG_VERSION")));
        let (preferred_versions, legacy_version) =
            (vec![ProtocolVersion::LATEST], Some(ProtocolVersion::LATEST_WITH_INITIALIZE));
        let mode = match is_modern {
            true => ClientLifecycleMode::Discover { preferred_versions },
            false => ClientLifecycleMode::Auto { preferred_versions, legacy_version },
        };
        let (served, process) = match &self.server_config.transport {
            Transport::Stdio { arguments, cwd, env } => {
                let (mark, env, secret_variables) = (self.mark.clone(), env.exposed(), &self.secret_variables);
                let (process, stdout, stdin) = StdioChild::start(
                    Program { mark, arguments, cwd, env, secret_variables, sandbox: None },
                    Vec::new(),
                )
                .await
                .map_err(|error| CallError::Down(error.into()))?;
                let transport = AsyncRwTransport::new_client(self.task_only.watch(stdout), stdin)
                    .with_max_line_length(StdioChild::MAX_MESSAGE_BYTES);
                (timeout(SERVER_START_TIMEOUT, client.serve_with_lifecycle(transport, mode)).await, Some(process))
            }
            Transport::Http { url, token, .. } => {
                let mut settings = StreamableHttpClientTransportConfig::with_uri(url.expose_secret());
                settings.auth_header = token.as_ref().map(|token| token.expose_secret().to_owned());
                let http = http::client().await.map_err(CallError::Down)?;
                let http = AuthorizedHttp { client: http, credentials: self.credentials.clone() };
                let transport = StreamableHttpClientTransport::with_client(http, settings);
                (timeout(SERVER_START_TIMEOUT, client.serve_with_lifecycle(transport, mode)).await, None)
            }
        };
        let cause = match served {
            Ok(Ok(client)) => {
                // With the cache on, a dead server would still appear to list its tools.
                client.set_response_cache_config(ClientCacheConfig::disabled()).await;
                return Ok(Connection { client, process });
            }
            Ok(Err(ClientInitializeError::JsonRpcError(error)))
                if error.code == ErrorCode::UNSUPPORTED_PROTOCOL_VERSION && !is_modern =>
            {
                drop(process);
                return Box::pin(self.connect(true)).await;
            }
            Ok(Err(error)) if let Some(denial) = denial_in(&error) => return Err(CallError::Denied(denial)),
            Ok(Err(error)) => format!("it does not start: {}", one_line_excerpt(&cause_of(&error))),
            Err(_) => format!("it did not start within {}s", SERVER_START_TIMEOUT.as_secs()),
        };
        Err(CallError::Down(match process {
            Some(process) => process.terminate_and_explain(&cause).await,
            None => format!("{cause}; check `url` and `token`"),
        }))
    }
}

impl Connection {
    async fn tools(&self) -> Result<Vec<ToolDefinition>, CallError> {
        let offer = |tool: rmcp::model::Tool| ToolDefinition {
            name: tool.name.into_owned(),
            description: start_of(&tool.description.unwrap_or_default(), MAX_DESCRIPTION_CHARS),
            schema: Value::Object((*tool.input_schema).clone()),
        };
        match timeout(SERVER_START_TIMEOUT, self.client.list_all_tools()).await {
            Ok(Ok(tools)) => Ok(tools.into_iter().map(offer).collect()),
            Ok(Err(ServiceError::TransportSend(error))) if let Some(denial) = Denial::of(&error) => {
                Err(CallError::Denied(denial))
            }
            Ok(Err(error)) => Err(CallError::Down(self.explain(&error).await)),
            Err(_) => {
                Err(CallError::Down(format!("it did not list its tools within {}s", SERVER_START_TIMEOUT.as_secs())))
            }
        }
    }

    async fn explain(&self, error: &ServiceError) -> String {
        match &self.process {
            Some(process) if self.client.is_transport_closed() || matches!(error, ServiceError::TransportClosed) => {
                process.terminate_and_explain("it has stopped").await
            }
            _ => one_line_excerpt(&root_cause(error)),
        }
    }
}

/// Returns the cause if `error` is a failure to connect, which means that the request was never sent.
fn cannot_connect(error: &DynamicTransportError) -> Option<String> {
    match error.error.downcast_ref()? {
        StreamableHttpError::<reqwest::Error>::Client(error) if error.is_connect() => Some(root_cause(error)),
        _ => None,
    }
}

fn denial_in(error: &ClientInitializeError) -> Option<Denial> {
    match error {
        ClientInitializeError::TransportError { error, .. } => Denial::of(error),
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => denial_in(fallback),
        _ => None,
    }
}

/// Returns the cause of `error` without the type names that `rmcp` wraps around it.
fn cause_of(error: &ClientInitializeError) -> String {
    match error {
        ClientInitializeError::TransportError { error, .. } => {
            cannot_connect(error).unwrap_or_else(|| root_cause(error).trim_end_matches([':', ' ']).to_owned())
        }
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => cause_of(fallback),
        ClientInitializeError::ConnectionClosed(_) => "it closed the connection".to_owned(),
        other => root_cause(other),
    }
}
