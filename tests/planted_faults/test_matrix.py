"""The matrix of planted faults: no fault is green, in any kind of case, beside any excuse, by any way in.

`make test` has every pair of values, and `make test-more` every cell. Cells of one excuse and way in share a run.
"""

import itertools
from collections import Counter
from functools import cache, partial

import pytest
from helpers.folders import report_of
from helpers.servers import dask_scheduler, dask_workers
from planted_faults.cells import BESIDE, CASES, CONTROL, FAULTS, Cell, write_suite
from planted_faults.ways_in import REPORTS, WAYS_IN, last_failed

from harness import Report, Status
from harness.reports.json_report import read_report

AXES = [FAULTS, list(CASES), list(BESIDE), list(WAYS_IN)]
RUNS = list(itertools.product(BESIDE, WAYS_IN))
LISTED = ("known_failure", "varying_failure")


def pairs_in(row):
    return set(itertools.combinations(enumerate(row), 2))


def every_pair(axes):
    """Picks rows greedily until each pair of values, from any two axes, is in one."""
    rows = {row: pairs_in(row) for row in itertools.product(*axes)}
    missing = set().union(*rows.values())
    while missing:
        best = max(rows, key=lambda row: len(rows[row] & missing))
        missing -= rows[best]
        yield best


PAIRWISE = list(every_pair(AXES))


@pytest.fixture(scope="module")
def scheduler():
    with dask_scheduler() as address, dask_workers(address, only={}):
        yield address


@pytest.fixture
def start(request, way_in):
    """Starts a run by this way in."""
    way = WAYS_IN[way_in]
    return partial(way, scheduler=request.getfixturevalue("scheduler")) if way_in == "dask" else way


def prepare(folder, cells):
    write_suite(folder, cells)
    if cells[0].beside in LISTED:
        assert report_of(folder / "models", config=folder / "before.yaml").ok


def check(told, cells, folder):
    right = {cell.id: Status(cell.status).counted_as for cell in cells}
    for source, found in told.by_source.items():
        assert found == right, source
    assert told.summary == {"blocked": 0, "failed": 0, "passed": 0, "skipped": 0} | Counter(right.values())
    assert told.exit_status == int("failed" in right.values())
    if "json" in told.by_source:
        report = read_report(folder / REPORTS["json"])
        assert report.faults == []
        # Each cell must turn a run red by itself, and not through its neighbours.
        alone = {result.case: Report([result]).exit_status for result in report.results}
        assert alone == {case: int(status == "failed") for case, status in right.items()}


def test_the_quick_rows_have_every_pair():
    wanted = sum(len(first) * len(second) for first, second in itertools.combinations(AXES, 2))
    assert len(set().union(*map(pairs_in, PAIRWISE))) == wanted


def quick_cells(beside, ways_in):
    cells = [Cell(*row[:3]) for row in PAIRWISE if row[2] == beside and row[3] in ways_in]
    return [*dict.fromkeys(cells), *(Cell(CONTROL, case, beside) for case in CASES)]


@pytest.fixture(scope="module")
def known_failures(tmp_path_factory):
    """Gives the list that a run records for an excuse's quick cells, whichever way in they take."""

    @cache
    def recorded(beside):
        prepare(folder := tmp_path_factory.mktemp(beside), quick_cells(beside, WAYS_IN))
        return (folder / "known.yaml").read_text()

    return recorded


@pytest.mark.parametrize(("beside", "way_in"), RUNS)
def test_every_pair(tmp_path, start, known_failures, beside, way_in):
    cells = quick_cells(beside, [way_in])
    write_suite(tmp_path, cells)
    if beside in LISTED:
        (tmp_path / "known.yaml").write_text(known_failures(beside))
    check(start(tmp_path, "/"), cells, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("beside", "way_in"), RUNS)
def test_every_cell(tmp_path, start, beside, way_in):
    cells = [Cell(fault, case, beside) for fault in (*FAULTS, CONTROL) for case in CASES]
    prepare(tmp_path, cells)
    check(start(tmp_path, "/"), cells, tmp_path)
    check(start(tmp_path, CONTROL), [cell for cell in cells if cell.fault == CONTROL], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("beside", BESIDE)
def test_every_cell_is_red_again_with_last_failed(tmp_path, beside):
    cells = [Cell(fault, case, beside) for fault in (*FAULTS, CONTROL) for case in CASES]
    prepare(tmp_path, cells)
    check(last_failed(tmp_path, "/"), cells, tmp_path)
