"""Each option of `optim` against a plain loop, and through a stop."""

import json
import os
import signal

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F

import fastood
from fastood.models.classifier import Classifier
from fastood.recipe.training import OptimSettings
from fastood.training.loop import Trainer
from fastood.training.optimizer import Optimizer
from fastood.training.validation import Validation, Validator
from tests.support import assert_same_weights, toy_recipe

pytestmark = pytest.mark.cpu

BASE = "model.factory=tests.training.test_optimizers:network", "optim.milestones=[]", "optim.batch_size=20"
OPTIONS = [
    "{nesterov: true}",
    "{name: adamw, lr: 0.002, momentum: 0.8, beta2: 0.9, weight_decay: 0.3}",
    "{name: muon, lr: 0.1, adamw_lr: 0.003, nesterov: true, backbone_lr_scale: 0.5}",
    "{name: muon, momentum: 0.5}",
    "{backbone_lr_scale: 0.1}",
    "{head_lr: 0.002}",
    "{name: muon, sgd_lr: 0.5, head_lr: 0.03, weight_decay: 0.01}",
    "{name: muon, head_lr: 0.001, weight_decay: 9, decay_norms_and_biases: false}",
    "{decay_norms_and_biases: false, weight_decay: 0.5}",
    "{accumulate: 3}",
    "{clip_norm: 0.1, accumulate: 2}",
    "{label_smoothing: 0.2}",
    "{ema_decay: 0.7}",
]


def network(classes):
    layers = nn.Flatten(), nn.Linear(300, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh()
    return nn.Sequential(*layers, nn.Linear(8, classes))


class PlainMuon:
    """By the singular values themselves, in float64."""

    def __init__(self, weights, optim):
        self.weights, self.optim, self.velocity = weights, optim, 0

    @torch.no_grad()
    def step(self):
        optim, gradient, length = self.optim, self.weights.grad.double(), self.weights.norm()
        self.velocity = optim.momentum * self.velocity + gradient
        direction = gradient + optim.momentum * self.velocity if optim.nesterov else self.velocity
        left, values, right = torch.linalg.svd(direction.flatten(1), full_matrices=False)
        values = values / values.norm()
        for _ in range(3):
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        rate = optim.lr * optim.backbone_lr_scale * length / len(self.weights) ** 0.5
        self.weights -= rate * ((left * values) @ right).view(self.weights.shape)
        self.weights *= length / self.weights.norm()


def optimizer_of(parameters, settings, bfloat16=False):
    classifier = Classifier(nn.ParameterList(parameters), nn.Linear(1, 1))
    return Optimizer(classifier, nn.Module(), settings, bfloat16)


def plain_loop(recipe):
    optim, loader = recipe.optim, fastood.Loader(recipe)
    torch.manual_seed(recipe.seed)
    model, rate = network(4), optim.sgd_lr or optim.adamw_lr if optim.name == "muon" else optim.lr
    groups = [
        {
            "params": [parameter],
            "lr": optim.head_lr or rate if name.startswith("4.") else rate * optim.backbone_lr_scale,
            "weight_decay": optim.weight_decay
            * (optim.decay_norms_and_biases or name in ("1.weight", "4.weight")),
        }
        for name, parameter in model.named_parameters()
    ]
    optimizers = [PlainMuon(groups.pop(0)["params"][0], optim)] if optim.name == "muon" else []
    if optim.sgd_lr:
        groups = [each | {"weight_decay": each["weight_decay"] / each["lr"]} for each in groups]
        optimizers.append(torch.optim.SGD(groups, momentum=0.85, nesterov=True))
    elif optim.name == "sgd":
        optimizers.append(torch.optim.SGD(groups, momentum=optim.momentum, nesterov=optim.nesterov))
    else:
        optimizers.append(torch.optim.AdamW(groups, betas=(optim.momentum, optim.beta2)))
    history = []
    for epoch in range(optim.epochs):
        batches = list(loader.epoch(epoch))
        for start in range(0, len(batches), optim.accumulate):
            group = batches[start : start + optim.accumulate]
            logits = torch.cat([model(batch.images) for batch in group])
            labels = torch.cat([batch.targets.argmax(1) for batch in group])
            model.zero_grad()
            F.cross_entropy(logits, labels, label_smoothing=optim.label_smoothing).backward()
            if optim.clip_norm:
                nn.utils.clip_grad_norm_(model.parameters(), optim.clip_norm)
            for optimizer in optimizers:
                optimizer.step()
            history.append({name: each.clone() for name, each in model.state_dict().items()})
    shares = [(optim.ema_decay or 0) ** age for age in reversed(range(len(history)))]
    return {
        name.replace("4.", "head.") if name.startswith("4.") else f"backbone.{name}": (
            sum(share * past[name] for share, past in zip(shares, history, strict=True)) / sum(shares)
            if last.is_floating_point()
            else last
        )
        for name, last in history[-1].items()
    }


@pytest.mark.parametrize("options", OPTIONS)
def test_an_option_does_what_a_plain_loop_does(data, tmp_path, options):
    recipe = toy_recipe(data, f"output={tmp_path}", *BASE, f"optim={options}")
    fastood.fit(recipe)
    torch.testing.assert_close(
        load_file(tmp_path / "model.safetensors"), plain_loop(recipe), atol=2e-5, rtol=1e-4
    )


@pytest.mark.parametrize("name", ["sgd, nesterov: true", "adamw", "muon"])
@pytest.mark.slow
def test_all_options_resume_exactly_from_every_step(data, tmp_path, monkeypatch, name):
    options = f"optim={{name: {name}, accumulate: 2, clip_norm: 1, ema_decay: 0.8, keep: best, epochs: 3}}"
    settings = *BASE, options, "optim.backbone_lr_scale=0.5", "plugins=tests.plugin", "method.name=centres"
    whole, broken = (toy_recipe(data, f"output={tmp_path / run}", *settings) for run in ("whole", "broken"))
    fastood.fit(whole)
    take_step = Trainer._take_step
    monkeypatch.setattr(
        Trainer, "_take_step", lambda *given: (take_step(*given), os.kill(os.getpid(), signal.SIGTERM))
    )
    for _ in range(9):
        with pytest.raises(SystemExit):
            fastood.fit(broken)
    fastood.fit(broken)
    assert_same_weights(whole.output, broken.output)
    for file in ("method.safetensors", "checkpoints/step-0000000009.safetensors"):
        torch.testing.assert_close(
            *(load_file(each.output / file) for each in (whole, broken)), rtol=0, atol=0
        )


@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-5), (True, 1e-2)])
def test_muon_steps_each_matrix_of_a_batch_as_if_it_were_alone(bfloat16, tolerance):
    settings = OptimSettings(name="muon", lr=0.1, nesterov=True)
    shapes = (6, 4, 3, 3), (9, 2), (6, 4, 3, 3), (6, 4, 1, 1), (9, 2)
    theirs = [nn.Parameter(torch.randn(shape) * (at + 1) / 5) for at, shape in enumerate(shapes)]
    ours = {f"backbone.{at}": nn.Parameter(each.detach().clone()) for at, each in enumerate(theirs)}
    ours["backbone.0"].data = ours["backbone.0"].data.contiguous(memory_format=torch.channels_last)
    batched, plain = (
        optimizer_of(ours.values(), settings, bfloat16),
        [PlainMuon(each, settings) for each in theirs],
    )
    for _ in range(2):
        for at, (one, other) in enumerate(zip(ours.values(), plain, strict=True)):
            one.grad = other.weights.grad = torch.randn_like(one) * 10**at
            other.step()
        batched.update(settings.lr)
    torch.testing.assert_close(list(ours.values()), theirs, atol=2 * tolerance, rtol=0)


