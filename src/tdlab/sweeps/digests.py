"""Name things by their contents."""

import hashlib

import numpy as np
from scipy import sparse


def digest(*parts: object) -> str:
    """A hash of arrays, dense or CSR, and of anything whose `repr` says all about it."""
    running = hashlib.sha256()
    for part in parts:
        for piece in (part.data, part.indices, part.indptr) if isinstance(part, sparse.csr_array) else (part,):
            if isinstance(piece, np.ndarray):
                running.update(f"{piece.shape} {piece.dtype}".encode())
                running.update(np.ascontiguousarray(piece).data)
            else:
                running.update(f"{piece!r};".encode())
    return running.hexdigest()
