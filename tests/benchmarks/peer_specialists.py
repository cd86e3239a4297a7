"""Run lifelines and PyDESeq2: python peer_specialists.py JOB ARGUMENT..."""

import json
import sys
import time
import warnings

import pandas as pd


def run_hazards(name, path):
    """Write a SurvSet study's numeric columns, and fit each beside the first as a covariate."""
    from lifelines import CoxPHFitter
    from SurvSet.data import SurvLoader

    study = SurvLoader().load_dataset(ds_name=name)["df"]
    table = study[["time", "event", *study.filter(like="num_")]].astype(float).dropna()
    table["flag"] = (study.filter(like="fac_").iloc[:, 0].factorize()[0] == 0)[table.index] * 1.0
    table.to_parquet(path)
    fits = {}
    for column in table.filter(like="num_"):
        for covariates in ([], ["flag"]):
            columns = ["time", "event", column, *covariates]
            row = CoxPHFitter().fit(table[columns], "time", "event").summary.loc[column]
            fits[f"{column} {len(covariates)}"] = [row["coef"], row["se(coef)"]]
    return fits


def run_deseq(counts_path, metadata_path):
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    counts = pd.read_csv(counts_path, index_col=0).T.astype(int)
    metadata, start = pd.read_csv(metadata_path, index_col=0), time.perf_counter()
    options = {"n_cpus": 2, "quiet": True}
    data = DeseqDataSet(counts=counts, metadata=metadata, design="~celltype + dex", **options)
    data.deseq2()
    tests = DeseqStats(data, contrast=["dex", "treated", "control"], alpha=0.1, **options)
    tests.summary()
    fold_changes = tests.results_df.query("padj <= 0.1").log2FoldChange
    return {"seconds": time.perf_counter() - start, "selected": fold_changes.to_dict()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(globals()[f"run_{sys.argv[1]}"](*sys.argv[2:])))
