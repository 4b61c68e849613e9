"""Writes docs/reference/ from the code: `python -m scripts.reference`. A test fails if it is out of date."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import griffe
import typer
import yaml
from pydantic import BaseModel, TypeAdapter

import fastood
from fastood.cli import app
from fastood.data.batches import Batch
from fastood.methods.base import Forward
from fastood.methods.registry import METHODS
from fastood.scores.outputs import Outputs, TrainingSet
from fastood.scores.registry import SCORES, Score, needs_gradient, needs_training_images

REFERENCE = Path(__file__).parent.parent / "docs" / "reference"
NOTICE = "<!-- Written by `make docs` from the code. Edit the docstrings, and not this file. -->"
BOUNDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to", "exclusiveMaximum": "below"}
SETTLED_BY_THE_RUN = {"runtime.sync_batch_norm"}  # To type the field's default would switch that off.
# Users are handed these, but never make one, so they are not in `fastood.__all__`.
HANDED_OUT = Batch, Forward, Outputs, TrainingSet


def pages() -> dict[str, str]:
    blocks = {
        "commands.md": commands_page(),
        "keys.md": keys_page(),
        "methods.md": methods_page(),
        "scores.md": scores_page(),
        "python.md": python_page(),
    }
    return {name: "\n\n".join([NOTICE, *filter(None, each)]) + "\n" for name, each in blocks.items()}


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    if not lines:
        return ""
    return "\n".join(f"| {' | '.join(line)} |" for line in [headings, ["---"] * len(headings), *lines])


def code(value: Any) -> str:
    """As it is typed in a recipe."""
    if value in (None, (), {}):
        return ""
    text = yaml.safe_dump(value, default_flow_style=True).removesuffix("...\n").strip()
    return f"`{text}`"


def commands_page() -> Iterator[str]:
    yield "# Commands"
    yield (
        "`fastood COMMAND --help` prints the same. Success exits with 0. A fault in your files or settings "
        "exits with 2, and with a message that names it. A failure on the way exits with 1, a time limit "
        "with 75, Ctrl-C with 130 and SIGTERM with 143."
    )
    yield from command_blocks("fastood", typer.main.get_command(app))


def command_blocks(name: str, command: Any) -> Iterator[str]:
    if hasattr(command, "commands"):
        for word, each in command.commands.items():
            yield from command_blocks(f"{name} {word}", each)
        return
    arguments = [spelling(each) for each in command.params if each.param_type_name == "argument"]
    yield f"## {name}"
    yield inspect.cleandoc(command.help)
    yield f"```\n{' '.join([name, *arguments])}\n```"
    kinds = get_type_hints(inspect.unwrap(command.callback))
    rows = [[f"`{spelling(each)}`", meaning(each, kinds[each.name])] for each in command.params]
    yield table(["Argument", "Meaning"], rows)


def spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper()
    if parameter.is_flag:
        return parameter.opts[0]
    return f"{parameter.opts[0]} {parameter.metavar or parameter.name.upper()}"


def meaning(parameter: Any, kind: Any) -> str:
    text = parameter.help.replace("<", "&lt;").replace("*", r"\*")
    text = text.replace("[default: ", "Default: ").replace("[", r"\[")
    if "Default: " in text:
        text = text.removesuffix("]") + "."
    literals = [each for each in (kind, *get_args(kind)) if get_origin(each) is Literal]
    if choices := [value for each in literals for value in get_args(each)]:
        text += f" One of {', '.join(f'`{each}`' for each in choices)}."
    if parameter.default is not None and parameter.default is not False:
        text += f" Default: `{parameter.default}`."
    return text


def keys_page() -> Iterator[str]:
    yield "# Recipe keys"
    yield (
        "[Recipes](../recipes.md) explains how to write them. The keys under `method` are with the "
        "[methods](methods.md), and each score's own keys under `eval` are with the [scores](scores.md)."
    )
    yield from key_blocks("", fastood.Recipe)


def key_blocks(prefix: str, group: type[BaseModel]) -> Iterator[str]:
    kinds = {key: field.annotation for key, field in group.model_fields.items() if key != "method"}
    groups = {key: kind for key, kind in kinds.items() if type(kind) is type(BaseModel)}
    yield key_table(prefix, group, [key for key in kinds if key not in groups])
    for key, kind in groups.items():
        yield f"## {prefix}{key}"
        yield from key_blocks(f"{prefix}{key}.", kind)


def key_table(prefix: str, group: type[BaseModel], keys: Iterable[str]) -> str:
    rows = []
    for key in keys:
        field = group.model_fields[key]
        is_open = field.is_required() or field.default_factory or f"{prefix}{key}" in SETTLED_BY_THE_RUN
        default = "" if is_open else code(field.default)
        values = allowed(field.rebuild_annotation())
        rows.append([f"`{prefix}{key}`", default, values, field_docstring(group, key)])
    return table(["Key", "Default", "Values", "Meaning"], rows)


def allowed(kind: Any) -> str:
    schema = TypeAdapter(kind).json_schema()
    found = []
    for each in schema.get("anyOf", [schema]):
        found += [f"`{value}`" for value in each.get("enum", [each["const"]] if "const" in each else [])]
        if bounds := [f"{word} {each[key]:,.10g}" for key, word in BOUNDS.items() if key in each]:
            found.append(", ".join(bounds))
        elif each.get("type") == "number":
            found.append("a number")
        if each.get("type") == "boolean":
            found.append("`true`, `false`")
    return ", ".join(found)


def field_docstring(group: type, key: str) -> str:
    """A subclass that only changes a default keeps the meaning. A key without one is an error."""
    for kind in group.__mro__:
        if key in vars(kind).get("__annotations__", {}):
            docstring = parsed(inspect.getfile(kind))[kind.__name__][key].docstring
            if docstring:
                return docstring.value
    raise LookupError(f"{group.__name__}.{key} has no docstring.")


@cache
def parsed(file: str) -> griffe.Module:
    return griffe.visit(Path(file).stem, Path(file), Path(file).read_text())


def methods_page() -> Iterator[str]:
    yield "# Methods"
    yield (
        "Name one as `method.name`. [The guide](../methods.md) explains the views `clean`, `in_in` and "
        "`in_out`. `CE` is the cross-entropy, `y` and `y'` are the two images' labels, `lam` is the first "
        "one's share of a mix, and `U` is the uniform distribution over the known classes. The features `h` "
        "give the logits `z = W h + b`."
    )
    for name, method in METHODS.items():
        yield f"## {name}"
        yield inspect.getdoc(method) or ""
        yield key_table("method.", method, [key for key in method.model_fields if key != "name"])


def scores_page() -> Iterator[str]:
    yield "# Scores"
    yield (
        "Name them in `eval.scores`; [the guide](../scores.md) shows how. Higher always means more familiar. "
        "The features `h` give the logits `z = W h + b` and the probabilities `p = softmax z`. `y` is the "
        "predicted class, `w_c` a row of `W`, and `m` the mean of the training features. A key's grid has "
        "the values that `eval.tune` tries."
    )
    for name, score in SCORES.items():
        yield f"## {name}"
        yield inspect.getdoc(score.function) or ""
        yield score_costs(name, score)
        rows = [
            [f"`eval.{key}`", code(default), allowed(kind), code(score.grid.get(key))]
            for key, (kind, default) in score.settings.items()
        ]
        yield table(["Key", "Default", "Values", "Grid"], rows)


def score_costs(name: str, score: Score) -> str:
    sentences = []
    if needs_training_images([name]):
        sentences.append("It is fitted on the training images.")
    if score.fit and score.fit_on == "validation":
        sentences.append("It needs validation images.")
    if needs_gradient([name]):
        sentences.append("It adds a backward and a forward pass.")
    return " ".join(sentences)


def python_page() -> Iterator[str]:
    yield "# Python"
    yield "These are all the public names. Each raises `fastood.InputError` for a wrong file or setting."
    named = {f"fastood.{name}": getattr(fastood, name) for name in fastood.__all__}
    for name, definition in (named | {each.__name__: each for each in HANDED_OUT}).items():
        yield f"## {name}"
        yield from definition_blocks(name, definition)
        if inspect.isclass(definition):
            for method, function in documented_methods(definition):
                yield f"### {definition.__name__}.{method}"
                yield from definition_blocks(method, function)


def documented_methods(kind: type) -> Iterator[tuple[str, Any]]:
    """A method is public if its docstring has the sections of one. A public base class lists its own."""
    for base in reversed(kind.__mro__):
        is_listed = base is not kind and base.__name__ in fastood.__all__
        if is_listed or not base.__module__.startswith("fastood"):
            continue
        for name in vars(base):
            member = getattr(base, name, None)
            if inspect.isroutine(member) and any(x in (member.__doc__ or "") for x in ("Args:", "Returns:")):
                yield name, member


def definition_blocks(name: str, definition: Any) -> Iterator[str]:
    text = inspect.getdoc(definition) or ""
    if inspect.isroutine(definition) or "Args:" in text:
        parameters = inspect.signature(definition).parameters.values()
        bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
        yield f"```python\n{name}{inspect.Signature(bare)}\n```"
    options: dict[str, Any] = {
        "warnings": False,
        "returns_multiple_items": False,
        "returns_named_value": False,
    }
    for section in griffe.parse_google(griffe.Docstring(text), **options):
        kind, value = section.kind.value, section.value
        if kind == "text":
            yield value
        elif kind in ("parameters", "attributes"):
            rows = [[f"`{each.name}`", each.description] for each in value]
            yield table([kind.removesuffix("s").capitalize(), "Meaning"], rows)
        elif kind == "returns":
            yield f"**Returns:** {value[0].description}"
        elif kind == "raises":
            yield f"**Raises** `{value[0].annotation}`: {value[0].description}"
        else:
            yield f"```pycon\n{value.description}\n```"


if __name__ == "__main__":
    for file_name, content in pages().items():
        (REFERENCE / file_name).write_text(content)
