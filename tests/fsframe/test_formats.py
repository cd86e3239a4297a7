"""A release's recipes and results open in every later one. Never edit the files in formats/."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

from fsframe import Result, recipe

FORMATS = Path(__file__).with_name("formats")


def is_superset(new, old):
    """Later releases may add keys."""
    if isinstance(old, dict):
        return all(is_superset(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(is_superset, new, old))
    return new == old


@pytest.mark.parametrize("file", sorted(FORMATS.glob("recipe-*.toml")), ids=lambda file: file.stem)
def test_recipes_load_completely(file):
    expected = tomllib.loads(file.read_text("utf-8"))
    expected.get("importance", {}).pop("n_passes", None)  # removed: it had no effect
    assert is_superset(tomllib.loads(recipe(file).to_recipe()), expected)


@pytest.mark.parametrize("file", sorted(FORMATS.glob("result-*.json")), ids=lambda file: file.stem)
def test_results_load_completely(file):
    assert is_superset(json.loads(Result.load(file).to_json()), json.loads(file.read_text("utf-8")))


def test_records_are_derived_from_the_text_of_an_old_result():
    result = Result.load(FORMATS / "result-1-padded.json")
    assert result.n_padded == 1
    assert "To reach a minimum size, 1 without support were added." in result.methods()
    assert [profile.get("is_fraction") for profile in result.profiles] == [True, True, None]
    assert Result.from_json(result.to_json()) == result


def test_old_checkpoint_is_preserved_and_the_restart_is_reported(table, tmp_path):
    old = Path(shutil.copy(FORMATS / "checkpoint-1.npz", tmp_path))
    [notice] = recipe("relevant", checkpoint=tmp_path).fit(*table).result_.notices
    assert "starts again" in notice
    assert old.read_bytes() == (FORMATS / old.name).read_bytes()
