import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import fastood
from fastood.detector.exporting import export
from tests.hub_models import save_model
from tests.inspection_line import CLASSES, SIZE, parts, save_parts

pytestmark = pytest.mark.slow

FRESH = np.concatenate([parts(name, 60, 1) for name in [*CLASSES, "clip"]])


def answers(file):
    session = onnxruntime.InferenceSession(file)
    rows = [session.run(None, {"images": each[None]}) for each in FRESH]
    return dict(zip((each.name for each in session.get_outputs()), np.hstack(rows), strict=True))


def types_in(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    values = (*graph.value_info, *graph.output)
    return {each.type.tensor_type.elem_type for each in values} | {
        each.data_type for each in graph.initializer
    }


def test_the_graph_has_no_float64_a_pinned_opset_and_the_probability(line):
    detector = fastood.Detector.load("run", "cpu")
    metadata, model = detector.export("out.onnx"), onnx.load("out.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert onnx.TensorProto.DOUBLE not in types_in(model)
    assert {(each.domain, each.version) for each in model.opset_import} == {("", 18)}
    assert metadata == {each.key: json.loads(each.value) for each in model.metadata_props}
    found, expected = answers("out.onnx"), detector.predict(FRESH)
    assert list(found) == ["class", "verdict", "score", "domain_score", "probability"]
    for key in ("score", "domain_score", "probability"):
        np.testing.assert_allclose(found[key], [each[key] for each in expected], atol=2e-3)


@pytest.mark.parametrize("backbone", ["small-cnn", "hf:hub"])
def test_int8_has_thresholds_of_its_own_that_keep_the_promise(line, cli, backbone):
    save_model(Path("hub"), hidden_size=32)
    keys = [
        f"model.name={backbone}",
        "model.freeze=true",
        "model.layers=[]",
        "optim.epochs=2",
        "detector.accept=0.8",
    ]
    detector = fastood.build("photos", "own", size=SIZE, overrides=keys)
    outcome = cli("export", "own", "out.onnx", "--int8")
    assert outcome.status == 0 and "18 test images" in outcome.err, outcome.err
    model = onnx.load("out.onnx")
    metadata = {each.key: json.loads(each.value) for each in model.metadata_props}
    assert onnx.TensorProto.INT8 in types_in(model) and onnx.TensorProto.DOUBLE not in types_in(model)
    assert (
        metadata["thresholds"]["upper"] != detector.thresholds.upper
        and metadata["agreement"]["classes"] > 0.9
    )
    passed = answers("out.onnx")["verdict"] == 0
    assert 0.65 < passed[:180].mean() < 0.97 and passed[180:].mean() < 0.1
    assert np.mean(passed == [each["verdict"] == "known" for each in detector.predict(FRESH)]) > 0.8


def test_int8_says_what_it_lacks(line, cli):
    shutil.move("run/data", "data")
    assert "needs the run's images" in cli("export", "run", "out.onnx", "--int8").err
    shutil.move("data", "run/data")
    cli("calibrate", "run", "--known", save_parts(Path("known"), {"nut": 20}, 1))
    assert "would undo" in cli("export", "run", "out.onnx", "--int8").err and not Path("out.onnx").exists()


@pytest.mark.parametrize(("spare", "cause"), [(-1, "GiB. Take a smaller"), (1000, "what the scores keep")])
def test_a_file_that_would_be_too_large_is_refused_for_its_true_reason(line, cli, monkeypatch, spare, cause):
    weights = fastood.Detector.load("run", "cpu").single_pass.network.state_dict().values()
    monkeypatch.setattr(export, "MAX_BYTES", sum(each.nbytes for each in weights) + spare)
    outcome = cli("export", "run", "out.onnx")
    assert outcome.status == 2 and cause in outcome.err and not Path("out.onnx").exists()


def test_a_score_that_float32_would_ruin_keeps_float64_and_says_so(line, cli):
    fastood.register_score("faint")(lambda outputs: 1 + 1e-10 * outputs.logits.amax(1))
    assert cli("eval", "run", "detector.score=faint").status == 0
    assert "the graph needs float64" in cli("export", "run", "out.onnx").err
    expected = [each["verdict"] == "known" for each in fastood.Detector.load("run", "cpu").predict(FRESH)]
    assert np.mean((answers("out.onnx")["verdict"] == 0) == expected) > 0.98
