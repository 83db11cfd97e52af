//! The variables that choose where spans go. The SDK reads the rest itself.

use std::time::Duration;

use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector};
use reqwest::Url;

use super::Error;

const JAEGER_ENDPOINT: &str = "OTEL_EXPORTER_JAEGER_ENDPOINT";
const DEFAULT_JAEGER_ENDPOINT: &str = "http://localhost:14268/api/traces";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Destination {
    pub(super) protocol: Protocol,
    pub(super) uses_tls: bool,
    /// A PEM file of the only authorities to trust.
    pub(super) certificate: Option<Variable>,
    pub(super) timeout: Duration,
}

#[derive(Debug, PartialEq)]
pub(super) enum Protocol {
    Http,
    Grpc,
    Jaeger(Url),
}

#[derive(Debug)]
pub(super) struct Variable {
    pub(super) name: String,
    pub(super) value: String,
}

impl Destination {
    pub(super) fn from_env() -> Result<Option<Self>, Error> {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    fn from_variables(read: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, Error> {
        let get = |name: &str| {
            let value = read(name).filter(|value| !value.trim().is_empty())?;
            Some(Variable { name: name.to_owned(), value: value.trim().to_owned() })
        };
        let otlp = |setting: &str| {
            get(&format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"))
                .or_else(|| get(&format!("OTEL_EXPORTER_OTLP_{setting}")))
        };
        let is_jaeger = match get("OTEL_TRACES_EXPORTER") {
            _ if get("OTEL_SDK_DISABLED").is_some_and(|flag| flag.is("true")) => return Ok(None),
            Some(exporter) if exporter.is("none") => return Ok(None),
            Some(exporter) if exporter.is("otlp") => false,
            Some(exporter) if exporter.is("jaeger") => true,
            Some(exporter) => return Err(exporter.is_not("otlp, jaeger or none")),
            None if otlp("ENDPOINT").is_some() => false,
            None if get(JAEGER_ENDPOINT).is_some() => true,
            None => return Ok(None),
        };
        if is_jaeger {
            let default =
                || Variable { name: JAEGER_ENDPOINT.into(), value: DEFAULT_JAEGER_ENDPOINT.into() };
            let endpoint = get(JAEGER_ENDPOINT).unwrap_or_else(default);
            return Self::jaeger(&endpoint, timeout(get("OTEL_EXPORTER_JAEGER_TIMEOUT"))?)
                .map(Some);
        }
        Self::otlp(otlp).map(Some)
    }

    fn jaeger(endpoint: &Variable, timeout: Duration) -> Result<Self, Error> {
        let mut url = endpoint.url()?;
        if url.path() == "/" {
            url.set_path("/api/traces");
        }
        let uses_tls = url.scheme() == "https";
        Ok(Self { protocol: Protocol::Jaeger(url), uses_tls, certificate: None, timeout })
    }

    fn otlp(setting: impl Fn(&str) -> Option<Variable>) -> Result<Self, Error> {
        let protocol = match setting("PROTOCOL") {
            Some(protocol) if protocol.is("grpc") => Protocol::Grpc,
            Some(protocol) if !protocol.is("http/protobuf") => {
                return Err(protocol.is_not("http/protobuf or grpc"));
            }
            _ => Protocol::Http,
        };
        let uses_tls = match setting("ENDPOINT") {
            Some(bare) if protocol == Protocol::Grpc && !bare.value.contains("://") => {
                !setting("INSECURE").is_some_and(|flag| flag.is("true"))
            }
            Some(endpoint) => endpoint.url()?.scheme() == "https",
            None => false,
        };
        let timeout = timeout(setting("TIMEOUT"))?;
        Ok(Self { protocol, uses_tls, certificate: setting("CERTIFICATE"), timeout })
    }
}

impl Variable {
    fn is(&self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }

    fn is_not(&self, expected: &str) -> Error {
        Error(format!("{} is {:?}; expected {expected}", self.name, self.value))
    }

    fn url(&self) -> Result<Url, Error> {
        let url =
            Url::parse(&self.value).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        // The value is not shown, since it may hold a password.
        url.ok_or_else(|| {
            Error(format!("{} must be a URL that starts with http:// or https://", self.name))
        })
    }
}

fn timeout(variable: Option<Variable>) -> Result<Duration, Error> {
    let Some(variable) = variable else { return Ok(DEFAULT_TIMEOUT) };
    match variable.value.parse::<u32>() {
        // The specification's word for no limit.
        Ok(0) => Ok(Duration::from_millis(u32::MAX.into())),
        Ok(millis) => Ok(Duration::from_millis(millis.into())),
        Err(_) => Err(variable.is_not("milliseconds")),
    }
}

pub(super) fn resource(service: &str) -> Resource {
    let is_named = std::env::var("OTEL_SERVICE_NAME").is_ok_and(|name| !name.is_empty())
        || EnvResourceDetector::new().detect().get(&"service.name".into()).is_some();
    let resource = Resource::builder();
    if is_named { resource } else { resource.with_service_name(service.to_owned()) }.build()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `variables` are `NAME=value` pairs, less the prefix `OTEL_`.
    fn protocol(variables: &str) -> Result<Option<Protocol>, String> {
        let read = |name: &str| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|(key, _)| name == format!("OTEL_{key}")).map(|(_, value)| value.to_owned())
        };
        let destination = Destination::from_variables(read).map_err(|error| error.to_string())?;
        Ok(destination.map(|destination| destination.protocol))
    }

    #[test]
    fn nothing_is_traced_unless_asked() {
        for variables in [
            "",
            "SERVICE_NAME=x EXPORTER_OTLP_ENDPOINT=",
            "EXPORTER_OTLP_ENDPOINT=http://a TRACES_EXPORTER=none",
            "TRACES_EXPORTER=otlp SDK_DISABLED=TRUE",
        ] {
            assert_eq!(protocol(variables), Ok(None), "{variables}");
        }
    }

    #[test]
    fn otlp_over_http_is_the_default() {
        let jaeger = || Protocol::Jaeger("http://a/api/traces".parse().unwrap());
        for (variables, expected) in [
            ("TRACES_EXPORTER=otlp", Protocol::Http),
            (
                "EXPORTER_OTLP_TRACES_ENDPOINT=http://b EXPORTER_JAEGER_ENDPOINT=http://a",
                Protocol::Http,
            ),
            ("EXPORTER_OTLP_ENDPOINT=a:4317 EXPORTER_OTLP_PROTOCOL=grpc", Protocol::Grpc),
            ("EXPORTER_JAEGER_ENDPOINT=http://a", jaeger()),
            (
                "TRACES_EXPORTER=jaeger EXPORTER_JAEGER_ENDPOINT=http://a EXPORTER_OTLP_ENDPOINT=x",
                jaeger(),
            ),
        ] {
            assert_eq!(protocol(variables), Ok(Some(expected)), "{variables}");
        }
    }

    #[test]
    fn a_bad_value_names_its_variable_and_no_password() {
        for (variables, expected) in [
            ("TRACES_EXPORTER=zipkin", r#"OTEL_TRACES_EXPORTER is "zipkin"; expected otlp"#),
            (
                "EXPORTER_OTLP_ENDPOINT=me:hunter2@a:4318",
                "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL",
            ),
            (
                "TRACES_EXPORTER=otlp EXPORTER_OTLP_PROTOCOL=http/json",
                "expected http/protobuf or grpc",
            ),
            ("TRACES_EXPORTER=otlp EXPORTER_OTLP_TIMEOUT=2s", "expected milliseconds"),
        ] {
            let error = protocol(variables).unwrap_err();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }
}
