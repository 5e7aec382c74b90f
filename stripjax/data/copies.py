"""Finding the same picture twice: copied, re-encoded, resized, flipped or turned by quarters.

Steel looks alike everywhere, and one camera lights every frame alike. So thumbnails are compared by
their detail, less the stripes of a line-scan camera, and must not differ in any one place.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from stripjax.data.survey import SIDE, Contents

CROWD = 32  # a picture that is as close to this many others shows a fixed scene, not a copy
_BANDS = 12  # spatial frequencies on each axis, by which candidates are found
_NEAR = 0.92  # the likeness of two signatures that makes a candidate
_ALIKE = 0.85  # the correlation of two copies' detail
_CAPPED = 32  # the strongest of its 256 terms, which count no more than the next
_SPOT = 4.0, 0.1  # copies differ nowhere by more than these grey levels plus this share of contrast
_GRAIN = 0.3  # the correlation of their finest detail, each place counting alike
_NO_GRAIN = 0.01  # in grey levels, as in a drawing
_BLOCK = 2**24  # likenesses held at once

_FREQUENCIES = np.arange(SIDE, dtype=np.float32)
_COSINES = np.cos(np.pi * np.outer(_FREQUENCIES, _FREQUENCIES + 0.5) / SIDE)
# Pictures have most of their power at low frequencies; this evens it out.
_WEIGHTS = np.hypot(*np.meshgrid(_FREQUENCIES, _FREQUENCIES))


def find_copies(contents: Sequence[Contents]) -> Iterator[tuple[int, int, bool]]:
    """Pairs of positions that link all the copies of each picture, and whether they are exact."""
    first: dict[str, int] = {}
    for index, each in enumerate(contents):
        if not each.error and first.setdefault(each.digest, index) != index:
            yield first[each.digest], index, True
    rows = list(first.values())
    joined = b"".join(contents[row].thumbnail for row in rows)
    thumbnails = np.frombuffer(joined, np.float16).reshape(-1, SIDE, SIDE)
    group = list(range(len(rows)))
    for index, earlier in _candidates(_signatures(thumbnails)):
        for other in earlier:
            if group[other] != group[index] and _same(thumbnails[other], thumbnails[index]):
                group[index] = group[other]
                yield rows[other], rows[index], False


def _detail(thumbnails: np.ndarray) -> np.ndarray:
    """Cosine spectra. Stripes along either axis lie in the first row and column, which go."""
    spectra = _COSINES @ thumbnails.astype(np.float32) @ _COSINES.T
    return (spectra * _WEIGHTS.reshape(1, SIDE, SIDE))[:, 1:, 1:]


def _signatures(thumbnails: np.ndarray) -> np.ndarray:
    """Unit vectors that no flip or quarter turn changes: those change signs and swap the axes."""
    parts = [np.zeros((0, _BANDS**2), np.float32)]
    upper = np.triu(np.ones((1, _BANDS, _BANDS), bool))
    for start in range(0, len(thumbnails), 4096):
        sizes = abs(_detail(thumbnails[start : start + 4096])[:, :_BANDS, :_BANDS])
        both = sizes, sizes.swapaxes(1, 2)
        parts.append(np.where(upper, np.maximum(*both), np.minimum(*both)).reshape(len(sizes), -1))
    vectors = np.concatenate(parts)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.where(lengths > 1, vectors / np.maximum(lengths, 1), 0)  # a flat picture has none


def _candidates(signatures: np.ndarray) -> Iterator[tuple[int, list[int]]]:
    """Each picture that is near to earlier ones, with those, nearest first."""
    step = max(1, _BLOCK // max(1, len(signatures)))
    for start in range(0, len(signatures), step):
        block = signatures[start : start + step] @ signatures.T
        counts = np.count_nonzero(block > _NEAR, axis=1)
        for row in np.flatnonzero(counts > 1).tolist():
            likeness, bar = block[row], _NEAR
            if counts[row] > CROWD + 1:  # a copy is far nearer than the crowd
                crowd = np.partition(likeness, -CROWD - 2)[-CROWD - 2]
                bar = 1 - max((1 - crowd) / 4, 1e-6)
            near = np.flatnonzero(likeness[: start + row] > bar)
            yield start + row, near[np.argsort(-likeness[near])][:CROWD].tolist()


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    one, other = one.astype(np.float32), other.astype(np.float32)
    views = np.array([v for t in (other, other.T) for v in (t, t[::-1], t[:, ::-1], t[::-1, ::-1])])
    spectra = _detail(np.concatenate([one[None], views]))
    detail = spectra[:, : SIDE // 2, : SIDE // 2].reshape(len(spectra), -1)
    # Capped, or the few strong terms of a lens's shading would make all its frames agree.
    cap = np.sort(abs(detail[:2]))[:, -_CAPPED].max()
    detail = detail.clip(-cap, cap)
    likeness = detail[1:] @ detail[0] / max(np.linalg.norm(detail[:2], axis=1).prod(), 1e-9)
    if likeness.max() < _ALIKE:
        return False
    view = views[likeness.argmax()]
    gain = one.std() / view.std()  # a copy may have been brightened
    close = 0.5 < gain < 2 and abs(one - gain * view).max() < _SPOT[0] + _SPOT[1] * one.std()
    return bool(close) and _same_grain(one, view)


def _same_grain(one: np.ndarray, other: np.ndarray) -> bool:
    """Tells apart two frames that show a like defect in one place, by all their other places."""
    grains = np.diff(np.diff([one, other], axis=1), axis=2).reshape(2, -1)
    cap = np.sort(abs(grains))[:, grains.shape[1] // 2].min()
    first, second = grains.clip(-cap, cap)
    return bool(
        cap < _NO_GRAIN or first @ second > _GRAIN * np.sqrt(first @ first * (second @ second))
    )
