"""A policy over a table's columns, which can be saved and applied to any log that has them."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax

from tdlab.archive import Contents, Storable, open_archive, shaped, within, write_archive
from tdlab.arrays import Floats, Integers, Sparse
from tdlab.errors import InputError
from tdlab.features.base import slices
from tdlab.files import PathLike
from tdlab.fitting import waves  # noqa: F401  (A stored policy may have them.)
from tdlab.fitting.columns import StateColumns
from tdlab.fitting.encoder import Encoder
from tdlab.fitting.folds import FEATURES, LABEL, Part
from tdlab.logs import Log, Policy, read_policy
from tdlab.logs.policy import normalised
from tdlab.tables import Table, read_table
from tdlab.tables.cells import joined_label, split_label
from tdlab.tables.writing import SEPARATORS, table_format, unescaped

_FEWEST_TAKEN, _LEAST_SHARE_OF_USUAL = 2, 0.1
"""An action is supported if the label shows it so often, and the other columns leave it so much of its chance."""


@dataclass(frozen=True, eq=False)
class ActionScores:
    """A number for each action, linear in a state's features."""

    encoder: Encoder
    weights: Floats

    def __call__(self, states: Floats | Part) -> Floats:
        """Of rows of inputs; or of a part's steps, by features that were learnt without its fold."""
        features = self.encoder.encode(states).head(len(states)) if isinstance(states, Part) else self.encoder(states)
        return features @ self.weights


@dataclass(frozen=True, eq=False)
class LearntPolicy:
    """What `improve` learns. It takes the best action that the log supports, or else does as the logging policy did.

    Attributes:
        counts: [label, action], of the logged choices. A last row has their sums, and serves unknown labels.
        logits: What the other columns add to the logarithms of those.
        contrasts: By how much each action beats the logging policy's others, from the columns.
        offsets: [label, action], what the label adds to an action's advantage.
        available: The column that flags the rows with a choice, if any, and the chance of each action in the others.
    """

    kind: ClassVar[str] = "policy"

    source: StateColumns = field(repr=False)
    actions: tuple[str, ...]
    counts: Sparse = field(repr=False)
    logits: ActionScores = field(repr=False)
    contrasts: ActionScores = field(repr=False)
    offsets: Sparse = field(repr=False)
    available: tuple[str, tuple[float, ...]] | None = None

    @property
    def classes_(self) -> NDArray[Any]:
        """The actions, in the order of the probabilities: as numbers, if all are whole."""
        whole = all(action.removeprefix("-").isdecimal() and str(int(action)) == action for action in self.actions)
        return np.array(list(map(int, self.actions)) if whole else self.actions)

    def predict_proba(self, table: object, **table_options: Any) -> Floats:
        """The chance of each action in each row of a file or data frame. A row with no choice gets what the log did."""
        table = table if isinstance(table, Table) else read_table(table, **table_options)
        chances = np.vstack([np.zeros((0, len(self.actions))), *map(self.chances, self.source.inputs(table))])
        if self.available and self.available[0] in table:
            staged, rows = table.stage({"free": table.cells.flag(table.position(self.available[0]))})
            chances[~table.fetch(staged, 0, rows)["free"]] = self.available[1]
        return chances

    def unseen(self, table: Table) -> int:
        """How many rows have a label or a text that it learnt nothing about."""
        texts = [FEATURES + self.source.feature_columns.index(name) for name in self.source.levels]
        return sum(
            int(np.sum((self._rows(inputs) == self.counts.shape[0] - 1) | (inputs[:, texts] < 0).any(axis=1)))
            for inputs in self.source.inputs(table)
        )

    def chances(self, inputs: Floats) -> Floats:
        """The same, from rows of inputs."""
        pieces = (inputs[rows] for rows in slices(len(inputs), len(self.actions) + inputs.shape[1]))
        return np.vstack([greedy(*self.advantages(each)) for each in pieces])

    def logging(self, states: Floats | Part) -> Floats:
        """The logging policy's chances, as estimated."""
        with np.errstate(divide="ignore"):
            return np.asarray(softmax(np.log(self.counts[self._rows(states)].toarray()) + self.logits(states), axis=1))

    def advantages(self, states: Floats | Part) -> tuple[Floats, Floats]:
        """Each action's over the logging policy, or -inf where the log doesn't support it; and that policy."""
        logging, rows = self.logging(states), self._rows(states)
        scores = (1 - logging) * self.contrasts(states) + self.offsets[rows].toarray()
        counts = self.counts[rows].toarray()
        supported = (counts >= _FEWEST_TAKEN) & (rows < self.counts.shape[0] - 1)[:, None]
        supported &= logging * counts.sum(axis=1, keepdims=True) >= _LEAST_SHARE_OF_USUAL * counts
        return np.where(supported, scores - np.sum(logging * scores, axis=1, keepdims=True), -np.inf), logging

    def _rows(self, states: Floats | Part) -> Integers:
        labels = (states.states[: len(states)] if isinstance(states, Part) else states)[:, LABEL].astype(int)
        return np.where(np.diff(self.counts.indptr)[labels] > 0, labels, -1) % self.counts.shape[0]

    def save(self, path: PathLike) -> None:
        """As .npz; or if the state is only a label, as a .csv, .tsv or .parquet policy file."""
        if not is_policy_table(path, self.source):
            write_archive(path, *self._to_archive())
            return
        count = len(self.source.states) or 1
        chances = sparse.coo_array(self.chances(np.column_stack([np.arange(count), np.zeros(count)])))
        parts = np.array(
            [split_label(each, len(self.source.state_columns)) for each in self.source.states or [""]], object
        )
        columns = {name: parts[chances.row, at] for at, name in enumerate(self.source.state_columns)}
        action = {"action": np.array(self.actions, object)[chances.col]}
        if table_format(path) in SEPARATORS:  # Reading takes an apostrophe off, so a label's own needs a second.
            for cells in (*columns.values(), *action.values()):
                cells[:] = [cell if unescaped(cell) == cell else f"'{cell}" for cell in cells]
        read_table(columns or action).write_with((action if columns else {}) | {"probability": chances.data}, path)

    def _to_archive(self) -> Contents:
        description = {"kind": self.kind, "source": dataclasses.asdict(self.source), "actions": self.actions}
        arrays: dict[str, Storable] = {"counts": self.counts, "offsets": self.offsets}
        for name, scores in (("logits", self.logits), ("contrasts", self.contrasts)):
            description[name], own = scores.encoder.to_archive()
            arrays |= {f"{name}/{member}": each for member, each in (own | {"weights": scores.weights}).items()}
        return description | {"available": self.available}, arrays

    @classmethod
    def from_archive(cls, description: Mapping[str, Any], arrays: Mapping[str, Any]) -> Self:
        source, actions = StateColumns.restored(description["source"]), tuple(map(str, description["actions"]))

        def scores(name: str) -> ActionScores:
            encoder = Encoder.from_archive(description[name], within(arrays, name))
            return ActionScores(encoder, shaped(arrays, f"{name}/weights", encoder.width, len(actions)))

        shape = (len(source.states) or 1) + 1, len(actions)
        available = description["available"] and (str(description["available"][0]), tuple(description["available"][1]))
        parts = (
            shaped(arrays, "counts", *shape),
            scores("logits"),
            scores("contrasts"),
            shaped(arrays, "offsets", *shape),
        )
        policy = cls(source, actions, *parts, available)
        policy.chances(np.zeros((1, FEATURES + len(source.feature_columns))))  # Parts that don't fit fail here.
        return policy


