"""Propose single terms: smooth functions, thresholds, and their products with each other."""

from itertools import combinations

import attrs
import numpy as np

from fsframe import Index
from fsframe.kernels import Array
from fsframe_plugins.numerics.nuisance.regression import Regression
from fsframe_plugins.numerics.nuisance.terms import (
    N_SMOOTH,
    Atom,
    Categorical,
    Kind,
    Numeric,
    Term,
    TermTable,
)

_MAX_ATOMS, _MAX_ATOMS_PER_VARIABLE = 192, 15  # in the screen, whose cost is quadratic in them
_MAX_PARENTS = 32  # the latest products, which the screen multiplies by every atom
_N_LINK_ATOMS, _N_LINK_FACTORS = 10, 2  # of a linear predictor: alone, and in products
_N_CANDIDATES = 32  # products that pass the screen; their residual variance is computed exactly
_STEP_COST = np.log(48)  # about 12 independent thresholds, which share a quarter of the prior
_STEP_QUANTILES = [0.5, 0.2, 0.8, 0.35, 0.65, 0.07, 0.93]
_MAX_STEP_VARIANCE = 1 / 32  # about the fraction of a step's variance that smooth terms leave


@attrs.define(eq=False)
class ProductSearch:
    """Screens the products of atoms with one matrix product for each principal component.

    The variables from index `n_covariates` are linear predictors. They get no steps, which would
    separate classes by chance.
    """

    table: TermTable
    n_covariates: int
    _atoms: dict[int, list[Atom]] = attrs.field(factory=dict, init=False)
    _orders: dict[int, Index] = attrs.field(factory=dict, init=False)

    def propose_terms(
        self, regression: Regression, variables: list[int], terms: list[Term]
    ) -> list[Term]:
        """Return candidates in `variables` to add to `terms`."""
        y = regression.stacked_components * regression.sqrt_weights[:, None]
        candidates: list[Term] = []
        for v in variables:
            candidates += [(atom,) for atom in self._list_smooth_atoms(v)]
            if v < self.n_covariates and isinstance(self.table.variables[v], Numeric):
                candidates += [(self._locate_step(v, (), component),) for component in y.T]
        parents = [term for term in terms if 1 < len(term) < 4][-_MAX_PARENTS:]
        for term, component in self._screen_products(regression, variables, parents, y):
            for j, atom in enumerate(term):
                if atom.kind == Kind.STEP:
                    step = self._locate_step(atom.variable, term[:j] + term[j + 1 :], component)
                    term = (*term[:j], step, *term[j + 1 :])
            candidates += [part for k in range(len(term)) for part in combinations(term, k + 1)]
        return sorted({tuple(sorted(term)) for term in candidates} - set(terms))

    def compute_cost(self, atom: Atom) -> float:
        """Return −log of the atom's prior probability."""
        if atom.kind == Kind.SMOOTH:
            cost = np.log((atom.parameter + 1) * (atom.parameter + 2))
        else:
            cost = min(np.log(self.table.count_levels((atom.variable,))), _STEP_COST)
            cost = _STEP_COST if atom.kind == Kind.STEP else cost
        return float(cost + np.log(self.n_covariates))

    def _screen_products(
        self, regression: Regression, variables: list[int], parents: list[Term], y: Array
    ) -> list[tuple[Term, Array]]:
        """Return the best products, each with the component that it explains."""
        if len(variables) < 2:
            return []
        count = int(np.clip(_MAX_ATOMS // len(variables), 1, _MAX_ATOMS_PER_VARIABLE))
        atoms = [atom for v in variables for atom in self._list_atoms(v)[:count]]
        factors = [(atom,) for atom in atoms] + parents
        x = np.array([*map(self.table.evaluate_term, factors)], np.float32)
        x = x.reshape(len(factors), len(y))
        scores = np.array([x @ (x[: len(atoms)] * component).T for component in y.T.copy()])
        squares = np.square(x) * regression.sqrt_weights
        chi2 = np.square(scores) / (squares @ squares[: len(atoms)].T + 1e-3)
        costs = np.array([sum(map(self.compute_cost, term)) for term in factors])
        evidence = chi2.max(axis=0) / 2 - costs[:, None] - costs[: len(atoms)]
        first, second = np.tril_indices(len(factors), -1, len(atoms))
        best = np.argsort(-evidence[first, second], kind="stable")[:_N_CANDIDATES]
        return [
            ((*factors[i], atoms[j]), y[:, chi2[:, i, j].argmax()])
            for i, j in zip(first[best], second[best], strict=True)
        ]

    def _list_atoms(self, v: int) -> list[Atom]:
        """Return the centered atoms of variable `v` in order of priority."""
        if v not in self._atoms:
            values = self.table.get_encoded(v)[0]
            if v >= self.n_covariates:
                atoms = self._list_smooth_atoms(v)[:_N_LINK_FACTORS]
            elif isinstance(variable := self.table.variables[v], Categorical):
                counts = np.bincount(values)
                levels = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
                atoms = [Atom(v, Kind.LEVEL, k) for k in levels[: 1 if len(levels) < 3 else None]]
            else:
                ordered = values[self._get_order(v)]
                cuts = ordered[(np.array(_STEP_QUANTILES) * len(values)).astype(np.intp)]
                steps = [Atom(v, Kind.STEP, cut) for cut in cuts[: len(variable.distinct) - 2]]
                smooth = self._list_smooth_atoms(v)
                atoms = [*dict.fromkeys(smooth[:2] + steps[:3] + smooth[2:4] + steps + smooth)]
            self._atoms[v] = [*map(self._center_atom, atoms[:_MAX_ATOMS_PER_VARIABLE])]
        return self._atoms[v]

    def _list_smooth_atoms(self, v: int) -> list[Atom]:
        if not isinstance(variable := self.table.variables[v], Numeric):
            return []
        count = N_SMOOTH if v < self.n_covariates else _N_LINK_ATOMS
        return [Atom(v, Kind.SMOOTH, k) for k in range(min(count, len(variable.distinct) - 1))]

    def _center_atom(self, atom: Atom) -> Atom:
        return atom._replace(offset=float(self.table.evaluate_atom(atom).mean()))

    def _get_order(self, v: int) -> Index:
        if v not in self._orders:
            self._orders[v] = np.argsort(self.table.get_encoded(v)[0])
        return self._orders[v]

    def _locate_step(self, v: int, parent: Term, y: Array) -> Atom:
        """Return the step in `v` at the maximum CUSUM of `y` times `parent`."""
        order, multiplier = self._get_order(v), self.table.evaluate_term(parent)
        values, sums = self.table.get_encoded(v)[0][order], (multiplier * y)[order].cumsum()
        fractions = np.square(multiplier)[order].cumsum()
        fractions /= fractions[-1] + 1e-30
        variances = (fractions * (1 - fractions)).clip(4 / len(y), _MAX_STEP_VARIANCE)
        chi2 = np.square(sums - fractions * sums[-1]) / variances
        index = int(np.argmax(chi2[:-1] * (values[1:] > values[:-1])))
        return Atom(v, Kind.STEP, values[index], 1 - (index + 1) / len(y))
