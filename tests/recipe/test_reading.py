import pickle
from pathlib import Path

import pydantic
import pytest

from fastood import InputError, Recipe
from tests.support import run_command

MINIMAL = "output: runs/a\ndata:\n  train: train.beton\n  test: test.beton\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, *overrides):
        Path("recipe.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Recipe.from_yaml("recipe.yaml", overrides)

    return read


def test_the_defaults(read, tmp_path):
    recipe = read(MINIMAL)
    assert (recipe.output, recipe.data.train) == (tmp_path / "runs/a", tmp_path / "train.beton")
    assert (recipe.seed, recipe.data.val_fraction, recipe.data.std) == (0, 0.1, (0.229, 0.224, 0.225))
    assert (recipe.model.name, recipe.method.name) == ("resnet18-cifar", "erm")
    assert (recipe.optim.epochs, recipe.optim.batch_size, recipe.optim.lr) == (100, 128, 0.01)
    assert recipe.eval.scores == ("msp", "energy", "cos", "msp+cos", "energy+cos")
    assert not any(recipe.data.augment.model_dump(exclude={"outliers"}).values())
    with pytest.raises(pydantic.ValidationError):
        recipe.seed = 1


def test_a_resolved_recipe_reads_back_the_same_from_anywhere(read, tmp_path, monkeypatch):
    names = "data.holdout.class=[010, no, null, 1.10, 'a: b', é]", "data.ood.1.5=~/x.beton"
    recipe = read(
        MINIMAL, "method.name=energy", "data.outliers=o.beton", "optim.lr=1e-5", "data.root=d", *names
    )
    assert recipe.data.holdout == {"class": ("010", "no", "null", "1.10", "a: b", "é")}
    assert recipe.data.ood == {"1.5": Path.home() / "x.beton"}
    (tmp_path / "resolved.yaml").write_text(recipe.to_yaml())
    monkeypatch.chdir("/")
    assert Recipe.from_yaml(tmp_path / "resolved.yaml") == recipe == pickle.loads(pickle.dumps(recipe))
    assert Recipe.from_yaml(tmp_path / "resolved.yaml", ["data.root=/moved"]).data.outliers == Path(
        "/moved/o.beton"
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + MINIMAL + "optim: {lr: 1e-3}",
        (MINIMAL + "optim:\n  lr: 0.001\n").replace("\n", "\r\n"),
        "---\n" + (MINIMAL + "optim:\n  lr: 1.0E-3\n").replace("\n", " \t\n\n"),
        MINIMAL + "optim:\n    lr : '0.001'  # quoted\n    epochs: 100.0\nmodel:\nseed: 0",
    ],
)
def test_a_recipe_as_people_save_it_reads_as_the_clean_one(read, text):
    assert read(text) == read(MINIMAL, "optim.lr=0.001")


def test_extends_merges_key_by_key_and_later_files_win(read):
    Path("parts").mkdir()
    Path("parts/base.yaml").write_text(MINIMAL + "optim: {lr: 0.5, epochs: 3}\n")
    Path("parts/long.yaml").write_text("extends: base.yaml\noptim: {epochs: 9}\nseed: 4\n")
    Path("parts/seed.yaml").write_text("seed: 5\n")
    recipe = read("extends: [parts/long.yaml, parts/seed.yaml]\noptim: {batch_size: 7}\n")
    assert (recipe.optim.lr, recipe.optim.epochs, recipe.optim.batch_size, recipe.seed) == (0.5, 9, 7, 5)


