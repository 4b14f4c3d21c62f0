"""`tdlab train`."""

import dataclasses
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from tdlab.cli.options import require_picture
from tdlab.cli.output import print_json, print_table, progress_bar, say
from tdlab.errors import InputError
from tdlab.files import require_writable
from tdlab.guards import uninterrupted

if TYPE_CHECKING:
    from tdlab.arrays import Floats
    from tdlab.control import Agent
    from tdlab.control.environments import Environment

_Numbers = Annotated[str | None, Parameter(allow_leading_hyphen=True)]
_EPISODES, _STAGES = 500, 5


def train(
    environment: str,
    /,
    *,
    method: str | None = None,
    episodes: int | None = None,
    steps: int | None = None,
    out: Path | None = None,
    plot: Path | None = None,
    log: Path | None = None,
    resume: Path | None = None,
    discount: float | None = None,
    trace_decay: float | None = None,
    exploration: float | None = None,
    step_size: float | None = None,
    true_online: bool | None = None,
    low: _Numbers = None,
    high: _Numbers = None,
    feature_map: str | None = None,
    time_limit: int | None = None,
    seed: int | None = None,
    json: bool = False,
) -> None:
    """Train an agent in a Gymnasium environment that has discrete actions.

    Args:
        environment: Its Gymnasium name, such as MountainCar-v0.
        method: sarsa (the default), expected-sarsa, q-learning, greedy-gq or differential-sarsa.
        episodes: How many to run: 500, unless --steps is given.
        steps: Stop after so many steps in all.
        out: Where to save the agent, as .npz. Ctrl-C saves what it has learnt so far.
        plot: Draw the learning curve in this .png, .svg or .pdf file.
        log: Write the experience, with propensities, to this .csv, .tsv or .parquet file.
        resume: Carry on with a saved agent, which keeps its method, settings and features.
        discount: How much a reward one step later counts; 0.99 if left out.
        trace_decay: λ; 0.5 if left out.
        exploration: ε, the chance of a random action; 0.1 if left out.
        step_size: α. Left out, it is derived from the features.
        true_online: Use Sarsa's true online form.
        low: The least value of each number in an observation, with commas between. An unbounded space needs it.
        high: Likewise the greatest.
        feature_map: In place of the usual tiles, such as fourier:order=5. Its ranges are the space's if left out.
        time_limit: Truncate each episode at so many steps, in place of the environment's own limit.
        seed: Decides the actions and the episodes; 0 if left out.
        json: Print one JSON object in place of the report.
    """
    from tdlab.control import DifferentialSarsa, environments

    require_picture(plot)
    outputs = [require_writable(path) for path in (out, plot, log) if path is not None]
    if len(set(outputs)) < len(outputs):
        raise InputError("Two of --out, --plot and --log name the same file. Give each its own.")
    for path in filter(None, (plot, log)):
        require_writable(path, [resume])
    rates = {"discount": discount, "trace_decay": trace_decay, "exploration": exploration, "step_size": step_size}
    settings = {name: it for name, it in (rates | {"true_online": true_online, "seed": seed}).items() if it is not None}
    if resume is not None and (settings or any((method, low, high, feature_map))):
        raise InputError("A resumed agent keeps its method, settings and features. Leave those flags out.")
    with closing(environments.make(environment, time_limit)) as env:
        agent = _saved(resume) if resume else _new(env, method or "sarsa", settings, feature_map, low, high)
        if steps is None and env.spec is not None and env.spec.max_episode_steps is None:
            say(f"{environment} has no time limit. If an episode never ends, give --time-limit or --steps.")
        episodes = _EPISODES if episodes is None and steps is None else episodes
        before, started = agent.steps, time.perf_counter()
        with _saving(agent, out), progress_bar("Training") as progress:
            returns = agent.train(env, episodes, steps=steps, log=log, progress=progress)
            seconds = time.perf_counter() - started
    taken, title = agent.steps - before, f"{agent.name} on {environment}"
    if plot is not None:
        from tdlab.plots.saving import save
        from tdlab.plots.training import learning_curve

        save(learning_curve(returns, title), plot)
    for path in filter(None, (out, plot, log)):
        say(f"Wrote {path}")
    average = {"average_reward": agent.average_reward} if isinstance(agent, DifferentialSarsa) else {}
    if json:
        facts = {"environment": environment, "method": agent.name, "steps": taken, "seconds": seconds}
        print_json(facts | average | {"returns": returns})
        return
    print(f"{title}: {len(returns):,} episodes and {taken:,} steps in {seconds:.1f} s")
    print(f"Features: {agent.feature_map.name}, {len(agent.weights):,} for each of {agent.actions} actions", end="\n\n")
    print_table(_stages(returns), ["episodes", "mean return"])
    for reward in average.values():
        print(f"\nAverage reward: {reward:.5g}")


@contextmanager
def _saving(agent: "Agent", path: Path | None) -> Iterator[None]:
    """Save when the block ends, or when Ctrl-C stops it after some learning. A step is atomic, so none is half done."""
    before, stopped = agent.steps, None
    try:
        yield
    except KeyboardInterrupt as interrupt:
        stopped = interrupt
    if path is not None and agent.steps > before:
        with uninterrupted():
            agent.save(path)
        if stopped:
            say(f"Stopped after {agent.steps - before:,} steps. Wrote {path}; carry on with --resume {path}.")
    if stopped:
        raise stopped


def _new(
    env: "Environment", method: str, settings: dict[str, float], text: str | None, low: str | None, high: str | None
) -> "Agent":
    from tdlab import features
    from tdlab.control.agent import agent_named
    from tdlab.control.environments import action_count, features_for, with_ranges

    kind, actions, bounds = agent_named(method), action_count(env), (_numbers("low", low), _numbers("high", high))
    if foreign := settings.keys() - {entry.name for entry in dataclasses.fields(kind) if entry.init}:
        raise InputError(f"{kind.name} takes no --{min(foreign).replace('_', '-')}. Leave it out.")
    feature_map = features_for(env, *bounds) if text is None else with_ranges(features.parse(text), env, *bounds)
    return kind(feature_map, actions, **settings)  # type: ignore[arg-type]


def _saved(path: Path) -> "Agent":
    from tdlab.control import Agent
    from tdlab.loading import load

    if not isinstance(agent := load(path), Agent):
        raise InputError(f"{path} holds a {type(agent).__name__}, not an agent. Give a file from tdlab train --out.")
    return agent


def _numbers(flag: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else list(map(float, text.split(",")))
    except ValueError:
        raise InputError(f"--{flag} is {text!r}. Give numbers with commas between, such as -1.5,0.") from None


def _stages(returns: "Floats") -> list[tuple[str, float]]:
    size = -(-len(returns) // _STAGES)
    parts = {first: returns[first : first + size] for first in range(0, len(returns), size)}
    return [(f"{first + 1:,} to {first + len(part):,}", float(part.mean())) for first, part in parts.items()]
