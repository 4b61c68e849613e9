"""Files from the Hugging Face hub: all of one commit, and from the cache where it has them."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from fastood.system.errors import InputError, first_line

HUB = "hf:"


@functools.cache
def commit_of(source: str, revision: str | None) -> str | None:
    """A folder has none. Without a network it is the one that was last fetched, after a single try."""
    from huggingface_hub import hf_hub_download

    if Path(source).is_dir():
        return None
    return Path(hf_hub_download(source, "config.json", revision=revision)).parent.name


def hub_file(source: str, name: str, revision: str | None) -> Path | None:
    """None if the model has no such file."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    if (commit := commit_of(source, revision)) is None:
        return path if (path := Path(source, name)).exists() else None
    # The cache also knows what a commit lacks. Asked for that offline, the client would retry for long.
    if (cached := try_to_load_from_cache(source, name, revision=commit)) is not None:
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(hf_hub_download(source, name, revision=commit))
    except RemoteEntryNotFoundError:
        return None


@contextmanager
def fetching(failure: str, remedy: str) -> Iterator[None]:
    """Words what goes wrong as `failure`, the reason, and `remedy` unless the hub has told a better one."""
    from huggingface_hub import errors

    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub's client has many exception types, and timm asserts on sizes.
        causes = error, error.__cause__  # transformers wraps the client's.
        if any(isinstance(each, errors.GatedRepoError) for each in causes):
            reason = "It is gated. Accept its terms on its page at huggingface.co, and log in: hf auth login"
        elif any(isinstance(each, errors.RevisionNotFoundError) for each in causes):
            reason = "The hub has no such revision of it. Check model.revision."
        elif any(isinstance(each, errors.RepositoryNotFoundError) for each in causes):
            reason = "The hub shows no such model. Check the name, or if it is private log in: hf auth login"
        else:
            reason = f"{first_line(error)} {remedy}"
        raise InputError(f"{failure}: {reason}") from error


@contextmanager
def using_transformers(name: str) -> Iterator[None]:
    from transformers.utils import logging

    _import_hub_kernels()
    level = logging.get_verbosity()
    logging.set_verbosity_error()  # It would list the head's weights, which we leave out on purpose.
    try:
        with fetching(f"model.name: transformers cannot make {name}", "Check the name and the network."):
            yield
    finally:
        logging.set_verbosity(level)


def _import_hub_kernels() -> None:
    """A newer transformers leaves its `kernels` package installed, and beside that 5.0 makes no model."""
    module = "transformers.integrations.hub_kernels"
    try:
        import_module(module)
    except ValueError:
        kernels, sys.modules["kernels"] = sys.modules["kernels"], None  # type: ignore[assignment]
        try:
            import_module(module)
        finally:
            sys.modules["kernels"] = kernels
    except ModuleNotFoundError:  # It has moved, and so is newer.
        return
