"""In a real browser: JupyterLab opens lesson 00, runs it, and a slider moves its figure."""

import json
import os
import re
import shutil
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect, sync_playwright

import course
from vramlab import Setup, estimate, size
from vramlab.copy_course import copy_course

pytestmark = pytest.mark.slow

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome", "msedge")
PATIENCE = 90_000  # ms for one action: a bound for a hung run, not a target


@pytest.fixture
def chromium():
    named = os.environ.get("VRAMLAB_CHROMIUM")
    if found := next(filter(None, map(shutil.which, [named] if named else BROWSERS)), None):
        return found
    reason = "No Chromium: put one on PATH, or its path in VRAMLAB_CHROMIUM."
    (pytest.fail if named or os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture
def lesson_url(tmp_path):
    """JupyterLab on a learner's own copy, with none of the developer's settings."""
    copy_course(tmp_path / "my-course")
    settings = tmp_path / "config" / "lab" / "user-settings" / "@jupyterlab" / "notebook-extension"
    settings.mkdir(parents=True)
    # By default, cells that are off the screen are not in the page.
    (settings / "tracker.jupyterlab-settings").write_text(json.dumps({"windowingMode": "none"}))
    folders = {"JUPYTER_CONFIG_DIR": "config", "JUPYTER_DATA_DIR": "data", "JUPYTER_RUNTIME_DIR": "runtime"}
    environment = {**os.environ, **{name: str(tmp_path / folder) for name, folder in folders.items()}}
    environment.pop("VRAMLAB_PROGRESS", None)  # a learner gets the bars, which are widgets too
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    command += ["--LabApp.news_url=", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    with subprocess.Popen(command, cwd=tmp_path / "my-course", env=environment) as server:
        try:
            yield address_of(server, tmp_path / "runtime")
        finally:
            server.terminate()  # it stops its kernels


def address_of(server, runtime):
    deadline = time.monotonic() + PATIENCE / 1000
    while server.poll() is None and time.monotonic() < deadline:
        if list(runtime.glob("jpserver-*-open.html")):  # written after the file that we read
            info = json.loads(next(runtime.glob("jpserver-*.json")).read_text())
            return f"{info['url']}lab/tree/{course.FIRST_LESSON}?token={info['token']}"
        time.sleep(0.1)
    pytest.fail("JupyterLab did not start.")


def test_a_lesson_runs_and_a_slider_changes_its_figure(chromium, lesson_url):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1300, "height": 1000})
        page.set_default_timeout(PATIENCE)
        page.goto(lesson_url)
        page.get_by_text("| Idle").wait_for()
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.get_by_text("Run All Cells", exact=True).click()

        errors = page.locator('[data-mime-type="application/vnd.jupyter.stderr"], .jp-RenderedError')
        last_prompt = page.locator(".jp-CodeCell .jp-InputPrompt").last
        last_prompt.filter(has_text=re.compile(r"\d")).or_(errors).first.wait_for(timeout=4 * PATIENCE)
        assert errors.all_inner_texts() == []

        explorer = page.locator(".jp-OutputArea-output", has_text="Start from")
        explorer.get_by_label("Start from").select_option("LoRA, checkpointing")
        figure = explorer.locator("img")
        lora = Setup(model="Llama-2-7B", gpu="A100-40GB", dtype="bf16", seq_len=2048, optimizer="adamw_fused")

        def picture_at(batch_size):
            peak = estimate(lora.replace(checkpointing=True, batch_size=batch_size)).peak_bytes
            expect(figure).to_have_attribute("alt", re.compile(re.escape(size(peak))), timeout=PATIENCE)
            return figure.screenshot()

        before = picture_at(batch_size=1)
        slider = explorer.locator(".widget-slider", has_text="Batch size")
        slider.get_by_role("slider").hover()
        track = slider.locator(".noUi-base").bounding_box()
        page.mouse.down()
        page.mouse.move(track["x"] + track["width"] / 2, track["y"], steps=5)
        page.mouse.up()
        rows = int(slider.locator(".widget-readout").inner_text())
        assert rows > 1 and picture_at(rows) != before
