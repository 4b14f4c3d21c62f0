"""Learners that train a module in place, by descending its method's loss."""

import copy
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import Module, ParameterList

from tdlab import checks, frames
from tdlab.archive import open_archive, within, write_archive
from tdlab.arrays import Floats, Integers, Matrix, as_dense
from tdlab.checks import MatrixLike
from tdlab.errors import GROWTH_LIMIT, DivergenceError, InputError
from tdlab.features.base import slices
from tdlab.files import PathLike
from tdlab.guards import uninterrupted
from tdlab.learners.base import as_row, one_transition, require_transitions
from tdlab.nn import losses, storage
from tdlab.nn.batches import Batch, tensor_like, trainable, values_of
from tdlab.transitions import Transitions

StepSize: TypeAlias = float | Callable[[int], float]

# What a row is taken to need inside the module, when predicting by blocks.
_HIDDEN_NUMBERS = 1024
_KIND = "network learner"


@dataclass
class _NetworkProgress:
    secondary: Module
    optimizers: list[torch.optim.Optimizer]
    generator: np.random.Generator
    updates: int = 0
    scale: float = 0.0
    columns: frames.Names = None


@dataclass(eq=False)
class NetworkLearner(ABC):
    """A method that trains `module` in place, on its own device and in its own dtype.

    A call that fails or is interrupted leaves the module as it was. After a `DivergenceError` the learner won't
    predict or carry on, until `fit` starts it afresh.

    Args:
        module: Takes (n, d) features to (n,) or (n, 1) values, or to (n, k) for k columns of rewards.
        step_size: A number, or a function of the count of updates.
        batch_size: The most rows in an update, which is their mean. With 1 they come in order; otherwise shuffled.
        optimizer: Called with parameters and `lr`, as `torch.optim.Adam` is.
        seed: Decides the shuffling.
    """

    module: Module
    step_size: StepSize = 0.01
    _: KW_ONLY
    batch_size: int = 1
    optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.SGD
    seed: int = 0

    def __post_init__(self) -> None:
        checks.count("batch_size", self.batch_size)
        checks.count("seed", self.seed, 0)
        for name, size in self._step_sizes().items():
            if not callable(size):
                checks.positive(name, size)
        if not callable(self.optimizer):
            raise InputError("optimizer must make an optimiser: pass torch.optim.Adam itself, not an instance.")
        self._progress = self._start()
        self._failure: DivergenceError | None = None

    @abstractmethod
    def _loss(self, secondary: Any, batch: Batch) -> Tensor: ...

    def _new_secondary(self) -> Module:
        return ParameterList()

    def _step_sizes(self) -> dict[str, StepSize]:
        return {"step_size": self.step_size}

    def fit(self, data: Transitions, passes: int = 1) -> Self:
        """Learn from the module's present weights, with new secondary weights and optimisers."""
        return self._take(data, passes, self._start())

    def partial_fit(self, data: Transitions, passes: int = 1) -> Self:
        """Carry on from the rows before."""
        self._require_sound()
        return self._take(data, passes, self._progress)

    def step(
        self,
        features: MatrixLike,
        reward: ArrayLike,
        next_features: MatrixLike,
        discount: ArrayLike,
        ratio: ArrayLike = 1.0,
        terminated: bool = False,
        truncated: bool = False,
    ) -> Self:
        """Carry on with one transition."""
        return self.partial_fit(one_transition(features, reward, next_features, discount, ratio, terminated, truncated))

    def predict(self, features: MatrixLike) -> Any:
        """The value of each row of a matrix, or of one feature vector, with the module in evaluation mode."""
        self._require_sound()
        features = features.numpy(force=True) if isinstance(features, Tensor) else features
        features = frames.in_order("features", features, self._progress.columns)
        single = checks.dimensions(features) == 1
        matrix = checks.feature_matrix("features", as_row("features", features) if single else features)
        values = self._finite_values("features", matrix)
        values = values[:, 0] if values.shape[1] == 1 else values
        return values[0] if single else values

    @property
    def updates(self) -> int:
        return self._progress.updates

    def save(self, path: PathLike) -> None:
        """Write the module's weights and all else that was learnt, as plain arrays, for `restore`."""
        self._require_sound()
        progress = self._progress
        parts = {"module": storage.module_arrays(self.module), "secondary": storage.module_arrays(progress.secondary)}
        parts |= {f"optimizer{at}": storage.optimizer_arrays(each) for at, each in enumerate(progress.optimizers)}
        arrays = {f"{part}/{name}": array for part, own in parts.items() for name, array in own.items()}
        counts = {
            "updates": progress.updates,
            "scale": progress.scale,
            "columns": progress.columns,
            "random": progress.generator.bit_generator.state,
        }
        write_archive(path, {"kind": _KIND, "layout": self._layout(), **counts}, arrays)

    def restore(self, path: PathLike) -> Self:
        """Carry on exactly from where `save` was called, on a learner built in the same way.

        A module and a schedule are code, which a file doesn't hold. So the settings stay this learner's own.
        """
        progress = self._start()
        with open_archive(path) as (description, arrays):
            saved = description["layout"] if description["kind"] == _KIND else [f"the kind {description['kind']!r}"]
            pairs = itertools.zip_longest(saved, self._layout(), fillvalue="nothing")
            if not (mismatch := next(((theirs, ours) for theirs, ours in pairs if theirs != ours), None)):
                weights = storage.module_state(self.module, within(arrays, "module"))
                progress.secondary.load_state_dict(
                    storage.module_state(progress.secondary, within(arrays, "secondary"))
                )
                for at, optimizer in enumerate(progress.optimizers):
                    storage.restore_optimizer(optimizer, within(arrays, f"optimizer{at}"))
                progress.updates = checks.count("updates", description["updates"], 0)
                progress.scale = checks.number("scale", description["scale"], 0)
                progress.columns = frames.stored_names(description.get("columns"))
                progress.generator.bit_generator.state = description["random"]
        if mismatch:
            raise InputError(
                f"{path} has {mismatch[0]} where this learner has {mismatch[1]}. Build the learner with the method, "
                "optimiser and module that it was saved with."
            )
        with uninterrupted():
            self.module.load_state_dict(weights)
            self._progress, self._failure = progress, None
        return self

    def _layout(self) -> list[str]:
        learnt = [name for name, parameter in self.module.named_parameters() if parameter.requires_grad]
        names = [f"the method {type(self).__name__}", f"the optimiser {type(self._progress.optimizers[0]).__name__}"]
        return [*names, *storage.layout(self.module), *(f"a trainable {name}" for name in learnt)]

    def _start(self) -> _NetworkProgress:
        groups = trainable(self.module), list((secondary := self._new_secondary()).parameters())
        # Each update sets its own rate.
        optimizers = [self.optimizer(parameters, lr=1.0) for parameters in groups if parameters]
        if isinstance(optimizers[0], torch.optim.LBFGS):
            raise InputError("L-BFGS needs a loss that falls, and TD methods have none. Use SGD or Adam.")
        return _NetworkProgress(secondary, optimizers, np.random.default_rng(self.seed))

    def _require_sound(self) -> None:
        if self._failure:
            raise DivergenceError(self._failure.step, self._failure.remedy)

    def _take(self, data: Transitions, passes: int, progress: _NetworkProgress) -> Self:
        require_transitions(data)
        checks.count("passes", passes)
        data = data.in_order(progress.columns)
        values = [self._finite_values(name, getattr(data, name)) for name in ("features", "next_features")]
        with self._undone_on_failure(progress), torch.enable_grad():
            sizes = [data.rewards] if progress.scale else [data.rewards, *values]
            progress.scale = max(progress.scale, *(float(np.abs(array).max()) for array in sizes))
            limit, most_ratio = GROWTH_LIMIT * progress.scale, float(data.ratios.max())
            for _ in range(passes):
                for rows in self._minibatches(len(data), progress.generator):
                    loss = self._update(progress, Batch.of(data, self.module, rows))
                    if not math.sqrt(loss) <= limit * math.sqrt(most_ratio):
                        raise self._divergence(progress)
            weights = [*self.module.parameters(), *progress.secondary.parameters()]
            if not (
                all(w.isfinite().all() for w in weights) and float(abs(self._values(data.features)).max()) <= limit
            ):
                raise self._divergence(progress)
        progress.columns = progress.columns or data.columns
        self._progress, self._failure = progress, None
        return self

    def _minibatches(self, count: int, generator: np.random.Generator) -> Iterator[Integers | slice]:
        if self.batch_size == 1:
            yield from (slice(row, row + 1) for row in range(count))
        else:
            # Of even sizes, or the few rows left over would make a step as large as any.
            yield from np.array_split(generator.permutation(count), math.ceil(count / self.batch_size))

    def _update(self, progress: _NetworkProgress, batch: Batch) -> float:
        for optimizer, (name, size) in zip(progress.optimizers, self._step_sizes().items(), strict=True):
            optimizer.zero_grad()
            for group in optimizer.param_groups:
                group["lr"] = checks.number(name, size(progress.updates), 0) if callable(size) else size
        loss = self._loss(progress.secondary, batch)
        torch.autograd.backward(loss)
        for optimizer in progress.optimizers:
            optimizer.step()
        progress.updates += 1
        return loss.item()

    def _divergence(self, progress: _NetworkProgress) -> DivergenceError:
        remedy = "Lower the step sizes or scale the features; off-policy, use GTD2. The module is as it was."
        self._failure = DivergenceError(progress.updates, remedy)
        return self._failure

    @contextmanager
    def _undone_on_failure(self, progress: _NetworkProgress) -> Iterator[None]:
        parts: list[Module | torch.optim.Optimizer] = [self.module, progress.secondary, *progress.optimizers]
        states = copy.deepcopy([part.state_dict() for part in parts])
        before = progress.updates, progress.scale, progress.generator.bit_generator.state
        try:
            yield
        except BaseException:
            for part, state in zip(parts, states, strict=True):
                part.load_state_dict(state)
            progress.updates, progress.scale, progress.generator.bit_generator.state = before
            raise
        finally:
            self.module.zero_grad()

    def _finite_values(self, name: str, matrix: Matrix) -> Floats:
        checks.require_finite(name, matrix)
        if not matrix.shape[0]:
            raise InputError(f"{name} has no rows.")
        try:
            values = self._values(matrix)
        except RuntimeError as error:
            raise InputError(f"The module can't take {name} of shape {matrix.shape}: {error}") from error
        if not np.isfinite(values).all():
            raise InputError(f"The module's values of {name} are not finite. Scale them down, or reset its weights.")
        return values

    def _values(self, matrix: Matrix) -> Floats:
        like, modes = trainable(self.module)[0], {part: part.training for part in self.module.modules()}
        blocks = (as_dense(matrix[rows]) for rows in slices(matrix.shape[0], matrix.shape[1] + _HIDDEN_NUMBERS))
        try:
            self.module.eval()
            with torch.no_grad():
                values = [values_of(self.module, tensor_like(like, block)) for block in blocks]
            return torch.cat(values).cpu().double().numpy()
        finally:
            for part, training in modes.items():
                part.training = training


