"""Explains why a model takes longer on a target than on its baseline."""

from collections.abc import Sequence
from dataclasses import replace

from harness.engines.targets import Target
from harness.errors import listing
from harness.explain.bodies import first_body
from harness.explain.costs.lost_optimisations import with_the_optimisation
from harness.explain.costs.probes import Stopwatch
from harness.explain.costs.slow_nodes import NOTABLE, AlikeNodes, NodeTimes, lost_seconds
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Finding, Kind, OperatorTime, Slowdown
from harness.explain.idle_models import passing_through, trivial_model
from harness.explain.shrinking import LARGEST_GROUP
from harness.reports.text import both_times, counted, duration, grouped
from harness.results import Latency

_MOST = 0.5  # the share of the lost time that a cause has to account for
_LARGEST_FUSION = 10  # a larger group is more likely a search that noise has stopped, unless a pass explains it
_NO_SMALL_PART = "no small part of the graph accounts for the lost time"


def explain_slowdown(failing: FailingGraph, baseline: Target, latency: Latency) -> tuple[FailingGraph, Finding]:
    """Names the nodes that account for the lost time. Returns the graph that they are in, too."""
    watch = Stopwatch(failing, failing.target, baseline)
    finding = _find(watch, latency)
    if not finding.group:
        return failing, finding
    position, *others = finding.group
    if not others and (body := first_body(failing, position)):
        in_the_body = replace(watch, failing=body.failing).thoroughly(f"timing {body.place}", body.failing.whole)
        if in_the_body and lost_seconds(in_the_body):
            inner, found = explain_slowdown(body.failing, baseline, in_the_body)
            if found.group:
                return inner, replace(found, inside=[*found.inside, body.place])
    finding = with_the_optimisation(watch, finding)
    assert finding.slowdown
    if len(finding.group) > _LARGEST_FUSION and not (finding.slowdown.lost_pass or finding.passes):
        return failing, Finding(Kind.UNDECIDED, _NO_SMALL_PART, slowdown=replace(finding.slowdown, cut_out=None))
    return failing, finding


def _find(watch: Stopwatch, latency: Latency) -> Finding:
    failing, cutter = watch.failing, watch.failing.cutter
    lost = lost_seconds(latency, 1)
    slowdown = Slowdown(watch.baseline.name, latency)
    upstream = failing.learn_values_up_to(failing.whole.graph.output_names)
    overhead = 0.0
    if failing.is_onnx:
        # What two operators have both lost is the engine's, and neither's.
        trivial = [watch.quickly("timing a trivial model", trivial_model(failing, each)) for each in ("Add", "Mul")]
        overhead = min(map(lost_seconds, trivial))
        if idle := _slower_when_idle(watch, overhead, lost):
            summary = f"a model that only hands its inputs back is slower too: {both_times(idle)}"
            return Finding(Kind.SLOWER, summary, slowdown=slowdown)

    # A node that only reads constants costs time once an engine no longer folds it.
    positions = [position for position in upstream if cutter.nodes[position].op_type != "Constant"]
    computing = [position for position in positions if cutter.constant.isdisjoint(cutter.nodes[position].output)]
    profile = watch.profile(failing.whole)
    is_profiled = sum(row.lost for row in profile) >= _MOST * lost
    kernels = [row.operator for row in profile if is_profiled and row.lost >= NOTABLE * lost]
    # A kernel may be named after the node that it mainly runs, as FusedConv is.
    suspects = [position for position in positions if any(cutter.nodes[position].op_type in each for each in kernels)]
    times = NodeTimes(watch, overhead, suspects or computing)
    slower = times.slower(NOTABLE * lost)
    rows = sorted(profile if is_profiled else times.by_operator(), key=lambda row: -row.lost)
    slowdown = replace(slowdown, operators=rows, is_profiled=is_profiled)

    if _is_spread(rows):
        summary = "the operators are all slower alike, as after a change of compiler flags or of threads"
        return Finding(Kind.SLOWER, summary, slowdown=slowdown)
    by_single_nodes = _blame_operators(failing, times, slower, slowdown, lost)
    return by_single_nodes or _blame_a_group(failing, times, positions, slowdown, lost)


