import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

from fsframe.cli import main
from fsframe.config import registry

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.register_profile("long", settings.get_profile("quick"), max_examples=300)
settings.register_profile("smoke", settings.get_profile("quick"), max_examples=4)
settings.load_profile("quick")  # or pass --hypothesis-profile=long


@pytest.fixture(scope="session")
def data_folder():
    if "FSFRAME_DATA" not in os.environ:
        pytest.skip("FSFRAME_DATA is not set")
    return Path(os.environ["FSFRAME_DATA"])


@pytest.fixture(scope="session")
def dataset(data_folder):
    def load_dataset(name):
        if (path := data_folder / "tables" / f"{name}.npz").exists():
            with np.load(path) as arrays:
                return arrays["X"], arrays["y"].ravel()
        X = pd.read_parquet(path.with_suffix(".parquet"))
        return X, X.pop("target")

    return load_dataset


@pytest.fixture
def table():
    """The target depends on a and b; n0 to n5 are noise."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        rng.normal(size=(200, 8)), columns=["n0", "n1", "a", "n2", "n3", "n4", "n5", "b"]
    )
    return X, (X.a + X.b + 0.3 * rng.normal(size=200) > 0).astype(int).rename("label")


@pytest.fixture
def cli(capsys):
    """Run the command line; return its exit status, standard output and standard error."""

    def run_cli(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return stopped.value.code, *capsys.readouterr()

    return run_cli


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Install a one-module distribution from its source."""

    def install_distribution(name, source):
        info = tmp_path / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[fsframe]\n{name} = {name}\n")
        (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        registry.get_registry.cache_clear()

    yield install_distribution
    registry.get_registry.cache_clear()
