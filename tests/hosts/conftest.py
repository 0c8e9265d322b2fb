import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture
def examples():
    return ROOT / "examples"


@pytest.fixture
def live_model(live_url):
    """The environment in which an example uses the real server."""
    return {"RAI_MODEL": "llamacpp:smollm2", "LLAMACPP_BASE_URL": live_url}


@pytest.fixture
def page():
    """A tab in Chromium. An uncaught error in it fails the test."""
    path = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    errors = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        tab = browser.new_page(viewport={"width": 760, "height": 560})
        tab.on("pageerror", lambda error: errors.append(error))
        yield tab
        browser.close()
    assert not errors


@pytest.fixture(scope="session")
def host():
    """Runs gunicorn or uvicorn in a folder, and gives its URL. Its output is in server.log."""
    if os.name != "posix":
        pytest.skip("needs a POSIX system")

    @contextmanager
    def start(folder, server, *arguments, **environment):
        with (
            socket.create_server(("127.0.0.1", 0)) as sock,
            open(folder / "server.log", "w") as log,
        ):
            fd, url = sock.fileno(), f"http://127.0.0.1:{sock.getsockname()[1]}"
            bind = ["--fd", str(fd)] if server == "uvicorn" else ["--bind", f"fd://{fd}"]
            path = os.pathsep.join(map(str, [ROOT, ROOT / "examples"]))
            process = subprocess.Popen(
                [sys.executable, "-m", server, *bind, *arguments],
                cwd=folder,
                env={"HOME": str(folder), "PYTHONPATH": path, **environment},
                pass_fds=[fd],
                stdout=log,
                stderr=log,
            )
        try:
            yield url
        finally:
            process.terminate()
            process.wait(40)

    return start
