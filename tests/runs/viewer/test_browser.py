"""The page in headless Chromium, used as a person would."""

import re
import shutil
import time

import pytest
from playwright.sync_api import expect, sync_playwright

import rlspark
from tests.runs.viewer import puck
from tests.waiting import eventually

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"
MILLISECONDS = 120_000

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")]


@pytest.fixture
def page():
    expect.set_options(timeout=MILLISECONDS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS.split())
        # With no GPU, each pixel of the scene is costly.
        page = browser.new_page(viewport={"width": 800, "height": 600}, device_scale_factor=0.5)
        page.set_default_timeout(MILLISECONDS)
        yield page
        browser.close()


def visit(page, viewer):
    page.goto(f"{viewer.url}/?fixedDpr=0.2")
    return page.locator("[role=status]:not(:empty)").first


def number_after(words, status):
    return float(re.search(rf"{words} ([-+\d.]+\d)", status.inner_text())[1])


def test_a_user_speeds_the_robot_up_and_pushes_it(page, run_folder):
    requests = []
    page.context.on("request", lambda request: requests.append(request.url))
    with rlspark.play(run_folder, env=puck.Puck, port=0) as viewer:
        status = visit(page, viewer)
        eventually(lambda: number_after("Episode:", status) > 0)
        assert abs(number_after("Forward", status)) < 0.3

        # The slider runs from -1 to 2 m/s.
        track = page.locator(".mantine-Slider-trackContainer").first
        track.click(position={"x": 0.85 * track.bounding_box()["width"], "y": 3})
        eventually(lambda: number_after("Forward", status) > 1.3)
        expect(status).to_contain_text(re.compile(r"left [-+]0\.00"))
        page.get_by_role("button", name="Left", exact=True).click()
        expect(status).to_contain_text("left +0.70")
        page.keyboard.press("x")
        eventually(lambda: abs(number_after("Forward", status)) < 0.05)

        began, simulated = time.monotonic(), number_after("Episode:", status)
        eventually(lambda: number_after("Episode:", status) > simulated + 4)
        assert time.monotonic() - began > 2

        page.get_by_role("button", name="Pause").click()
        expect(status).to_contain_text("Paused")
        page.keyboard.press("r")
        expect(status).to_contain_text("Episode: 0.00 s")
        page.get_by_role("button", name="Step").click()
        expect(status).to_contain_text("Episode: 0.02 s")

        puck.policy(gain=0).save(run_folder / "best_policy.npz")
        eventually(lambda: "best" in viewer._page._policies.by_name)
        page.locator("input[value=latest]:visible").click()
        page.get_by_role("option", name="best").click()
        eventually(lambda: viewer._page._session._policy.source.layers[0][0] == 0)

        expect(page.locator(".u-legend .u-label")).to_have_text(["speed", puck.MARKUP])
        expect(page.get_by_text(str(run_folder))).to_be_visible()
        assert page.locator("#injected").count() == 0
    assert requests and all(url.removeprefix("blob:").startswith((viewer.url, "data:")) for url in requests)


def test_a_user_picks_a_tile(page):
    class OnStairs(puck.Puck):
        robot = puck.Puck.robot.with_settings(terrain=rlspark.Terrain(kinds=("stairs_up",), levels=2, step_height=0.1))

    with rlspark.play(puck.policy(), env=OnStairs, port=0) as viewer:
        status = visit(page, viewer)
        kinds, levels = (page.locator(".mantine-Select-input:visible").nth(place) for place in (2, 3))
        levels.click()
        page.get_by_role("option", name="1", exact=True).click()
        expect(status).to_contain_text("Started on stairs_up, level 1 (0.1 m).")
        assert viewer._page._session.tile == {"level": 1}
        kinds.click()
        page.get_by_role("option", name="flat").click()
        expect(status).to_contain_text("Started on flat.")


def test_a_robots_joints_have_sliders(page):
    with rlspark.play(puck.FILE, port=0) as viewer:
        expect(visit(page, viewer)).to_have_text("1.01 kg, 2 links, 1 joints.")
        expect(page.get_by_text(puck.MARKUP).first).to_be_visible()
        assert page.locator("#injected").count() == 0
        expect(page.locator("canvas[data-engine]")).to_have_css("opacity", "1")
        flag = viewer._page._drawing._bodies[2]
        page.locator(".mantine-NumberInput-input:visible").fill("1")
        eventually(lambda: flag.wxyz == pytest.approx([0.878, 0, 0, 0.479], abs=0.01))


def test_an_error_in_the_task_pauses_the_page_and_shows_there(page):
    def failing(observation):
        raise ValueError(puck.MARKUP)

    with rlspark.play(failing, env="CartPole-v1", port=0) as viewer:
        status = visit(page, viewer)
        expect(status).to_contain_text(f"ValueError: {puck.MARKUP}")
        expect(status).to_contain_text("Paused")
