//! `holdpoint inject`

mod places;
mod sidecar;
mod splice;

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use self::sidecar::Sidecar;
pub use self::splice::Manifests;
use super::{note, operator::Declined, say, visible};
use crate::config::read_text;

/// Add the sidecar to the pods in Kubernetes manifests
///
/// Prints the manifests with the sidecar of a Helm release in each Pod and pod template, and leaves the rest of the text
/// as it is. A pod that has the sidecar already gets the current one. If a pod could get around the sidecar, nothing is
/// printed, and the exit status is 1.
#[derive(clap::Args)]
pub struct Args {
    /// YAML or JSON, with any number of documents; - is standard input
    #[arg(default_value = "-")]
    manifests: PathBuf,
    /// The output of `helm get manifest` or `helm template` for a release with `sidecar.enabled`
    #[arg(long, value_name = "FILE")]
    release: PathBuf,
    /// Leave the pods alone that lack the label holdpoint/sidecar=RELEASE
    #[arg(long)]
    labelled: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let sidecar = Sidecar::among(objects(&mut read(&args.release)?.documents));
    let sidecar = sidecar.with_context(|| format!("cannot use {}", args.release.display()))?;
    let manifests = read(&args.manifests)?;
    let (mut documents, mut guarded, mut refusals) = (manifests.documents.clone(), Vec::new(), Vec::new());
    let objects = objects(&mut documents);
    ensure!(objects.len() <= MAX_OBJECTS, "the input has over {MAX_OBJECTS} objects: inject it in parts");
    for object in objects {
        let name = name_of(object);
        if args.labelled && !anywhere(object, &|part| sidecar.is_asked_for(part)) {
            continue;
        }
        let Some(place) = place_of_pod(object).with_context(|| name.clone())? else { continue };
        let faults = sidecar.add_to(object, place).with_context(|| name.clone())?;
        refusals.extend(faults.iter().map(|fault| format!("{name}: {fault}")));
        guarded.push(name);
    }
    if !refusals.is_empty() {
        bail!(Declined(refusals.join("\n")));
    }
    ensure!(!guarded.is_empty(), "the input has no {}pod", if args.labelled { "labelled " } else { "" });
    let text = manifests.rewritten(&documents)?;
    say(text.strip_suffix('\n').unwrap_or(&text))?;
    note(visible(&format!("Added the sidecar to {}.", guarded.join(", "))));
    Ok(ExitCode::SUCCESS)
}

const MAX_OBJECTS: usize = 5_000;

fn read(path: &Path) -> anyhow::Result<Manifests> {
    const MAX_MIB: u64 = 64;
    let read = || {
        if path != Path::new("-") {
            return Manifests::parse(read_text(path)?);
        }
        let text = io::read_to_string(io::stdin().take(MAX_MIB << 20))?;
        ensure!((text.len() as u64) < MAX_MIB << 20, "it is not under {MAX_MIB} MiB");
        Manifests::parse(text.trim_start_matches('\u{feff}').into())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// With the items of a `List` in its place.
fn objects(documents: &mut [Value]) -> Vec<&mut Value> {
    let mut found = Vec::new();
    for document in documents {
        if document["items"].is_array() {
            found.extend(document["items"].as_array_mut().into_iter().flat_map(|items| objects(items)));
        } else {
            found.push(document);
        }
    }
    found
}

fn name_of(object: &Value) -> String {
    let name = ["name", "generateName"].iter().find_map(|key| object["metadata"][key].as_str());
    format!("{}/{}", object["kind"].as_str().unwrap_or("(no kind)"), name.unwrap_or("(no name)"))
}

/// A JSON pointer to the object's pod or pod template. Other kinds count if they keep one where a Deployment does.
fn place_of_pod(object: &Value) -> anyhow::Result<Option<&'static str>> {
    let has_containers = |place| object.pointer(&format!("{place}/spec/containers/0")).is_some();
    let place = match object["kind"].as_str().context("it is no Kubernetes object")? {
        "Pod" => "",
        "CronJob" => "/spec/jobTemplate/spec/template",
        "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" | "Job" => "/spec/template",
        _ if has_containers("/spec/template") => "/spec/template",
        _ => {
            let is_pod = |part: &Value| part["containers"][0]["image"].is_string();
            ensure!(!anywhere(object, &is_pod), "it has containers in a place that `inject` does not know");
            return Ok(None);
        }
    };
    ensure!(has_containers(place), "it has no containers at {place}/spec/containers");
    Ok(Some(place))
}

fn anywhere(value: &Value, holds: &impl Fn(&Value) -> bool) -> bool {
    match value {
        Value::Object(map) => holds(value) || map.values().any(|part| anywhere(part, holds)),
        Value::Array(items) => items.iter().any(|part| anywhere(part, holds)),
        _ => false,
    }
}
