"""The sample and the stream of a partitioned table, compared with the in-memory table."""

import decimal
import gc
import operator

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsframe import InputError, Selector
from fsframe.inputs.files.dataset import read_dataset
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.problem import read_problem
from fsframe.inputs.streams import hashing
from fsframe.inputs.study import Study
from fsframe.runtime.progress import Progress
from fsframe.runtime.reduction import reduce_pairwise
from fsframe.selection.fit_arguments import read_fit_arguments

N = 9000


class StreamingPlan:
    """A plan that accepts any stream."""

    stop, tests_columns = None, True

    def check(self, data):
        pass

    def streams(self, data):
        return True


def load_problem(X, y="label", weight=None, n_jobs=1, **settings):
    return read_fit_arguments(
        Selector(**settings), StreamingPlan(), X, y, weight, None, n_jobs, Progress()
    )


def collect_rows(stream, keyed=False):
    """Concatenate all blocks of `stream`."""
    blocks = stream.reduce(lambda rows: [rows], operator.add, keyed=keyed)
    assert all(block.values.flags.c_contiguous for block in blocks)
    fields = zip(*blocks, strict=True)
    return type(blocks[0])(*(None if f[0] is None else np.concatenate(f, -1) for f in fields))


def get_row_ids(problem):
    return problem.columns.frame["row"].to_numpy(int)


def assert_same_encoding(problem, in_memory):
    """Check sampled rows against the sample, and all rows against `in_memory` up to a shift."""
    data, rows = problem.data, collect_rows(problem.data.stream)
    names = [problem.names[j] for j in problem.positions]
    indices = np.argsort(rows.values[names.index("row")])[get_row_ids(problem)]
    np.testing.assert_array_equal(rows.values[:, indices].T, data.table.values())
    np.testing.assert_array_equal(rows.y[indices], data.y)
    np.testing.assert_array_equal(data.stream.sample.y, data.y)
    for name, values, categorical in zip(names, rows.values, data.table.categorical, strict=True):
        expected = in_memory.columns.matrix[:, in_memory.names.index(name)].astype(float)
        np.testing.assert_array_equal(np.isnan(values), np.isnan(expected), name)
        if not categorical:
            shift = (values - expected)[~np.isnan(values)]
            assert np.ptp(shift) <= 1e-6, name
    return dict(zip(names, rows.values, strict=True))


@given(st.lists(st.text(max_size=2), min_size=1))
def test_reduction_preserves_order(strings):
    assert reduce_pairwise(iter(strings), operator.add) == "".join(strings)


@given(
    st.lists(st.none() | st.text(max_size=3), min_size=1),
    st.lists(st.none() | st.integers(-99, 99), min_size=1),
)
def test_hashes_are_equal_exactly_for_equal_values(strings, numbers):
    for values, dtypes in (strings, ["string", "large_string"]), (numbers, ["int8", "int64"]):
        columns = [pa.array([values[0], *values], dtype)[1:] for dtype in dtypes]
        first, *others = map(hashing.hash_values, [*columns, columns[0].dictionary_encode()])
        assert all(np.array_equal(first, other) for other in others)
        assert len(set(zip(values, first, strict=True))) == len(set(values)) == len(set(first))


