"""The names that RLlib, Minari, d3rlpy and D4RL give a log's columns."""

from tdlab.errors import InputError
from tdlab.tables import limits
from tdlab.tables.nesting import is_nested
from tdlab.tables.table import Table

_NAMES = {
    "episode": ("eps_id",),
    "action": ("actions",),
    "reward": ("rewards",),
    "propensity": ("action_prob", "action_logp"),
    "terminated": ("terminateds", "terminations", "terminals", "dones"),
    "truncated": ("truncateds", "truncations", "timeouts", "episode_terminals"),
}
LOGARITHM = "action_logp"
_LZ4_IN_BASE64 = "BCJNG"


def conventional_columns(table: Table, needs_state: bool) -> dict[str, list[int]]:
    """The columns for each role, if the table has observations and rewards as those tools name them."""
    if table.source.types == ["BLOB"]:
        raise InputError(f"{table.name} holds packed episodes. Have RLlib write rows: output_write_episodes=False.")
    observations = table.parts("obs") or table.parts("observations")
    if not observations or "rewards" not in table:
        return {}
    columns = {
        role: table.parts(name) for role, names in _NAMES.items() for name in reversed(names) if table.parts(name)
    }
    if "action" in columns and not (len(columns["action"]) == 1 and _are_labels(table, columns["action"])):
        # Continuous actions are no labels, and their densities no probabilities.
        columns = {role: found for role, found in columns.items() if role not in ("action", "propensity")}
    if "episode" in columns:
        agents = table.parts("agent_id") + table.parts("agent_index")
        columns["episode"] += [at for at in agents if table.first_cell(at) is not None]
    if needs_state:
        _require_readable(table, observations)
        vector = table.source.whole(observations[0]) in table.source.vectors
        columns["state" if not vector and _are_labels(table, observations) else "features"] = observations
    return columns


def require_time_limits(table: Table, columns: dict[str, list[int]]) -> None:
    """D4RL's `terminals` leave out the episodes that ran out of time, so something else must show those."""
    flags = [table.columns[at] for at in columns.get("terminated", [])]
    if flags == ["terminals"] and not columns.keys() & {"episode", "truncated", "next_state", "next_features"}:
        raise InputError(
            f"{table.name} has 'terminals', but nothing shows where an episode ran out of time and the next began. "
            "Add 'timeouts' or 'next_observations'; or if there was no time limit, give --ends truncated."
        )


def _require_readable(table: Table, observations: list[int]) -> None:
    for at in observations:
        if is_nested(table.source.types[at]) or table.source.types[at] == "BLOB":
            raise InputError(
                f"{table.name}, column {table.columns[at]!r}: an observation must be a label or at most "
                f"{limits.MOST['features']:,} numbers. Reduce it to those first."
            )
        if table.source.types[at] == "VARCHAR" and (table.first_cell(at) or "").startswith(_LZ4_IN_BASE64):
            raise InputError(
                f"{table.name}, column {table.columns[at]!r}: RLlib compressed it by pickling, and unpickling can "
                "run any code, so tdlab never does. Record the log with output_compress_columns=[]."
            )


def _are_labels(table: Table, columns: list[int]) -> bool:
    """Text and whole numbers are labels; a fraction anywhere makes them measurements."""
    numbers = [f"try_cast(c{at}::VARCHAR AS DOUBLE)" for at in columns if not table.cells.is_integer(at)]
    fractions = " OR ".join(f"{number} <> floor({number})" for number in numbers)
    return not numbers or not table.database.run(f"SELECT 1 FROM ({table.source.query}) WHERE {fractions} LIMIT 1")
