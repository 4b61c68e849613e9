"""A real server on the loopback address, and a real browser."""

import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import numpy as np
import pytest
from PIL import Image

import fastood
from tests.inspection_line import parts

pytestmark = pytest.mark.slow


def encoded(pixels, kind="PNG"):
    Image.fromarray(pixels).save(content := io.BytesIO(), kind)
    return content.getvalue()


NUT = encoded(parts("nut", 1, 1)[0])


@contextmanager
def serving(run, *options):
    command = [sys.executable, "-m", "fastood", "serve", run, "--port", 0, *options]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as process:
        try:
            first = process.stderr.readline()
            yield process, int(re.search(r"http://127\.0\.0\.1:(\d+)/", first)[1])
        finally:
            process.kill()


@pytest.fixture(scope="module")
def port(built_line):
    with serving(built_line / "run", "--max-bytes", 200_000, "--max-pixels", 1_000_000) as (_, number):
        yield number


def ask(port, body=None, path="/predict", headers=None):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as client:
        client.request("GET" if body is None else "POST", path, body, headers or {})
        response = client.getresponse()
        return response.status, json.loads(response.read())


def form(port, files):
    head = '--cut\r\nContent-Disposition: form-data; name="images"; filename="{}"\r\n\r\n'
    body = (
        b"".join(head.format(name).encode() + content + b"\r\n" for name, content in files) + b"--cut--\r\n"
    )
    return ask(port, body, headers={"Content-Type": "multipart/form-data; boundary=cut"})


def test_32_clients_get_predict_s_answers_to_files_of_every_sort(port, built_line):
    pixels = np.concatenate([parts(name, 12, 1) for name in ("nut", "clip")])
    files = [
        *map(encoded, pixels),
        *(encoded(np.dstack([each, each[..., 0]])) for each in pixels),  # Transparent.
        *(encoded(each[..., 0].astype(np.uint16) * 257) for each in pixels),
        *(encoded(each.repeat(20, 0).repeat(30, 1), "JPEG") for each in pixels),
    ]
    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(lambda each: ask(port, each), files))
    for (status, answer), expected in zip(
        answers, fastood.Detector.load(built_line / "run").predict(files), strict=True
    ):
        assert (
            status == 200 and list(answer) == list(expected) and answer == pytest.approx(expected, abs=1e-3)
        )


def test_a_form_gets_a_list_in_its_order(port):
    status, answers = form(
        port, [(f"{name}.png", encoded(parts(name, 1, 1)[0])) for name in ("washer", "bolt")]
    )
    assert status == 200 and [(each["path"], each["class"]) for each in answers] == [
        ("washer.png", "washer"),
        ("bolt.png", "bolt"),
    ]


def test_bad_requests_get_their_reasons_and_harm_no_other(port):
    huge = encoded(np.zeros((1001, 1000), np.uint8))
    for (status, answer), expected in [
        (ask(port, b""), (400, "not in an image format")),
        (ask(port, NUT[:100]), (400, "Cannot use the image")),
        (form(port, [("a.png", NUT), ("b.txt", b"text")]), (400, "'b.txt'")),
        (form(port, []), (400, "no file")),
        (ask(port, b"text", headers={"Content-Type": "multipart/form-data; boundary=cut"}), (400, "")),
        (form(port, [("a.png", b"")] * 257), (413, "256 files")),
        (ask(port, huge), (413, "1,000,000 pixels")),
        (ask(port, bytes(200_001)), (413, "200,000 bytes")),
        (ask(port, iter([bytes(100_001)] * 2)), (413, "200,000 bytes")),  # With no length stated.
    ]:
        assert status == expected[0] and expected[1] in answer["detail"]
    assert ask(port, NUT)[0] == 200 and ask(port, path="/health")[1]["waiting"] == 0


def test_a_port_in_use_is_named(port, built_line, cli):
    outcome = cli("serve", built_line / "run", "--port", port)
    assert outcome.status == 2 and f"port {port}" in outcome.err


def test_a_full_line_refuses_and_sigterm_finishes_what_was_begun(built_line):
    with serving(built_line / "run", "--max-waiting", 1) as (process, port):
        with socket.create_connection(("127.0.0.1", port)) as slow:
            slow.sendall(
                f"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: {len(NUT)}\r\n\r\n".encode() + NUT[:9]
            )
            while not ask(port, path="/health")[1]["waiting"]:
                time.sleep(0.01)
            assert ask(port, NUT)[0] == 503
            process.send_signal(signal.SIGTERM)
            with pytest.raises(ConnectionError):
                while True:
                    ask(port, path="/health")
            slow.sendall(NUT[9:])
            reply = slow.makefile("rb").read()
        assert reply.startswith(b"HTTP/1.1 200") and b'"class":"nut"' in reply
        assert process.wait(60) == 0 and "Traceback" not in process.stderr.read()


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
        yield driver


DROP = """
const dataTransfer = new DataTransfer();
dataTransfer.items.add(new File([new Uint8Array(arguments[0])], arguments[1]));
document.querySelector(".drop").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
"""


@pytest.mark.skipif(not (shutil.which("chromium") and shutil.which("chromedriver")), reason="needs Chromium")
def test_a_person_drops_a_photograph_and_sees_the_verdict_and_the_nearest_images(port, tmp_path):
    from selenium.webdriver.support.wait import WebDriverWait

    def texts(selector):
        return [each.text for each in driver.find_elements("css selector", selector)]

    def wait_for(start):
        WebDriverWait(driver, 60).until(lambda _: texts("#verdict")[0].startswith(start))

    with browser() as driver:
        driver.get(f"http://127.0.0.1:{port}/")
        driver.execute_script(DROP, list(NUT), "<u>mine.png")
        wait_for("Known: nut")
        assert texts("#nearest b") == ["nut"] * 8 and texts("#own .faint") == ["<u>mine.png"]
        WebDriverWait(driver, 60).until(
            lambda _: driver.execute_script("return [...document.images].every(each => each.naturalWidth)")
        )
        driver.execute_script(DROP, list(b"text"), "notes.txt")
        wait_for("No answer")
        assert "not in an image format" in texts("#detail")[0] and texts("#nearest b") == []
        Image.fromarray(parts("clip", 1)[0]).save(tmp_path / "clip.png")
        driver.find_element("css selector", "input").send_keys(str(tmp_path / "clip.png"))
        wait_for(("A new kind", "Something else"))
