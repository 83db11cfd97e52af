use std::sync::{Arc, Mutex};
use std::time::Duration;

use flow::{Cx, Report, TaskError, secs};

pub(crate) type Done = Result<(), TaskError>;

/// A context in which tasks note that they ran.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub(crate) fn push(&self, line: impl Into<String>) {
        self.0.lock().unwrap().push(line.into());
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

pub(crate) async fn note(cx: Cx<Log>) -> Done {
    cx.push(cx.task_id());
    Ok(())
}

pub(crate) async fn ok<C>(_: Cx<C>) -> Done {
    Ok(())
}

pub(crate) async fn fail<C>(_: Cx<C>) -> Done {
    Err(TaskError::severe("broken"))
}

pub(crate) async fn hang<C>(_: Cx<C>) -> Done {
    std::future::pending().await
}

pub(crate) async fn work(seconds: u64) -> Done {
    after(seconds).await;
    Ok(())
}

pub(crate) async fn after(seconds: u64) {
    tokio::time::sleep(secs(seconds)).await;
}

/// When the task started and ended, in whole seconds.
pub(crate) fn times(report: &Report, id: &str) -> (u64, u64) {
    let task = report.task(id).unwrap();
    (task.started().unwrap().as_secs(), task.finished().unwrap().as_secs())
}

pub(crate) fn attempt_starts(report: &Report, id: &str) -> Vec<Duration> {
    report.task(id).unwrap().history().map(|attempt| attempt.started).collect()
}

pub(crate) fn message(report: &Report, id: &str) -> String {
    report.task(id).unwrap().error().unwrap().message()
}

/// Notes a line when it is dropped.
pub(crate) struct OnDrop(pub(crate) Log, pub(crate) &'static str);

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.push(self.1);
    }
}
