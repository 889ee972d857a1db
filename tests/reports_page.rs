//! The HTML report in a real browser, driven through Chromium's DevTools pipe.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use serde_json::{Value, json};

use crate::{
    reports::{MARKUP, command},
    support::{stdout_of, take_turn},
};

struct Browser {
    process: Child,
    messages: BufReader<ChildStdout>,
    session: Option<Value>,
    events: Vec<Value>,
    _profile: tempfile::TempDir,
}

impl Browser {
    fn open(url: &str) -> Self {
        take_turn();
        let profile = tempfile::tempdir().unwrap();
        let mut process = Command::new("sh")
            // The pipe is descriptors 3 and 4. The timeout turns a hang into a failure.
            .args(["-c", r#"exec timeout 120 chromium "$@" 3<&0 4>&1 >/dev/null"#, "sh"])
            .args(["--headless", "--remote-debugging-pipe", "--disable-gpu", "--no-first-run"])
            .args(["--disable-background-networking", "--disable-component-update"])
            .args(["--disable-sync", "--disable-quic"])
            .args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let messages = BufReader::new(process.stdout.take().unwrap());
        let mut browser =
            Self { process, messages, session: None, events: Vec::new(), _profile: profile };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": target["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call("Page.navigate", json!({"url": url}));
        browser.evaluate("new Promise(done => document.readyState == 'complete' ? done() : onload = () => done())");
        browser
    }

    fn call(&mut self, method: &str, parameters: Value) -> Value {
        let mut request = json!({"id": 1, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        write!(self.process.stdin.as_ref().unwrap(), "{request}\0")
            .expect("chromium must be installed");
        loop {
            let mut bytes = Vec::new();
            self.messages.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "chromium ended, or is not installed");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == 1 {
                assert_eq!(message["error"], Value::Null, "{method}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    fn evaluate(&mut self, script: &str) -> Value {
        let parameters = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        let mut outcome = self.call("Runtime.evaluate", parameters);
        assert_eq!(outcome["exceptionDetails"], Value::Null, "{script}");
        outcome["result"]["value"].take()
    }

    /// The text of each visible element that a selector finds.
    fn texts(&mut self, selector: &str) -> Vec<String> {
        let found = format!("[...document.querySelectorAll({selector:?})]");
        let script = format!("{found}.filter(e => e.checkVisibility()).map(e => e.textContent)");
        serde_json::from_value(self.evaluate(&script)).unwrap()
    }

    fn click(&mut self, selector: &str, text: &str) {
        let found = format!("[...document.querySelectorAll({selector:?})]");
        self.evaluate(&format!("{found}.find(e => e.textContent == {text:?}).click()"));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Waiting closes the pipe, and that ends Chromium.
        _ = self.process.wait();
    }
}

#[test]
fn the_page_sorts_searches_and_zooms_offline() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.html");
    stdout_of(command("report v1.gcprobe --with-source --source-root . -o").arg(&path));
    let url = format!("file://{}", path.display());
    let mut page = Browser::open(&url);

    assert!(page.texts("#sites code").contains(&MARKUP.into()));
    assert!(page.texts("#flame div").contains(&MARKUP.into()));
    assert_eq!(page.evaluate("document.images.length"), 0);
    assert!(page.texts(".code").contains(&"    return GC_malloc_atomic(BUFFER_BYTES);".into()));

    assert_eq!(page.texts("#sites code")[0], "new_buffer");
    page.click("#sites th button", "calls");
    assert_eq!(page.texts("#sites code")[..3], ["heartbeat", "walk", "new_buffer"]);
    page.click("#sites th button", "calls");
    assert_eq!(page.texts("#sites code").last().unwrap(), "heartbeat");
    page.click("#sites code", "heartbeat");
    assert_eq!(page.texts("#sites li"), ["heartbeat (service.c:18)", "main (service.c:31)"]);

    page.click("#flame div", "poll_selector");
    assert_eq!(
        page.texts("#flame div"),
        ["all", "main", "poll_selector", "read_channel", "new_buffer"]
    );
    page.click("#metrics button", "CPU time");
    assert!(page.texts("#flame div").contains(&"GC_mark_from".into()));

    page.evaluate("document.getElementById('search').focus()");
    page.call("Input.insertText", json!({"text": "READ_ch"}));
    assert_eq!(page.texts("#sites code"), ["new_buffer"]);
    assert_eq!(page.texts("#flame .match"), ["read_channel"]);

    let events =
        |method: &'static str| page.events.iter().filter(move |event| event["method"] == method);
    for complaint in ["Runtime.consoleAPICalled", "Runtime.exceptionThrown", "Log.entryAdded"] {
        assert_eq!(events(complaint).next(), None);
    }
    let requests =
        events("Network.requestWillBeSent").map(|event| &event["params"]["request"]["url"]);
    assert_eq!(Vec::from_iter(requests), [&url]);
}

#[test]
fn the_page_has_no_source_unless_asked() {
    let page = stdout_of(&mut command("report v1.gcprobe --format html"));
    assert!(page.contains("/src/service.c") && page.contains("--with-source adds their text"));
}
