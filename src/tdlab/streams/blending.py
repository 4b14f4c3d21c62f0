"""The guard: the mixture of last reading, moving average and regression that has had the least realised error.

Each is given as a change from the last reading, so the mixture is a least-squares fit of two shares in a triangle.
"""

from tdlab.compiling import inlined
from tdlab.streams.records import Record, record

AVERAGE, LEARNT = 0, 1
BLEND = record(squares=3, trace=2, moments=2, shares=2)


@inlined
def open_blend(blend: Record, average: float, learnt: float) -> None:
    blend.trace[AVERAGE] += average
    blend.trace[LEARNT] += learnt
    blend.squares[0] += average * average
    blend.squares[1] += average * learnt
    blend.squares[2] += learnt * learnt


@inlined
def choose_shares(blend: Record, bootstrap: float, doubt: float) -> None:
    """The least error lies inside the triangle or, failing that, on the best of its three sides.

    `doubt` is a ridge on the regression's share, about the size of a gain that luck alone could give it.
    """
    unit = 1 / (blend.squares[0] + blend.squares[2])
    aa, al, ll = blend.squares[0] * unit, blend.squares[1] * unit, (blend.squares[2] + doubt) * unit
    a = (blend.moments[AVERAGE] + blend.trace[AVERAGE] * bootstrap) * unit
    b = (blend.moments[LEARNT] + blend.trace[LEARNT] * bootstrap) * unit
    determinant = aa * ll - al * al
    inside = ((a * ll - b * al) / determinant, (b * aa - a * al) / determinant)
    between = _share(b - a + aa - al, aa - 2 * al + ll)
    least = 0.0
    blend.shares[AVERAGE] = blend.shares[LEARNT] = 0.0
    for p, q in ((_share(a, aa), 0.0), (0.0, _share(b, ll)), (1 - between, between), inside):
        error = p * (p * aa + 2 * q * al - 2 * a) + q * (q * ll - 2 * b)
        if p >= 0 and q >= 0 and p + q <= 1 + 1e-12 and error < least:
            least, blend.shares[AVERAGE], blend.shares[LEARNT] = error, p, q


@inlined
def mixture(blend: Record, average: float, learnt: float) -> float:
    return float(blend.shares[AVERAGE] * average + blend.shares[LEARNT] * learnt)


@inlined
def _share(moment: float, square: float) -> float:
    return min(max(moment / square, 0.0), 1.0) if square > 0 else 0.0
