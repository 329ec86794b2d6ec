//! Manages connections to MCP servers. A connection is opened when it is first needed, and reopened if it dies.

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

use super::mcp_content::{TaskOnlyTools, text_of};
use crate::{
    calendar::{TimeDelta, Timestamp},
    clock,
    config::{Config, McpServer, Transport},
    domain::{
        base::{
            backoff::{self, RETRY_BACKOFF},
            text::{digest, one_line_excerpt, root_cause, start_of},
        },
        run::turn::request::ToolDefinition,
    },
    http,
    process::{Program, StdioChild, orphans},
};

/// The timeout for starting a server. It is long because `npx` and `uvx` may have to download the server first.
const SERVER_START_TIMEOUT: Duration = Duration::from_secs(60);
/// A running server that takes longer than this to list its tools is considered stuck.
const LIST_TOOLS_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_DESCRIPTION_CHARS: usize = 4000;

/// The MCP servers in use, keyed by the fingerprint of their config.
#[derive(Clone, Default)]
pub struct McpServers(Arc<Mutex<BTreeMap<String, Arc<Server>>>>);

/// One configured MCP server, with its connection if it has one.
pub struct Server {
    server_config: Arc<McpServer>,
    mark: String,
    secret_variables: BTreeSet<String>,
    task_only: TaskOnlyTools,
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
    /// The server reported that the call failed.
    Failed(String),
    /// The call was not made.
    Down(String),
    /// The call was sent and got no answer, so its outcome is unknown.
    Unanswered(String),
}

impl McpServers {
    pub fn get(&self, keys: &Arc<McpServer>, config: &Config) -> Arc<Server> {
        let new = || {
            let secret_variables = config.secrets.variables.clone();
            Arc::new(Server {
                server_config: keys.clone(),
                mark: mark(config),
                secret_variables,
                task_only: TaskOnlyTools::default(),
                state: Default::default(),
            })
        };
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
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn mark(config: &Config) -> String {
    format!("mcp_{}", digest(config.paths.state.as_os_str().as_encoded_bytes()))
}

impl Server {
    /// Returns the server's tools, connecting if necessary. A connection that fails to list them is replaced.
    pub async fn tools(&self) -> Result<Vec<ToolDefinition>, String> {
        let mut state = self.state.lock().await;
        match state.live_connection() {
            // A server that is busy with a call may not answer anything else, so the cached list is used.
            Some(connection) if Arc::strong_count(connection) > 1 => {}
            Some(connection) if let Ok(Ok(tools)) = timeout(LIST_TOOLS_TIMEOUT, connection.tools()).await => {
                state.tools = tools
            }
            _ => drop(self.start(&mut state).await?),
        }
        Ok(state.tools.clone())
    }

    /// Returns the server's own instructions for using its tools.
    pub async fn instructions(&self) -> Option<String> {
        let info = self.state.lock().await.live_connection()?.client.peer_info()?;
        let instructions = info.instructions.as_deref().map(str::trim).filter(|text| !text.is_empty())?;
        Some(start_of(instructions, MAX_DESCRIPTION_CHARS))
    }

    /// Returns whether `tool` can only be called as an MCP task, which Tend does not support.
    pub fn needs_tasks(&self, tool: &str) -> bool {
        self.task_only.has(tool)
    }

    pub async fn call(&self, tool: &str, arguments: Map<String, Value>, limit: TimeDelta) -> Result<String, CallError> {
        let connection = {
            let mut state = self.state.lock().await;
            match state.live_connection() {
                Some(connection) => connection.clone(),
                None => self.start(&mut state).await.map_err(CallError::Down)?,
            }
        };
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let failed = |error: String, needs_tasks: bool| {
            if needs_tasks && matches!(self.server_config.transport, Transport::Http { .. }) {
                self.task_only.note_refusal(tool);
            }
            CallError::Failed(error)
        };
        let cause = match timeout(limit.to_std(), connection.client.call_tool(request)).await {
            Ok(Ok(result)) if result.is_error == Some(true) => {
                let error = text_of(result);
                // The TypeScript SDK turns the error into a result.
                return Err(failed(error.clone(), error.starts_with("MCP error -32601:")));
            }
            Ok(Ok(result)) => return Ok(text_of(result)),
            Ok(Err(ServiceError::McpError(error))) => {
                return Err(failed(error.message.into_owned(), error.code == ErrorCode::METHOD_NOT_FOUND));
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
    async fn start(&self, state: &mut State) -> Result<Arc<Connection>, String> {
        state.connection = None;
        if let Some((at, error)) = state.failures.last()
            && (clock::now() - *at).abs() < backoff::nth(&RETRY_BACKOFF, state.failures.len() - 1)
        {
            return Err(error.clone());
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
            Err(error) => {
                state.failures.truncate(RETRY_BACKOFF.len());
                state.failures.push((clock::now(), error.clone()));
                Err(error)
            }
        }
    }

    /// Opens a connection. A server that takes over 10 s to start is assumed to use the legacy protocol. If it then
    /// refuses that version, this function calls itself again with `is_modern` set.
    async fn connect(&self, is_modern: bool) -> Result<Connection, String> {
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
                .await?;
                let transport = AsyncRwTransport::new_client(self.task_only.watch(stdout), stdin)
                    .with_max_line_length(StdioChild::MAX_MESSAGE_BYTES);
                (timeout(SERVER_START_TIMEOUT, client.serve_with_lifecycle(transport, mode)).await, Some(process))
            }
            Transport::Http { url, token } => {
                let mut settings = StreamableHttpClientTransportConfig::with_uri(url.expose_secret());
                settings.auth_header = token.as_ref().map(|token| token.expose_secret().to_owned());
                let transport = StreamableHttpClientTransport::with_client(http::client().await?, settings);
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
            Ok(Err(error)) => format!("it does not start: {}", one_line_excerpt(&cause_of(&error))),
            Err(_) => format!("it did not start within {}s", SERVER_START_TIMEOUT.as_secs()),
        };
        Err(match process {
            Some(process) => process.terminate_and_explain(&cause).await,
            None => format!("{cause}; check `url` and `token`"),
        })
    }
}

impl Connection {
    async fn tools(&self) -> Result<Vec<ToolDefinition>, String> {
        let offer = |tool: rmcp::model::Tool| ToolDefinition {
            name: tool.name.into_owned(),
            description: start_of(&tool.description.unwrap_or_default(), MAX_DESCRIPTION_CHARS),
            schema: Value::Object((*tool.input_schema).clone()),
        };
        match timeout(SERVER_START_TIMEOUT, self.client.list_all_tools()).await {
            Ok(Ok(tools)) => Ok(tools.into_iter().map(offer).collect()),
            Ok(Err(error)) => Err(self.explain(&error).await),
            Err(_) => Err(format!("it did not list its tools within {}s", SERVER_START_TIMEOUT.as_secs())),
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