@pytest.mark.parametrize("copies", [1, 2, 30])
def test_multiplicity_is_estimated(copies):
    hashes = hashing.mix_bits(np.arange(300_000, dtype=np.uint64) // np.uint64(copies))
    assert hashing.estimate_multiplicity(hashing.count_buckets(hashes)) == pytest.approx(
        copies, rel=0.05
    )


def test_sample_and_sums_are_invariant_to_source_and_order(frame, tmp_path, write):
    directory = write(frame, tmp_path / "parts")
    frame.to_parquet(tmp_path / "hive", partition_cols=["label"])
    frame.sort_values("label").to_parquet(tmp_path / "sorted.parquet", row_group_size=1000)
    sources = [
        directory,
        str(directory / "*.parquet"),
        sorted(directory.iterdir(), reverse=True),
        tmp_path / "hive",
        tmp_path / "sorted.parquet",
        ds.dataset(directory),
        ds.dataset(pa.table(frame)),
        ds.dataset(directory).filter(ds.field("row") >= 0),
        pl.scan_parquet(directory),
        dd.read_parquet(directory),
    ]
    first, *others = (load_problem(source) for source in sources)
    assert 1800 < len(get_row_ids(first)) < 2200
    assert abs(get_row_ids(first).mean() - N / 2) < 200
    keys = np.sort(collect_rows(first.data.stream, keyed=True).keys)
    assert len(set(keys)) == N
    assert np.isin(first.data.stream.sample.keys, keys).all()
    for other in others:
        np.testing.assert_array_equal(get_row_ids(other), get_row_ids(first))
        assert other.target.labels == first.target.labels
        rows = collect_rows(other.data.stream, keyed=True)
        np.testing.assert_array_equal(np.sort(rows.keys), keys)
        np.testing.assert_array_equal(np.sort(rows.values), np.sort(frame.iloc[:, :-1].T))
        target_only = collect_rows(other.data.stream.take(np.array([], int)))
        assert target_only.values.shape == (0, N)
        assert target_only.y.sum() == (frame.label == first.target.labels[1]).sum()


def test_sums_are_invariant_to_thread_count(frame, tmp_path, write):
    directory = write(frame, tmp_path, 7)
    streams = [load_problem(directory, n_jobs=n).data.stream for n in (1, 3)]
    assert len({s.reduce(lambda rows: rows.values[0].sum(), operator.add) for s in streams}) == 1


def test_typed_columns_are_encoded_like_the_sample(frame, tmp_path, write):
    rng = np.random.default_rng(1)
    timestamps = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(10**16, size=N))
    frame = frame.assign(
        moment=timestamps.where(frame.c < 1),
        zoned=timestamps.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        day=timestamps.date,
        clock=timestamps.floor("s").time,
        wait=pd.to_timedelta(rng.integers(10**6, size=N), "ms"),
        long=2**62 + rng.integers(10**6, size=N),
        gaps=pd.array(rng.integers(5, size=N), "Int8").copy(),
        flag=pd.array(frame.d > 0, "boolean"),
        money=[decimal.Decimal(int(k)) / 4 for k in rng.integers(99, size=N)],
        word=rng.choice(["x", "y", "NA", None], N),
        rare=rng.zipf(1.5, N).astype(str),
        level=pd.Categorical(rng.integers(4, size=N)),
        grade=pd.Categorical(rng.choice([*"lmh"], N), [*"lmh"], ordered=True),
        amount=[f"{k} kg" for k in rng.integers(5000, size=N)],
        written=timestamps.strftime("%d/%m/%Y"),
        tags=[[1, 2]] * N,
    )
    frame.loc[frame.e > 1, ["gaps", "flag"]] = None
    dataset = ds.dataset(write(frame, tmp_path))
    table, problem = dataset.to_table(), load_problem(dataset)
    in_memory = read_problem(table.drop("label"), table["label"], Study())
    encoded = assert_same_encoding(problem, in_memory)
    sample = problem.columns
    unseen = ~frame.rare.isin(sample.frame.rare)
    assert unseen.any()
    assert set(encoded["rare"][unseen]) == {sample.matrix[:, sample.names.index("rare")].max()}
    assert [*problem.exclusion_reasons.values()] == ["Holds lists, not numbers, text or dates"]


