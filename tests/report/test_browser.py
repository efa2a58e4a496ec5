"""The pages as a reader meets them: on a laptop, on a phone and on paper, in two browsers."""

import base64
import io
import json
import re
import shutil
import subprocess
import time

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from neurodr.spaces.csv_files import read_table

pytestmark = pytest.mark.end_to_end

LAPTOP, PHONE = (1366, 768), (390, 844)
WARM_PIXELS = """(() => {
    const canvas = document.querySelectorAll("canvas")[2];
    const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    copy.drawImage(canvas, 0, 0);
    const {data} = copy.getImageData(0, 0, canvas.width, canvas.height);
    const warm = [];
    for (let i = 0; i < data.length; i += 4) {
        if (data[i] - data[i + 2] > 100) warm.push((i / 4) % canvas.width / canvas.width);
    }
    return warm;
})()"""


class Browser:
    """What the tests do, on top of each browser's `open`, `run` and input."""

    def wait_until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def load_page(self, page, size=LAPTOP):
        self.open(page.path.as_uri(), *size)
        if "canvas" in page.tags:
            self.wait_for_readout("x = ")

    def wait_for_readout(self, text):
        self.wait_until(lambda: text in self.evaluate_all("output", "e.textContent")[0])

    def evaluate_all(self, selector, expression):
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.run(f"{elements}.map(e => {expression})")

    def get_boxes(self, selector):
        return self.evaluate_all(selector, "e.getBoundingClientRect().toJSON()")

    def locate_point(self, selector, index=0, across=0.5, down=0.5):
        element = f"document.querySelectorAll({json.dumps(selector)})[{index}]"
        self.run(f"{element}.scrollIntoView({{block: 'center'}}) ?? 0")
        box = self.get_boxes(selector)[index]
        return round(box["x"] + across * box["width"]), round(box["y"] + down * box["height"])


class Chromium(Browser):
    def __init__(self, tab):
        self.tab, self.events = tab, []
        tab.on("request", lambda r: r.url.startswith("http") and self.events.append(r.url))
        for kind in "console", "pageerror", "dialog":
            tab.on(kind, lambda event: self.events.append(str(event)))
        self.run, self.click = tab.evaluate, tab.mouse.click
        self.press = tab.keyboard.press

    def open(self, url, width, height):
        self.tab.set_viewport_size({"width": width, "height": height})
        self.tab.goto(url)

    def scroll_wheel(self, x, y):
        self.tab.mouse.move(x, y)
        self.tab.mouse.wheel(0, 100)

    def print_pdf(self):
        return self.tab.pdf(format="A4")

    def save(self, x, y, name):
        with self.tab.expect_download() as download:
            self.click(x, y)
        assert download.value.suggested_filename == name
        return download.value.path().read_bytes()


class Firefox(Browser):
    """By WebDriver BiDi: Playwright drives only its own build of Firefox."""

    def __init__(self, socket, downloads):
        self.socket, self.downloads, self.events, self.context = socket, downloads, [], None
        self.send_command("session.new", capabilities={})
        self.send_command("session.subscribe", events=["log.entryAdded"])
        self.context = self.send_command("browsingContext.create", type="tab")["context"]

    def send_command(self, method, **params):
        params = {"context": self.context, **params} if self.context else params
        self.socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        while (reply := json.loads(self.socket.recv(timeout=60)))["type"] == "event":
            self.events.append(reply)
        assert reply["type"] == "success", reply
        return reply["result"]

    def open(self, url, width, height):
        self.send_command(
            "browsingContext.setViewport", viewport={"width": width, "height": height}
        )
        self.send_command("browsingContext.navigate", url=url, wait="complete")

    def run(self, expression):
        call = {"expression": f"JSON.stringify({expression})", "awaitPromise": False}
        reply = self.send_command("script.evaluate", target={"context": self.context}, **call)
        return json.loads(reply["result"]["value"])

    def perform_actions(self, kind, *actions):
        self.send_command(
            "input.performActions", actions=[{"type": kind, "id": kind, "actions": actions}]
        )

    def click(self, x, y):
        presses = ({"type": f"pointer{phase}", "button": 0} for phase in ("Down", "Up"))
        self.perform_actions("pointer", {"type": "pointerMove", "x": x, "y": y}, *presses)

    def press(self, key):
        value = {"ArrowLeft": "\ue012", "PageUp": "\ue00e"}[key]
        self.perform_actions(
            "key", *({"type": f"key{phase}", "value": value} for phase in ("Down", "Up"))
        )

    def scroll_wheel(self, x, y):
        self.perform_actions(
            "wheel", {"type": "scroll", "x": x, "y": y, "deltaX": 0, "deltaY": 100}
        )

    def print_pdf(self):
        printed = self.send_command("browsingContext.print", page={"width": 21, "height": 29.7})
        return base64.b64decode(printed["data"])

    def save(self, x, y, name):
        self.click(x, y)
        file = self.downloads / name
        self.wait_until(lambda: file.exists() and file.stat().st_size)
        return file.read_bytes()


def find_executable(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"no {names[0]}")


def launch_chromium(directory):
    path = find_executable("chromium", "chromium-browser")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield Chromium(playwright.chromium.launch(executable_path=path).new_page())


def launch_firefox(directory):
    command = [find_executable("firefox-esr", "firefox"), "--headless", "--remote-debugging-port=0"]
    from websockets.sync.client import connect

    saving = {"folderList": 2, "dir": str(directory), "alwaysOpenPanel": False}
    lines = [f'user_pref("browser.download.{k}", {json.dumps(v)});' for k, v in saving.items()]
    (directory / "user.js").write_text("\n".join(lines))
    with subprocess.Popen([*command, "--profile", directory], stderr=subprocess.PIPE) as process:
        try:
            url = next(line for line in process.stderr if b"ws://" in line).split()[-1]
            with connect(f"{url.decode()}/session", max_size=None, proxy=None) as socket:
                yield Firefox(socket, directory)
        finally:
            process.terminate()


