//! `botanist graph`.

use botanist::Mode;
use flow_observe::pictures::Picture;

use crate::{exit, output};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The flow to draw
    #[arg(default_value = "reconcile")]
    flow: FlowName,
    /// How to write it
    #[arg(long, default_value = "dot")]
    format: Format,
    /// Also draw the edges that a longer path implies
    #[arg(long)]
    all_edges: bool,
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
    Mermaid,
    Svg,
    Html,
    Json,
}

pub(crate) fn run(args: &Args) -> exit::Result {
    let flow = match args.flow {
        FlowName::Reconcile => botanist::reconcile_flow(),
    };
    let outline = flow.map_err(exit::Error::failed)?.outline();
    let picture = Picture::new(&outline).all_edges(args.all_edges);
    output::print(&match args.format {
        Format::Dot => picture.dot(),
        Format::Mermaid => picture.mermaid(),
        Format::Svg => picture.svg(),
        Format::Html => picture.html(),
        Format::Json => serde_json::to_string(&outline).map_err(exit::Error::failed)? + "\n",
    })
}