def test_streamed_text_is_parsed_like_in_memory_text(frame, tmp_path):
    rng = np.random.default_rng(2)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=N), "D")
    frame = frame.assign(
        day=days.strftime("%d.%m.%Y"),
        price=[f"{k},50 €" for k in rng.integers(900, size=N)],
        gaps=rng.choice(["1", "2,5", "NA", "-", ""], N),
        word=rng.choice(["x", " x", 'say "y"', "two\nlines;", "?"], N),
        long=2**62 + rng.integers(10**6, size=N),
    ).iloc[np.argsort(days.day)]  # no block but the last can tell the day from the month
    path = tmp_path / "table.csv"
    text = frame.to_csv(sep=";", decimal=",", index=False)
    path.write_text(f"A title\n\n{text}End\n", "utf-8")
    notices = []
    in_memory = read_dataset(path, ["label"], FileOptions(), notices.append)
    problem = load_problem(path)
    assert_same_encoding(problem, read_problem(in_memory.X, in_memory.y, Study()))
    assert len(notices) == 2
    assert [notice.removeprefix(f"{path}: ") for notice in problem.notices] == notices


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (lambda f: f.a.astype(float) * 1e200, "auto"),
        (lambda f: pd.to_datetime((f.a * 1e6).round(), unit="s"), "auto"),
        (lambda f: (f.a * 3).round(), "ordinal"),
        (lambda f: pd.cut(f.a, 4, labels=[*"zyxw"]), "auto"),
        (lambda f: (f.a * 9).round(), "auto"),
    ],
)
def test_target_is_encoded_like_the_sample(frame, tmp_path, write, y, task):
    frame = frame.assign(label=y(frame))
    in_memory = read_problem(frame.drop(columns="label"), frame.label, Study(), task=task)
    problem = load_problem(ds.dataset(write(frame, tmp_path)), task=task)
    assert_same_encoding(problem, in_memory)
    assert problem.data.task == in_memory.data.task


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_rare_classes_and_values_are_sampled_in_any_order(frame, tmp_path, write, suffix):
    frame = frame.assign(
        label=np.where(frame.row < 20, frame.row.astype(str) + " x y", "-"),
        **{f"once{k}": frame.row == 100 + k for k in range(8)},
        lone=np.where(frame.row == 200, 1.5, np.nan),
        same=0.1,
        none=np.nan,
        name="no. " + frame.row.astype(str) + " of all",
    )
    problem, other = (
        load_problem(write(ordering, tmp_path / name, suffix=suffix))
        for name, ordering in [("one", frame), ("two", frame.sort_values("row"))]
    )
    np.testing.assert_array_equal(get_row_ids(problem), get_row_ids(other))
    assert (problem.data.n_classes, problem.n_rows) == (21, N)
    assert {problem.names[j]: reason for j, reason in problem.exclusion_reasons.items()} == {
        "same": "Constant",
        "none": "Every value is missing",
        "name": "An identifier: its text differs in every row "
        f"(in a sample of {len(get_row_ids(problem))} rows)",
    }


def test_low_cardinality_rows_are_sampled_uniformly(frame, tmp_path, write):
    flags = (frame[[*"abc"]] > 1).assign(label=frame.label).sort_values([*"abc"])
    problem = load_problem(write(flags, tmp_path))
    assert problem.data.table.n_rows == pytest.approx(2000, abs=200)
    np.testing.assert_allclose(problem.data.table.values().mean(0), flags.mean()[:3], atol=0.03)
    assert len(set(collect_rows(problem.data.stream, keyed=True).keys)) == N


