"""Tasks for the tests of the pool. A worker imports them by name, which it cannot do from a test's own file."""


def run_planned(steps, link):
    """Enters each step's stage at its place, if it has one, and then runs its statement."""
    for stage, place, statement in steps:
        if stage:
            link.move_to(place, stage)
        exec(statement)
    return "done"