def greedy(advantages: Floats, logging: Floats) -> Floats:
    """The best action where one has an advantage, and elsewhere the logging policy's."""
    best = advantages.argmax(axis=1)[:, None]
    return np.where(np.take_along_axis(advantages, best, axis=1) > 1e-12, best == np.arange(logging.shape[1]), logging)


def is_policy_table(path: PathLike, source: StateColumns | Log) -> bool:
    """Whether a policy saved there would be a table. One that can't be is refused."""
    if Path(path).suffix.lower() == ".npz":
        return False
    if source.feature_columns:
        raise InputError(f"A policy on --features can't be written as a table. End {path} in .npz.")
    return bool(table_format(path))


def open_policy(path: PathLike) -> LearntPolicy:
    """One that `LearntPolicy.save` wrote, in either form."""
    if Path(path).suffix.lower() != ".npz":
        return _from_table(read_table(path))
    with open_archive(path) as (description, arrays):
        if description["kind"] == LearntPolicy.kind:
            return LearntPolicy.from_archive(description, arrays)
    raise InputError(f"{path} holds no policy. Give one that tdlab improve wrote, or a table.")


def _from_table(table: Table) -> LearntPolicy:
    """The table's chances stand for the logged counts, and no action has an advantage over them."""
    if table.columns[-2:] != ("action", "probability"):
        raise InputError(
            f"{table.name} is no model, nor a policy as tdlab improve writes it: state, action, probability."
        )
    keys = table.columns[:-2]
    state, action, chances = (
        np.concatenate([batch[part] for batch in table.batches(*columns)])
        for part, columns in ((0, [keys]), (0, ["action"]), (1, [(), "probability"]))
    )
    (states, rows), (actions, columns) = (
        np.unique([joined_label(table.as_meant(str(label), parts)) for label in labels], return_inverse=True)
        for labels, parts in ((state, len(keys)), (action, 1))
    )
    counts = with_total(normalised(sparse.csr_array((chances[:, 0], (rows, columns))), lambda at: table.name))
    nothing = ActionScores(Encoder(()), np.zeros((1, len(actions))))
    source = StateColumns(keys, tuple(states.tolist()) * bool(keys))
    return LearntPolicy(source, tuple(actions.tolist()), counts, nothing, nothing, 0 * counts)


def with_total(counts: Sparse) -> Sparse:
    return sparse.csr_array(sparse.vstack([counts, sparse.csr_array(counts.sum(axis=0)[None])]))


def as_policy(source: object, log: Log) -> Policy:
    """Anything that `read_policy` takes; or a learnt policy, or its file."""
    if isinstance(source, str | Path) and Path(source).suffix.lower() == ".npz":
        stored = open_policy(source)
        return stored.source.policy(log, str(source), stored.actions, stored.chances)
    learnt = getattr(source, "__self__", source)
    if isinstance(learnt, LearntPolicy):
        return learnt.source.policy(log, "the learnt policy", learnt.actions, learnt.chances)
    return read_policy(source, log)
