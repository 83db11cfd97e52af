//! Manifests that a test can edit.

use std::fs;
use std::path::{Path, PathBuf};

use botanist_cli::landscape::Tenant;
use gardener_api::names;
use serde_json::Value;

pub(crate) fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// A path in the folder of upstream's files, which only ignored tests may use.
pub(crate) fn shared(path: &str) -> PathBuf {
    let folder = std::env::var_os("ESPALIER_SHARED").expect("ESPALIER_SHARED must name a folder");
    Path::new(&folder).join(path)
}

pub(crate) fn kubectl() -> PathBuf {
    let folders =
        std::env::var_os("KUBEBUILDER_ASSETS").into_iter().chain(std::env::var_os("PATH"));
    let mut folders = folders.flat_map(|list| std::env::split_paths(&list).collect::<Vec<_>>());
    let found = folders.find(|folder| Path::is_file(&folder.join("kubectl")));
    found.expect("kubectl must be on PATH").join("kubectl")
}

#[derive(Clone, Debug)]
pub(crate) struct Files {
    pub(crate) shoot: Value,
    pub(crate) profile: Value,
    /// A Seed or a Project, if there is one.
    pub(crate) others: Vec<Value>,
}

impl Files {
    pub(crate) fn example() -> Self {
        let entries = fs::read_dir(repository().join("flows/shoot")).unwrap();
        let paths = entries.map(|entry| entry.unwrap().path());
        Self::read(paths.filter(|path| path.extension().is_some_and(|e| e == "yaml")))
    }

    pub(crate) fn read(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let documents = |path| serde_saphyr::from_multiple(&fs::read_to_string(path).unwrap());
        let mut others: Vec<Value> =
            paths.into_iter().flat_map(|p| documents(p).unwrap()).collect();
        let mut take = |kind| others.remove(others.iter().position(|o| o["kind"] == kind).unwrap());
        Self { shoot: take("Shoot"), profile: take("CloudProfile"), others }
    }

    pub(crate) fn write(&self, path: &Path) {
        let documents = [&self.shoot, &self.profile].into_iter().chain(&self.others);
        fs::write(path, documents.map(|d| format!("---\n{d:#}\n")).collect::<String>()).unwrap();
    }

    pub(crate) fn name(&self) -> &str {
        self.shoot["metadata"]["name"].as_str().unwrap()
    }

    pub(crate) fn tenant(&self) -> Tenant {
        let namespace = self.shoot["metadata"]["namespace"].as_str().unwrap();
        let seed_namespace = names::seed_namespace(names::project(namespace), self.name());
        Tenant { namespace: namespace.into(), seed_namespace }
    }

    pub(crate) fn seed_namespace(&self) -> String {
        self.tenant().seed_namespace
    }

    pub(crate) fn pools(&mut self) -> &mut Vec<Value> {
        self.shoot["spec"]["provider"]["workers"].as_array_mut().unwrap()
    }

    pub(crate) fn pool_names(&self) -> Vec<String> {
        let pools = self.shoot["spec"]["provider"]["workers"].as_array().unwrap();
        pools.iter().map(|pool| pool["name"].as_str().unwrap().to_owned()).collect()
    }
}
