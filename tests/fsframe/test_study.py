import inspect
import subprocess
import sys

import attrs
import pytest

from fsframe import Selector, compare
from fsframe.cli.compare import compare as compare_command
from fsframe.cli.select import select
from fsframe.inputs.study import Study

FIELDS = set(attrs.fields_dict(Study))


@pytest.mark.parametrize("entry", [Selector, compare, select, compare_command])
def test_every_entry_point_accepts_all_study_fields(entry):
    assert FIELDS - {"cv", "interact_with"} <= inspect.signature(entry).parameters.keys()


def test_other_study_fills_only_unset_roles():
    other = Study.from_selector(Selector(group_by="a", order_by=0, cv=3))
    assert Study(group_by=0).fill_roles_from(other) == Study(group_by=0, order_by=0)


def test_the_command_line_starts_without_numerical_libraries():
    code = "import sys, fsframe.cli; assert not {'numpy', 'pandas'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
