//! A coding agent's question before it runs one of its own tools.
//!
//! The hook process, which shares the agent's files, turns the agent's event into a question. The gate reads that.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use http::Request;
use serde_json::json;

use super::{Bounds, Call, Dialect, Manner, ambiguous};
use crate::action::{
    Arguments, COMMON_TOOLS, Caller, Draft, HOOK, PATH_ARGUMENTS, Target, Unreadable, anchored, excerpt,
    json::{Canonical, Json, push_object},
    normalised,
};

/// The agents with a hook. Each is the upstream of its own calls.
pub const AGENTS: [&str; 4] = ["claude-code", "codex", "cursor", "gemini"];

/// The file system as the agent sees it.
pub trait Disk {
    fn cwd(&self) -> Option<String>;
    fn home(&self) -> Option<String>;
    /// An absolute path with its links followed, as far as it exists.
    fn real(&self, path: &str) -> String;
    /// At most `limit` of the paths that an absolute one matches, if it has a shell's wildcards.
    fn matching(&self, path: &str, limit: usize) -> Vec<String>;
}

/// Stands in where no file may be looked at.
pub struct NoDisk;

impl Disk for NoDisk {
    fn cwd(&self) -> Option<String> {
        Some("/project".into())
    }

    fn home(&self) -> Option<String> {
        Some("/home/user".into())
    }

    fn real(&self, path: &str) -> String {
        path.into()
    }

    fn matching(&self, _: &str, _: usize) -> Vec<String> {
        Vec::new()
    }
}

