//! What tasks do.

mod command;
pub(crate) mod http;
pub(crate) mod kube;

use flow::{Cx, ResultExt, TaskError};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::bounds::{MAX_OUTPUT_BYTES, MAX_UNUSED_OUTPUT_BYTES};
use crate::format::{Task, Verb, parse_duration};
use crate::process::Capture;
use crate::runtime::Scope;

/// A value, or what keeps it from being used, such as "is not UTF-8 text".
pub(crate) type Output = Result<Json, String>;

/// One attempt at an action.
pub(crate) struct Attempt<'a> {
    pub(crate) cx: &'a Cx<Scope>,
    pub(crate) task: &'a Task,
    pub(crate) is_undo: bool,
}

#[derive(Deserialize)]
struct Sleep {
    duration: String,
}

impl Attempt<'_> {
    /// `settings` are the action's own, with their expressions evaluated.
    pub(crate) async fn perform(&self, verb: Verb, settings: Json) -> Result<Output, TaskError> {
        let result = match verb {
            Verb::Run => command::run(self, read(settings)?).await,
            Verb::Sleep => self.until_cancelled(sleep(read(settings)?)).await,
            Verb::Http => self.until_cancelled(http::send(self, read(settings)?)).await,
            Verb::Apply => self.until_cancelled(kube::apply(self, read(settings)?)).await,
            Verb::Wait => self.until_cancelled(kube::wait(self, read(settings)?)).await,
            Verb::Delete => self.until_cancelled(kube::delete(self, read(settings)?)).await,
        };
        result.map_err(|error| self.cx.session.secrets.mask_error(error))
    }

    /// Only a command has a use for a grace period. Boxing keeps commands from paying for the
    /// large futures of the other actions.
    fn until_cancelled<F>(&self, work: F) -> impl Future<Output = F::Output>
    where
        F: Future<Output = Result<Output, TaskError>>,
    {
        Box::pin(async {
            tokio::select! {
                result = work => result,
                () = self.cx.cancelled() => Err(stopped()),
            }
        })
    }

    fn output_is_wanted(&self) -> bool {
        !self.is_undo && (self.task.output_is_used || self.task.parses_json)
    }

    fn capture(&self) -> Capture {
        Capture::up_to(if self.output_is_wanted() {
            MAX_OUTPUT_BYTES
        } else {
            MAX_UNUSED_OUTPUT_BYTES
        })
    }

    fn output(&self, capture: Capture) -> Result<Output, TaskError> {
        let text = capture.into_text();
        if self.is_undo || !self.task.parses_json {
            return Ok(text.map(Json::String));
        }
        let text = text.map_err(|why| TaskError::severe(format!("the output {why}")))?;
        let json = serde_json::from_str(text.trim_start_matches('\u{feff}'));
        json.map(Ok).during("the output is not JSON").severe()
    }
}

fn read<T: DeserializeOwned>(settings: Json) -> Result<T, TaskError> {
    serde_json::from_value(settings).severe()
}

async fn sleep(Sleep { duration }: Sleep) -> Result<Output, TaskError> {
    tokio::time::sleep(parse_duration(&duration).severe()?).await;
    Ok(Ok(Json::Null))
}

/// The engine reports why it stopped an attempt in place of this.
fn stopped() -> TaskError {
    TaskError::minor("stopped")
}

/// Our build of rustls does not choose a provider by itself.
#[allow(deprecated, reason = "kube's client is built on ring")]
fn install_tls_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// The gist of an action, for a dry run. Manifests, headers and bodies may hold secrets.
pub(crate) fn describe(verb: Verb, settings: &Json) -> String {
    let join = |value: &Json, paths: &[&str]| {
        let parts = paths.iter().filter_map(|path| value.pointer(path)).cloned();
        parts.map(crate::expr::to_text).collect::<Vec<_>>().join(" ")
    };
    let manifest = |manifest: &Json| match manifest.as_str() {
        Some(path) if !path.contains('\n') => path.to_owned(),
        Some(_) => "manifests given as text".to_owned(),
        None => join(manifest, &["/kind", "/metadata/name"]),
    };
    match (verb, &settings["manifests"]) {
        (Verb::Run, _) => join(settings, &["/script", "/arguments"]),
        (Verb::Sleep, _) => join(settings, &["/duration"]),
        (Verb::Http, _) => http::shown(&join(settings, &["/url"])),
        (Verb::Apply, Json::Array(all)) => all.iter().map(manifest).collect::<Vec<_>>().join(", "),
        (Verb::Apply, one) => manifest(one),
        (Verb::Wait | Verb::Delete, _) => {
            join(settings, &["/target/kind", "/target/name", "/target/selector"])
        }
    }
}
