//! Terminal progress, traces, metrics and pictures for flow runs.