/// From the JSON that an agent gives its hook to the question for the gate. Ids and descriptions stay behind.
pub fn question(event: &str, disk: &impl Disk) -> Result<String, Unreadable> {
    let event = parse(event.as_bytes(), MAX_DEPTH)?;
    let event = event.view();
    let (tool, input) = tool_call(event)?;
    let mut args: BTreeMap<_, _> = input.view().members().map(|(key, value)| (key, value.text().to_owned())).collect();
    let text = |json: Option<Json<'_>>| json?.as_str().filter(|text| !text.is_empty()).map(|text| text.into_owned());
    let workspace = || text(event.get("workspace_roots").and_then(|roots| roots.items().next()));
    let (own, home) = (disk.cwd(), disk.home().map(|home| disk.real(&home)));
    let Some(cwd) = text(event.get("cwd")).or_else(workspace).or(own.clone()) else {
        return ambiguous("The hook's input has no `cwd`.");
    };
    let mut cwd = anchored(&cwd, own.as_deref(), home.as_deref());
    let is = |common: &str| tool == common || COMMON_TOOLS.iter().any(|it| it.0 == common && it.1.contains(&&*tool));

    if is("Bash") {
        for name in ["working_directory", "workdir", "cwd", "dir_path", "directory"] {
            cwd = text(input.view().get(name)).map_or(cwd.clone(), |dir| anchored(&dir, Some(&cwd), home.as_deref()));
            args.remove(name);
        }
        args.remove("timeout");
        if ["command", "cmd"].iter().all(|name| args.get(*name).is_none_or(|command| command == "null")) {
            return ambiguous(format!("The call to {} has no `command`.", excerpt(&tool)));
        }
    } else if is("Edit") && is("Write") {
        let patch = args.remove("command").or_else(|| args.remove("input"));
        args.extend(patch.map(|patch| ("patch".into(), patch)));
    }
    let (cwd, mut found) = (disk.real(&cwd), Vec::new());
    // To an MCP server, a `description` or a `path` may mean anything.
    if !tool.to_ascii_lowercase().starts_with("mcp") && event.get("mcp_context").is_none_or(Json::is_null) {
        args.retain(|name, _| !matches!(&**name, "description" | "explanation" | "justification"));
        let one_file = ["Read", "Write", "Edit", "Delete"].into_iter().any(is) && !args.contains_key("file_path");
        for (name, path) in PATH_ARGUMENTS.into_iter().filter_map(|name| Some((name, text(input.view().get(name))?))) {
            let path = anchored(&path, Some(&cwd), home.as_deref());
            let (typed, real) = (normalised(&path), disk.real(&path));
            // Some agents drop `..` before they open a file, which can lead elsewhere.
            found.extend([disk.real(&typed), typed].into_iter().filter(|other| *other != real));
            args.remove(name);
            let name = if one_file && !args.contains_key("file_path") { "file_path" } else { name };
            args.insert(name.into(), json!(real).to_string());
        }
    }
    let mut arguments = String::new();
    push_object(&mut arguments, args, |out, _, value| out.push_str(&value));
    let spell =
        |params: &serde_json::Value| format!(r#"{{"tool":{},"args":{arguments},"params":{params}}}"#, json!(tool));
    let mut params = json!({ "cwd": cwd, "home": home });

    let draft = draft(Caller::default(), "".into(), spell(&params).as_bytes(), MAX_DEPTH)?;
    let mut room = MAX_FILES;
    for path in draft.typed_paths(&draft.script(None)) {
        let (matching, typed) = (disk.matching(&path, room), normalised(&path));
        room -= matching.len();
        let spellings = matching.iter().chain([&path]).flat_map(|path| [normalised(path), disk.real(path)]);
        found.extend(spellings.filter(|other| *other != typed));
    }
    found.sort();
    found.dedup();
    if !found.is_empty() {
        params["files"] = json!(found);
    }
    if room == 0 {
        params["more_files"] = json!(true);
    }
    Ok(spell(&params))
}

/// Reads what [`question`] wrote.
pub fn read(caller: Caller, agent: Arc<str>, question: &[u8], bounds: Bounds) -> Result<Call, Unreadable> {
    if question.len() > bounds.body {
        return Err(Bounds::too_large(bounds.body));
    }
    let draft = draft(caller, agent, question, bounds.json_depth)?;
    let safe = draft.tool_names().any(|name| matches!(name, "Read" | "Grep" | "Glob"));
    Ok(Call {
        draft,
        presented: Default::default(),
        manner: Manner { dialect: Dialect::Http, key: None, safe, leg: None },
    })
}

const MAX_DEPTH: usize = 128;
/// That one call's wildcards may match.
const MAX_FILES: usize = 10_000;

fn draft(caller: Caller, upstream: Arc<str>, question: &[u8], depth: usize) -> Result<Draft, Unreadable> {
    let question = parse(question, depth)?;
    let [tool, args, params] = ["tool", "args", "params"].map(|name| question.view().get(name));
    let (Some(tool), Some(args), Some(params)) = (tool.and_then(Json::as_str), args, params) else {
        return ambiguous("A hook's question has `tool`, `args` and `params`.");
    };
    Ok(Draft {
        caller,
        upstream,
        method: HOOK.into(),
        target: Target::Tool(tool.into()),
        query: Arguments::Empty,
        args: Arguments::Json(args.into()),
        params: Some(params.into()),
        request: Request::new(Bytes::new()),
    })
}

fn parse(json: &[u8], depth: usize) -> Result<Canonical, Unreadable> {
    Canonical::parse(json, depth).or_else(|why| ambiguous(format!("The hook's input cannot be read: {why}.")))
}

/// The tool's name, and its input as an object.
fn tool_call(event: Json<'_>) -> Result<(String, Canonical), Unreadable> {
    let only = |name: &str, value: Option<Json<'_>>| {
        parse(format!(r#"{{"{name}":{}}}"#, value.map_or("null", Json::text)).as_bytes(), MAX_DEPTH)
    };
    let name = event.get("hook_event_name").and_then(Json::as_str);
    let (tool, input) = (event.get("tool_name").and_then(Json::as_str), event.get("tool_input"));
    let tool = match (name.as_deref(), tool.filter(|tool| !tool.is_empty())) {
        (Some("beforeShellExecution"), _) => return Ok(("Shell".into(), only("command", event.get("command"))?)),
        (Some("beforeReadFile"), _) => return Ok(("Read".into(), only("file_path", event.get("file_path"))?)),
        (Some("beforeMCPExecution"), Some(tool)) => format!("MCP:{tool}"),
        (Some("PreToolUse" | "preToolUse" | "BeforeTool") | None, Some(tool)) => tool.into(),
        (Some("PreToolUse" | "preToolUse" | "BeforeTool") | None, None) => {
            return ambiguous("The hook's input has no `tool_name`.");
        }
        (Some(other), _) => {
            return ambiguous(format!("The hook is for the event before a tool runs, not {}.", excerpt(other)));
        }
    };
    let input = match (input, input.and_then(Json::as_str)) {
        (Some(input), _) if input.is_object() => input.into(),
        // Cursor sends an MCP tool's arguments as JSON text, and a patch as it is.
        (_, Some(text)) if text.trim_start().starts_with('{') => parse(text.as_bytes(), MAX_DEPTH)?,
        (_, Some(_)) => only("input", input)?,
        _ => return ambiguous("The hook's input has no `tool_input` object."),
    };
    Ok((tool, input))
}
