//! The arguments that say which shoot to work on, and how to configure its nodes.

use std::path::PathBuf;

use botanist::{ApiServerUrl, Diagnostic, ImageVector, Input, Manifests, Mode, Options};

use crate::exit;

#[derive(Debug, clap::Args)]
#[group(id = "manifests")]
pub(super) struct Files {
    /// A Shoot and its CloudProfile, and optionally a Seed and a Project: a file, a folder, or -
    /// for standard input; repeatable
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
}

impl Files {
    /// Loads the one Shoot, and prints the warnings about it.
    pub(super) fn load(&self) -> exit::Result<Input> {
        let loaded = Manifests::load(&self.paths).and_then(Manifests::into_shoot);
        let input = loaded.map_err(exit::Error::usage)?;
        warn(input.warnings());
        Ok(input)
    }
}

pub(super) fn warn(warnings: &[Diagnostic]) {
    warnings.iter().for_each(|warning| exit::say(format_args!("warning: {warning}")));
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Node configuration")]
pub(super) struct NodeOptions {
    /// The wire format: auto or downloader
    #[arg(long, default_value_t)]
    mode: Mode,
    /// The URL at which nodes reach the API server [default: from the Shoot's status or the seed]
    #[arg(long, value_name = "URL")]
    api_server_url: Option<ApiServerUrl>,
    /// Have nodes ship their logs to the seed; needs a Seed with an ingress domain
    #[arg(long)]
    node_logging: bool,
    /// An image vector whose entries replace the default images
    #[arg(long, value_name = "FILE", env = "IMAGEVECTOR_OVERWRITE")]
    image_vector: Option<std::ffi::OsString>,
}

impl NodeOptions {
    pub(super) fn resolve(&self) -> exit::Result<Options> {
        let mut options = Options::default();
        options.mode = self.mode;
        options.api_server_url = self.api_server_url.clone();
        options.node_logging = self.node_logging;
        // An empty variable is as good as none.
        if let Some(path) = self.image_vector.as_ref().filter(|path| !path.is_empty()) {
            options.images =
                ImageVector::with_overwrite(path.as_ref()).map_err(exit::Error::usage)?;
        }
        Ok(options)
    }
}
