"""Stream all rows of a partitioned table, encoded like its sample."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa

from fsframe.data.arrays import Index
from fsframe.data.stream import Rows, Stream
from fsframe.data.target import Task
from fsframe.errors import InputError
from fsframe.inputs.cells.inference import ValueFormat
from fsframe.inputs.columns import as_numbers
from fsframe.inputs.files.frames import cast_columns
from fsframe.inputs.files.sheet import as_text
from fsframe.inputs.problem import Problem
from fsframe.inputs.streams import encoding
from fsframe.inputs.streams.encoding import CodeLookup, ColumnEncoder, encode_table, make_parser
from fsframe.inputs.streams.hashing import RowHasher, hash_rows
from fsframe.inputs.streams.partitions import BLOCK_CELLS, Block
from fsframe.inputs.streams.roles import ColumnRoles
from fsframe.inputs.streams.sampling import DatasetStatistics
from fsframe.kernels import Array
from fsframe.runtime.reduction import reduce_pairwise


@attrs.frozen(eq=False)
class Sample:
    """The sampled rows as stored, with their parsed targets and weights."""

    block: Block
    y: pd.DataFrame
    weights: Any
    spelling: ValueFormat


@attrs.frozen(eq=False)
class BlockEncoder:
    """Converts a block to `Rows`. It is sent to every worker, so it holds no large data."""

    roles: ColumnRoles
    spelling: ValueFormat
    encoders: dict[str, ColumnEncoder]
    y_dtype: np.dtype[Any]
    y_scale: float
    key_hasher: RowHasher | None
    names: Sequence[str] = ()  # the columns of `Rows.values`

    @property
    def columns(self) -> list[str]:
        """All columns that a pass must read."""
        roles, hashed = self.roles, self.key_hasher.names if self.key_hasher else ()
        return [*self.names, *roles.checked, *roles.subjects, *roles.strata, *hashed]

    def __call__(self, block: Block) -> Rows:
        table, roles = block.table, self.roles
        return Rows(
            encode_table(table, self.names, [self.encoders[n] for n in self.names], self.spelling),
            (self._encode_required(table, roles.targets[0]) / self.y_scale).astype(self.y_dtype),
            None if roles.weight is None else self._encode_weights(table, roles.weight),
            self._hash_columns(table, roles.subjects, "group_by"),
            self._hash_columns(table, roles.strata, "stratify_by"),
            self.key_hasher(block) if self.key_hasher else None,
        )

    def _encode_required(self, table: pa.Table, name: str) -> Array:
        [numbers] = encode_table(table, [name], [self.encoders[name]], self.spelling)
        if (unknown := np.isnan(numbers)).any():
            value = as_text(table[name]).filter(unknown)[0].as_py()
            raise InputError(f"{name!r} has invalid value {value!r}; see --missing and --text")
        return np.asarray(numbers, float)

    def _encode_weights(self, table: pa.Table, name: str) -> Array:
        if ((weights := self._encode_required(table, name)) < 0).any():
            raise InputError("sample_weight must hold finite numbers, none of them negative")
        return weights

    def _hash_columns(self, table: pa.Table, names: Sequence[str], role: str) -> Array | None:
        columns = [self.encoders[name].parse_column(table[name]) for name in names]
        for name, column in zip(names, columns, strict=True):
            if np.any(column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)):
                raise InputError(f"{role} {name!r} is missing (NaN) in some rows")
        return hash_rows(columns) if columns else None


@attrs.frozen(eq=False)
class PartitionedSource:
    """Implements `Source`. `names` are the table's columns without the targets and the weight."""

    stats: DatasetStatistics
    encoder: BlockEncoder
    names: Sequence[str]

    def reduce(
        self,
        function: Callable[[Rows], Any],
        add: Callable[[Any, Any], Any],
        columns: Index,
        keyed: bool,
    ) -> Any:
        stats, names = self.stats, [self.names[j] for j in columns]
        key_hasher = self.encoder.key_hasher if keyed else None
        encoder = attrs.evolve(self.encoder, names=names, key_hasher=key_hasher)
        (total, n_rows), _ = stats.parts.reduce(
            partial(_sum_block, encoder, function, add),
            partial(_add_counted, add),
            encoder.columns,
            stats.n_jobs,
        )
        if n_rows != stats.n_rows:
            raise InputError(
                f"The table changed while it was read: it had {stats.n_rows} rows, then {n_rows}"
            )
        return total


