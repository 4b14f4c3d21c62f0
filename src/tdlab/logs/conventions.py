"""The names that RLlib, Minari, d3rlpy and D4RL give a log's columns, and what they mean by them."""

from tdlab.errors import InputError
from tdlab.tables import Table, limits

_NAMES = {
    "episode": ("eps_id",),
    "action": ("actions",),
    "reward": ("rewards",),
    "propensity": ("action_prob", "action_logp"),
    "terminated": ("terminateds", "terminations", "terminals", "dones"),
    "truncated": ("truncateds", "truncations", "timeouts", "episode_terminals"),
}
_LZ4_IN_BASE64 = "BCJNG"
_EARLIER = "OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"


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
    if "episode" in columns:
        agents = table.parts("agent_id") + table.parts("agent_index")
        columns["episode"] += [at for at in agents if table.first_cell(at) is not None]
    if needs_state:
        _require_readable(table, observations)
        vector = table.source.whole(observations[0]) in table.source.vectors
        columns["features" if vector or fractions(table, observations) else "state"] = observations
    return columns


def meanings(table: Table, columns: dict[str, list[int]], ends: str | None) -> dict[str, str]:
    """SQL for the roles whose columns, found by such a name, don't hold just what the role means."""
    names = {table.columns[own[0]]: own[0] for own in columns.values()}
    sql = {"propensity": f"exp({table.cells.number(names['action_logp'])})"} if "action_logp" in names else {}
    cut = table.cells.flag(columns["truncated"][0]) if "truncated" in columns else None
    if "dones" in names:
        if not (cut or ends):
            raise InputError(
                f"{table.name} has 'dones', which RLlib also sets at a time limit. Add 'truncateds', or give --ends "
                "terminated if the episodes finished or --ends truncated if they were cut off."
            )
        done, cut = table.cells.flag(names["dones"]), cut or str(ends == "truncated")
        return sql | {"terminated": f"{done} AND NOT {cut}", "truncated": f"{done} AND {cut}"}
    if "terminals" not in names or "episode" in columns:
        return sql
    done = table.cells.flag(names["terminals"])
    if not (cut or ends or columns.keys() & {"next_state", "next_features"}):
        raise InputError(
            f"{table.name} has 'terminals', but nothing shows where an episode ran out of time and the next began. "
            "Add 'timeouts' or 'next_observations'; or if there was no time limit, give --ends truncated."
        )
    pairs = f"SELECT {done} now, lag({done}) OVER () prior, lag({cut}) OVER () cut FROM ({table.source.query})"
    rates = "avg(now::INTEGER) FILTER (prior) > 0.5 AND avg(now::INTEGER) FILTER (NOT prior) < 0.2"
    if not cut or not table.database.run(f"SELECT {rates} FROM ({pairs}) WHERE NOT cut")[0][0]:
        return sql
    if ends is None:
        raise InputError(
            f"{table.name}: 'terminals' stays set from row to row, as AntMaze's does at the goal. Give --ends "
            "terminated to end an episode at its first, --ends truncated to end it only at a timeout, or "
            "--terminated terminals if each does end one."
        )
    over = f"max(if({done}, row, 0)) {_EARLIER} > max(if({cut}, row, 0)) {_EARLIER}"
    return sql | ({"over": f"coalesce({over}, false)"} if ends == "terminated" else {"terminated": "false"})


def fractions(table: Table, columns: list[int], least_share: float = 0.0) -> bool:
    """Whether these hold numbers that aren't whole; in over this share of their first rows, if any, each different."""
    numbers = [f"try_cast(c{at}::VARCHAR AS DOUBLE)" for at in columns if not table.cells.is_integer(at)]
    found = f"count(DISTINCT coalesce({', '.join(f'nullif({number} % 1, 0)' for number in numbers)}))"
    needed, first = (f"greatest(20, {least_share} * count(*))", "LIMIT 4096") if least_share else ("0", "")
    return bool(
        numbers and table.database.run(f"SELECT {found} > {needed} FROM (FROM ({table.source.query}) {first})")[0][0]
    )


def _require_readable(table: Table, observations: list[int]) -> None:
    for at in observations:
        kind, where = table.source.types[at], f"{table.name}, column {table.columns[at]!r}"
        if kind.endswith("]") or kind.startswith(("STRUCT", "BLOB")):
            most = limits.MOST["features"]
            raise InputError(f"{where}: an observation must be a label or at most {most:,} numbers. Reduce it first.")
        if kind == "VARCHAR" and (table.first_cell(at) or "").startswith(_LZ4_IN_BASE64):
            raise InputError(
                f"{where}: RLlib compressed it by pickling, and unpickling can run any code, so tdlab never does. "
                "Record the log with output_compress_columns=[]."
            )
