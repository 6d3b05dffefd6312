"""A real Chromium with no network, controlled through its debugging pipe."""

import base64
import json
import os
import shutil
import subprocess

import pytest

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-sync "
    "--disable-background-networking --disable-component-update --remote-debugging-pipe"
)
_WAIT_SCRIPT = """new Promise((resolve, reject) => {
    setTimeout(() => reject(new Error('timed out')), 20000);
    const poll = () => (%s) ? resolve(true) : setTimeout(poll, 10);
    poll();
})"""
_KEY_CODES = {"Enter": 13, "Escape": 27, " ": 32, "ArrowLeft": 37, "ArrowRight": 39}


class Browser:
    """One tab of 1366x650 pixels. Skips the test if Chromium is not installed."""

    def __init__(self, profile_directory):
        program = shutil.which("chromium")
        if not program:
            pytest.skip("chromium is not installed")
        flags = [*_FLAGS.split(), f"--user-data-dir={profile_directory}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", program, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._session = {}
        self._request_id = 0
        self._buffer = b""
        self._messages = []
        target = self.call_method("Target.createTarget", url="about:blank")
        self._session = self.call_method("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call_method(f"{domain}.enable")
        self.resize_viewport(1366, 650)

    def _receive_message(self):
        while b"\0" not in self._buffer:
            data = self._process.stdout.read1()
            assert data, "chromium has exited"
            self._buffer += data
        message, _, self._buffer = self._buffer.partition(b"\0")
        self._messages.append(json.loads(message))
        return self._messages[-1]

    def call_method(self, method, **params):
        """Call a DevTools protocol `method`, and return its result."""
        self._request_id += 1
        request = {"id": self._request_id, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive_message()).get("id") != self._request_id:
            pass
        assert "result" in reply, reply
        return reply["result"]

    def resize_viewport(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call_method("Emulation.setDeviceMetricsOverride", **size)

    def open_file(self, path, fragment=""):
        """Load `path` as a new document, with the URL `fragment` if one is given."""
        for url in ("about:blank", path.as_uri() + fragment):
            self._messages.clear()
            self.call_method("Page.navigate", url=url)
            while not self.get_events("Page.loadEventFired"):
                self._receive_message()

    def get_events(self, method):
        """Return the parameters of the protocol events named `method` since the page opened."""
        return [message["params"] for message in self._messages if message.get("method") == method]

    def run_script(self, script):
        """Return the value of `script` in the page, after awaiting it."""
        options = {"returnByValue": True, "awaitPromise": True, "userGesture": True}
        reply = self.call_method("Runtime.evaluate", expression=script, **options)
        assert "exceptionDetails" not in reply, (script, reply["result"])
        return reply["result"].get("value")

    def wait_until(self, condition):
        self.run_script(_WAIT_SCRIPT % condition)

    def get_texts(self, selector):
        return self.run_script(
            f"[...document.querySelectorAll({selector!r})].map(element => element.textContent)"
        )

    def click_element(self, selector, x_fraction=0.5, y_fraction=0.5):
        """Click with the mouse, so that the click misses an element that is covered."""
        x, y = self.run_script(f"""{{
            const element = document.querySelector({selector!r});
            element.scrollIntoView({{block: 'nearest'}});
            const box = element.getBoundingClientRect();
            [box.x + box.width * {x_fraction}, box.y + box.height * {y_fraction}];
        }}""")
        for event_type in ("mousePressed", "mouseReleased"):
            self.call_method(
                "Input.dispatchMouseEvent", type=event_type, x=x, y=y, button="left", clickCount=1
            )

    def press_keys(self, *keys):
        """Press and release each of `keys`, with its default action."""
        for key in keys:
            code = _KEY_CODES.get(key) or ord(key.upper())
            fields = {"key": key, "windowsVirtualKeyCode": code}
            text = key if len(key) == 1 else ""
            self.call_method("Input.dispatchKeyEvent", type="keyDown", text=text, **fields)
            self.call_method("Input.dispatchKeyEvent", type="keyUp", **fields)

    def insert_text(self, text):
        self.call_method("Input.insertText", text=text)

    def save_screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call_method("Page.captureScreenshot")["data"]))

    def close(self):
        self._process.communicate(timeout=30)
