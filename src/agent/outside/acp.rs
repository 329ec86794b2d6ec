//! Sends one prompt to a program that speaks the Agent Client Protocol: opens a session, sets the permission mode, and
//! collects the answer.

use std::{
    io,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use agent_client_protocol::{
    Agent, Client, Error, Lines, is_incoming_transport_closed,
    schema::ProtocolVersion,
    v1::{
        ConnectionTo, Responder,
        schema::{
            AgentNotification, CancelNotification, ClientCapabilities, ClientSessionCapabilities, ContentBlock,
            EnvVariable, InitializeRequest, McpServer, McpServerStdio, NewSessionRequest, NewSessionResponse,
            NoticeCapabilities, PermissionOptionKind, PromptRequest, RequestPermissionOutcome,
            RequestPermissionRequest, RequestPermissionResponse, SelectedPermissionOutcome, SessionId,
            SetSessionConfigOptionRequest, SetSessionModeRequest, StopReason, TextContent,
        },
    },
};
use futures_util::{SinkExt, TryStreamExt};
use serde_json::{Value, json};
use tokio::{
    net::unix::pipe,
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};
use tokio_util::{
    codec::{FramedRead, FramedWrite, LinesCodec},
    sync::CancellationToken,
};

use super::{supervision::Request, tool_server::RelayCommand, updates::Updates};
use crate::{
    domain::{
        agent::tool::Tool,
        base::text::one_line_excerpt,
        run::{
            journal::{Reply, StepResult},
            turn::outside::{AgentKind, Answer, SERVER_NAME, UsageMeter, asking_mode},
        },
    },
    process::StdioChild,
};

const AGENT_START_TIMEOUT: Duration = Duration::from_secs(120);
/// An agent that keeps running for this long after being asked to stop is terminated.
const AGENT_STOP_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_WAITING_PERMISSIONS: usize = 32;
/// The maximum number of times that an agent which stops after a refusal is prompted to continue.
const MAX_FOLLOW_UPS: usize = 5;

/// The prompt for an outside agent, with the settings of its session.
pub struct Prompt<'a> {
    pub folder: &'a Path,
    pub text: String,
    /// The tools for which the agent has to ask permission.
    pub guarded: &'a [Tool],
    /// The `_meta` value of the request that opens the session.
    pub options: Value,
    /// How to start the MCP server that provides Tend's tools, if the turn has any.
    pub tool_relay: Option<RelayCommand>,
    /// Cancelling this token asks the agent to stop and to report its usage.
    pub cancel: CancellationToken,
}

/// An error that ended the exchange with an outside agent before it gave a result.
pub struct Failure {
    pub cause: String,
    /// Whether the agent had already begun to use its tools.
    pub may_have_acted: bool,
}

/// Runs the whole exchange with the agent. The agent's permission requests are forwarded to `requests`.
pub async fn ask(
    (stdout, stdin): (pipe::Receiver, pipe::Sender),
    prompt: Prompt<'_>,
    updates: Updates,
    requests: mpsc::Sender<Request>,
) -> Result<StepResult, Failure> {
    let incoming = FramedRead::new(stdout, LinesCodec::new_with_max_length(StdioChild::MAX_MESSAGE_BYTES))
        .map_err(io::Error::other);
    let outgoing = SinkExt::<String>::sink_map_err(FramedWrite::new(stdin, LinesCodec::new()), io::Error::other);
    let (permissions, mut asked) = mpsc::channel(MAX_WAITING_PERMISSIONS);
    let stopped_asking = updates.stopped_asking.clone();
    let updates = Arc::new(Mutex::new(updates));
    let listener = updates.clone();
    let client = Client
        .v1()
        .on_receive_notification(
            async move |notification: AgentNotification, _| {
                lock(&listener).handle_notification(notification);
                Ok(())
            },
            agent_client_protocol::on_receive_notification!(),
        )
        .on_receive_request(
            async move |request: RequestPermissionRequest, responder: Responder<RequestPermissionResponse>, _| {
                permissions.send((request, responder)).await.map_err(|_| Error::internal_error())
            },
            agent_client_protocol::on_receive_request!(),
        );
    let conversation = async |agent: ConnectionTo<Agent>| {
        let late = |_| failure(format!("it did not start within {}s", AGENT_START_TIMEOUT.as_secs()));
        let (kind, session) = timeout(AGENT_START_TIMEOUT, open_session(&agent, &prompt)).await.map_err(late)??;
        lock(&updates).kind = kind;
        lock(&updates).must_ask = !prompt.guarded.is_empty();
        let answering = async {
            while let Some((request, responder)) = asked.recv().await {
                let permission = lock(&updates).permission(&request);
                let (answer, answered) = oneshot::channel();
                let call = permission.call.clone();
                requests.send(Request::Permission(permission, answer)).await.ok();
                let refusal = answered.await.unwrap_or_else(|_| Some("the turn is over".to_owned()));
                refusal.iter().for_each(|why| lock(&updates).note_refusal(&call, why));
                responder.respond(permission_response(&request, refusal.is_none()))?;
            }
            std::future::pending().await
        };
        let cancelling = async {
            prompt.cancel.cancelled().await;
            agent.send_notification(CancelNotification::new(session.clone()))?;
            sleep(AGENT_STOP_TIMEOUT).await;
            Err(failure("it did not stop when its budget was used up, so it was ended"))
        };
        tokio::select! {
            biased;
            () = stopped_asking.cancelled() => Err(failure("it left the mode in which it asks, so it was ended")),
            ended = send_prompt(&agent, &session, &prompt, &updates) => ended,
            failed = answering => failed,
            failed = cancelling => failed,
        }
    };
    let ended = client.connect_with(Lines::new(outgoing, incoming), conversation).await;
    outcome(ended, &lock(&updates))
}

