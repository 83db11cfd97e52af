//! `botanist graph`.

use botanist::Mode;

use crate::{exit, output};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The flow to draw
    #[arg(default_value = "reconcile")]
    flow: FlowName,
    /// How to write it
    #[arg(long, default_value = "dot")]
    format: Format,
    /// The wire format: auto or downloader, which have the same flows
    #[arg(long, default_value_t)]
    mode: Mode,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum FlowName {
    Reconcile,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Dot,
}

pub(crate) fn run(args: &Args) -> exit::Result {
    let flow = match args.flow {
        FlowName::Reconcile => botanist::reconcile_flow(),
    };
    let outline = flow.map_err(exit::Error::failed)?.outline();
    match args.format {
        Format::Dot => output::print(&outline.dot().reduced().to_string()),
    }
}
