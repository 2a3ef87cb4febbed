"""The Relax pipelines that a target can name."""

import tvm
from tvm import relax

from harness.errors import BadInput, suggestion


def pipeline_named(name: str, target: tvm.target.Target) -> tvm.transform.Pass:
    """A pass that lowers a module all the way to what the VM's code generator takes."""
    if name == "fast":
        from harness.engines.tvm.fast import fast_pipeline

        return fast_pipeline(target)
    # For a GPU, `tvm.compile` reads "default" in the same way.
    if name == "target" or (name == "default" and "gpu" in target.keys):
        return relax.get_default_pipeline(target)
    if name != "default" and name not in relax.pipeline.PIPELINE_MAP:
        known = [*relax.pipeline.PIPELINE_MAP, "target", "fast"]
        raise BadInput(f"unknown pipeline {name!r}; {suggestion(name, known)}")
    if name.startswith("default"):
        return relax.get_pipeline(name)
    dispatch = [relax.backend.DispatchSampling(), relax.backend.DispatchSortScan()]
    return tvm.transform.Sequential([*dispatch, relax.get_pipeline(name), pipeline_named("default", target)])
