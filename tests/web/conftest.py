import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from starlette.testclient import TestClient

from retrieval import Collection, Model
from retrieval.data.scenes import draw_scene
from retrieval.web.access import Access
from retrieval.web.app import create_app

TOKEN = "a-token-for-these-tests"
CLASSES = ["<img src=x onerror=alert(1)>", "R&D #1 / 50%", "=2+3", "湖"]
NAMES = ["50% off #2.jpg", "crème brûlée.jpg", "湖/夕方.jpg", "=2+3.jpg", "a  b&c=d.jpg"]
BROWSER = os.environ.get("TEST_BROWSER", "chromium")  # or firefox-esr, with Playwright 1.60
PATIENCE = int(os.environ.get("TEST_PATIENCE", 60_000))  # ms
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="session")
def indexed(tiny_model, tmp_path_factory):
    """A collection of 60 scenes. Some file names and class names are awkward."""
    root, rng = tmp_path_factory.mktemp("web"), np.random.default_rng(0)
    paths = [root / "photos" / name for name in [*NAMES, *(f"{n}.jpg" for n in range(60 - len(NAMES)))]]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(draw_scene(rng)[0]).save(path)
    model = Model.load(tiny_model.folder)
    model.classes = CLASSES + model.classes[len(CLASSES) :]
    # The tiny model recognises little. Now every picture holds the first class, and some hold the others.
    model.thresholds = np.quantile(model.encode(paths[:20]).probabilities, 0.7, axis=0).astype(np.float32)
    model.thresholds[0] = 0
    model.save(root / "model")
    with Collection.create(root / "collection", model) as photos:
        photos.add(root / "photos")
    return root / "collection"


@pytest.fixture
def photos(indexed):
    with Collection.open(indexed) as collection:
        yield collection
    shutil.rmtree(indexed / "searches", ignore_errors=True)


@pytest.fixture
def connect(photos):
    """Makes clients that call an application in this process, with no socket."""

    def make(collection=photos, address="http://localhost:8000", access=None, **options):
        """Given no rules of access, the client knows the token."""
        headers = {} if access else {"Authorization": f"Bearer {TOKEN}"}
        app = create_app(collection, access or Access(TOKEN), **options)
        return TestClient(app, base_url=address, headers=headers)

    return make


@pytest.fixture
def client(connect):
    with connect() as connected:
        yield connected


@pytest.fixture
def new_scene(tmp_path):
    Image.fromarray(draw_scene(np.random.default_rng(99))[0]).save(tmp_path / "new.png")
    return tmp_path / "new.png"


class Server:
    """`retrieval serve` in a process of its own."""

    def __init__(self, folder):
        self.folder, self.port = folder, 0

    def start(self):
        command = [sys.executable, "-c", "from retrieval.cli.app import main; main()", "serve"]
        command += ["--collection", self.folder, "--port", str(self.port)]
        environment = os.environ | {"RETRIEVAL_TOKEN": TOKEN}
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)
        self.address = self.process.stdout.readline().split()[-1].removesuffix(f"/?token={TOKEN}")
        self.port = int(self.address.rpartition(":")[2])

    def kill(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture(scope="module")  # Playwright keeps an event loop running, which later tests must not meet.
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    if (program := shutil.which(BROWSER)) is None:
        pytest.skip(f"there is no {BROWSER} on the PATH")
    with playwright.sync_playwright() as driver:
        playwright.expect.set_options(timeout=PATIENCE)
        if "firefox" in BROWSER:  # An unpatched Firefox is driven through WebDriver BiDi.
            yield driver.firefox.launch(channel="moz-firefox", executable_path=program)
        else:
            yield driver.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="module")
def server(browser, indexed):
    running = Server(indexed)
    running.start()
    yield running
    running.kill()


@pytest.fixture
def visit(browser, server):
    """Opens a tab in a browser of its own.

    It fails the test on a script error, an alert, or a request to anywhere but the server.
    """
    problems, contexts = [], []

    def open_tab(**options):
        options = {"viewport": {"width": 1200, "height": 700}} | options
        contexts.append(context := browser.new_context(base_url=server.address, **options))
        context.set_default_timeout(PATIENCE)
        tab, own = context.new_page(), (server.address, "blob:", "data:")
        tab.on("pageerror", lambda error: problems.append(error))
        tab.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        tab.on("request", lambda request: request.url.startswith(own) or problems.append(request))
        tab.goto(f"/static/icon.svg?token={TOKEN}")  # It leaves the cookie.
        return tab

    yield open_tab
    for context in contexts:
        context.close()
    assert not problems


@pytest.fixture
def page(visit):
    return visit()
