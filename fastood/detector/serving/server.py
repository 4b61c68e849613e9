"""Listening, and stopping without losing a request."""

import signal
import socket
from ipaddress import ip_address
from pathlib import Path

import numpy as np
import uvicorn

from fastood.detector.predictor import Predictor
from fastood.detector.serving.app import Limits, application
from fastood.runs.folder import Run
from fastood.system.errors import InputError
from fastood.system.terminal import note


def serve(folder: Path, host: str, port: int, limits: Limits, show_known: bool, trust_code: bool) -> None:
    """The known images are shown to other machines only with `show_known`."""
    run, detector = Run(folder), Predictor.load(folder, trust_code=trust_code)
    detector.advise()
    detector.judge(np.zeros((1, *detector.preprocessing.crop, 3), np.uint8))  # The first pass is the slowest.
    is_v6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_v6 else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port."
        ) from None
    # The event loop would set this only on a socket of its own making. Without it, each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    is_private = ip_address(listener.getsockname()[0]).is_loopback
    examples = run.examples() if (is_private or show_known) and run.examples_file.exists() else None
    server = uvicorn.Server(uvicorn.Config(application(detector, examples, limits), log_level="warning"))
    # uvicorn finishes its requests, then raises the signal again. For a service that is an orderly end.
    before = signal.signal(signal.SIGTERM, server.handle_exit)
    try:
        with listener:
            note(f"Serving {folder} at http://{f'[{host}]' if is_v6 else host}:{listener.getsockname()[1]}/")
            note(
                f"The limits are {limits.bytes:,} bytes a request, {limits.pixels:,} pixels an image and "
                f"{limits.waiting:,} waiting requests."
            )
            if not (is_private or show_known):
                note(
                    "Other machines can reach the page, so it shows no known images. --show-known adds them."
                )
            elif examples is None:
                note(f"The page will show no known images. To keep some in the run: fastood eval {folder}")
            server.run([listener])
    finally:
        signal.signal(signal.SIGTERM, before)
