//! A minimal MCP client that talks to a server on its stdio. The live tests use the official client.

use std::{
    io::{BufRead, BufReader, Lines, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use super::{Tend, Value, assert_has, json};

pub struct McpClient(Child, Lines<BufReader<ChildStdout>>);

impl McpClient {
    /// Starts `tend mcp` with these flags, and connects to it.
    pub fn of(tend: &Tend, flags: &str) -> Self {
        Self::start(&mut tend.command(&format!("mcp {flags}")))
    }

    pub fn start(server: &mut Command) -> Self {
        let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(server.stdout.take().unwrap()).lines();
        let mut client = Self(server, lines);
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
        client.ask("initialize", hello);
        client.tell(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        client
    }

    pub fn tell(&mut self, message: Value) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        self.tell(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        serde_json::from_str(&self.1.next().unwrap().unwrap()).unwrap()
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let answer = self.ask("tools/call", json!({"name": tool, "arguments": arguments}));
        assert_eq!(answer["result"]["isError"], false, "{answer}");
        answer["result"]["structuredContent"].clone()
    }

    #[track_caller]
    pub fn is_refused(&mut self, tool: &str, arguments: Value, cause: &str) {
        let answer = self.ask("tools/call", json!({"name": tool, "arguments": arguments}));
        assert!(answer["result"]["isError"] == true || answer["error"].is_object(), "{answer}");
        assert_has(&answer.to_string(), &[cause]);
    }
}

impl Drop for McpClient {
    fn drop(&mut self) {
        self.0.stdin.take();
        self.0.wait().ok();
    }
}
