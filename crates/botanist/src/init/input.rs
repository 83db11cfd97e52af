//! Reads the folder that describes a cluster: a Shoot, and the extensions on offer.

use std::fmt;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use gardener_api::garden::{API_VERSION, Field, Kind, Manifest};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;

use super::kinds::{Deployment, Registration, ShootExtras};
use super::selection;
use crate::input::document::{Document, Origin};
use crate::{Diagnostic, Diagnostics, Input, Manifests};

const DEPLOYMENT_API_VERSION: &str = "core.gardener.cloud/v1";
/// Kinds that the Shoot's reader takes or warns of. Any other is probably misspelt.
const OTHER_KINDS: &str = "Shoot CloudProfile Seed Project BackupBucket BackupEntry \
    ControllerInstallation CredentialsBinding ExposureClass InternalSecret NamespacedCloudProfile \
    Quota SecretBinding ShootState WorkloadIdentity ClusterRole ClusterRoleBinding ConfigMap \
    Kustomization Namespace Role RoleBinding ServiceAccount";

/// A Shoot, with the extension controllers that could serve it.
pub struct InitInput {
    pub(super) shoot: Input,
    pub(super) extras: ShootExtras,
    pub(super) catalogue: Catalogue,
    warnings: Vec<Diagnostic>,
}

#[derive(Default)]
pub(super) struct Catalogue {
    pub(super) registrations: Vec<Placed<Registration>>,
    pub(super) deployments: Vec<Placed<Deployment>>,
    pub(super) crds: Vec<CustomResourceDefinition>,
    secrets: Vec<Value>,
}

pub(super) struct Placed<K> {
    pub(super) object: K,
    pub(super) origin: Origin,
}

impl InitInput {
    /// Reads files, folders and `-`. Fails if the Shoot needs an extension that none offers.
    pub fn load(paths: &[PathBuf]) -> Result<Self, Diagnostics> {
        let (mut catalogue, mut errors) = (Catalogue::default(), Vec::new());
        let shoot =
            Manifests::load_sharing(paths, |document| catalogue.take(document, &mut errors));
        let shoot = match shoot.and_then(Manifests::into_shoot) {
            Ok(shoot) => shoot,
            Err(mistakes) => return Err(mistakes.and(errors)),
        };
        let (extras, findings) = Manifest::<ShootExtras>::decode(shoot.shoot.to_json());
        errors.extend(findings.errors.iter().map(|found| shoot.at(&found.field, &found.message)));
        Diagnostics::check(errors)?;
        let mut warnings = shoot.warnings().to_vec();
        // Only a reconcile has no use for it.
        warnings.retain(|warning| !warning.field().ends_with("].controlPlane"));
        let input = Self { shoot, extras: ShootExtras::clone(&extras), catalogue, warnings };
        // The flow selects again, once the pools have their default images.
        selection::select(&input, &input.shoot.shoot)?;
        Ok(input)
    }

    /// What the author of the manifests should know.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }
}

/// Charts' values and pull secrets stay out of it.
impl fmt::Debug for InitInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InitInput").field("shoot", &self.shoot.name()).finish_non_exhaustive()
    }
}

impl Catalogue {
    /// Gives back a document that is not for `init` alone.
    fn take(&mut self, document: Document, errors: &mut Vec<Diagnostic>) -> Option<Document> {
        let Some(kind) = document.value["kind"].as_str() else { return Some(document) };
        let mut fail = |message| errors.push(document.origin.at(&Field::new("kind"), message));
        match kind {
            Registration::KIND => file(document, API_VERSION, &mut self.registrations, errors),
            Deployment::KIND => {
                file(document, DEPLOYMENT_API_VERSION, &mut self.deployments, errors);
            }
            "Secret" => self.secrets.push(document.value),
            "CustomResourceDefinition" => {
                match serde_json::from_value::<CustomResourceDefinition>(document.value.clone()) {
                    Ok(crd) if crd.metadata.name.is_some() && !crd.spec.versions.is_empty() => {
                        self.crds.push(crd);
                    }
                    Ok(_) => fail("this CRD needs a name and a version".to_owned()),
                    Err(error) => fail(format!("this is not a valid CRD: {error}")),
                }
            }
            _ if OTHER_KINDS.split_whitespace().any(|known| known == kind) => {
                return Some(document);
            }
            _ => fail(format!("{kind:.60} is not a kind that init knows")),
        }
        None
    }

    /// The Docker configuration in the named pull secret.
    pub(super) fn credentials(&self, name: &str) -> Result<Vec<u8>, String> {
        const KEY: &str = ".dockerconfigjson";
        let secret = self.secrets.iter().find(|secret| secret["metadata"]["name"] == name);
        let secret = secret.ok_or_else(|| format!("the input has no Secret {name:?}"))?;
        let encoded = || base64(secret["data"][KEY].as_str()?);
        let config = secret["stringData"][KEY].as_str().map(Vec::from).or_else(encoded);
        config
            .filter(|config| serde_json::from_slice::<Value>(config).is_ok_and(|c| c.is_object()))
            .ok_or_else(|| format!("the Secret {name:?} has no JSON under {KEY}"))
    }
}

/// Decodes base64 that may be broken into lines.
pub(super) fn base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok()
}

fn file<K: Kind + Clone>(
    Document { value, origin }: Document,
    api_version: &str,
    all: &mut Vec<Placed<K>>,
    errors: &mut Vec<Diagnostic>,
) {
    if value["apiVersion"] != api_version {
        errors.push(origin.at(&Field::new("apiVersion"), format!("must be {api_version}")));
    }
    let (manifest, findings) = Manifest::<K>::decode(value);
    errors.extend(origin.place(&findings.errors));
    let name = &manifest.metadata().name;
    if let Some(first) = all.iter().find(|other| other.object.metadata().name == *name) {
        let first = first.origin.at(&Field::default(), "");
        let message = format!("this {} is also defined at {first}", K::KIND);
        errors.push(origin.at(&Field::new("metadata.name"), message));
    }
    all.push(Placed { object: K::clone(&manifest), origin });
}
