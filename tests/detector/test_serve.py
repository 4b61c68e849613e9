"""A real server on the loopback address, and a real browser."""

import asyncio
import io
import json
import re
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
from selenium.webdriver.support.wait import WebDriverWait

import fastood
from fastood.detector.serving.app import Limits, application
from fastood.detector.serving.batching import Batcher
from tests.browser import browser, is_too_wide, needs_browser, texts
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


def test_a_form_that_is_cut_short_is_refused(port):
    part = b'--cut\r\nContent-Disposition: form-data; name="images"; filename="a.png"\r\n\r\n' + NUT + b"\r\n"
    status, answer = ask(
        port, part + part[:150], headers={"Content-Type": "multipart/form-data; boundary=cut"}
    )
    assert status == 400
    assert "cut short" in answer["detail"]


def test_nothing_more_is_decoded_for_a_client_that_has_left(built_line, monkeypatch):
    app = application(fastood.Detector.load(built_line / "run"), None, Limits(10**6, 10**6, 4))
    part = b'--cut\r\nContent-Disposition: form-data; name="images"; filename="a.png"\r\n\r\n' + NUT + b"\r\n"
    decoded, first_decoded = [], asyncio.Event()
    messages = [{"type": "http.request", "body": 50 * part + b"--cut--\r\n"}]
    decode = Batcher.decoded

    async def counting(batcher, content):
        decoded.append(content)
        first_decoded.set()
        await asyncio.sleep(0)
        return await decode(batcher, content)

    async def receive():
        if messages:
            return messages.pop()
        await first_decoded.wait()
        return {"type": "http.disconnect"}

    async def send(message):
        pass

    monkeypatch.setattr(Batcher, "decoded", counting)
    headers = [(b"content-type", b"multipart/form-data; boundary=cut")]
    scope = {"type": "http", "method": "POST", "path": "/predict", "headers": headers, "query_string": b""}
    asyncio.run(app(scope, receive, send))
    assert 0 < len(decoded) < 10


@pytest.mark.parametrize(
    ("host", "options", "shows_known"),
    [("127.0.0.1", [], True), ("0.0.0.0", [], False), ("0.0.0.0", ["--show-known"], True)],
)
def test_other_machines_see_known_images_only_if_that_is_asked(
    built_line, cli, monkeypatch, host, options, shows_known
):
    given = []
    monkeypatch.setattr("fastood.detector.serving.server.application", lambda *parts: given.extend(parts))
    monkeypatch.setattr("uvicorn.Server.run", lambda server, sockets: None)
    assert cli("serve", built_line / "run", "--host", host, "--port", 0, *options).status == 0
    assert (given[1] is not None) == shows_known


DROP = """
const dataTransfer = new DataTransfer();
for (const [name, bytes] of arguments[0]) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
document.querySelector(".drop").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
"""
HEADINGS = "return [...document.querySelectorAll('#answers h2')].map(each => each.textContent)"


@pytest.fixture(scope="module")
def driver():
    with browser() as own:
        yield own


@pytest.fixture
def page(driver, port):
    driver.get(f"http://127.0.0.1:{port}/")
    return driver


def wait_for(page, *starts):
    def is_shown(_):
        headings = page.execute_script(HEADINGS)
        return len(headings) == len(starts) and all(map(str.startswith, headings, starts))

    WebDriverWait(page, 60).until(is_shown)


@needs_browser
def test_a_dropped_photograph_gets_its_verdict_and_the_nearest_images(page):
    page.execute_script(DROP, [["<u>mine.png", list(NUT)]])
    wait_for(page, "Known: nut")
    assert texts(page, ".known b") == ["nut"] * 8
    assert texts(page, ".name") == ["<u>mine.png"]
    assert texts(page, ".detail")[0].startswith("If the image is known")
    assert not is_too_wide(page)
    WebDriverWait(page, 60).until(
        lambda _: page.execute_script("return [...document.images].every(each => each.naturalWidth)")
    )


@needs_browser
def test_each_of_several_files_gets_an_answer(page):
    files = {"nut.png": NUT, "notes.txt": b"text", "clip.png": encoded(parts("clip", 1)[0])}
    page.execute_script(DROP, [[name, list(content)] for name, content in files.items()])
    wait_for(page, "Known: nut", "No answer", ("A new kind", "Something else"))
    assert "not in an image format" in texts(page, ".detail")[1]


@needs_browser
def test_a_file_that_is_chosen_again_after_a_drop_is_judged_again(page, tmp_path):
    (tmp_path / "nut.png").write_bytes(NUT)
    chooser = page.find_element("css selector", "input")
    chooser.send_keys(str(tmp_path / "nut.png"))
    wait_for(page, "Known: nut")
    page.execute_script(DROP, [["notes.txt", list(b"text")]])
    wait_for(page, "No answer")
    assert chooser.get_property("value") == ""  # Or a browser would see no change in the same file.
    chooser.send_keys(str(tmp_path / "nut.png"))
    wait_for(page, "Known: nut")


@needs_browser
def test_no_chance_is_rounded_up_to_certainty(page):
    assert page.execute_script("return [0.9967, 0.874].map(chance)") == ["over 99%", "87%"]
