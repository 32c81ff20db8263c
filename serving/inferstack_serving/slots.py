"""Chooses llama.cpp's slot for each request.

The engine decodes only neighbouring slots in one pass, yet left to itself it scatters requests over them.
"""

from collections.abc import Sequence

_BLOCK = 256
# A shorter shared start is cheaper to compute again than a gap is to decode around.
_BLOCKS_WORTH_A_GAP = 2


def prompt_blocks(prompt: str | list[int]) -> tuple[int, ...]:
    """Enough to compare two prompts' starts, without keeping either."""
    starts = range(0, len(prompt) - _BLOCK + 1, _BLOCK)
    return tuple(hash(str(prompt[start : start + _BLOCK])) for start in starts)


class Slots:
    def __init__(self, count: int) -> None:
        self._cached: list[Sequence[int]] = [()] * count
        self._taken: set[int] = set()
        self._unplaced = 0

    @property
    def in_flight(self) -> int:
        return len(self._taken) + self._unplaced

    def take(self, blocks: Sequence[int] | None, choices: int) -> int | None:
        """The slot that has most of the prompt cached, else the lowest. None leaves it to the engine."""
        free = [slot for slot in range(len(self._cached)) if slot not in self._taken]
        # While the engine has placed anything, which slots are free is not known here.
        if blocks is None or choices > 1 or self._unplaced or not free:
            self._unplaced += 1
            return None
        slot = max(free, key=lambda it: (_worth(self._cached[it], blocks), -it))
        self._taken.add(slot)
        self._cached[slot] = blocks
        return slot

    def release(self, slot: int | None) -> None:
        if slot is None:
            self._unplaced -= 1
        else:
            self._taken.remove(slot)


def _worth(cached: Sequence[int], wanted: Sequence[int]) -> int:
    pairs = enumerate(zip(cached, wanted, strict=False))
    shared = next((index for index, (old, new) in pairs if old != new), min(len(cached), len(wanted)))
    return shared if shared >= _BLOCKS_WORTH_A_GAP else 0
