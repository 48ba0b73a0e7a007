"""A headless Chromium that calls no other host."""

import os

from selenium import webdriver

from tests.support.needs import need_program

_OFFLINE = (
    "--disable-background-networking --disable-component-update --disable-sync --disable-quic"
)


def chromium(width, height):
    options = webdriver.ChromeOptions()
    options.binary_location = need_program("chromium")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for argument in ["--headless", f"--window-size={width},{height}", *_OFFLINE.split(), *as_root]:
        options.add_argument(argument)
    return webdriver.Chrome(options, webdriver.ChromeService(need_program("chromedriver")))