class TD(NetworkLearner):
    """Semi-gradient TD(0). It can diverge, even on-policy."""

    def _loss(self, secondary: Module, batch: Batch) -> Tensor:
        return losses.td_loss(self.module, batch)


@dataclass(eq=False)
class _GradientLearner(NetworkLearner):
    secondary_step_size: StepSize | None = None

    @property
    def secondary(self) -> Any:
        """h, as a tensor for each parameter that the module learns; or TDRC's head."""
        return self._progress.secondary

    def _new_secondary(self) -> Module:
        return losses.secondary_weights(self.module)

    def _step_sizes(self) -> dict[str, StepSize]:
        size = self.step_size if self.secondary_step_size is None else self.secondary_step_size
        return {"step_size": self.step_size, "secondary_step_size": size}


class GTD2(_GradientLearner):
    """Nonlinear GTD2 (Maei et al., 2009). `secondary_step_size` is `step_size` if left out."""

    def _loss(self, secondary: ParameterList, batch: Batch) -> Tensor:
        return losses.gtd2_loss(self.module, secondary, batch)


class TDC(_GradientLearner):
    """Nonlinear TDC (Maei et al., 2009). `secondary_step_size` is `step_size` if left out."""

    def _loss(self, secondary: ParameterList, batch: Batch) -> Tensor:
        return losses.tdc_loss(self.module, secondary, batch)


@dataclass(eq=False)
class TDRC(_GradientLearner):
    """TD corrected by a regularised head that predicts δ (Ghiassian et al., 2020). It has no Hessian term."""

    _: KW_ONLY
    regularization: float = 1.0

    def __post_init__(self) -> None:
        checks.number("regularization", self.regularization, 0)
        super().__post_init__()

    def _new_secondary(self) -> Module:
        return losses.correction_head(self.module)

    def _loss(self, secondary: Module, batch: Batch) -> Tensor:
        return losses.tdrc_loss(self.module, secondary, batch, self.regularization)
