"""`build --from`, `compare`, and building from Python."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastood
from fastood.beton.pictures import stored_image
from fastood.beton.reader import Beton
from fastood.converters.encoding import Encoder
from fastood.images.photo_crops import photo_crops
from fastood.runs.folder import Run
from tests.detector.built_runs import sides
from tests.inspection_line import CLASSES, KEYS, SIZE, save_parts
from tests.support import ROOT

pytestmark = pytest.mark.slow


def test_only_new_images_are_decoded_and_passed_and_old_ones_keep_their_sides(
    line, cli, images_read, monkeypatch
):
    before, decoded, encode = sides("run"), [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda own, sample: decoded.append(sample) or encode(own, sample))
    save_parts(Path("photos"), {"anchor": 15, "nut": 10}, 1)
    tested = next(name for name, side in before.items() if side == "test")
    Path("photos", tested).rename(f"photos/{Path(tested).parent}/renamed.png")
    before[f"{Path(tested).parent}/renamed.png"] = before.pop(tested)
    assert cli("calibrate", "run", "--accept", 0.9).status == 0
    outcome = cli("build", "photos", "new", "--from", "run")
    assert outcome.status == 0 and sum(images_read) == len(decoded) == 25, outcome.err
    after = sides("new")
    assert {name: after[name] for name in before} == before
    assert {side for name, side in after.items() if name.startswith("anchor")} == {"train", "val", "test"}
    assert Run(Path("new")).recipe().detector.accept == 0.9

    # The same as with every feature computed afresh.
    scores = dict(np.load("new/scores.npz"))
    shutil.rmtree("new/features")
    assert cli("eval", "new").status == 0
    np.testing.assert_allclose(np.load("new/scores.npz")["kernel_head"], scores["kernel_head"], atol=1e-3)

    shutil.rmtree("new/data")
    assert "is finished" in cli("build", "photos", "new", "--from", "run").err and sides("new") == after


def test_it_needs_neither_data_nor_features_and_may_change_the_size(line, cli, images_read):
    before = sides("run")
    shutil.rmtree("run/data")
    save_parts(Path("photos"), {"anchor": 15}, 1)
    assert cli("build", "photos", "new", "--from", "run").status == 0 and sum(images_read) == 15
    assert "features of 0 of" in cli("build", "photos", "larger", "--from", "new", "--size", 24).err
    assert before.items() <= sides("new").items() == sides("larger").items()


def test_a_new_copy_of_a_test_image_is_not_trained_on(line, cli):
    tested = [name for name, side in sides("run").items() if side == "test"][:4]
    for name in tested:
        shutil.copy(f"photos/{name}", f"photos/{Path(name).parent}/0-0-copy-{Path(name).name}")
    assert cli("build", "photos", "new", "--from", "run").status == 0
    assert [side for name, side in sides("new").items() if "copy" in name] == ["test"] * 4


def test_a_run_of_format_3_is_built_on(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/v3", tmp_path / "v3"))
    beton = Beton(Path("built-run/data/photos.beton"))
    for index in range(len(beton)):
        (file := Path("photos", beton.catalog.provenance.name(index))).parent.mkdir(
            parents=True, exist_ok=True
        )
        stored_image(beton, index).save(file)
    save_parts(Path("photos"), {"anchor": 10})
    outcome = cli("build", "photos", "new", "--from", "built-run")
    assert outcome.status == 0, outcome.err
    old, new = sides("built-run"), sides("new")
    assert np.mean([new[name] == side for name, side in old.items()]) == 1


def test_what_cannot_be_built_on_is_refused(line, trained, cli):
    recipe = Path("run/recipe.yaml")
    assert "Name a new folder" in cli("build", "photos", "run", "--from", "run").err
    assert "that `fastood build` made" in cli("build", "photos", "new", "--from", trained).err
    recipe.write_text(recipe.read_text().replace("plugins: []", "plugins: [tests.plugin]"))
    assert "which runs code" in cli("build", "photos", "new", "--from", "run").err
    assert "tests.plugin" not in sys.modules and not Path("new").exists()


def test_compare_counts_what_predict_says_and_leaves_out_trained_images(line, cli):
    save_parts(Path("photos"), {"<i>clip": 20})
    fastood.build("photos", "new", from_run="run")
    save_parts(Path("checked"), dict.fromkeys([*CLASSES, "<i>clip", "spring"], 10), 5)
    trained = next(name for name, side in sides("new").items() if side == "val" and "clip" in name)
    shutil.copy(f"photos/{trained}", "checked/<i>clip/seen.png")
    shutil.rmtree("run/data"), shutil.rmtree("new/data")
    outcome = cli("compare", "run", "new", "checked", "--output", "out.html")
    old, new = (
        {each["path"]: each["class"] if each["verdict"] == "known" else each["verdict"] for each in answers}
        for answers in (fastood.Detector.load(run).predict("checked") for run in ("run", "new"))
    )
    shared = [path for path in old if Path(path).parent.name in CLASSES]
    right = [sum([said[path] == Path(path).parent.name for path in shared]) for said in (new, old)]
    assert f"both know, new names {right[0]} and run names {right[1]}" in outcome.out
    assert "Left out 1 image that" in outcome.err and "<i>clip/seen.png" in outcome.err
    del old["checked/<i>clip/seen.png"]
    page = Path("out.html").read_text()
    assert page.count("<figure>") >= sum(old[path] != new[path] for path in old) >= 8 and "<i>" not in page
    assert "has no class folders" in cli("compare", "run", "new", "checked/nut").err


def test_a_script_needs_no_main_guard(line):
    Path("script.py").write_text(
        f"import json, fastood\nprint('began')\n"
        f"detector = fastood.build('photos', 'own', size={SIZE}, overrides={KEYS})\n"
        "print(json.dumps([detector.embed('photos/nut').shape, detector.embed([]).shape]))\n"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["began", json.dumps([[40, 64], [0, 64]])], done.stderr


def test_a_large_jpeg_is_decoded_reduced_in_building_and_predicting_alike(line, images_read):
    for at, pixels in enumerate(photo_crops(8, range(300, 400))):
        (folder := Path("photos/view")).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{at}.jpg")
    detector, beton = fastood.build("photos", "new", from_run="run"), Beton(Path("new/data/photos.beton"))
    (index,) = (at for at in range(len(beton)) if beton.catalog.provenance.name(at) == "view/0.jpg")
    stored, whole = np.asarray(stored_image(beton, index)), Image.open("photos/view/0.jpg")
    from_file, from_beton, from_whole = detector.embed(["photos/view/0.jpg", stored, whole])
    np.testing.assert_allclose(from_file, from_beton, atol=1e-6)
    assert (
        0 < np.linalg.norm(from_file - from_whole) < 0.05 * np.linalg.norm(from_whole) and whole.width >= 300
    )


def test_mirrored_features_are_handed_over_too(line, cli, images_read):
    assert cli("build", "photos", "mirrored", "--from", "run", "eval.mirror=true").status == 0
    images_read.clear()
    assert cli("build", "photos", "again", "--from", "mirrored").status == 0
    assert Run(Path("again")).recipe().eval.mirror
    assert sum(images_read) == 0
