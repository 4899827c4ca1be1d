"""Dividing rows into the folds of a cross-validation."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from jaxlsq.errors import InputError

_DEFAULT_FOLDS = 10


class Folds(NamedTuple):
    """Fold k is `order[ends[k] : ends[k + 1]]`."""

    order: np.ndarray
    ends: np.ndarray
    tested: int  # how many of the first folds are held out in turn
    description: str

    def rows(self, fold: int) -> np.ndarray:
        return self.order[self.ends[fold] : self.ends[fold + 1]]

    @property
    def size(self) -> int:
        return len(self.ends) - 1


def divided(usable: np.ndarray, folds: Any, test: Any, seed: int) -> Folds:
    """Only the rows marked `usable` are dealt out."""
    rows = np.flatnonzero(usable)
    count, shuffled = len(rows), np.random.default_rng(seed).permutation
    if count < 2:
        raise InputError(f"Cross-validation needs at least 2 complete rows, and there are {count}.")
    if test is not None:
        if folds is not None:
            raise InputError("Pass folds or test, not both.")
        if isinstance(test, numbers.Real) and 0 < float(test) < 1:
            order, held = shuffled(rows), round(float(test) * count)
        elif np.shape(test) == usable.shape and np.asarray(test).dtype == bool:
            chosen = np.asarray(test)[rows]
            order, held = np.concatenate([rows[chosen], rows[~chosen]]), int(chosen.sum())
        else:
            raise InputError("test must be a share between 0 and 1, or True or False for each row.")
        if not 0 < held < count:
            raise InputError(f"test holds out {held} of {count} rows. Leave some on each side.")
        return Folds(order, np.array([0, held, count]), 1, f"a test set of {held} rows")
    if np.shape(folds) == usable.shape:
        labels = np.asarray(folds)[rows]
        if labels.dtype.kind in "iu" and np.ptp(labels) < 2**15:
            labels = (labels - labels.min()).astype(np.int16)  # which NumPy sorts by radix
        places = np.argsort(labels, kind="stable")
        order, labels = rows[places], labels[places]
        ends = np.r_[0, np.flatnonzero(labels[1:] != labels[:-1]) + 1, count]
        if len(ends) < 3:
            raise InputError("folds gives every row the same label. Use at least two.")
        return Folds(order, ends, len(ends) - 1, f"{len(ends) - 1} given folds")
    if folds is None or (isinstance(folds, str) and folds == "loo"):
        folds = count if folds else min(_DEFAULT_FOLDS, count)
    if not (isinstance(folds, numbers.Integral) and 2 <= int(folds) <= count):
        raise InputError(
            f'folds must be a whole number from 2 to the {count} complete rows, "loo", or a label '
            "for each row."
        )
    size = int(folds)
    if size == count:
        return Folds(rows, np.arange(count + 1), count, "leave-one-out")
    return Folds(shuffled(rows), np.arange(size + 1) * count // size, size, f"{size} folds")
