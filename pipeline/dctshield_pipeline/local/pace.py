"""The time that a run has left, from the rate at which its photos have lately been finished."""

from __future__ import annotations

import collections

# The rate is that of the latest stretch of the run that is this long and holds this many photos.
_SECONDS = 60
_PHOTOS = 20


class Pace:
    """Make one when the work begins. Photos may be counted in fractions."""

    def __init__(self, now: float, done: float) -> None:
        self._marks = collections.deque([(now, done)])

    def seconds_left(self, now: float, done: float, in_hand: int, planned: int) -> float | None:
        """None until something has been done. `in_hand` photos are at the solver now."""
        marks = self._marks
        if done != marks[-1][1]:
            marks.append((now, done))
        while len(marks) > 1 and now - marks[1][0] >= _SECONDS and done - marks[1][1] >= _PHOTOS:
            marks.popleft()
        began, done_then = marks[0]
        if done <= done_then:
            return None
        measured = (marks[-1][0] - began) / (done - done_then)
        # A long silence shows that the run has slowed, even if all that is in hand finished now.
        at_best = (now - began) / (done - done_then + max(1, in_hand))
        return max(measured, at_best) * (planned - done)
