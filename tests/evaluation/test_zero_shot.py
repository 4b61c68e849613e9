"""`fastood import hf:...` with model.zero_shot, against transformers' own logits."""

import json
import string

import numpy as np
import pytest
import torch

import fastood
from fastood.models.settings import ModelSettings
from fastood.models.zero_shot import class_prompts
from fastood.system.errors import InputError
from tests.hub_models import MEAN, STD, TEXT, save_model
from tests.support import KNOWN, random_images

pytestmark = pytest.mark.slow
WORDS = ["<pad>", "<unk>", "<end>", "a", "photo", "of", *KNOWN, *string.punctuation]
SIZED = "data.augment.crop=null"


def save_pair(folder, kind):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    text = TEXT | {"vocab_size": len(WORDS) + 1, "eos_token_id": len(WORDS), "max_position_embeddings": 12}
    model = save_model(folder, kind, text_config=text)
    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate([*WORDS, "<eos>"])}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", len(WORDS))])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", model_input_names=["input_ids"]
    )
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def their_outputs(model, tokenizer, pixels, prompt):
    images = ((torch.from_numpy(pixels) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2)
    tokens = tokenizer([prompt.format(name) for name in KNOWN], padding="max_length", max_length=12)
    with torch.no_grad():
        return model(input_ids=torch.tensor(tokens["input_ids"]), pixel_values=images)


@pytest.fixture
def zero_shot(cli, data, tmp_path):
    def call(*keys):
        keys = "model.zero_shot=true", f"output={tmp_path}/runs/zero", *keys
        return cli("import", f"hf:{tmp_path}/hub", data / "recipe.yaml", *keys)

    return call


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
def test_the_logits_are_the_model_s_own_without_its_folder(zero_shot, tmp_path, kind):
    model, tokenizer = save_pair(tmp_path / "hub", kind)
    outcome = zero_shot(SIZED, "eval.scores=[mcm,max_logit,energy,knn,odin]")
    assert outcome.status == 0 and "Warning" not in outcome.out, outcome.err
    (tmp_path / "hub").rename(tmp_path / "gone")
    detector, pixels = fastood.Detector.load(tmp_path / "runs/zero", "cpu"), random_images(5, 0, 16, 16)
    theirs, ours = their_outputs(model, tokenizer, pixels, "a photo of a {}."), detector.score(pixels)
    images = ((torch.from_numpy(pixels) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2)
    torch.testing.assert_close(detector.classifier(images), theirs.logits_per_image, atol=1e-4, rtol=1e-4)
    assert detector.classes == KNOWN and detector.preprocessing.crop == (16, 16) and len(ours["mcm"]) == 5


def test_prompts_are_averaged_and_it_stands_beside_a_trained_run(cli, zero_shot, trained, tmp_path):
    model, tokenizer = save_pair(tmp_path / "hub", "Siglip")
    outcome = zero_shot('model.prompts=["a {}", "{} photo"]')
    assert "trained at 16x16, but this run gives it 10x10" in outcome.out
    texts = [
        their_outputs(model, tokenizer, random_images(1, 0, 16, 16), each) for each in ("a {}", "{} photo")
    ]
    expected = torch.nn.functional.normalize(texts[0].text_embeds + texts[1].text_embeds)
    head = fastood.Detector.load(tmp_path / "runs/zero", "cpu").classifier.head
    np.testing.assert_allclose(head.weight.detach(), (model.logit_scale.exp() * expected).detach(), atol=1e-4)
    assert cli("eval", tmp_path / "runs/zero", "eval.scores=[msp,she]").status == 0
    assert cli("report", tmp_path / "runs", trained, "--output", tmp_path / "both.csv").status == 0
    rows = [line.split(",")[:2] for line in (tmp_path / "both.csv").read_text().splitlines()[1:]]
    assert {tuple(row) for row in rows} == {
        ("1", "ternary_mixoe"),
        ("1", f"zero-shot model=hf:{tmp_path}/hub"),
    }


def test_prompts_are_read_in_lower_case(zero_shot, tmp_path):
    model, tokenizer = save_pair(tmp_path / "hub", "Siglip")
    zero_shot(SIZED, 'model.prompts=["A Photo of {}"]')
    texts = their_outputs(model, tokenizer, random_images(1, 0, 16, 16), "a photo of {}").text_embeds
    head = fastood.Detector.load(tmp_path / "runs/zero", "cpu").classifier.head
    torch.testing.assert_close(head.weight, model.logit_scale.exp() * texts, atol=1e-4, rtol=1e-4)


def test_classes_that_are_only_numbered_are_refused():
    with pytest.raises(InputError, match=r"model\.prompts"):
        class_prompts(["0", "1"], ModelSettings().prompts)


@pytest.mark.parametrize(
    ("classes", "prompt", "texts"),
    [
        (["0", "1"], "the digit {}", ["the digit 0", "the digit 1"]),
        (["747", "Airbus_A320"], "a photo of a {}.", ["a photo of a 747.", "a photo of a airbus a320."]),
        (["n01440764", "n11622368"], "{}", ["tench", "lowland fir"]),
    ],
)
def test_classes_are_put_into_words(classes, prompt, texts):
    assert class_prompts(classes, [prompt]) == texts


def test_a_sweep_takes_it_too(cli, data, tmp_path):
    save_pair(tmp_path / "hub", "CLIP")
    keys = "model.zero_shot=true", f"model.name=hf:{tmp_path}/hub", f"output={tmp_path}/runs", SIZED
    assert cli("sweep", data / "recipe.yaml", *keys, "--vary", 'model.prompts="a {}","{} photo"').status == 0
    records = [json.loads(file.read_bytes()) for file in tmp_path.glob("runs/*/*/*/run.json")]
    assert len({each["imported"]["digest"] for each in records}) == 2


def test_what_cannot_work_is_refused(zero_shot, tmp_path):
    save_model(tmp_path / "hub")
    for keys, message in (
        ([], "needs a CLIP or SigLIP model"),
        (["model.zero_shot=false"], "set model.zero_shot=true"),
        (["model.prompts=[a photo]"], "needs {} for the class"),
        (["model.layers=1"], "does not apply to model.zero_shot"),
    ):
        outcome = zero_shot(*keys)
        assert outcome.status == 2 and message in outcome.err
    assert not (tmp_path / "runs").exists()