def test_overrides_replace_clear_and_change_the_method(read):
    text = (
        MINIMAL
        + "  outliers: o.beton\n  ood: {a: a.beton, b: b.beton}\nmethod: {name: mixoe, alpha: 3, beta: 1}\n"
    )
    recipe = read(
        text,
        "method.mix=cut",
        "method.name=intra_mixup",
        "data.ood.a=null",
        "data.outliers=~",
        "eval.scores=msp",
    )
    assert (recipe.method.name, recipe.method.mix, recipe.method.alpha) == ("intra_mixup", "cut", 1)
    assert read(text, "method.name=mixoe").method.alpha == 3
    assert (list(recipe.data.ood), recipe.data.outliers, recipe.eval.scores) == (["b"], None, ("msp",))
    assert read(text, "data.ood={}").data.ood == {}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optim.epoch=3", "Unknown key 'optim.epoch'. Did you mean 'epochs'?"),
        ("lr=3", "Unknown key 'lr'. Did you mean 'optim.lr'?"),
        ("optim.lr=fast", "optim.lr is 'fast', but should be a valid number."),
        ("optim.lr=0,01", "optim.lr is '0,01', but should be a valid number."),
        ("optim.lr=nan", "optim.lr is 'nan'"),
        ("optim.epochs=0", "optim.epochs is '0', but should be greater than or equal to 1."),
        ("optim.milestones=[30, 60]", "optim.milestones.0 is '30', but should be less than or equal to 1."),
        ("optim=3", "optim is '3', but should be a group of indented keys."),
        ("optim.lr", "is not of the form key=value"),
        ("optim.lr=", "has no value. For the default, write optim.lr=null."),
        ("eval.scores=msp,energy", "Write a list in brackets: [msp,energy]"),
        ("model={factory: a:b, pretrained: true}", "model.pretrained does not apply to model.factory"),
        ("data.test=null", "data.test is required."),
        ("data.ood_groups.near=[tin]", "data.ood_groups.near names 'tin', which data.ood lacks."),
        ("eval.grid.knn=[1, 2]", "eval.grid.knn: no score has that key. Did you mean 'knn_k'?"),
        ("data.mean=[0.5, 0.5]", "data.mean: give three numbers"),
        ("data.ood.L2=x.beton", "'L2' is the name of one of fastood's own sets"),
        ("method.name=mixup", "there is no method 'mixup'. Did you mean"),
        ("method.name=oe", "The method oe trains on outliers. Set data.outliers"),
        ("method.alpha=1", "method.alpha does not apply to erm."),
        ("method={name: intra_mixup, alpah: 1}", "Did you mean 'alpha'?"),
        (
            "method={name: intra_mixup, mix: cutmix}",
            "method.mix is 'cutmix', but should be 'linear', 'cut' or 'either'.",
        ),
        ("eval.scores=[msp, enrgy]", "there is no score 'enrgy'. Did you mean 'energy'?"),
        ("eval.scores=[msp", "The value of eval.scores, line 1 is not valid YAML"),
    ],
)
def test_a_bad_setting_is_named_with_its_remedy(read, override, message):
    with pytest.raises(InputError) as error:
        read(MINIMAL, override)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "seed: 1\nseed: 2\n", "line 6: 'seed' is given twice"),
        (MINIMAL + "optim:\n\tlr: 1\n", "line 6 is not valid YAML"),
        (MINIMAL + "optim.lr: 1\n", "dotted keys are for the command line"),
        (MINIMAL.encode("utf-16"), "not UTF-8"),
        ("", "is not a recipe"),
        ("extends: recipe.yaml\n", "extends itself"),
        ("extends: absent.yaml\n", "no recipe file absent.yaml"),
        ("#" * 300_000, "larger than 256 KiB"),
        ("a: " + "[" * 5000, "past the limit"),
        ("a: &a [*a]", "past the limit"),
        (
            "k0: &k0 [x]\n" + "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 9}]\n" for n in range(9)),
            "past the limit",
        ),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_a_bad_file_is_named_with_its_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_fault_exits_with_2_and_one_line(tmp_path):
    (tmp_path / "recipe.yaml").write_text(MINIMAL + "sead: 1\n")
    done = run_command("train", tmp_path / "recipe.yaml")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "Error: Unknown key 'sead'. Did you mean 'seed'?\n"


def test_the_merge_key_works_as_in_yaml(read):
    text = "  ood: &far {a: a.beton, b: b.beton}\n  shifted: &near {a: n.beton, c: c.beton}\n"
    data = read(MINIMAL + text + "  val_ood:\n    b: own.beton\n    <<: [*near, *far]\n").data
    assert {name: path.stem for name, path in data.val_ood.items()} == {"a": "n", "b": "own", "c": "c"}
    assert read(MINIMAL + "optim:\n  <<: {epochs: 3, lr: 1}\n  lr: 2\n", "seed=1").optim.lr == 2
    with pytest.raises(InputError, match="line 6: `<<` takes a group"):
        read(MINIMAL + "optim:\n  <<: 3\n")


@pytest.mark.parametrize(
    "path",
    [
        r"C:\Users\me",
        r"D:\data",
        r"C:\temp\new",
        r"data\train",
        r"..\new\tests",
        r"C:\Leaves",
        r"\U00110000",
        "C:\\temp\\",
    ],
)
def test_a_windows_path_in_double_quotes_is_told_about_its_backslashes(read, path):
    with pytest.raises(InputError, match=r"recipe.yaml.*: in double quotes, a backslash"):
        read(f'{MINIMAL}  root: "{path}"\n')


@pytest.mark.parametrize("line", [r'output: "a\0b"', r'output: "a\ud800"', r'"\udc80": 1', "output: a\0b"])
def test_what_is_not_text_is_refused(read, line):
    with pytest.raises(InputError, match=r"NUL|control characters"):
        read(MINIMAL.replace("output: runs/a", line))
    with pytest.raises(InputError, match="not UTF-8"):
        read(MINIMAL, "output=\udce9")


def test_a_recipe_that_is_made_in_python_is_refused_in_the_same_words():
    with pytest.raises(InputError, match=r"^Unknown key 'optim\.epoch'\. Did you mean 'epochs'"):
        Recipe(output="run", data={"train": "a", "test": "b"}, optim={"epoch": 1})


@pytest.mark.parametrize(
    ("recipe", "overrides", "options"),
    [
        ("cifar10-fast/erm", ["model.name=small-cnn"], {}),
        ("cifar10-fast/erm", ["model.options.depth=3", "model.factory=mine:build"], {"depth": 3}),
        ("cifar10-fast/erm", ["model.name=fast-cnn"], {"widths": [64, 256, 256]}),
        ("imagenette/vit", ["model.name=vit_tiny_patch16_224"], {"drop_path_rate": 0.1}),
    ],
)
def test_another_network_does_not_get_the_widths_of_fast_cnn(recipe, overrides, options):
    assert Recipe.from_yaml(recipe, overrides).model.options == options
