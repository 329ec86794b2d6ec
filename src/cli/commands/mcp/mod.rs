//! `tend mcp`, an MCP server on stdio. Each tool calls one route of the API, and takes its schema from that route.

mod sign_in;

use reqwest::Method;
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
    },
    service::RequestContext,
};
use serde_json::{Map, Value, json};

use crate::{
    agent::relay_to_turn,
    api::{PREFIX, openapi},
    cli::{CliResult, Context, client::Client, ui::screen::plain},
    config::Paths,
    domain::base::{problem::Problem, session_key::MAIN, text::unknown_name_message},
};

/// Each tool's name and route. Without `--operator`, a tool is served only if its route also exists under `/confined`.
const TOOLS: [(&str, Method, &str); 21] = [
    ("jobs_add", Method::POST, "/jobs"),
    ("jobs_list", Method::GET, "/jobs"),
    ("jobs_edit", Method::PATCH, "/jobs/{name}"),
    ("jobs_remove", Method::DELETE, "/jobs/{name}"),
    ("jobs_enable", Method::POST, "/jobs/{name}/enable"),
    ("jobs_disable", Method::POST, "/jobs/{name}/disable"),
    ("jobs_run", Method::POST, "/jobs/{name}/run"),
    ("jobs_runs", Method::GET, "/jobs/{name}/runs"),
    ("tasks_run", Method::POST, "/tasks"),
    ("tasks_list", Method::GET, "/tasks"),
    ("tasks_show", Method::GET, "/tasks/{id}"),
    ("tasks_cancel", Method::POST, "/tasks/{id}/cancel"),
    ("goals_set", Method::POST, "/goals"),
    ("goals_list", Method::GET, "/goals"),
    ("goals_show", Method::GET, "/goals/{id}"),
    ("goals_pause", Method::POST, "/goals/{id}/pause"),
    ("goals_resume", Method::POST, "/goals/{id}/resume"),
    ("goals_abandon", Method::POST, "/goals/{id}/abandon"),
    ("send", Method::POST, "/outbox"),
    ("status", Method::GET, "/status"),
    ("why", Method::GET, "/why/{subject}"),
];
/// The query parameter that `--agent` sets. It is left out of the tools' schemas, and a client cannot set it.
const AGENT: &str = "agent";
const INSTRUCTIONS: &str = "Tend runs jobs on a schedule, long after this conversation has ended, and delivers their \
                            results to its owner. A job's `say` is sent as it is, and its `prompt` is a task for \
                            Tend's own agent.";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Mcp {
    #[command(subcommand)]
    sign_in: Option<sign_in::Command>,
    /// The agent whose authority the client gets
    #[arg(long, default_value = MAIN)]
    agent: String,
    /// Give the client your own authority instead: every job, every route, and commands outside the sandbox
    #[arg(long, conflicts_with = "agent")]
    operator: bool,
    /// Serve the tools of an outside agent's turn through this socket instead. Only the gateway passes this flag.
    #[arg(long, hide = true)]
    turn: Option<String>,
}

struct Server {
    paths: Paths,
    /// The agent whose authority the client has, or `None` for the operator's.
    agent: Option<String>,
    routes: Vec<Route>,
}

struct Route {
    tool: Tool,
    method: Method,
    path: String,
    /// The arguments that go in the route's path or query. All others go in the body.
    parameters: Vec<String>,
    has_body: bool,
}

impl Mcp {
    pub async fn run(self, context: &Context) -> CliResult {
        if let Some(command) = self.sign_in {
            return command.run(context).await;
        } else if let Some(socket) = &self.turn {
            let over = |error| Problem::failed(format!("the turn that lent these tools is over: {error}"));
            return relay_to_turn(socket).await.map_err(over);
        }
        let (document, prefix) = (openapi::document(), if self.operator { "" } else { "/confined" });
        let routes = TOOLS.into_iter().filter_map(|(name, method, path)| {
            let path = format!("{prefix}{path}");
            let operation = document["paths"][format!("{PREFIX}{path}")].get(method.as_str().to_lowercase())?;
            Some(Route::of(name, method, path, operation))
        });
        let server = Server {
            paths: context.paths.clone(),
            routes: routes.collect(),
            agent: (!self.operator).then_some(self.agent),
        };
        let running = server.serve(rmcp::transport::stdio()).await.map_err(|error| {
            Problem::failed(format!("no MCP client began a session: {error}"))
                .hint("Name `tend mcp` as a command in that client's config.")
        })?;
        running.waiting().await.map(drop).map_err(|error| Problem::failed(error.to_string()))
    }
}

