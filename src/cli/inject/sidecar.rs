//! The chart's description of its sidecar. What is added and what is refused are both written there, and nowhere else.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context as _, anyhow, bail, ensure};
use cel::{Context, Env, Program};
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Sidecar {
    release: String,
    namespace: String,
    init_containers: Vec<Value>,
    volumes: Vec<Value>,
    image_pull_secrets: Vec<Value>,
    /// The least that the pod gets.
    termination_grace_period_seconds: u32,
    /// For each of the pod's own containers, as are the mounts.
    env: Vec<Value>,
    volume_mounts: Vec<Value>,
    /// Those of the chart's ValidatingAdmissionPolicy.
    variables: Vec<Variable>,
    validations: Vec<Validation>,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    expression: Cel,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Validation {
    expression: Cel,
    message_expression: Cel,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Cel(Program);

/// Kubernetes' own, in seconds.
const DEFAULT_GRACE: u32 = 30;
const LABEL: &str = "holdpoint/sidecar";

impl Sidecar {
    /// Finds it in a release's ConfigMaps.
    pub fn among(objects: Vec<&mut Value>) -> anyhow::Result<Self> {
        let texts: Vec<_> = objects.iter().filter_map(|object| object["data"]["sidecar.json"].as_str()).collect();
        match texts[..] {
            [text] => serde_json::from_str(text).context("its chart is not of this program's version"),
            [] => bail!("it describes no sidecar: give what `helm get manifest` prints, with `sidecar.enabled` set"),
            _ => bail!("it describes {} sidecars: give one release", texts.len()),
        }
    }

    pub fn is_asked_for(&self, pod: &Value) -> bool {
        !pod["metadata"]["labels"][LABEL].is_null()
    }

    /// Changes the pod at `place`, and returns the reasons why it must not run.
    pub fn add_to(&self, object: &mut Value, place: &str) -> anyhow::Result<Vec<String>> {
        if let Some(other) = object["metadata"]["namespace"].as_str().filter(|it| *it != self.namespace) {
            bail!("it is in the namespace `{other}`, but the release is in `{}`", self.namespace);
        }
        let pod = object.pointer_mut(place).context("it has no pod")?;
        let labels = member(member(pod, "metadata")?, "labels")?;
        let label = member(labels, LABEL)?;
        ensure!(label.is_null() || *label == *self.release, "its label {LABEL} names another release, {label}");
        *label = self.release.as_str().into();

        let spec = member(pod, "spec")?;
        list(spec, "initContainers")?.retain(|own| !self.init_containers.iter().any(|ours| same_name(own, ours)));
        for key in ["initContainers", "containers"] {
            for container in list(spec, key)? {
                add(container, "env", &self.env, false)?;
                add(container, "volumeMounts", &self.volume_mounts, false)?;
            }
        }
        add(spec, "initContainers", &self.init_containers, true)?;
        add(spec, "volumes", &self.volumes, true)?;
        add(spec, "imagePullSecrets", &self.image_pull_secrets, false)?;
        let (grace, least) = (member(spec, "terminationGracePeriodSeconds")?, self.termination_grace_period_seconds);
        if grace.is_null() {
            *grace = DEFAULT_GRACE.into();
        }
        if grace.as_f64().context("`terminationGracePeriodSeconds` is not a number")? < least.into() {
            *grace = least.into();
        }
        self.faults(object).context("it cannot be checked, as a field has the wrong type or is missing")
    }

    fn faults(&self, object: &Value) -> anyhow::Result<Vec<String>> {
        let (mut context, mut variables) = (Context::with_env(Arc::new(Env::stdlib())), HashMap::new());
        context.add_variable_from_value("object", cel::to_value(without_nulls(object))?);
        for Variable { name, expression } in &self.variables {
            variables.insert(name.clone(), expression.0.execute(&context)?);
            context.add_variable_from_value("variables", variables.clone());
        }
        let mut faults = Vec::new();
        for validation in &self.validations {
            if validation.expression.0.execute(&context)? != cel::Value::Bool(true) {
                let cel::Value::String(why) = validation.message_expression.0.execute(&context)? else {
                    bail!("a check has no message");
                };
                faults.push(why.to_string());
            }
        }
        Ok(faults)
    }
}

impl TryFrom<String> for Cel {
    type Error = cel::ParseErrors;

    fn try_from(source: String) -> Result<Self, Self::Error> {
        Env::stdlib().compile(&source).map(Self)
    }
}

/// Puts those of `ours` first whose names are new. The others `replace` their namesakes, or give way to them.
fn add(parent: &mut Value, key: &str, ours: &[Value], replace: bool) -> anyhow::Result<()> {
    for item in ours.iter().rev() {
        let items = list(parent, key)?;
        match items.iter_mut().find(|own| same_name(own, item)) {
            Some(own) if replace => own.clone_from(item),
            Some(_) => {}
            None => items.insert(0, item.clone()),
        }
    }
    Ok(())
}

fn same_name(one: &Value, other: &Value) -> bool {
    one["name"] == other["name"]
}

fn member<'a>(parent: &'a mut Value, key: &str) -> anyhow::Result<&'a mut Value> {
    if parent.is_null() {
        *parent = Map::new().into();
    }
    let map = parent.as_object_mut().ok_or_else(|| anyhow!("what should hold `{key}` is not a mapping"))?;
    Ok(map.entry(key).or_insert(Value::Null))
}

fn list<'a>(parent: &'a mut Value, key: &str) -> anyhow::Result<&'a mut Vec<Value>> {
    let list = member(parent, key)?;
    if list.is_null() {
        *list = Value::Array(Vec::new());
    }
    list.as_array_mut().with_context(|| format!("`{key}` is not a list"))
}

/// To the API server, a key without a value is no key.
fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(map) => {
            map.iter().filter(|(_, it)| !it.is_null()).map(|(key, it)| (key.clone(), without_nulls(it))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        other => other.clone(),
    }
}
