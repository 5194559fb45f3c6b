//! The chat messages of frameworks that do not store them as a role with its content.

use serde_json::{Value as Json, json};

use super::messages::Message;

/// `None` if it is in none of their formats.
pub(super) fn read(value: &Json) -> Option<Vec<Message>> {
    openai_item(value).map(|it| vec![it]).or_else(|| gemini(value)).or_else(|| pydantic_ai(value))
}

fn text<'a>(value: &'a Json, key: &str) -> Option<&'a str> {
    value.get(key)?.as_str()
}

fn shown(content: Option<&Json>) -> String {
    match content {
        Some(Json::String(text)) => text.clone(),
        None | Some(Json::Null) => String::new(),
        Some(other) => other.to_string(),
    }
}

fn said(role: &str, content: String, calls: Vec<Json>) -> Message {
    let tool_calls = (!calls.is_empty()).then(|| Json::from(calls).to_string());
    Message { id: None, role: role.to_owned(), content, tool_calls, tool_call_id: None }
}

fn result(call: Option<&str>, content: Option<&Json>) -> Message {
    Message { tool_call_id: call.map(str::to_owned), ..said("tool", shown(content), Vec::new()) }
}

/// In the form that LangChain has. Some frameworks keep the arguments as the model's text.
fn call(id: Option<&str>, name: Option<&str>, arguments: Option<&Json>) -> Json {
    let parsed = arguments.and_then(Json::as_str).and_then(|it| it.parse::<Json>().ok());
    json!({"id": id, "name": name, "args": parsed.as_ref().or(arguments)})
}

/// An item of OpenAI's Responses API.
fn openai_item(item: &Json) -> Option<Message> {
    let id = text(item, "call_id");
    match text(item, "type")? {
        "function_call" => {
            let call = call(Some(id?), text(item, "name"), item.get("arguments"));
            Some(said("assistant", String::new(), vec![call]))
        }
        "function_call_output" => Some(result(Some(id?), item.get("output"))),
        "message" => {
            let blocks = item.get("content")?.as_array()?.iter();
            let texts = blocks
                .map(|it| text(it, "text").filter(|_| text(it, "type") == Some("output_text")));
            Some(said(text(item, "role")?, texts.collect::<Option<String>>()?, Vec::new()))
        }
        _ => None,
    }
}

/// The `Content` of Google's models, which is in the events of its ADK.
fn gemini(content: &Json) -> Option<Vec<Message>> {
    let role = match text(content, "role")? {
        "model" => "assistant",
        "user" => "user",
        _ => return None,
    };
    let (mut words, mut calls, mut messages) = (String::new(), Vec::new(), Vec::new());
    for part in content.get("parts")?.as_array()? {
        let field = |name| part.get(name).filter(|it| it.is_object());
        if let Some(it) = field("function_call") {
            calls.push(call(text(it, "id"), text(it, "name"), it.get("args")));
        } else if let Some(it) = field("function_response") {
            messages.push(result(text(it, "id"), it.get("response")));
        } else if part.get("thought") != Some(&Json::Bool(true)) {
            words.extend(text(part, "text"));
        }
    }
    let has_more = !words.is_empty() || !calls.is_empty();
    messages.extend(has_more.then(|| said(role, words, calls)));
    Some(messages)
}

fn pydantic_ai(message: &Json) -> Option<Vec<Message>> {
    text(message, "kind").filter(|kind| ["request", "response"].contains(kind))?;
    let (mut words, mut calls, mut messages) = (String::new(), Vec::new(), Vec::new());
    for part in message.get("parts")?.as_array()? {
        let (content, id) = (part.get("content"), text(part, "tool_call_id"));
        let tool = text(part, "tool_name");
        match text(part, "part_kind")? {
            "system-prompt" => messages.push(said("system", shown(content), Vec::new())),
            "tool-return" | "retry-prompt" if tool.is_some() => messages.push(result(id, content)),
            "user-prompt" | "retry-prompt" => {
                messages.push(said("user", shown(content), Vec::new()))
            }
            "text" => words.push_str(&shown(content)),
            "tool-call" => calls.push(call(id, tool, part.get("args"))),
            _ => {}
        }
    }
    let has_more = !words.is_empty() || !calls.is_empty();
    messages.extend(has_more.then(|| said("assistant", words, calls)));
    Some(messages)
}
