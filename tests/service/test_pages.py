import os
import shutil

import pytest
from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver.support.ui import WebDriverWait

from tests.conftest import needs
from tests.service.conftest import ENDLESS

QUIET = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def open_browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in QUIET + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


@pytest.fixture
def browser():
    needs("chromium", "chromedriver")
    with open_browser() as driver:
        yield driver


def test_sign_in_watch_a_job_cancel_it_and_open_a_report(service, subject_file, browser):
    def see(selector, holds=lambda element: True):
        wait = WebDriverWait(browser, 120, 0.1, [StaleElementReferenceException])
        return wait.until(
            lambda _: next(filter(holds, browser.find_elements("css selector", selector)), None)
        )

    def sign_in(token):
        see("#token").send_keys(token + "\n")

    dataset = service.client.dataset(subject_file, name="<img src=x>")
    report = service.client.wait(
        service.client.experiment(dataset, methods=["ridge"], options={"size": 32})
    )
    browser.get(service.url)
    sign_in("guess")
    see("#problem", lambda element: "wrong" in element.text)
    sign_in(service.token)
    see("nav a", lambda element: element.text == "Datasets").click()
    see("main a", lambda element: element.text == "<img src=x>").click()
    see("main img", lambda element: element.get_property("naturalWidth"))

    job = service.client.submit(
        "train-generator", {"dataset": dataset}, ENDLESS | {"steps": 5000}, preset="quick"
    )
    try:
        browser.get(f"{service.url}/#jobs/{job.id}")
        see("#status progress", lambda element: 0 < element.get_property("value") < 0.1)
        see("#status progress", lambda element: element.get_property("value") > 0.1)
        see("main polyline")
        see("main img[alt=Samples]")
        see("#cancel").click()
        browser.switch_to.alert.accept()
        see("#status", lambda element: element.text == "cancelled")
    finally:
        service.client.cancel(job)

    browser.get(f"{service.url}/#jobs/{report.id}")
    see("#open").click()
    browser.switch_to.frame(see("iframe"))
    see(".card", lambda element: element.text.startswith("ridge: "))
