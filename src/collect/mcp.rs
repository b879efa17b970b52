//! A probe that calls an MCP tool, in whichever era the server speaks.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header};
use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::{
    ProbeError, Routes,
    request::{self, JSON, failed},
};
use crate::{
    action::{Draft, Folder},
    config::probe::{Payload, Request},
    policy::Response,
    protocol::{
        Events,
        client::{STATELESS, greeting, meta},
        is_event_stream, response_id,
        wire::{SESSION, VERSION, mirror},
    },
    upstream::{Route, describe},
};

pub(super) async fn call(
    tool: &str,
    request: &Request,
    call: &Draft,
    routes: &Routes,
    limit: usize,
) -> Result<Response, ProbeError> {
    let arguments = match &request.body {
        Some(Payload::Json(arguments)) => arguments.fill(call).map_err(ProbeError::Unfit)?,
        _ => json!({}),
    };
    let mut headers = request::headers(request, call)?;
    headers.insert(header::CONTENT_TYPE, JSON);
    headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    let route = request::route(&request.host, routes)?;
    // A relative path must mean to the probe what it means to the call.
    let folder = call.request.extensions().get().filter(|_| route.upstream.name == call.upstream).cloned();
    let mut client = Client { route, headers, folder };
    let params = json!({ "name": tool, "arguments": arguments });
    let (_, found) = client.stateless("server/discover", json!({}), HANDSHAKE_LIMIT).await?;
    let (status, message) =
        if result(&found)["supportedVersions"].as_array().is_some_and(|all| all.contains(&STATELESS.into())) {
            client.stateless("tools/call", params, limit).await?
        } else {
            client.initialise().await?;
            let (head, message) = client.post(client.headers.clone(), "tools/call", params, limit).await?;
            (head.status.as_u16(), message)
        };
    let response = Response::mcp(status, message);
    let result = response.result.as_ref().map(|result| result.view());
    match result.map(|result| result.get("resultType").and_then(|kind| kind.as_str())) {
        None => Err(failed(format!("its server gave no result (status {status})"))),
        Some(Some(kind)) if kind != "complete" => Err(failed("its tool wants more input, or answers later")),
        Some(_) => Ok(response),
    }
}

const HANDSHAKE_LIMIT: usize = 1 << 20;

struct Client {
    route: Arc<Route>,
    headers: HeaderMap,
    folder: Option<Folder>,
}

impl Client {
    async fn stateless(
        &self,
        method: &'static str,
        mut params: Value,
        limit: usize,
    ) -> Result<(u16, Bytes), ProbeError> {
        let mut headers = self.headers.clone();
        headers.insert(VERSION, HeaderValue::from_static(STATELESS));
        headers.insert("mcp-method", HeaderValue::from_static(method));
        if let Some(name) = params["name"].as_str() {
            headers.insert("mcp-name", mirror(name).ok_or_else(|| failed("its tool's name cannot be sent"))?);
        }
        params["_meta"] = meta();
        let (head, message) = self.post(headers, method, params, limit).await?;
        Ok((head.status.as_u16(), message))
    }

    async fn initialise(&mut self) -> Result<(), ProbeError> {
        let (head, message) = self.post(self.headers.clone(), "initialize", greeting(), HANDSHAKE_LIMIT).await?;
        if let Some(session) = head.headers.get(SESSION) {
            self.headers.insert(SESSION, session.clone());
        }
        let version = result(&message)["protocolVersion"].as_str().and_then(|version| version.parse().ok());
        let refused = || failed(format!("its server refused the MCP handshake (status {})", head.status.as_u16()));
        self.headers.insert(VERSION, version.ok_or_else(refused)?);
        let ready = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }).to_string();
        request::send(&self.route, Method::POST, "/", self.headers.clone(), ready.into()).await.map(drop)
    }

    async fn post(
        &self,
        headers: HeaderMap,
        method: &str,
        params: Value,
        limit: usize,
    ) -> Result<(http::response::Parts, Bytes), ProbeError> {
        // Unique, since a server without sessions sees other clients' ids too.
        let id = crate::action::Id::random();
        let message = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }).to_string();
        let (head, mut body) =
            request::send_in(self.folder.clone(), &self.route, Method::POST, "/", headers, message.into())
                .await?
                .into_parts();
        if !is_event_stream(&head.headers) {
            return Ok((head, request::read(body, limit).await?));
        }
        let mut events = Events::new(limit);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| failed(format!("its answer broke off: {}", describe(&*error))))?;
            for event in frame.data_ref().map(|chunk| events.feed(chunk)).unwrap_or_default() {
                let event = event.ok_or(ProbeError::TooLarge(limit))?;
                if response_id(&event).is_some() {
                    return Ok((head, event));
                }
            }
        }
        Err(failed("its stream ended without an answer"))
    }
}

impl Drop for Client {
    /// Ends the session, also after a timeout.
    fn drop(&mut self) {
        let runtime = tokio::runtime::Handle::try_current().ok().filter(|_| self.headers.contains_key(SESSION));
        let Some(runtime) = runtime else { return };
        let (route, headers) = (self.route.clone(), std::mem::take(&mut self.headers));
        runtime.spawn(async move {
            let end = request::send(&route, Method::DELETE, "/", headers, Bytes::new());
            tokio::time::timeout(std::time::Duration::from_secs(5), end).await.is_ok()
        });
    }
}

fn result(message: &[u8]) -> Value {
    let message = serde_json::from_slice::<Value>(message).ok();
    message.and_then(|mut message| message.get_mut("result").map(Value::take)).unwrap_or_default()
}
