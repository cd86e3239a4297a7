import numpy as np
import pandas as pd
import pytest

from fsframe.inputs.streams import file_tables, partitions

N = 9000


@pytest.fixture(autouse=True)
def small_memory(monkeypatch):
    """Stream tables of more than 2,000 rows, in several blocks."""
    monkeypatch.setenv("FSFRAME_MAX_CELLS", "1")
    monkeypatch.setattr(partitions, "_MAX_BLOCK_ROWS", 2500)
    monkeypatch.setattr(file_tables, "_CHUNK_CHARS", 2**17)


@pytest.fixture
def frame():
    """The label depends on a and b. Column "row" identifies each row."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(N, 7)).astype("f4"), columns=[*"abcdefg"])
    return X.assign(row=rng.permutation(N), label=X.a + X.b + rng.normal(size=N) > 0)


@pytest.fixture
def write():
    """A function that writes a frame as several files and returns their directory."""

    def write_partitions(frame, directory, n_parts=3, suffix="parquet"):
        directory.mkdir(exist_ok=True)
        for k, rows in enumerate(np.array_split(np.arange(len(frame)), n_parts)):
            getattr(frame.iloc[rows], f"to_{suffix}")(directory / f"{k}.{suffix}", index=False)
        return directory

    return write_partitions
