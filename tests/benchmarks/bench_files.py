"""Time the reading of files alone, each in a fresh process.

python tests/benchmarks/bench_files.py [--against CHECKOUT] [tall wide ...]

With `--against`, the code of another checkout reads the same files, alternately.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xlsxwriter
from bench_sweep import write_table
from common import print_table, run_isolated

N_RUNS = 3
READ_SCRIPT = """
import json, pathlib, sys, time
from common import read_peak_megabytes
from fsframe.inputs.files.dataset import read_dataset
from fsframe.inputs.files.options import FileOptions
wall, cpu = time.perf_counter(), time.process_time()
read_dataset(pathlib.Path(sys.argv[1]), ["target"], FileOptions(), lambda notice: None)
print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu, read_peak_megabytes()]))
"""


def write_file(name, path):
    rng = np.random.default_rng(0)
    if name == "one-space":
        with xlsxwriter.Workbook(path) as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, [*(f"x{j}" for j in range(19)), "target"])
            for i in range(300):
                sheet.write_row(i + 1, 0, [*rng.normal(size=19), i % 2])
            sheet.write(2**20 - 1, 0, " ")
    elif name == "decimal-commas":
        frame = pd.DataFrame(rng.normal(size=(50_000, 50)).round(5)).add_prefix("x")
        frame.assign(target=frame.index % 2).to_csv(path, sep=";", decimal=",", index=False)
    elif name in ("genotypes", "counts"):
        genotypes = rng.choice(["AA", "AB", "BB"], (200, 3000))
        frame = pd.DataFrame(genotypes if name == "genotypes" else rng.poisson(9, (100, 30_000)))
        frame.add_prefix("x").assign(target=frame.index % 2).to_csv(path, index=False)
    else:
        write_table(name, path)


def run_reader(checkout, path):
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    command = [sys.executable, "-c", READ_SCRIPT, path]
    script_directory = Path(__file__).parent
    return json.loads(subprocess.check_output(command, cwd=script_directory, env=environment))


def time_reads(name, checkouts):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / ("table.xlsx" if name == "one-space" else "table.csv")
        run_isolated(write_file, name, path)
        runs = [[run_reader(checkout, path) for checkout in checkouts] for _ in range(N_RUNS)]
    for checkout, checkout_runs in zip(checkouts, zip(*runs, strict=True), strict=True):
        medians = map(statistics.median, zip(*checkout_runs, strict=True))
        figures = zip(["seconds", "processor seconds", "peak (MB)"], medians, strict=True)
        yield {"file": name, "code": checkout.name, **dict(figures)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    default = ["tall", "wide", "counts", "genotypes", "decimal-commas", "one-space"]
    parser.add_argument("files", nargs="*", default=default)
    parser.add_argument("--against", type=Path)
    options = parser.parse_args()
    checkouts = [Path(__file__).resolve().parents[2], *filter(None, [options.against])]
    print_table("Reading", [row for name in options.files for row in time_reads(name, checkouts)])
