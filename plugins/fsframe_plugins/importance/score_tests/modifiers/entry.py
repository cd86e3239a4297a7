"""Run the tests of effect modification for a component, and state their scale."""

from typing import Any

import attrs
import numpy as np

from fsframe import Context, Data, Evidence, Survival
from fsframe_plugins.importance.score_tests.modifiers import descriptions
from fsframe_plugins.importance.score_tests.modifiers.counts import fit_count_models
from fsframe_plugins.importance.score_tests.modifiers.design import MAX_PERIODS, Design
from fsframe_plugins.importance.score_tests.modifiers.evidence import (
    Coefficients,
    Scale,
    build_evidence,
)
from fsframe_plugins.importance.score_tests.modifiers.hazards import fit_cox_models
from fsframe_plugins.importance.score_tests.modifiers.linear import fit_linear_models
from fsframe_plugins.numerics.blas import limit_blas_threads
from fsframe_plugins.numerics.duplicates import drop_duplicate_rows


@limit_blas_threads()
def run_modifier_tests(data: Data, context: Context) -> Evidence:
    """Test every column of `data` but the covariates."""
    data = drop_duplicate_rows(data)
    design = Design.from_data(data, context)
    if isinstance(data.target, Survival):
        fits = fit_cox_models(data, data.target, design, context)
    else:
        fits = fit_linear_models(data, design, context)
    evidence = _report_fits(fits, data, design, context)
    return evidence.spread_over(data.table.n_columns, np.flatnonzero(~data.covariates))


@limit_blas_threads()
def run_count_modifier_tests(data: Data, counts: Any, missing: Any, context: Context) -> Evidence:
    """Test every column of the CSC `counts`. The table of `data` holds the covariates."""
    design = Design.from_data(data, context)
    return _report_fits(
        fit_count_models(data, counts, missing, design, context), data, design, context
    )


def _report_fits(fits: Coefficients, data: Data, design: Design, context: Context) -> Evidence:
    scale, modifier, study = Scale(str(fits.scale)), design.modifier, data.table.design
    unit = descriptions.describe_unit(scale, data)
    if study.order is not None and scale == Scale.HAZARD:
        context.withhold_claim("interact_with tests a Cox model, which ignores order_by")
    elif study.order is not None and study.groups is None and scale != Scale.TARGET:
        context.withhold_claim(descriptions.SERIES_REASON)
    if study.groups is not None and design.periods is not None:
        n_times = len(np.unique(np.asarray(study.order)))
        if MAX_PERIODS < n_times <= len(design.periods) // 2:  # shared times were pooled
            context.withhold_claim(descriptions.PANEL_REASON)
    context.qualify_claim(descriptions.describe_scale(scale, modifier.name, data))
    facts = {"name": modifier.name, "values": modifier.labels, "scale": scale.value, "unit": unit}
    context.record(modifier=facts | {"has_periods": design.periods is not None})
    evidence = build_evidence(fits, data, design)
    return attrs.evolve(
        evidence, effect_unit=f"change in the {unit}", limits=descriptions.describe_limits(scale)
    )
