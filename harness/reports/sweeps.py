"""Names the parameters that decide which cases of a sweep fail."""

import re
from collections.abc import Sequence

from harness.comparison.conditions import Counts, deciding
from harness.reports.text import grouped
from harness.results import Result

# `sweep` names each folder after its parameters, as in `rank=2,axis=0`.
_NAME = re.compile(r"\w+=[^,=]+(,\w+=[^,=]+)*")
_MOST_ALTERNATIVES = 3

_Sweep = tuple[str, tuple[str, ...], str]  # its folder, its parameters, and a target
_Choice = tuple[str, tuple[str, ...]]  # a parameter, and some of its values


class Sweeps:
    """The results of a run, by the sweep that they belong to."""

    def __init__(self, results: Sequence[Result]) -> None:
        self._passing = grouped((result for result in results if result.status.is_right), _sweep_of)

    def conditions(self, failing: Sequence[Result]) -> list[str]:
        """Returns a line for each sweep and target in which parameters tell these results from the passing ones."""
        groups = {sweep: own for sweep, own in grouped(failing, _sweep_of).items() if sweep}
        lines = []
        for sweep, own in groups.items():
            if condition := _condition(
                list(map(_parameters, own)), list(map(_parameters, self._passing.get(sweep, [])))
            ):
                folder, _, target = sweep
                place = f"{f'in {folder} ' if folder else ''}on {target}, " if len(groups) > 1 else ""
                lines.append(f"{place}when {condition}")
        return lines


def _parameters(result: Result) -> dict[str, str]:
    name = result.case.rpartition("/")[2]
    return dict(pair.split("=") for pair in name.split(",")) if _NAME.fullmatch(name) else {}


def _sweep_of(result: Result) -> _Sweep | None:
    parameters = _parameters(result)
    return (result.case.rpartition("/")[0], tuple(parameters), result.target) if parameters else None


def _condition(failing: list[dict[str, str]], passing: list[dict[str, str]]) -> str | None:
    values = {name: tuple(dict.fromkeys(case[name] for case in failing)) for name in failing[0]}
    choices: list[_Choice] = [*values.items(), *((name, (value,)) for name in values for value in values[name])]
    bad, good = ([{c for c in choices if case[c[0]] in c[1]} for case in cases] for cases in (failing, passing))
    # Each alternative is learned from the failures that the earlier ones leave.
    alternatives: list[list[_Choice]] = []
    left = bad
    while len(alternatives) < _MOST_ALTERNATIVES and (chosen := deciding(choices, left, good)):
        alternatives.append(chosen)
        left = [case for case in left if not case.issuperset(chosen)]
    if not alternatives:
        return None
    passing_such = sum(any(map(case.issuperset, alternatives)) for case in good)
    such = len(bad) - len(left) + passing_such
    counts = Counts(len(bad) - len(left), such, len(left), len(bad) + len(good) - such)
    clauses = (" and ".join(f"`{name}` is {' or '.join(own)}" for name, own in chosen) for chosen in alternatives)
    return f"{', or when '.join(clauses)}; {counts}"
