"""A learnt policy as a few rules that a person can follow: a shallow tree, whose leaves take their best action."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tdlab.arrays import Floats, Integers
from tdlab.fitting.folds import FEATURES, LABEL
from tdlab.fitting.learnt_policy import LearntPolicy
from tdlab.tables.cells import split_label

if TYPE_CHECKING:
    from lightgbm import Booster
_SETTINGS = {"max_depth": 3, "num_leaves": 6, "max_cat_threshold": 6, "min_data_per_group": 1, "cat_smooth": 0}
_LEAST_SHARE, _MOST_TRIED = 0.02, 3


@dataclass(frozen=True)
class DecisionRule:
    """Where all the `conditions` hold, as in this `share` of the steps, take the `action`; if None, do as logged."""

    conditions: tuple[str, ...]
    action: str | None
    share: float

    @property
    def where(self) -> str:
        return " and ".join(self.conditions) or "always"


class Rules:
    """Of a few trees, the one that keeps most of the policy's advantage in these rows of inputs."""

    def __init__(self, policy: LearntPolicy, inputs: Floats) -> None:
        self._policy, source = policy, policy.source
        parts = np.array([split_label(each, len(source.state_columns)) for each in source.states], object)
        coded = [np.unique(part, return_inverse=True) for part in parts.T]
        self._parts = np.array([np.append(codes, np.nan) for _, codes in coded]).reshape(len(coded), len(parts) + 1).T
        self._names = source.state_columns + source.feature_columns
        self._levels = [levels for levels, _ in coded] + [source.levels.get(name) for name in source.feature_columns]
        columns, gains = self._columns(inputs), np.nan_to_num(policy.advantages(inputs)[0], neginf=0)
        self._whole = [not (column % 1 > 0).any() for column in columns.T]
        best, ranked = gains.argmax(axis=1), np.sort(np.pad(gains, ((0, 0), (0, 1))), axis=1)
        targets = [best == action for action in np.argsort(-np.bincount(best))[:_MOST_TRIED]] + [best]
        trees = [self._grown(columns, target, ranked[:, -1] - ranked[:, -2]) for target in targets]
        totals = [self._totals(self._leaves(tree, columns), gains) for tree in trees]
        kept = int(np.argmax([np.maximum(each.max(axis=1), 0).sum() for each in totals]))
        self._tree, self._actions = trees[kept], np.where(totals[kept].max(axis=1) > 0, totals[kept].argmax(axis=1), -1)
        root = self._tree.dump_model()["tree_info"][0]["tree_structure"] if self._tree else {}
        groups, shares = self._groups(root, ()), np.bincount(self._leaves(self._tree, columns)) / len(inputs)
        self._numbers = np.zeros(len(shares), int)
        self.rules = []
        for number, (conditions, leaves) in enumerate(groups):
            self._numbers[leaves], action = number, self._actions[leaves[0]]
            self.rules.append(
                DecisionRule(conditions, None if action < 0 else policy.actions[action], float(shares[leaves].sum()))
            )

    def numbers(self, inputs: Floats) -> Integers:
        """Which rule applies to each row."""
        return np.asarray(self._numbers[self._leaves(self._tree, self._columns(inputs))])

    def chances(self, inputs: Floats) -> Floats:
        """A row in which the log doesn't support its rule's action is left to the logging policy."""
        advantages, logging = self._policy.advantages(inputs)
        chosen = self._actions[self._leaves(self._tree, self._columns(inputs)), None] == np.arange(logging.shape[1])
        return np.where((chosen & np.isfinite(advantages)).any(axis=1, keepdims=True), chosen, logging)

    def _columns(self, inputs: Floats) -> Floats:
        return np.hstack([self._parts[inputs[:, LABEL].astype(int)], inputs[:, FEATURES:]])

    def _grown(self, columns: Floats, target: Integers, weights: Floats) -> "Booster | None":
        if not (columns.size and weights.any() and np.ptp(1.0 * target)):
            return None
        import lightgbm

        settings = _SETTINGS | {
            "num_threads": 1,
            "verbose": -1,
            "min_data_in_leaf": int(_LEAST_SHARE * len(target)) + 1,
        }
        texts = [at for at, levels in enumerate(self._levels) if levels is not None]
        rows = lightgbm.Dataset(columns, 1.0 * target, weight=weights / weights.mean(), categorical_feature=texts)
        return lightgbm.train(settings | {"feature_pre_filter": False}, rows, 1)

    @staticmethod
    def _leaves(tree: "Booster | None", columns: Floats) -> Integers:
        return np.asarray(
            tree.predict(columns, pred_leaf=True, num_threads=1) if tree else np.zeros(len(columns), int)
        ).ravel()

    @staticmethod
    def _totals(leaves: Integers, gains: Floats) -> Floats:
        return np.asarray((np.arange(leaves.max() + 1)[:, None] == leaves) @ gains)

    def _groups(self, node: dict[str, Any], conditions: tuple[str, ...]) -> list[tuple[tuple[str, ...], list[int]]]:
        """The conditions of each group of leaves. A branch with one action throughout is one group."""
        if "split_feature" not in node:
            return [(conditions, [node.get("leaf_index", 0)])]
        sides = zip(("left_child", "right_child"), self._sides(node), strict=True)
        groups = [group for child, side in sides for group in self._groups(node[child], (*conditions, side))]
        leaves = [leaf for _, own in groups for leaf in own]
        return groups if np.ptp(self._actions[leaves]) else [(conditions, leaves)]

    def _sides(self, node: dict[str, Any]) -> tuple[str, str]:
        name, levels = self._names[node["split_feature"]], self._levels[node["split_feature"]]
        if levels is not None:
            listed = [levels[int(code)] for code in str(node["threshold"]).split("||")]
            some = "one of " * (len(listed) > 1) + ", ".join(listed)
            return f"{name} is {some}", f"{name} is not {some}"
        if node["missing_type"] == "NaN" and node["threshold"] >= 1e300:
            return f"{name} is not blank", f"{name} is blank"
        threshold = self._spelled(node["threshold"], node["split_feature"])
        sides = [f"{name} ≤ {threshold}", f"{name} > {threshold}"]
        if node["missing_type"] == "NaN":
            sides[not node["default_left"]] += " (or blank)"
        return sides[0], sides[1]

    def _spelled(self, threshold: float, at: int) -> str:
        """Whole days and large numbers are rounded down, which keeps each on its side."""
        if self._names[at] in (self._policy.source.dates or ()):
            unit, per_day = ("D", 1) if self._whole[at] else ("s", 86_400)
            return str(np.array(math.floor(threshold * per_day), f"datetime64[{unit}]"))
        if 1e3 <= abs(threshold) < 1e15:
            return str(math.floor(threshold))
        return f"{threshold:.4g}" if abs(threshold) > 1e-30 else "0"