/// Sends the prompt and returns why the agent stopped. Codex treats a refused permission as an order to stop, so in
/// that case a follow-up prompt gives the reason and tells it to continue.
async fn send_prompt(
    agent: &ConnectionTo<Agent>,
    session: &SessionId,
    prompt: &Prompt<'_>,
    updates: &Mutex<Updates>,
) -> Result<StopReason, Error> {
    let (mut text, mut follow_ups) = (prompt.text.clone(), 0);
    loop {
        let request = PromptRequest::new(session.clone(), vec![ContentBlock::Text(TextContent::new(text))]);
        let response = agent.send_request(request).block_task().await?;
        let mut updates = lock(updates);
        let (usage, meta) = (json!(response.usage), json!(response.meta));
        updates.meter.send_modify(|meter| meter.record_totals(updates.kind, &usage, &meta));
        let may_continue = response.stop_reason == StopReason::Cancelled && !prompt.cancel.is_cancelled();
        let Some(refusal) = updates.unexplained_refusal.take_if(|_| may_continue && follow_ups < MAX_FOLLOW_UPS) else {
            return Ok(response.stop_reason);
        };
        updates.meter.send_modify(UsageMeter::start_next_prompt);
        updates.answer = Answer::default();
        text = format!("[From Tend]\n{refusal}\nDo not try it again. Go on without it, and say what you could not do.");
        follow_ups += 1;
    }
}

/// Initialises the connection and opens a session. If any tool is guarded, puts the agent in a mode that asks first.
async fn open_session(agent: &ConnectionTo<Agent>, prompt: &Prompt<'_>) -> Result<(AgentKind, SessionId), Error> {
    // Without the notices capability, agents put their warnings into their answer.
    let capabilities =
        ClientCapabilities::new().session(ClientSessionCapabilities::new().notices(NoticeCapabilities::new()));
    let request = InitializeRequest::new(ProtocolVersion::V1).client_capabilities(capabilities);
    let program = agent.send_request(request).block_task().await?.agent_info;
    let kind = program.map(|program| AgentKind::of(&program.name)).unwrap_or_default();
    let server = |RelayCommand { program, arguments, variable: (name, value) }: RelayCommand| {
        McpServer::Stdio(
            McpServerStdio::new(SERVER_NAME, program).args(arguments).env(vec![EnvVariable::new(name, value)]),
        )
    };
    let request = NewSessionRequest::new(prompt.folder)
        .mcp_servers(prompt.tool_relay.clone().map(server).into_iter().collect())
        .meta(prompt.options.as_object().cloned());
    let session = agent.send_request(request).block_task().await?;
    if !prompt.guarded.is_empty() {
        set_asking_mode(agent, &session, kind, prompt.guarded).await.map_err(|cause| {
            let tools = prompt.guarded.iter().map(|tool| tool.as_str()).collect::<Vec<_>>().join(", ");
            failure(format!("it was not given the prompt, as the turn restricts {tools}, and {cause}"))
        })?;
    }
    Ok((kind, session.session_id))
}

