import errno
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fsframe import InputError, Result, Verdict, recipe
from fsframe.config.registry import get_registry
from fsframe.contracts import stash


class Killed(BaseException):
    pass


@pytest.fixture
def saves(monkeypatch):
    """Force and count every save; the run is interrupted after `saves.limit` of them."""
    save = stash.Stash.save

    def count_saves(self, values, now=False):
        save(self, values, now=True)
        count_saves.count += 1
        if count_saves.count == count_saves.limit:
            raise Killed

    count_saves.count, count_saves.limit = 0, None
    monkeypatch.setattr(stash.Stash, "save", count_saves)
    return count_saves


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("boruta", {}),
        ("wrffs", {}),
        ("sommb", {"redundancy__max_rows": 100}),
        ("rae-pfs", {"shadows__n_steps": 20}),
        ("relevant", {"importance": "forest", "importance__n_trees": 20}),
        ("relevant", {"redundancy": recipe("boruta")}),
    ],
)
def test_interrupted_run_resumes_to_the_same_result(table, tmp_path, saves, name, changes):
    selector = recipe(name, random_state=0, **changes)
    expected, total = selector.fit(*table).result_, saves.count
    for limit in np.unique(np.linspace(1, total, 5).astype(int)):
        saves.count, saves.limit = 0, limit
        with pytest.raises(Killed):
            selector.set_params(checkpoint=tmp_path / str(limit)).fit(*table)
        assert selector.fit(*table).result_ == expected
        assert saves.count == total  # nothing was done twice


def test_only_the_same_run_uses_a_checkpoint(table, tmp_path, monkeypatch):
    X, y = table

    def is_new(X=X, y=y, fit=(), **changes):
        before = len(list(tmp_path.iterdir()))
        recipe("relevant", checkpoint=tmp_path, **changes).fit(X, y, *fit)
        return len(list(tmp_path.iterdir())) > before

    assert is_new()
    assert not is_new(n_jobs=1, verbose=-1)
    assert is_new(X=X.assign(n0=X.n0 + 1e-12))
    assert is_new(y=y.where(y.index != 3, 1 - y))
    assert is_new(fit=[y + 1])
    assert is_new(fit=[None, np.arange(200) // 2])
    for change in [{"random_state": 1}, {"stop__fdr": 0.2}, {"keep": ["n0"]}, {"cv": 3}]:
        assert is_new(**change)
    key, plugin = next(item for item in get_registry().plugins.items() if item[1].name == "screen")
    upgraded = type(plugin)(plugin.slot, "screen", plugin.cls, "fsframe 9")
    monkeypatch.setitem(get_registry().plugins, key, upgraded)
    assert is_new()


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:200] + bytes(50) + b[250:]]
)
def test_a_damaged_checkpoint_is_reported_and_the_work_redone(table, tmp_path, damage):
    selector = recipe("boruta", random_state=0, checkpoint=tmp_path)
    expected = selector.fit(*table).result_
    [file] = tmp_path.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    rerun = selector.fit(*table).result_
    assert rerun.columns == expected.columns
    assert "is damaged, so the work starts again" in rerun.notices[0]
    assert selector.fit(*table).result_ == expected


def test_full_disk_raises_and_leaves_files_intact(table, tmp_path, monkeypatch):
    result = recipe("relevant").fit(*table).result_
    result.save(saved := tmp_path / "result.json")

    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(InputError, match=r"checkpoint: cannot write .* No space"):
        recipe("boruta", checkpoint=tmp_path).fit(*table)
    with pytest.raises(OSError, match="No space"):
        result.save(saved)
    assert [Result.load(path) for path in tmp_path.iterdir()] == [result]
    with pytest.raises(InputError, match="checkpoint: cannot write"):
        recipe("boruta", checkpoint=saved / "below a file").fit(*table)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_run_resumes_after_a_signal(table, tmp_path, cli, name):
    table[0].assign(label=table[1]).to_csv(file := tmp_path / "table.csv", index=False)
    command = ["select", file, "--target", "label", "--recipe", "boruta", "--format", "json"]
    command += ["--set", "importance.n_trees=2000"]
    checkpointed = [*command, "--checkpoint", tmp_path / "work", "-vv"]
    code = "import fsframe.cli as c, fsframe.contracts.stash as s; s.WRITE_INTERVAL = 0; c.main()"
    arguments = [sys.executable, "-c", code, *checkpointed]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "round=2" in line)
        process.send_signal(getattr(signal, name))
        stderr = process.stderr.read()
    if name == "SIGINT":
        assert (process.returncode, "Traceback" in stderr) == (130, False)
        assert "same command again to resume" in stderr
    arguments = [sys.executable, "-m", "fsframe", *checkpointed]
    resumed = subprocess.run(arguments, capture_output=True, text=True)
    assert "resumed" in resumed.stderr
    assert json.loads(resumed.stdout) == json.loads(cli(*command)[1])


def test_an_edited_plugin_does_not_resume_its_old_run(table, tmp_path):
    for column in (0, 4):

        class Fixed:
            def decide(self, round):
                return Verdict(selected=np.array([column]), done=True)  # noqa: B023

        selector = recipe("relevant", stop=Fixed(), checkpoint=tmp_path).fit(*table)
        assert selector.get_support(True) == [column]


@pytest.mark.parametrize("other", ["run", "code", "purpose", "format"])
def test_checkpoint_header_must_match_its_file_name(table, tmp_path, other):
    selector = recipe("relevant", random_state=0, checkpoint=tmp_path)
    expected = selector.fit(*table).result_
    [file] = tmp_path.iterdir()
    if other == "format":
        shutil.copy(Path(__file__).with_name("formats") / "checkpoint-1.npz", file)
    else:
        identity = dict(zip(["run", "code", "purpose"], file.stem.split("-"), strict=True))
        run, code, purpose = (identity | {other: "0"}).values()
        foreign = stash.Checkpoint(tmp_path, run, code)
        stash.Stash(foreign, purpose, ["Not of this run"], {}, []).save({"done": True}, now=True)
        foreign.get_path(purpose).replace(file)
    rerun = selector.fit(*table).result_
    assert rerun.columns == expected.columns
    assert rerun.notices == [
        f"The checkpoint {file} belongs to other work, so the work starts again."
    ]
    assert selector.fit(*table).result_ == expected  # the notice was not saved


def test_only_other_runs_checkpoints_cause_a_notice(table, tmp_path):
    def get_notices(seed):
        selector = recipe("relevant", random_state=seed, checkpoint=tmp_path)
        return selector.fit(*table).result_.notices

    np.savez(tmp_path / "table.npz", X=table[0])
    assert get_notices(0) == []
    [notice] = get_notices(1)
    assert "other runs or releases, so the work starts again" in notice
    assert get_notices(0) == get_notices(1) == []