impl Route {
    /// Builds a tool from a route's OpenAPI operation, merging its parameters and its body into one schema.
    fn of(name: &'static str, method: Method, path: String, operation: &Value) -> Self {
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let body = &operation["requestBody"]["content"]["application/json"]["schema"];
        let (mut properties, mut required, mut parameters) = (Map::new(), list(&body["required"]), Vec::new());
        for parameter in list(&operation["parameters"]).into_iter().filter(|parameter| parameter["name"] != AGENT) {
            let name = parameter["name"].as_str().unwrap_or_default().to_owned();
            required.extend((parameter["required"] == true).then(|| name.as_str().into()));
            properties.insert(name.clone(), parameter["schema"].clone());
            parameters.push(name);
        }
        properties.extend(body["properties"].as_object().cloned().unwrap_or_default());
        let schema = Map::from_iter(
            [("type", json!("object")), ("properties", properties.into()), ("required", required.into())]
                .map(|(key, value)| (key.to_owned(), value)),
        );
        let tool = Tool::new(name, operation["summary"].as_str().unwrap_or_default().to_owned(), schema);
        let tool = tool.annotate(ToolAnnotations::new().read_only(method == Method::GET));
        Self { tool, method, path, parameters, has_body: !body.is_null() }
    }
}

impl Server {
    async fn call(&self, route: &Route, mut arguments: Map<String, Value>) -> Result<Value, Problem> {
        let given = route.parameters.iter().filter_map(|name| Some((name.as_str(), arguments.shift_remove(name)?)));
        let mut query: Vec<_> =
            given.filter(|(_, value)| !value.is_null()).map(|(name, value)| (name, plain(&value))).collect();
        if let Some(name) = arguments.keys().next().filter(|_| !route.has_body) {
            return Err(Problem::invalid(unknown_name_message("argument", name, &route.parameters)));
        }
        let mut fill = |part: &str| match part.strip_prefix('{').and_then(|name| name.strip_suffix('}')) {
            None => Ok(part.to_owned()),
            Some(name) => match query.iter().position(|(given, _)| *given == name) {
                Some(index) => Ok(query.remove(index).1),
                None => Err(Problem::invalid(format!("`{name}` is missing"))),
            },
        };
        let path = route.path.split('/').skip(1).map(&mut fill).collect::<Result<Vec<_>, _>>()?;
        query.extend(self.agent.clone().map(|agent| (AGENT, agent)));
        let path: Vec<_> = path.iter().map(String::as_str).collect();
        // Each call creates a new client, because the gateway may have been started after this server.
        Client::new(&self.paths)?.send_with(route.method.clone(), &path, &query, &arguments).await
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("tend", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.routes.iter().map(|route| route.tool.clone()).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let names = self.routes.iter().map(|route| &route.tool.name);
        let route = self.routes.iter().find(|route| route.tool.name == request.name);
        let route = route.ok_or_else(|| match TOOLS.iter().any(|(name, ..)| *name == request.name) {
            true => ErrorData::invalid_params(format!("{} needs `tend mcp --operator`", request.name), None),
            false => ErrorData::invalid_params(unknown_name_message("tool", &request.name, names), None),
        })?;
        let answer = self.call(route, request.arguments.unwrap_or_default()).await;
        Ok(answer
            .map_or_else(|problem| CallToolResult::structured_error(json!(problem)), CallToolResult::structured)
            .into())
    }
}