def test_duplicate_rows_are_sampled_together_and_detected(frame, tmp_path, write):
    problem = load_problem(write(pd.concat([frame[:3000]] * 3), tmp_path))
    assert "exact copies" in problem.notices[0]
    assert set(problem.columns.frame.row.value_counts()) == {3}


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_weights_subjects_and_strata(frame, tmp_path, write, suffix):
    frame = frame.assign(
        label=frame.a.mask(frame.row % 10 == 0),
        w=frame.row % 4,
        person="p-" + (frame.row // 6).astype(str),
        site=frame.row % 3,
    )
    used = frame[frame.label.notna() & (frame.w > 0)]
    directory = write(frame, tmp_path, suffix=suffix)
    problem = load_problem(directory, weight="w", group_by="person", stratify_by="site")
    assert problem.notices == [
        f"900 of {N} rows have no label and are left out.",
        f"{N - 900 - len(used)} of {N} rows have a missing or zero w and are left out.",
    ]
    rows, sample = collect_rows(problem.data.stream), problem.columns.frame
    np.testing.assert_array_equal(rows.weights, used.w)
    for hashes, column in (rows.subjects, used.person), (rows.strata, used.site):
        np.testing.assert_array_equal(pd.factorize(hashes)[0], pd.factorize(column)[0])
    assert np.isin(problem.data.stream.sample.subjects, rows.subjects).all()
    assert len(sample) == used.person.isin(sample.person).sum()


@pytest.mark.parametrize(
    ("suffix", "cell", "message"),
    [
        ("csv", "oops", r"2\.csv: In column 'c', 'oops' cannot be read"),
        ("csv", "inf", r"2\.csv: Infinite values in column 'c'"),
        ("parquet", np.inf, r"2\.parquet: Infinite values in column 'c'"),
    ],
)
def test_invalid_value_in_last_partition_is_reported(frame, tmp_path, write, suffix, cell, message):
    frame = frame.astype({"c": object if suffix == "csv" else float})
    frame.loc[N - 3, "c"] = cell
    with pytest.raises(InputError, match=message):
        collect_rows(load_problem(write(frame, tmp_path, suffix=suffix)).data.stream)


def test_short_row_is_reported_with_its_line_number(frame, tmp_path):
    lines = frame.to_csv(index=False).splitlines()
    (path := tmp_path / "t.csv").write_text("\n".join([*lines[:7000], "1,2", *lines[7000:]]))
    with pytest.raises(InputError, match=r"t\.csv: line 7001 does not have 9 cells"):
        load_problem(path)


@pytest.mark.parametrize("source", ["parquet", "csv", "dataset"])
def test_partition_schemas_must_match_up_to_column_order(frame, tmp_path, write, source):
    suffix = source.replace("dataset", "parquet")
    directory = write(frame, tmp_path, suffix=suffix)

    def write_part(name, part):
        getattr(part, f"to_{suffix}")(directory / f"{name}.{suffix}", index=False)
        return ds.dataset(directory) if source == "dataset" else directory

    expected = get_row_ids(load_problem(write_part("3", frame[:0])))
    (directory / "_SUCCESS").touch()
    (directory / ".0.crc").write_bytes(b"\x01\x02")
    reordered = frame[3000:6000].iloc[:, ::-1].astype({"row": "int16"})
    np.testing.assert_array_equal(get_row_ids(load_problem(write_part("1", reordered))), expected)
    message = rf"2\.{suffix}: its columns differ .* lacks 'c' and has 'z'"
    with pytest.raises(InputError, match=message):
        load_problem(write_part("2", frame[-9:].rename(columns={"c": "z"})))
    if suffix == "parquet":
        message = r"2\.parquet: the column 'c' holds .*string, but float"
        with pytest.raises(InputError, match=message):
            load_problem(write_part("2", frame[-9:].assign(c="word")))


def test_modified_table_is_rejected(frame, tmp_path, write):
    stream = load_problem(write(frame, tmp_path, suffix="csv")).data.stream
    frame[:9].to_csv(tmp_path / "0.csv", index=False)
    with pytest.raises(InputError, match=r"0\.csv: the file was modified"):
        collect_rows(stream)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_blocks_are_freed_without_garbage_collection(frame, tmp_path, write, suffix):
    directory = write(frame.assign(kind=np.where(frame.c > 0, "u", "v")), tmp_path, suffix=suffix)
    stream = load_problem(directory).data.stream
    gc.collect()
    before = pa.total_allocated_bytes()
    gc.disable()
    try:
        assert stream.reduce(lambda rows: len(rows.y), operator.add) == N
        assert pa.total_allocated_bytes() - before < 10_000
    finally:
        gc.enable()


def test_changed_unsampled_row_invalidates_checkpoint(frame, tmp_path, write):
    selector, directory = Selector(random_state=0, checkpoint=tmp_path / "work"), tmp_path / "parts"
    first = selector.fit(write(frame, directory), "label").result_
    assert selector.fit(directory, "label").result_ == first
    unsampled_rows = np.setdiff1d(frame.row, get_row_ids(load_problem(directory)))
    frame.loc[frame.row == unsampled_rows[0], "g"] = 9
    assert "starts again" in selector.fit(write(frame, directory), "label").result_.notices[0]