def test_a_head_that_starts_at_zero_keeps_the_logits_centred_under_sgd(data, tmp_path):
    settings = "model.zero_head=true", "optim={name: muon, sgd_lr: 1, head_lr: 0.05}"
    fastood.fit(toy_recipe(data, f"output={tmp_path}", *BASE, *settings))
    head = load_file(tmp_path / "model.safetensors")["head.weight"]
    assert head.sum(0).abs().max() < 1e-5 * head.abs().max()


def test_muon_lets_a_layer_s_gains_grow():
    gains = nn.Parameter(torch.full((4, 1, 1), 1e-6))  # As ConvNeXt's begin.
    gains.grad = -torch.ones_like(gains)
    optimizer_of([gains], OptimSettings(name="muon", lr=0.1, adamw_lr=0.01)).update(0.1)
    assert gains.flatten().tolist() == pytest.approx([0.01] * 4, rel=1e-3)


def test_the_best_epoch_is_kept_and_the_later_one_on_a_tie(data, tmp_path, monkeypatch):
    fastood.fit(toy_recipe(data, f"output={tmp_path}/three", *BASE, "optim.epochs=3"))
    accuracies = iter([0.9, 0.2, 0.9, 0.5])
    monkeypatch.setattr(Validator, "measure", lambda *_: Validation({"accuracy": next(accuracies)}, None))
    fastood.fit(toy_recipe(data, f"output={tmp_path}/best", *BASE, "optim.epochs=4", "optim.keep=best"))
    assert json.loads((tmp_path / "best/run.json").read_text())["best"] == {"epoch": 3, "accuracy": 0.9}
    assert_same_weights(tmp_path / "three", tmp_path / "best")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["optim={name: adamw, nesterov: true}"], "optim.nesterov needs optim.name=sgd"),
        (["model.zero_head=true", "method.name=logitnorm"], "which model.zero_head makes 0"),
        (["data.augment.first_crop=[8, 0]"], "should be a size in pixels, or a list of sizes"),
        (["optim.sgd_lr=1"], "optim.sgd_lr is for optim.name=muon"),
        (["optim.name=adam"], "should be 'sgd', 'adamw' or 'muon'"),
        (["data.augment.flip=alternating"], "flip: 'alternating' should be true, false or alternate"),
        (["optim.keep=best", "data.val_fraction=0"], "optim.keep=best needs validation images"),
    ],
)
def test_options_that_cannot_work_are_refused_before_any_work(data, cli, tmp_path, overrides, message):
    outcome = cli("train", data / "recipe.yaml", f"output={tmp_path}/run", *overrides)
    assert outcome.status == 2 and message in outcome.err and not (tmp_path / "run").exists()