def _sum_block(encoder: BlockEncoder, function: Any, add: Any, block: Block) -> Any:
    if not (n_rows := len((block := encoder.roles.drop_incomplete_rows(block)).row_ids)):
        return None
    (values, *vectors), n_slices = encoder(block), round(n_rows * len(encoder.names) / BLOCK_CELLS)
    bounds = np.linspace(0, n_rows, np.clip(n_slices, 1, n_rows) + 1).astype(int)
    slices = (
        Rows(np.ascontiguousarray(values[:, rows]), *(v if v is None else v[rows] for v in vectors))  # type: ignore[arg-type]
        for rows in map(slice, bounds, bounds[1:])
    )
    return reduce_pairwise(map(function, slices), add), n_rows


def _add_counted(add: Any, first: tuple[Any, int], second: tuple[Any, int]) -> tuple[Any, int]:
    return add(first[0], second[0]), first[1] + second[1]


def build_stream(stats: DatasetStatistics, sample: Sample, problem: Problem) -> Stream:
    """Return the stream of a single-target `problem` that was read from `sample`."""
    roles, data, columns, table = stats.roles, problem.data, problem.columns, sample.block.table
    names = [name for name in stats.parts.names if name not in roles.required]
    numeric_text, encoders = _find_numeric_text(stats, sample), {}

    def build_parser(name: str, categorical: bool) -> ColumnEncoder:
        if roles.options is None and categorical:
            return ColumnEncoder()
        cells = table[name].unique()[: encoding.N_EXAMPLES] if name in numeric_text else table[name]
        force_text = roles.is_text(name)
        parser = make_parser(name, cells, sample.spelling, categorical, roles.is_typed, force_text)
        return ColumnEncoder(parser, is_numeric_text=name in numeric_text)

    def build_encoder(name: str, categorical: bool, numbers: Array) -> ColumnEncoder:
        if (encoder := build_parser(name, categorical)).is_numeric_text:
            return encoder
        converter = encoding.make_converter(encoder.parse_column(table[name]), numbers, categorical)
        return attrs.evolve(encoder, converter=converter)

    for j in problem.positions:
        encoders[names[j]] = build_encoder(names[j], columns.categorical[j], columns.matrix[:, j])
    for j in problem.positions[data.covariates & data.table.categorical]:
        levels = (encoder := encoders[names[j]]).parse_column(table[names[j]])
        converter = encoding.make_covariate_converter(levels, columns.matrix[:, j])
        encoders[names[j]] = attrs.evolve(encoder, converter=converter)
    for name in {*roles.subjects, *roles.strata} - encoders.keys():
        encoders[name] = build_parser(name, columns.categorical[names.index(name)])
    if (weight := roles.weight) is not None:
        encoders[weight] = build_encoder(weight, False, np.asarray(as_numbers(sample.weights)))
    target, y, scale = roles.targets[0], sample.y.iloc[:, 0], 1.0
    if data.task == Task.REGRESSION:
        encoders[target] = build_encoder(target, False, numbers := np.asarray(as_numbers(y)))
        scale = 1.0 if np.array_equal(numbers, data.y) else np.abs(numbers).max()
    else:
        encoder = build_parser(target, roles.options is None or y.dtype == "category")
        lookup = CodeLookup.from_sample(encoder.parse_column(table[target]), data.y, np.nan)
        encoders[target] = ColumnEncoder(encoder.parser, lookup)
    encode = BlockEncoder(roles, sample.spelling, encoders, data.y.dtype, scale, stats.key_hasher)
    source = PartitionedSource(stats, encode, names)
    return Stream(stats.n_rows, encode(sample.block), source, problem.positions)


def _find_numeric_text(stats: DatasetStatistics, sample: Sample) -> set[str]:
    """Return the text columns that Arrow's cast parses as numbers in the sample."""
    roles, table = stats.roles, sample.block.table
    texts = {
        name: table[name]
        for name in table.column_names
        if not (
            roles.is_typed or roles.is_text(name) or sample.spelling.has_date_format(table[name])
        )
    }
    return set(cast_columns(texts, sample.spelling, table.num_rows).columns)