/// Switches the agent to a mode in which it asks for permission. An agent lists its modes either directly or, in the
/// protocol's newer style, as the choices of a config option.
async fn set_asking_mode(
    agent: &ConnectionTo<Agent>,
    session: &NewSessionResponse,
    kind: AgentKind,
    guarded: &[Tool],
) -> Result<(), String> {
    let (id, options) = (session.session_id.clone(), json!(session.config_options));
    let option = options.as_array().into_iter().flatten().find(|option| option["category"] == "mode");
    let set = match (&session.modes, option) {
        (None, Some(option)) => {
            let choices = option["options"].as_array().into_iter().flatten();
            let modes: Vec<_> = choices.filter_map(|choice| Some(choice["value"].as_str()?.to_owned())).collect();
            let option = option["id"].as_str().unwrap_or_default().to_owned();
            let request = SetSessionConfigOptionRequest::new(id, option, asking_mode(kind, &modes, guarded)?);
            agent.send_request(request).block_task().await.map(drop)
        }
        (modes, _) => {
            let modes = modes.iter().flat_map(|modes| &modes.available_modes);
            let modes: Vec<_> = modes.map(|mode| mode.id.to_string()).collect();
            let request = SetSessionModeRequest::new(id, asking_mode(kind, &modes, guarded)?);
            agent.send_request(request).block_task().await.map(drop)
        }
    };
    set.map_err(|error| format!("it did not take its asking mode: {error}"))
}

/// Converts the way that the exchange ended into the step's result.
fn outcome(ended: Result<StopReason, Error>, updates: &Updates) -> Result<StepResult, Failure> {
    let (answer, may_have_acted) = (updates.answer.text(), updates.has_called_tool);
    let unfinished = |cause: String| {
        let error = cause.trim_end_matches([':', ' ']).to_owned();
        Ok(match may_have_acted {
            true => StepResult::Cut {
                error: error + "; it had already used its tools",
                tool_records: updates.tool_records(),
            },
            false => StepResult::Error(error),
        })
    };
    match ended {
        Ok(StopReason::EndTurn) if updates.answer.is_broken(updates.kind) => unfinished(format!(
            "its outside agent got no reply from its model that is known to be whole, and last said: {}",
            one_line_excerpt(answer)
        )),
        Ok(StopReason::EndTurn) => Ok(StepResult::Reply(Reply {
            text: answer.to_owned(),
            tool_records: updates.tool_records(),
            ..Reply::default()
        })),
        Ok(StopReason::Refusal) => {
            Ok(StepResult::Refusal(format!("its outside agent refused to go on: {}", one_line_excerpt(answer))))
        }
        Ok(StopReason::Cancelled) if let Some(refusal) = &updates.unexplained_refusal => {
            unfinished(format!("its outside agent stopped after {}", one_line_excerpt(refusal)))
        }
        Ok(reason) => {
            unfinished(format!("its outside agent stopped short, with {}: {}", json!(reason), one_line_excerpt(answer)))
        }
        Err(error) if is_incoming_transport_closed(&error) => {
            Err(Failure { cause: "it has stopped".to_owned(), may_have_acted })
        }
        Err(error) => Err(Failure { cause: one_line_excerpt(&error.to_string()), may_have_acted }),
    }
}

fn failure(cause: impl Into<String>) -> Error {
    Error::new(Error::internal_error().code, cause)
}

fn lock(updates: &Mutex<Updates>) -> MutexGuard<'_, Updates> {
    updates.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Builds the response to a permission request. An "always" option is never chosen, as a permission covers one call.
fn permission_response(request: &RequestPermissionRequest, is_permitted: bool) -> RequestPermissionResponse {
    let wanted = if is_permitted { PermissionOptionKind::AllowOnce } else { PermissionOptionKind::RejectOnce };
    let option = request.options.iter().find(|option| option.kind == wanted);
    RequestPermissionResponse::new(option.map_or(RequestPermissionOutcome::Cancelled, |option| {
        RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id.clone()))
    }))
}
