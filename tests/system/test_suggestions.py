import pytest

from fastood.system.errors import suggestion

KEYS = ["ema_decay", "weight_decay", "batch_size", "epochs", "warmup_epochs", "momentum", "crop", "augment"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("wieght_decay", "weight_decay"),
        ("ema_dekay", "ema_decay"),
        ("batchsize", "batch_size"),
        ("Batch-Size", "batch_size"),
        ("epoch", "epochs"),
        ("num_epochs", "epochs"),
        ("warmup", "warmup_epochs"),
        ("aug", "augment"),
    ],
)
def test_a_slip_gets_the_key_that_was_meant(typed, meant):
    assert suggestion(typed, KEYS) == f"Did you mean {meant!r}?"


@pytest.mark.parametrize("typed", ["layer_decay", "lr_decay", "cooldown_epochs", "image_size", "test_crop"])
def test_a_key_that_only_shares_a_word_gets_the_choices(typed):
    assert suggestion(typed, KEYS).startswith("Choose from")
