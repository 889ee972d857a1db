//! Chromium, driven through its DevTools pipe.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use serde_json::{Value, json};

use super::take_turn;

pub struct Browser {
    process: Child,
    messages: BufReader<ChildStdout>,
    session: Option<Value>,
    pub events: Vec<Value>,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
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

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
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

    pub fn evaluate(&mut self, script: &str) -> Value {
        let parameters = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        let mut outcome = self.call("Runtime.evaluate", parameters);
        assert_eq!(outcome["exceptionDetails"], Value::Null, "{script}");
        outcome["result"]["value"].take()
    }

    /// The text of each visible element that a selector finds.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let found = format!("[...document.querySelectorAll({selector:?})]");
        let script = format!("{found}.filter(e => e.checkVisibility()).map(e => e.textContent)");
        serde_json::from_value(self.evaluate(&script)).unwrap()
    }

    pub fn click(&mut self, selector: &str, text: &str) {
        let found = format!("[...document.querySelectorAll({selector:?})]");
        self.evaluate(&format!("{found}.find(e => e.textContent == {text:?}).click()"));
    }

    /// As a user's, with what the browser itself does on that key.
    pub fn press(&mut self, key: &str) {
        let keys =
            [("Tab", 9), ("Enter", 13), ("Escape", 27), ("ArrowRight", 39), ("ArrowDown", 40)];
        let (_, code) = keys.into_iter().find(|&(name, _)| key.ends_with(name)).unwrap();
        let (modifiers, key) = key.strip_prefix("Shift+").map_or((0, key), |key| (8, key));
        let text = if key == "Enter" { "\r" } else { "" };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({
                "type": kind, "key": key, "windowsVirtualKeyCode": code, "modifiers": modifiers, "text": text,
            });
            self.call("Input.dispatchKeyEvent", event);
        }
        self.settle();
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size);
        self.settle();
    }

    /// Waits until the page has been drawn.
    pub fn settle(&mut self) {
        self.evaluate(
            "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))",
        );
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Waiting closes the pipe, and that ends Chromium.
        _ = self.process.wait();
    }
}
