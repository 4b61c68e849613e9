"""A real browser, at a phone's width."""

import os
import shutil
from contextlib import contextmanager

import pytest

needs_browser = pytest.mark.skipif(
    not (shutil.which("chromium") and shutil.which("chromedriver")), reason="needs Chromium"
)
PHONE = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": True}


@contextmanager
def browser():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = "disable-quic", "disable-background-networking", "disable-component-update", "disable-sync"
    for flag in (
        "headless",
        "disable-gpu",
        "disable-dev-shm-usage",
        *quiet,
        *["no-sandbox"] * (os.geteuid() == 0),
    ):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", PHONE)
        yield driver


def texts(driver, selector):
    return [each.text for each in driver.find_elements("css selector", selector)]


def is_too_wide(driver):
    return driver.execute_script("return document.documentElement.scrollWidth") > PHONE["width"]