def _slower_when_idle(watch: Stopwatch, overhead: float, lost: float) -> Latency | None:
    """Returns the timing of a model that only hands the inputs back, if that accounts for the lost time."""
    failing = watch.failing
    idle = watch.thoroughly("timing a model that only takes the inputs", passing_through(failing, failing.whole.inputs))
    may_be_the_operator = any(node.op_type == "Identity" for node in failing.cutter.nodes)
    return idle if (overhead if may_be_the_operator else lost_seconds(idle)) >= _MOST * lost else None


def _blame_a_group(
    failing: FailingGraph, times: NodeTimes, positions: list[int], slowdown: Slowdown, lost: float
) -> Finding:
    found = times.smallest_slow_group(positions, slowdown.latency) if positions else None
    if not found or len(found[0]) > LARGEST_GROUP:
        return Finding(Kind.UNDECIDED, _NO_SMALL_PART, slowdown=slowdown)
    group, cut_out = found
    what = f"these {len(group)} nodes are slower together" if group[1:] else f"{failing.title(group[0])} is slower"
    finding = failing.blame(Kind.SLOWER, f"{what}; cut out: {both_times(cut_out)}", group)
    if (own := lost_seconds(cut_out)) < _MOST * lost:
        note = f"it has lost {duration(lost)}, and only {duration(own)} of that in this one place"
        finding = finding.with_notes(note)
    return replace(finding, slowdown=replace(slowdown, cut_out=cut_out))


def _is_spread(rows: Sequence[OperatorTime]) -> bool:
    """Says whether three or more operators have all lost about the same share of their time. The worst is the first."""
    shares = [row.lost / row.baseline for row in rows if row.baseline and row.target]
    if len(shares) < max(3, len(rows)):
        return False
    return shares[0] > 0 and sum(share >= shares[0] / 2 for share in shares) >= max(3, 0.75 * len(shares))


def _account_for_it(slowdown: Slowdown, operators: set[str], lost_alone: float) -> bool:
    """Says whether operators that have lost this much when cut out are the main cause.

    The machine's load may have changed since the whole model was timed, so shares within one measurement count too.
    """
    lost, rows = lost_seconds(slowdown.latency, 1), slowdown.operators
    if slowdown.is_profiled:
        own = sum(row.lost for row in rows if any(operator in row.operator for operator in operators))
        leads_the_profile = own >= _MOST * sum(row.lost for row in rows) or rows[0].operator in operators
        return lost_alone >= (NOTABLE if leads_the_profile else _MOST) * lost
    by_the_ratio = ((slowdown.latency.ratio or 1) - 1) * sum(row.baseline or 0 for row in rows)
    return lost_alone > 0 and lost_alone >= _MOST * min(lost, by_the_ratio)


def _blame_operators(
    failing: FailingGraph, times: NodeTimes, slower: list[AlikeNodes], slowdown: Slowdown, lost: float
) -> Finding | None:
    """Blames the worst node of the operator that has lost most, if single nodes account for most of the lost time."""

    def lost_by(some: list[AlikeNodes]) -> float:
        return sum(map(times.lost_by, some))

    if not _account_for_it(slowdown, {alike.operator for alike in slower}, lost_by(slower)):
        return None
    by_operator = sorted(grouped(slower, lambda alike: alike.operator).values(), key=lost_by, reverse=True)
    worst = by_operator[0][0]
    if not worst.is_verified:
        times.verify(worst)
    if not (worst.latency and times.lost_by(worst)):
        return None

    def account(own: list[AlikeNodes]) -> str:
        nodes = counted(sum(len(alike.positions) for alike in own), f"{own[0].operator} node")
        return f"{duration(lost_by(own))} in {nodes}"

    notable = [own for own in by_operator if own[0] is worst or lost_by(own) >= NOTABLE * lost]
    summary = f"{failing.title(worst.positions[0])} is slower; cut out: {both_times(worst.latency)}"
    note = f"it has lost {duration(lost)}; with each node cut out, that shows as {listing(map(account, notable))}"
    nodes = [failing.describe(position) for own in notable for alike in own for position in alike.positions]
    slowdown = replace(slowdown, cut_out=worst.latency, nodes=nodes)
    return replace(failing.blame(Kind.SLOWER, summary, worst.positions[:1]), slowdown=slowdown).with_notes(note)
