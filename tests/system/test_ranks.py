import pickle
import threading

import pytest

from fastood.system import ranks
from fastood.system.errors import InputError
from fastood.system.ranks import Ranks


@pytest.fixture
def sent(monkeypatch):
    """What rank 0 has broadcast. Slow work may wait until the others have heard from it three times."""
    messages, heard = [], threading.Event()

    def broadcast(values):
        messages.append(pickle.dumps(values))
        if len(messages) == 3:
            heard.set()

    monkeypatch.setattr(ranks, "HEARTBEAT_SECONDS", 0.001)
    monkeypatch.setattr(ranks.dist, "broadcast_object_list", broadcast)
    return messages, heard


def receive(monkeypatch, messages):
    def broadcast(values):
        values[:] = pickle.loads(messages.pop(0))

    monkeypatch.setattr(ranks.dist, "broadcast_object_list", broadcast)
    return Ranks(1, 2).on_first(pytest.fail)


def test_the_others_hear_from_the_first_rank_while_it_works(sent, monkeypatch):
    messages, heard = sent
    assert Ranks(0, 2).on_first(lambda: heard.wait(20)) is True
    assert receive(monkeypatch, messages) is True
    assert messages == []


def test_a_fault_of_long_work_reaches_the_others(sent, monkeypatch):
    messages, heard = sent

    def work():
        heard.wait(20)
        raise InputError("no")

    with pytest.raises(InputError):
        Ranks(0, 2).on_first(work)
    with pytest.raises(InputError):
        receive(monkeypatch, messages)


def test_a_first_rank_that_crashes_falls_silent(sent):
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        Ranks(0, 2).on_first(lambda: 1 / 0)
    assert set(threading.enumerate()) <= before
