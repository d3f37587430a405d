"""A headless Chromium with one tab, driven over a pipe by the DevTools protocol."""

import base64
import itertools
import json
import os
import select
import shutil
import signal
import subprocess

PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
PATIENCE_S = 120

_FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-extensions",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND",
)
_COMPLAINTS = ("Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled")


def find():
    return next(filter(None, map(shutil.which, PROGRAMS)), None)


class Browser:
    def __init__(self, program, folder):
        self._folder, self._log = folder, folder / "browser.log"
        self._numbers, self._unread, self._events, self._tab = itertools.count(1), b"", [], {}
        flags = [*_FLAGS, f"--user-data-dir={folder / 'profile'}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")  # It does not start as root otherwise.
        with self._log.open("wb") as log:
            # It reads descriptor 3 and writes descriptor 4.
            self._process = subprocess.Popen(
                ["sh", "-c", 'exec "$@" 3<&0 4>&1 0</dev/null 1>&2', "sh", program, *flags, "about:blank"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )

    def __enter__(self):
        try:
            target = self._call("Target.createTarget", url="about:blank")
            self._tab = self._call("Target.attachToTarget", **target, flatten=True)
            for domain in ("Page", "Runtime", "Log", "Network"):
                self._call(f"{domain}.enable")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with self._process:
            os.killpg(self._process.pid, signal.SIGKILL)

    def open(self, html):
        path = self._folder / f"page{next(self._numbers)}.html"
        path.write_text(html, encoding="utf-8")
        self.url, self._events = path.as_uri(), []
        self._call("Page.navigate", url=self.url)
        while not self._seen("Page.loadEventFired"):
            self._events.append(self._receive())

    def view(self, width, scheme="light"):
        metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self._call("Emulation.setDeviceMetricsOverride", **metrics)
        self._call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def run(self, function, *arguments):
        """Calls a JavaScript function in the page."""
        call = f"({function})(...{json.dumps(arguments)})"
        answer = self._call("Runtime.evaluate", expression=call, returnByValue=True)
        assert "exceptionDetails" not in answer, answer["result"]
        return answer["result"].get("value")

    def picture(self, height=None):
        """A PNG of the page, from the top."""
        size = self._call("Page.getLayoutMetrics")["cssContentSize"]
        clip = size | {"height": height or size["height"], "scale": 1}
        return base64.b64decode(
            self._call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)["data"]
        )

    @property
    def requests(self):
        """Those since the page was opened, its own included."""
        return [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]

    @property
    def complaints(self):
        return self._seen(*_COMPLAINTS)

    def _seen(self, *methods):
        return [event["params"] for event in self._events if event.get("method") in methods]

    def _call(self, method, **params):
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": params} | self._tab
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (message := self._receive()).get("id") != number:
            self._events.append(message)
        assert "error" not in message, (method, message["error"])
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            ready, _, _ = select.select([self._process.stdout], [], [], PATIENCE_S)
            more = self._process.stdout.read(1 << 20) if ready else None
            assert more, f"the browser has {'ended' if ready else 'hung'}: {self._log.read_text()[-2000:]}"
            self._unread += more
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)
