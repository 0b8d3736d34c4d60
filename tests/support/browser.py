"""A headless Chromium that opens local files and cannot resolve any host."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.ui import WebDriverWait

CHROMIUM_FLAGS = (
    "headless",
    "disable-gpu",
    "disable-quic",
    "no-first-run",
    "disable-sync",
    "disable-background-networking",
    "disable-component-update",
)
TIMEOUT_SECONDS = 30
POLL_SECONDS = 0.02
# Text that HTML, CSV and LaTeX output must all escape.
HOSTILE = '=<img src=x onerror=alert(1)> $a$ & "b"'


def start_chromium(*extra_flags):
    """Return a Selenium driver, or skip the test if Chromium is not installed."""
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (*CHROMIUM_FLAGS, *extra_flags):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium's sandbox does not run as root
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


class Browser:
    """Operates report and replay pages."""

    def __init__(self):
        self.driver = start_chromium("window-size=1280,1000", "host-resolver-rules=MAP * ~NOTFOUND")
        self.execute_script = self.driver.execute_script

    def open(self, path):
        self.driver.get(path.resolve().as_uri())

    def open_replay(self, path):
        """Open the replay page at `path`, and wait for its first frame."""
        self.open(path)
        self.wait_until(lambda: self.get_text("#step"))

    def find_element(self, selector):
        return self.driver.find_element("css selector", selector)

    def get_text(self, selector):
        return self.find_element(selector).text

    def wait_until(self, condition):
        WebDriverWait(self.driver, TIMEOUT_SECONDS, POLL_SECONDS).until(lambda _: condition())

    def seek_to_step(self, step):
        self.execute_script(f"position.value = {step}; position.dispatchEvent(new Event('input'))")
        self.wait_until(lambda: self.get_text("#step").startswith(f"{step} /"))

    def click_sprite(self, slot):
        """Click the sprite in `slot`, and return the text of the details panel."""
        canvas = self.find_element("#screen")
        x, y = self.execute_script(f"return viewer.points[{slot}]")
        offset = round(x - canvas.size["width"] / 2), round(y - canvas.size["height"] / 2)
        mouse = webdriver.ActionChains(self.driver, duration=0)
        mouse.move_to_element_with_offset(canvas, *offset).click().perform()
        self.wait_until(lambda: "Click a" not in self.get_text("#details"))
        return self.get_text("#details")

    def get_console_errors(self):
        """Return the console's messages: script errors, and attempts to fetch a resource."""
        return [entry["message"] for entry in self.driver.get_log("browser")]
