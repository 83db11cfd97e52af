//! Expressions, and the values that hold them.
//!
//! A result is never read as a template again, so a value arrives exactly as it was given.

mod data;
mod filters;
mod scan;

use std::sync::Arc;

use minijinja::value::{Serde, ValueKind};
use minijinja::{Error, ErrorKind, Value};
use serde_json::Value as Json;

pub(crate) use self::data::{Data, Template, to_text};
use self::filters::ENVIRONMENT;
use crate::bounds::{MAX_DEPTH, MAX_EXPRESSION_BYTES, MAX_VALUES};
use crate::mistakes::suggestion;

/// The function that stands for `tasks.ID.output` once an expression is scanned.
const OUTPUT: &str = "_output";

/// What an expression may name.
#[derive(Clone, Copy)]
pub(crate) struct Names<'a> {
    pub(crate) params: &'a dyn Declared,
    pub(crate) item: bool,
}

/// The parameters of a flow.
pub(crate) trait Declared {
    fn has(&self, name: &str) -> bool;
    fn suggest(&self, name: &str) -> String;
}

/// What the names stand for in a run.
pub(crate) trait Variables {
    fn params(&self) -> Value;
    fn item(&self) -> Value;
    /// `None` if the task has no output; an error if it has one that cannot be used.
    fn output(&self, task: &str) -> Result<Option<Value>, String>;
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Unavailable {
    /// The value needs the output of this task, which has none.
    Output(String),
    Error(String),
}

/// Checked, but kept as text: compiled expressions take kilobytes each.
#[derive(Debug)]
pub(crate) struct Expression {
    written: String,
    code: String,
    tasks: Vec<String>,
    uses_item: bool,
}

impl Expression {
    pub(crate) fn parse(written: &str, names: Names<'_>) -> Result<Self, String> {
        let written = written.trim();
        if written.len() > MAX_EXPRESSION_BYTES {
            return Err(format!("an expression passes the limit of {MAX_EXPRESSION_BYTES} bytes"));
        }
        let bad = |why: String| format!("bad expression `{written}`: {why}");
        let scan::Scanned { code, tasks } = scan::scan(written, names.params).map_err(bad)?;
        let compiled = ENVIRONMENT.compile_expression(&code).map_err(|error| bad(cause(&error)))?;
        let variables = compiled.undeclared_variables(false);
        let is_known = |name: &str| match name {
            "params" | OUTPUT => true,
            "item" => names.item,
            _ => ENVIRONMENT.globals().any(|(global, _)| global == name),
        };
        if let Some(unknown) = variables.iter().filter(|name| !is_known(name)).min() {
            return Err(bad(unknown_name(unknown, names)));
        }
        let uses_item = variables.contains("item");
        drop(compiled);
        Ok(Self { written: written.to_owned(), code, tasks, uses_item })
    }

    pub(crate) fn written(&self) -> &str {
        &self.written
    }

    /// The tasks whose outputs it uses.
    pub(crate) fn tasks(&self) -> &[String] {
        &self.tasks
    }

    pub(crate) fn uses_item(&self) -> bool {
        self.uses_item
    }

    pub(crate) fn evaluate(&self, variables: &dyn Variables) -> Result<Json, Unavailable> {
        let outputs: Arc<[_]> = self.tasks.iter().map(|task| variables.output(task)).collect();
        let missing = outputs.iter().position(|output| matches!(output, Ok(None)));
        let output = move |index: usize, is_optional: bool| match outputs.get(index) {
            Some(Ok(Some(value))) => Ok(value.clone()),
            Some(Err(why)) => Err(Error::new(ErrorKind::InvalidOperation, why.clone())),
            _ if is_optional => Ok(Value::UNDEFINED),
            _ => Err(Error::from(ErrorKind::UndefinedError)),
        };
        let context = Value::from_pairs([
            ("params", variables.params()),
            ("item", variables.item()),
            (OUTPUT, Value::from_function(output)),
        ]);
        let result = ENVIRONMENT.compile_expression(&self.code).and_then(|code| code.eval(context));
        result.and_then(|value| to_json(&value, 0, &mut 0)).map_err(|error| match missing {
            Some(task) if error.kind() == ErrorKind::UndefinedError => {
                Unavailable::Output(self.tasks[task].clone())
            }
            _ => {
                Unavailable::Error(format!("cannot evaluate `{}`: {}", self.written, cause(&error)))
            }
        })
    }

    /// Text that spells `false` is false, since commands and environment variables give only text.
    pub(crate) fn holds(&self, variables: &dyn Variables) -> Result<bool, Unavailable> {
        let value = self.evaluate(variables)?;
        let spelled = value.as_str().and_then(crate::yaml::boolean);
        Ok(spelled.unwrap_or_else(|| from_json(&value).is_true()))
    }
}

fn unknown_name(name: &str, names: Names<'_>) -> String {
    match name {
        "item" => "`item` exists only in a task with `for_each`".to_owned(),
        _ if names.params.has(name) => format!("unknown name {name:?}; write `params.{name}`"),
        _ => format!("unknown name {name:?}{}", suggestion(name, ["params", "tasks", "item"])),
    }
}

fn cause(error: &Error) -> String {
    match (error.kind(), error.detail()) {
        (ErrorKind::UndefinedError, _) => "it uses a field or an item that does not exist".into(),
        (ErrorKind::OutOfFuel, _) => "it takes too many steps".into(),
        (_, Some(detail)) => detail.to_owned(),
        (kind, None) => kind.to_string(),
    }
}

pub(crate) fn from_json(json: &Json) -> Value {
    Value::from(Serde(json))
}

/// Tells the result of an `if` without `else`, which the language lets pass, from a missing value.
fn is_omitted(value: &Value) -> bool {
    let probe = ENVIRONMENT.compile_expression("not value");
    probe.and_then(|probe| probe.eval(Value::from_pairs([("value", value.clone())]))).is_ok()
}

/// Unlike serializing, this refuses undefined parts, and lazy lists without end.
fn to_json(value: &Value, depth: usize, count: &mut usize) -> Result<Json, Error> {
    let invalid = |why: String| Error::new(ErrorKind::InvalidOperation, why);
    *count += 1 + value.as_str().map_or(0, |text| text.len() / 32);
    if *count > MAX_VALUES || depth > MAX_DEPTH {
        return Err(invalid("the result is too large or too deep".into()));
    }
    let mut convert = |part: Value| to_json(&part, depth + 1, count);
    match value.kind() {
        ValueKind::Undefined if is_omitted(value) => Ok(Json::Null),
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        ValueKind::Seq | ValueKind::Iterable => value.try_iter()?.map(convert).collect(),
        ValueKind::Map => value
            .try_iter()?
            .map(|key| Ok((key.to_string(), convert(value.get_item(&key)?)?)))
            .collect(),
        _ => serde_json::to_value(value).map_err(|error| invalid(error.to_string())),
    }
}

#[cfg(test)]
mod tests;
