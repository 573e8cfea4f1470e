import pytest

from tools.mutants import MUTANTS, judge
from tools.notebooks import ROOT


@pytest.mark.parametrize("name", MUTANTS)
def test_the_mutant_still_applies(name):
    mutant = MUTANTS[name]
    assert (ROOT / "lrlib" / f"{mutant.module}.py").read_text("utf-8").count(mutant.old) == 1
    assert judge(name).exists()
