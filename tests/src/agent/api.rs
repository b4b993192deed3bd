//! The four model APIs, as far as the clients need them.

use serde_json::{Value, json};

use super::{Client, ToolCall};

/// What the model says after a script's last turn.
pub(super) const FINAL_REPLY: &str = "That was all.";

/// Words of the request in which Codex asks for a conversation's title.
const TITLE_REQUEST: &str = "single-line task title";

/// The body of an HTTP response.
pub(super) struct Reply {
    pub content_type: &'static str,
    pub text: String,
}

/// The client whose API has this target, if it is one that makes the model speak.
pub(super) fn asker(target: &str) -> Option<Client> {
    let path = target.split('?').next().unwrap_or_default();
    let end = |client: &Client| match client {
        Client::Claude => "/messages",
        Client::Codex => "/responses",
        Client::Gemini => "enerateContent",
        Client::Copilot => "/copilot/chat/completions",
        Client::Opencode => "/opencode/chat/completions",
        Client::Qwen => "/qwen/chat/completions",
    };
    Client::ALL.into_iter().find(|client| path.ends_with(end(client)))
}

/// The part of a request that holds the opening prompt. It is empty for a client's side requests,
/// such as for a title.
pub(super) fn opening(client: Client, body: &Value) -> String {
    match client {
        Client::Codex if body.to_string().contains(TITLE_REQUEST) => String::new(),
        Client::Codex => body["input"].to_string(),
        _ if body["tools"].as_array().is_none_or(Vec::is_empty) => String::new(),
        Client::Claude => body["messages"][0].to_string(),
        Client::Gemini => body["contents"].to_string(),
        Client::Copilot | Client::Opencode | Client::Qwen => body["messages"].to_string(),
    }
}

/// The part of a request that reports on the call `id`.
pub(super) fn result<'a>(value: &'a Value, id: &str) -> Option<&'a Value> {
    // Gemini CLI puts the tool's name in front of the id.
    let gemini = value["id"].as_str().and_then(|full| full.rsplit("__").next()) == Some(id);
    match value {
        _ if value["tool_use_id"] == id || value["tool_call_id"] == id => Some(&value["content"]),
        _ if value["call_id"] == id && !value["output"].is_null() => Some(&value["output"]),
        _ if gemini && !value["response"].is_null() => Some(&value["response"]),
        Value::Array(items) => items.iter().find_map(|item| result(item, id)),
        Value::Object(fields) => fields.values().find_map(|field| result(field, id)),
        _ => None,
    }
}

/// One turn of the model: these calls, or its last word if there are none.
pub(super) fn reply(client: Client, target: &str, calls: &[ToolCall]) -> Reply {
    match client {
        Client::Claude => stream(messages(calls)),
        Client::Codex => stream(responses(calls)),
        Client::Gemini if target.contains(":stream") => stream(vec![generated_content(calls)]),
        Client::Gemini => {
            Reply { content_type: "application/json", text: generated_content(calls).to_string() }
        }
        Client::Copilot | Client::Opencode | Client::Qwen => {
            let mut reply = stream(chat_completion(client, calls));
            reply.text += "data: [DONE]\n\n";
            reply
        }
    }
}

fn stream(events: Vec<Value>) -> Reply {
    let frame = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    Reply { content_type: "text/event-stream", text: events.iter().map(frame).collect() }
}

/// Each call in an API's own form, or else its form of the last word.
fn parts<T>(calls: &[ToolCall], form: impl Fn(&ToolCall) -> T, last_word: T) -> Vec<T> {
    if calls.is_empty() { vec![last_word] } else { calls.iter().map(form).collect() }
}

fn fresh_id(prefix: &str) -> String {
    format!("{prefix}_{:016x}", fastrand::u64(..))
}

/// Anthropic's Messages API.
fn messages(calls: &[ToolCall]) -> Vec<Value> {
    let tool_use = |call: &ToolCall| {
        let (name, input) = call.name_and_input(Client::Claude);
        let block = json!({"type": "tool_use", "id": call.id, "name": name, "input": {}});
        (block, json!({"type": "input_json_delta", "partial_json": input.to_string()}))
    };
    let text =
        (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": FINAL_REPLY}));
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let mut events = vec![json!({"type": "message_start", "message": {
        "id": fresh_id("msg"), "type": "message", "role": "assistant", "model": "mock",
        "content": [], "usage": usage,
    }})];
    for (index, (block, delta)) in parts(calls, tool_use, text).into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let reason = if calls.is_empty() { "end_turn" } else { "tool_use" };
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}));
    events.push(json!({"type": "message_stop"}));
    events
}

/// OpenAI's Responses API.
fn responses(calls: &[ToolCall]) -> Vec<Value> {
    let item = |call: &ToolCall| {
        let (name, input) = call.name_and_input(Client::Codex);
        let (kind, field, text) = match input {
            Value::String(text) => ("custom_tool_call", "input", text),
            input => ("function_call", "arguments", input.to_string()),
        };
        json!({"type": kind, "call_id": call.id, "name": name, field: text})
    };
    let content = json!([{"type": "output_text", "text": FINAL_REPLY}]);
    let text =
        json!({"type": "message", "id": fresh_id("msg"), "role": "assistant", "content": content});
    let response = json!({"id": fresh_id("resp")});
    let mut events = vec![json!({"type": "response.created", "response": response})];
    for item in parts(calls, item, text) {
        events.push(json!({"type": "response.output_item.done", "item": item}));
    }
    events.push(json!({"type": "response.completed", "response": response}));
    events
}

/// OpenAI's Chat Completions API.
fn chat_completion(client: Client, calls: &[ToolCall]) -> Vec<Value> {
    let tool_call = |(index, call): (usize, &ToolCall)| {
        let (name, input) = call.name_and_input(client);
        let function = json!({"name": name, "arguments": input.to_string()});
        json!({"index": index, "id": call.id, "type": "function", "function": function})
    };
    let (delta, reason) = match Vec::from_iter(calls.iter().enumerate().map(tool_call)) {
        calls if calls.is_empty() => (json!({"role": "assistant", "content": FINAL_REPLY}), "stop"),
        calls => (json!({"role": "assistant", "tool_calls": calls}), "tool_calls"),
    };
    let (id, usage) =
        (fresh_id("chat"), json!({"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}));
    let chunk = |delta: Value, reason: Option<&str>| {
        json!({
            "id": id, "object": "chat.completion.chunk", "created": 1, "model": "mock", "usage": usage,
            "choices": [{"index": 0, "delta": delta, "finish_reason": reason}],
        })
    };
    vec![chunk(delta, None), chunk(json!({}), Some(reason))]
}

/// Google's Gemini API.
fn generated_content(calls: &[ToolCall]) -> Value {
    let part = |call: &ToolCall| {
        let (name, args) = call.name_and_input(Client::Gemini);
        json!({"functionCall": {"id": call.id, "name": name, "args": args}})
    };
    let content =
        json!({"role": "model", "parts": parts(calls, part, json!({"text": FINAL_REPLY}))});
    json!({"candidates": [{"content": content, "finishReason": "STOP"}]})
}
