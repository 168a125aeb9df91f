//! Calls to a control plane's API, as its admin.

use std::{net::SocketAddr, path::Path, process::Command};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::http::Connection;

pub(crate) struct Api {
    pub(crate) address: SocketAddr,
    pub(crate) token: String,
}

impl Api {
    /// The program, set to call this API.
    pub(crate) fn client(&self, tindra: &Path) -> Command {
        let mut command = Command::new(tindra);
        command
            .env("TINDRA_API", format!("http://{}", self.address))
            .env("TINDRA_TOKEN", &self.token);
        command
    }

    /// `path` is like `/v1/cluster`. Null stands for no body, either way.
    pub(crate) fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.send(method, path, body.as_bytes())
    }

    pub(crate) fn send(&self, method: &str, path: &str, body: &[u8]) -> Result<Value> {
        let headers = format!("authorization: Bearer {}\r\n", self.token);
        let mut connection = Connection::open(self.address)?;
        let reply = connection.request(method, "localhost", path, &headers, body)?;
        ensure!(reply.status < 300, "{method} {path} gave {}: {}", reply.status, reply.text());
        Ok(if reply.body.is_empty() { Value::Null } else { serde_json::from_slice(&reply.body)? })
    }
}
