"""Paired comparisons against scipy's t-test and a Holm procedure worked by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from lrlib.experiments.comparisons import as_ratios, compare

NOISE = np.array([-2.0, -1, 0, 1, 2]) * 0.5**0.5 * 2  # a standard error of exactly 1


def with_p_values(*ps):
    return pd.DataFrame({i: NOISE + stats.t(4).isf(p / 2) for i, p in enumerate(ps)})


def test_one_comparison_is_the_t_test():
    samples = np.random.default_rng(0).normal(0.5, 1, 7)
    found, expected = compare(pd.DataFrame({"a": samples})).loc["a"], stats.ttest_1samp(samples, 0)
    assert found["p"] == pytest.approx(expected.pvalue)
    assert (found["low"], found["high"]) == pytest.approx(tuple(expected.confidence_interval()))


def test_holm_steps_down_and_stops_at_the_first_failure():
    found = compare(with_p_values(0.04, 0.005, 0.03, 0.015))
    assert found["p"].tolist() == pytest.approx([0.06, 0.02, 0.06, 0.045])
    assert found["outcome"].tolist() == ["open", "higher", "open", "higher"]
    assert compare(-with_p_values(0.001))["outcome"].item() == "lower"


def test_equivalence_needs_the_90_percent_interval_inside_the_margin():
    reach = 0.5 + stats.t(4).isf(0.05)
    differences = pd.DataFrame({"a": NOISE - 0.5})
    outcomes = [
        compare(differences, m)["outcome"].item() for m in (None, reach - 0.01, reach + 0.01)
    ]
    assert outcomes == ["open", "open", "equivalent"]


def test_ratios_are_bold_only_where_decided():
    found = compare(pd.DataFrame({"a": NOISE / 100 + np.log(2), "b": NOISE / 10}))
    assert as_ratios(found).tolist() == ["**2.00** (1.95 to 2.06)", "1.00 (0.76 to 1.32)"]


def test_ratios_far_from_one_keep_two_digits():
    found = compare(pd.DataFrame({"a": NOISE / 10 + np.log(250), "b": NOISE / 10 + np.log(0.004)}))
    assert as_ratios(found).tolist() == ["**250** (190 to 330)", "**0.004** (0.003 to 0.0053)"]


@pytest.mark.parametrize("column", [[1.0], [1.0, np.nan, 2], [1.0, 1, 1]])
def test_a_column_without_a_standard_error_is_refused(column):
    with pytest.raises(ValueError, match="two or more finite values"):
        compare(pd.DataFrame({"a": column}))


def test_a_margin_must_be_positive():
    with pytest.raises(ValueError, match="margin must be positive"):
        compare(with_p_values(0.5), margin=-1)


def test_columns_of_a_dict_keep_their_own_numbers_of_seeds():
    samples = {"few": pd.Series([1.0, 2, 4]), "many": pd.Series([0.5, 1, 3, 2, 2.5, 1])}
    few, many = (stats.ttest_1samp(values, 0) for values in samples.values())
    found = compare(samples)
    assert found["p"].tolist() == pytest.approx([few.pvalue, 2 * many.pvalue])
    assert found.loc["few", ["low", "high"]].tolist() == pytest.approx(few.confidence_interval())
