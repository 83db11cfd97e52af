//! The page, as Chromium shows it to someone with a mouse.

use std::process::Stdio;

use flow::Run;
use flow_observe::pictures::Picture;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::fixtures::{hostile, release};

/// The few WebDriver commands that the test needs.
struct Browser {
    session: String,
    client: reqwest::Client,
    folder: tempfile::TempDir,
    _driver: Child,
}

impl Browser {
    async fn start() -> Self {
        #[allow(deprecated, reason = "the page is not fetched over TLS")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut driver = Command::new("chromedriver");
        let mut driver =
            driver.arg("--port=0").stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines();
        let port = loop {
            let line = lines.next_line().await.unwrap().expect("chromedriver names its port");
            if let Some((_, port)) = line.split_once("successfully on port ") {
                break port.trim_end_matches('.').to_owned();
            }
        };
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let (session, folder) =
            (format!("http://127.0.0.1:{port}/session"), tempfile::tempdir().unwrap());
        let mut browser = Self { session, client, folder, _driver: driver };
        // Through a pipe, Chromium ends with its driver.
        let args = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--remote-debugging-pipe",
            "--window-size=1400,900",
        ];
        let wishes =
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": args}}}});
        let session = browser.post("", wishes).await;
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        answer(self.client.post(format!("{}{path}", self.session)).json(&body)).await
    }

    async fn open(&self, run: Run, name: &str) {
        tokio::time::pause();
        let (report, path) = (run.await, self.folder.path().join(name));
        tokio::time::resume();
        Picture::new(&report).save_html(&path).unwrap();
        self.post("/url", json!({"url": format!("file://{}", path.display())})).await;
    }

    async fn find(&self, xpath: &str) -> String {
        let found = self.post("/element", json!({"using": "xpath", "value": xpath})).await;
        format!(
            "/element/{}",
            found.as_object().unwrap().values().next().unwrap().as_str().unwrap()
        )
    }

    async fn click(&self, xpath: &str) {
        self.post(&format!("{}/click", self.find(xpath).await), json!({})).await;
    }

    /// Only what is visible.
    async fn details(&self) -> String {
        let url = format!("{}{}/text", self.session, self.find("//aside").await);
        answer(self.client.get(url)).await.as_str().unwrap().to_owned()
    }
}

async fn answer(request: reqwest::RequestBuilder) -> Value {
    let mut answer: Value = request.send().await.unwrap().json().await.unwrap();
    assert!(answer["value"].get("error").is_none(), "{answer}");
    answer["value"].take()
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn clicking_a_task_shows_its_errors() {
    let browser = Browser::start().await;
    browser.open(release().run(()), "release.html").await;

    browser.click("//*[@id='timeline']/a[contains(., 'upload')]").await;
    let details = browser.details().await;
    assert_eq!(details.matches("registry answered 503").count(), 2, "{details}");
    assert!(!details.contains("quota exceeded"), "{details}");

    browser.click("//*[@id='graph']//*[contains(@class, 'task failed')]").await;
    let details = browser.details().await;
    assert!(details.contains("severe error · ERR_QUOTA\nquota exceeded"), "{details}");

    browser.open(hostile().run(()), "hostile.html").await;
    let details = browser.details().await;
    assert!(details.contains(r"<script>x()</script>\u{1b}[31m&amp;"), "{details}");
    let script = json!({"script": "return document.scripts.length", "args": []});
    assert_eq!(browser.post("/execute/sync", script).await, 1);
    answer(browser.client.delete(&browser.session)).await;
}
