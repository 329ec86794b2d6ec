//! An MCP server through which an outside agent calls Tend's own tools during its turn.
//!
//! The server runs in the gateway, so the turn itself checks and journals each call. Agents expect to start their MCP
//! servers as programs, so they are given a program that only relays its stdio to the turn's socket.

use std::{
    env, io,
    path::PathBuf,
    process,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
    },
    service::RequestContext,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy, stdin, stdout},
    net::{UnixListener, UnixStream},
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::supervision::Request;
use crate::domain::{
    base::{id::RunId, secret, signature::constant_time_eq, text::digest},
    run::{
        journal::{StepResult, ToolCall},
        turn::{json, outside::SERVER_NAME, request::ToolDefinition},
    },
};

/// The server's description. Codex shows its model only this text until the model searches for a tool.
const INSTRUCTIONS: &str =
    "Tend's tools, for writing to your owner, setting reminders and jobs that fire later, and recalling the past.";
const TOKEN_VARIABLE: &str = "TEND_TURN_TOKEN";
/// How long a new connection has to send the turn's token.
const TOKEN_READ_TIMEOUT: Duration = Duration::from_secs(10);
/// Limits concurrent connections. An agent may restart the relay, or start one for each of its subagents.
const MAX_CONNECTIONS: usize = 16;

/// The command with which the agent starts the relay.
#[derive(Clone)]
pub struct RelayCommand {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub variable: (&'static str, String),
}

/// The MCP server of one turn, with its socket and the token that authenticates the agent.
pub struct ToolServer {
    listener: UnixListener,
    socket: String,
    token: String,
    server: Server,
    was_started: AtomicBool,
}

#[derive(Clone)]
struct Server {
    tools: Arc<[Tool]>,
    requests: mpsc::Sender<Request>,
}

impl ToolServer {
    /// Binds the server's socket. The socket is abstract, so a crash leaves no file behind.
    pub fn open(run: &RunId, offers: Vec<ToolDefinition>, requests: mpsc::Sender<Request>) -> io::Result<Self> {
        let token = secret::random()?;
        let socket = format!("tend-{run}-{}", digest(&token));
        let tool = |ToolDefinition { name, description, schema }| {
            Tool::new(name, description, schema.as_object().cloned().unwrap_or_default())
        };
        let server = Server { tools: offers.into_iter().map(tool).collect(), requests };
        Ok(Self {
            listener: UnixListener::bind(format!("\0{socket}"))?,
            socket,
            token,
            server,
            was_started: false.into(),
        })
    }

    pub fn relay_command(&self) -> RelayCommand {
        RelayCommand {
            // This path names the running program, even after an upgrade has replaced its file.
            program: format!("/proc/{}/exe", process::id()).into(),
            arguments: ["mcp", "--turn", &self.socket].map(str::to_owned).into(),
            variable: (TOKEN_VARIABLE, self.token.clone()),
        }
    }

    /// Returns whether the agent has connected.
    pub fn was_started(&self) -> bool {
        self.was_started.load(Ordering::Relaxed)
    }

    /// Serves connections, and returns only if the socket fails.
    pub async fn serve(&self) {
        let connections = stream::unfold((), |()| async { Some((self.listener.accept().await.ok()?.0, ())) });
        let serve = |mut connection| async move {
            if timeout(TOKEN_READ_TIMEOUT, self.authenticate(&mut connection)).await == Ok(true)
                && let Ok(running) = self.server.clone().serve(connection).await
            {
                self.was_started.store(true, Ordering::Relaxed);
                running.waiting().await.ok();
            }
        };
        connections.for_each_concurrent(MAX_CONNECTIONS, serve).await;
    }

    /// Checks the connection's user id and token. Any user of this host can reach the socket, and so may another
    /// agent's sandboxed command.
    async fn authenticate(&self, connection: &mut UnixStream) -> bool {
        let mut given = vec![0; self.token.len()];
        connection.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw())
            && connection.read_exact(&mut given).await.is_ok()
            && constant_time_eq(&String::from_utf8_lossy(&given), &self.token)
    }
}

/// Relays stdio to and from a turn's socket. This is the program that the agent starts. It ends when either side does.
pub async fn relay_to_turn(socket: &str) -> io::Result<()> {
    let (mut from_turn, mut to_turn) = UnixStream::connect(format!("\0{socket}")).await?.into_split();
    to_turn.write_all(env::var(TOKEN_VARIABLE).unwrap_or_default().as_bytes()).await?;
    tokio::spawn(async move { copy(&mut stdin(), &mut to_turn).await });
    copy(&mut from_turn, &mut stdout()).await.map(drop)
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(SERVER_NAME, env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.to_vec()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = serde_json::Value::from(request.arguments.unwrap_or_default()).to_string();
        let arguments = json::parse_arguments(&arguments);
        let call = ToolCall { id: context.id.to_string(), name: request.name.into_owned(), arguments };
        let (answer, answered) = oneshot::channel();
        self.requests.send(Request::Tool { call, given_up: context.ct, answer }).await.ok();
        let result = match answered.await {
            Ok(StepResult::Output(text)) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Ok(failed) => CallToolResult::error(vec![ContentBlock::text(failed.error().unwrap_or_default())]),
            Err(_) => return Err(ErrorData::internal_error("the turn is over", None)),
        };
        Ok(result.into())
    }
}
