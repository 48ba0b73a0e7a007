"""The fleet's page, in a real browser."""

import json
import os
from pathlib import Path

import pytest

from tests.support.browser import chromium
from tests.support.command import envlock
from tests.support.fleets import (
    PLANTS,
    changed,
    healthy,
    measured,
    plant,
    plant_two_kinds,
    with_network,
)

_CELLS = """return [...document.querySelectorAll('.grid a')].map(cell => {
    const box = cell.getBoundingClientRect();
    const seen = box.width >= 4 && box.right <= innerWidth && box.bottom <= innerHeight;
    return [cell.title.split(':')[0], getComputedStyle(cell).backgroundColor, seen];
})"""


@pytest.fixture(scope="module")
def browser():
    with chromium(1366, 1000) as driver:
        yield driver


def show(browser, *arguments):
    envlock("fleet", "--from", "nodes", "-o", "fleet.html", *arguments)
    browser.get(Path("fleet.html").absolute().as_uri())


def test_odd_nodes_stand_out_on_the_first_screen_and_lead_to_their_difference(browser):
    planted = plant("nodes", 100)
    show(browser)
    cells = browser.execute_script(_CELLS)
    assert len(cells) == 100
    assert all(seen for _, _, seen in cells)
    looks = {(PLANTS[planted[n]][0] if n in planted else "pass", colour) for n, colour, _ in cells}
    assert len(looks) == len({colour for _, colour in looks}) == 5
    name = next(name for name, kind in planted.items() if kind == "driver")
    browser.find_element("css selector", f".grid a[title^={name}]").click()
    card = browser.find_element("css selector", ":target").text
    assert name in card
    assert "driver.version 580.82.07 580.65.06" in card
    exclude = envlock("fleet", "--from", "nodes", "--format", "exclude").out.strip()
    assert browser.find_element("id", "exclude").text == f"--exclude='{exclude}'"
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []


@pytest.mark.parametrize(("h100", "a100"), [(24, 8), (1600, 400)])
@pytest.mark.slow
def test_two_kinds_are_plotted_and_each_mark_leads_to_its_node(browser, h100, a100):
    planted = plant_two_kinds("nodes", h100, a100)
    show(browser)
    cells = browser.execute_script(_CELLS)
    assert len(cells) == h100 + a100
    assert all(seen for _, _, seen in cells)
    colours = {colour for name, colour, _ in cells if name in planted}
    assert {name for name, colour, _ in cells if colour in colours} == set(planted)
    kinds = browser.find_elements("css selector", ".kind")
    assert [kind.text.split()[3][:4] for kind in kinds] == ["H100", "A100"]
    plot = kinds[0].find_element("xpath", ".//figure[.//code='gpu.tensor_tflops']")
    assert f"of {8 * h100 - 1:,} GPUs" in plot.text
    bars = plot.find_elements("tag name", "i")
    assert (
        sum(int(bar.get_attribute("title").split()[0].replace(",", "")) for bar in bars)
        == 8 * h100 - 1
    )
    (mark,) = plot.find_elements("tag name", "a")
    start = plot.find_element("css selector", ".plot").rect["x"]
    median = plot.find_element("css selector", ".median").rect["x"]
    centre = mark.rect["x"] + mark.rect["width"] / 2
    assert (centre - start) / (median - start) == pytest.approx(0.6, abs=0.04)
    slow = next(name for name, fault in planted.items() if fault == "slow GPU")
    assert mark.get_attribute("title").startswith(f"{slow}, GPU 3: ")
    mark.click()
    card = browser.find_element("css selector", ":target").text
    assert slow in card and "GPU 3 at 0000:5d:00.0" in card
    assert "gpu.tensor_tflops: it is far slower than its peers" in card
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert browser.get_log("browser") == []


def test_the_all_reduce_is_plotted_with_a_mark_for_the_node_that_is_to_blame(browser):
    Path("nodes").mkdir()
    for number, speed in enumerate([45e9, 44e9, 9e9, 46e9]):
        Path(f"nodes/n{number}.json").write_text(json.dumps(with_network(healthy(), speed)))
    show(browser)
    plot = browser.find_element("xpath", "//figure[.//code='network.bandwidth']")
    assert "of 4 nodes" in plot.text and "median 45.0 GB/s, lowest 9.0 GB/s" in plot.text
    (mark,) = plot.find_elements("tag name", "a")
    mark.click()
    card = browser.find_element("css selector", ":target").text
    assert "n2" in card and "all-reduce with sound nodes is slow" in card


def test_names_stay_text_in_plots_and_notes(browser):
    device, name = '"><script>a()</script>', '"><script>b()'
    Path("nodes").mkdir()
    for node, speed in {"n1": 600, "n2": 600, name: 300}.items():
        saved = changed(measured(), {"infiniband.ports_up": 7}, gpus={"gpu.name": device}, on=[0])
        saved["gpus"][0]["gpu.tensor_tflops"] = speed
        Path("nodes", f"{node}.json").write_text(json.dumps(saved))
    os.utime(Path("nodes", f"{name}.json"), (0, 0))
    show(browser)
    assert browser.find_elements("tag name", "script") == []
    assert device in browser.find_element("css selector", ".kind h2").text
    assert browser.find_element("css selector", ".plot a").get_attribute("title").startswith(name)
    stale, port = (note.text for note in browser.find_elements("css selector", ".note"))
    assert name in stale and "1 of 8 InfiniBand ports is down" in port


def test_names_stay_text(browser):
    device, node = "<script>document.title = 'ran'</script>", '"><script>&amp;é'
    plant("nodes", 2, kinds=[])
    odd = changed(
        healthy(), gpus={"gpu.name": device}, kernel={"status": "wrong", "detail": device}
    )
    Path("nodes", f"{node}.json").write_text(json.dumps(odd))
    show(browser)
    assert browser.find_elements("tag name", "script") == []
    assert browser.find_element("css selector", ".grid .rejected").text == node
    assert browser.find_element("tag name", "mark").text == device
    assert node in browser.find_element("id", "exclude").text
