"""A tensor's stand-in when targets are checked against each other, so that workers send little."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sketch:
    """A tensor's shape, with statistics of its blocks. `mismatch.sketch_of` makes one."""

    shape: tuple[int, ...]
    exact_digest: str  # of what must be equal: strings, and the places of NaN and infinities
    blocks: tuple[float, ...]  # the least, greatest and mean finite value of each block

    def agrees_with(self, other: "Sketch", tolerance: float) -> bool:
        """Returns whether the two match, within a tolerance that is relative to this one's largest value."""
        if (self.shape, self.exact_digest) != (other.shape, other.exact_digest):
            return False
        bound = tolerance * max(map(abs, self.blocks), default=0)
        return all(abs(ours - theirs) <= bound for ours, theirs in zip(self.blocks, other.blocks, strict=True))