@pytest.fixture(scope="module", params=[launch_chromium, launch_firefox])
def running_browser(request, tmp_path_factory):
    yield from request.param(tmp_path_factory.mktemp("browser"))


@pytest.fixture
def browser(running_browser):
    """Afterwards, the pages must have asked for nothing and complained of nothing."""
    running_browser.events.clear()
    yield running_browser
    assert running_browser.events == []


def test_first_screen_holds_verdict_and_map(browser, runs):
    for page in runs.ridge, runs.spca:
        browser.load_page(page)
        assert "typically within" in browser.evaluate_all(".verdict", "e.innerText")[0]
        for part in ".verdict", ".answer img":
            assert browser.get_boxes(part)[0]["bottom"] < LAPTOP[1]
        assert browser.get_boxes(".answer img")[0]["width"] > 500


def test_page_fits_phone_width(browser, runs):
    for page in runs.spca, runs.compared, runs.checked:
        browser.load_page(page, PHONE)
        assert runs.score in browser.evaluate_all("main", "e.innerText")[0]
        assert len(browser.get_boxes("script")) == 1 + ("canvas" in page.tags)
        assert (
            max(box["right"] for box in browser.get_boxes("td, figure, .narrow img, canvas, p"))
            <= PHONE[0]
        )
        # A value and its interval stay to the right of the label.
        assert all(box["left"] > 140 for box in browser.get_boxes("td span") if box["width"])
        browser.click(*browser.locate_point("nav a", 1))
        browser.wait_until(lambda: browser.run("scrollY") > 0)
        assert browser.get_boxes("nav")[0]["bottom"] <= browser.get_boxes("h2")[1]["top"]


def test_printed_page_has_all_columns_and_collapsed_sections(browser, runs):
    reader = [find_executable("pdftotext"), "-raw", "-", "-"]
    for page, collapsed in (runs.applied, "Themodel'smeanslope"), (runs.compared, ""):
        browser.load_page(page)
        printed = re.sub(
            r"\s", "", subprocess.check_output(reader, input=browser.print_pdf()).decode()
        )
        assert "<0.001predicts" in printed  # the last two columns
        assert collapsed in printed


def test_download_links_work_without_figures_directory(browser, runs):
    browser.load_page(runs.ridge)
    names = browser.evaluate_all("a[download]", "e.download")
    for start, end in ("pattern_", "png"), ("baselines_", "svg"), ("accuracy_", "csv"):
        [name] = [name for name in names if name.startswith(start) and name.endswith(end)]
        saved = browser.save(*browser.locate_point(f'a[download="{name}"]'), name)
        if end != "csv":
            assert saved == (runs.ridge.directory / "figures" / name).read_bytes()
    [name] = [name for name in names if re.fullmatch("baselines_.*png", name)]
    chart = browser.save(*browser.locate_point(f'a[download="{name}"]'), name)
    with Image.open(io.BytesIO(chart)) as image:
        assert (image.format, image.width) == ("PNG", 1035)
        assert np.asarray(image.convert("L")).std() > 10
    expected = read_table(runs.ridge.directory / "metrics.csv")["r2"]
    np.testing.assert_allclose(pd.read_csv(io.BytesIO(saved))["r2"], expected)


def test_viewer_draws_patch_on_left_and_follows_pointer(browser, runs):
    browser.load_page(runs.spca)
    browser.wait_for_readout(runs.region)
    assert np.median(browser.run(WARM_PIXELS)) < 0.4
    assert "linear-gradient" in browser.evaluate_all(".bar", "e.style.backgroundImage")[0]
    assert f"higher {runs.score}" in browser.evaluate_all(".scale", "e.textContent")[0]
    point = browser.locate_point("canvas", 2, 11.5 / 14, 12.5 / 16)
    browser.click(*point)
    browser.wait_for_readout("x = 18, y = −18")
    z = int(re.search(r"z = (\d+)", browser.evaluate_all("output", "e.textContent")[0])[1])
    browser.scroll_wheel(*point)
    browser.wait_for_readout(f"x = 18, y = −18, z = {z - 4}")
    browser.click(*browser.locate_point("#viewer input"))
    assert browser.run(WARM_PIXELS) == []


def test_peak_link_moves_viewer_and_gives_it_focus(browser, runs):
    browser.load_page(runs.ridge)
    texts = browser.evaluate_all("a[data-map]", "e.textContent")[1].replace("−", "-")
    x, y, z = map(int, texts.split(", "))
    browser.click(*browser.locate_point("a[data-map]", 1))
    browser.wait_for_readout(f"x = {x}, y = {y}, z = {z}".replace("-", "−"))
    [pattern] = map(nib.load, runs.ridge.directory.glob("pattern_*.nii.gz"))
    voxel = nib.affines.apply_affine(np.linalg.inv(pattern.affine), [x, y, z]).round().astype(int)
    readout = browser.evaluate_all("output", "e.textContent")[0].split()[-1].replace("−", "-")
    assert float(readout) == pytest.approx(pattern.get_fdata()[tuple(voxel)], rel=0.15)
    browser.wait_until(lambda: browser.run("document.activeElement.id") == "viewer")
    browser.press("ArrowLeft")
    browser.press("PageUp")
    browser.wait_for_readout(f"x = {x - 4}, y = {y}, z = {z + 4}".replace("-", "−"))
