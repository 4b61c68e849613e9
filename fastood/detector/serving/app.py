"""The routes, and the limits on what they take."""

import asyncio
import base64
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse
from python_multipart.multipart import parse_options_header
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

from fastood.detector.predictor import Predictor
from fastood.detector.serving.batching import Answer, Batcher
from fastood.images.faults import BadImage, TooLarge
from fastood.reporting.html import render
from fastood.runs.examples import Examples, picture
from fastood.system.terminal import printable

MOST_FILES = 256
PATIENCE = 60  # Seconds for a whole upload. A client that stalls must not hold its place for ever.
NEAREST = 8

T = TypeVar("T")
Files = list[tuple[str | None, bytes]]  # Their names and contents.


@dataclass(frozen=True)
class Limits:
    bytes: int
    pixels: int
    waiting: int


def application(detector: Predictor, examples: Examples | None, limits: Limits) -> FastAPI:
    app, batcher, waiting = FastAPI(openapi_url=None), Batcher(detector, limits.pixels), 0
    page = render(
        Path(__file__).with_name("serve.html"),
        title=detector.folder.name,
        classes=detector.classes,
        limits=limits,
    )

    @contextmanager
    def place_in_line() -> Iterator[None]:
        nonlocal waiting
        if waiting >= limits.waiting:
            raise HTTPException(
                503, f"{limits.waiting:,} requests are waiting, the limit.", {"Retry-After": "1"}
            )
        waiting += 1
        try:
            yield
        finally:
            waiting -= 1

    async def decoded(name: str | None, content: bytes) -> np.ndarray:
        try:
            return await batcher.decoded(content)
        except BadImage as fault:
            status = 413 if isinstance(fault, TooLarge) else 400
            raise HTTPException(
                status, f"Cannot use {ascii(name) if name else 'the image'}: {fault}."
            ) from None

    async def judged(files: Files) -> list[tuple[np.ndarray, Answer]]:
        # One after another, so that a long form does not keep other clients from the decoders.
        images = [await decoded(name, content) for name, content in files]
        return list(zip(images, await asyncio.gather(*map(batcher.answer, images)), strict=True))

    @app.post("/predict")
    async def predict(request: Request) -> JSONResponse:
        with place_in_line():
            is_form = request.headers.get("content-type", "").lower().startswith("multipart/form-data")
            body = await _body(request, limits.bytes)
            files: Files = await _files(request, body) if is_form else [(None, body)]
            answers = await _while_connected(request, judged(files))
        rows = [{"path": name} | each.content for (name, _), (_, each) in zip(files, answers, strict=True)]
        return JSONResponse(rows if is_form else rows[0])

    @app.post("/explain")
    async def explain(request: Request) -> JSONResponse:
        """For the page alone."""
        with place_in_line():
            body = await _body(request, limits.bytes)
            ((pixels, answer),) = await _while_connected(request, judged([(None, body)]))
        return JSONResponse(
            answer.content | {"picture": _text(picture(pixels)), "nearest": _nearest(examples, answer)}
        )

    @app.get("/health")
    async def health() -> JSONResponse:
        stated = asdict(limits) | {"files": MOST_FILES, "seconds": PATIENCE}
        return JSONResponse(
            {"status": "ok", "classes": detector.classes, "waiting": waiting, "limits": stated}
        )

    @app.get("/")
    async def index() -> HTMLResponse:
        return HTMLResponse(page)

    return app


async def _body(request: Request, most: int) -> bytes:
    too_large = HTTPException(413, f"The request has more than {most:,} bytes, the limit.")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(PATIENCE):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The upload did not end within {PATIENCE} seconds.") from None
    return bytes(body)


async def _while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """The work is dropped if the client leaves. After the body, that is the only message left."""
    working, leaving = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise HTTPException(408, "The client has left.")
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


async def _files(request: Request, body: bytes) -> Files:
    async def again() -> Message:
        return {"type": "http.request", "body": body}

    if body.count(b"; filename=") > MOST_FILES:
        raise HTTPException(413, f"The form has more than {MOST_FILES} files, the limit.")
    boundary = parse_options_header(request.headers["content-type"])[1].get(b"boundary", b"")
    if b"--" + boundary + b"--" not in body:  # The parser would take the files up to the cut for all.
        raise HTTPException(400, "The form is cut short: it lacks its closing boundary.")
    async with Request(request.scope, again).form(max_files=MOST_FILES) as form:
        uploads = [each for _, each in form.multi_items() if isinstance(each, UploadFile)]
        if not uploads:
            raise HTTPException(400, "The form has no file. Send each as in: curl -F images=@photo.jpg")
        return [(each.filename, await each.read()) for each in uploads]


def _nearest(examples: Examples | None, answer: Answer) -> list[dict[str, Any]]:
    if examples is None:
        return []
    return [
        {
            "class": examples.labels[at],
            "name": printable(examples.names[at]),
            "picture": _text(examples.pictures[at]),
        }
        for at in examples.nearest(answer.features[None], NEAREST)[0]
    ]


def _text(jpeg: bytes) -> str:
    return base64.b64encode(jpeg).decode()
