//! A DAG flow engine for async Rust: typed tasks, retries, deadlines and reports.
