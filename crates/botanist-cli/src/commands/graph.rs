//! `botanist graph`.

use flow_observe::pictures::Picture;

use super::input::ModeArg;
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
    /// The wire format; all have the same flows, and skip the tasks that they have no use for
    #[arg(long, value_enum, default_value_t)]
    mode: ModeArg,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum FlowName {
    Reconcile,
    Init,
    Plan,
    Check,
    Delete,
    Migrate,
    Restore,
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
    let outline = match args.flow {
        FlowName::Reconcile => botanist::reconcile_flow().map(|flow| flow.outline()),
        FlowName::Init => botanist::init_flow().map(|flow| flow.outline()),
        FlowName::Plan => botanist::plan_flow().map(|flow| flow.outline()),
        FlowName::Check => botanist::check_flow().map(|flow| flow.outline()),
        FlowName::Delete => botanist::delete_flow().map(|flow| flow.outline()),
        FlowName::Migrate => botanist::migrate_flow().map(|flow| flow.outline()),
        FlowName::Restore => botanist::restore_flow().map(|flow| flow.outline()),
    };
    let outline = outline.map_err(exit::Error::failed)?;
    let picture = Picture::new(&outline).all_edges(args.all_edges);
    output::print(&match args.format {
        Format::Dot => picture.dot(),
        Format::Mermaid => picture.mermaid(),
        Format::Svg => picture.svg(),
        Format::Html => picture.html(),
        Format::Json => serde_json::to_string(&outline).map_err(exit::Error::failed)? + "\n",
    })
}
