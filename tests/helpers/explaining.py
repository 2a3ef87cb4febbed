"""Calls `explain` on builds of the real onnxruntime that treat some nodes differently."""

import json
import subprocess
import sys
import textwrap

from helpers.folders import make_case, write_files
from helpers.in_process import cli

_REWRITING = """import itertools, os, random, time
import numpy as np
import onnx, onnxruntime

start, sound, kept = onnxruntime.InferenceSession.__init__, onnxruntime.InferenceSession.run, []

def nodes_in(nodes):
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from nodes_in(attribute.g.node)

def rewriting(session, model, options, *others, **keywords):
    model = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
    nodes = list(nodes_in([*model.graph.node, *(node for each in model.functions for node in each.node)]))
    session.operators, session.threads = [node.op_type for node in nodes], options.intra_op_num_threads
    for node in nodes:
{rewrite}
    start(session, model.SerializeToString(), options, *others, **keywords)

def run(session, names, inputs):
    outputs, operators = sound(session, names, inputs), session.operators
{after_a_run}
    return outputs

onnxruntime.InferenceSession.__init__, onnxruntime.InferenceSession.run = rewriting, run
"""


def planted(work, rewrite="pass", after_a_run="pass", **suite):
    """Defines the target `mine`. `rewrite` sees each `node`; `after_a_run` sees the `operators` and the `outputs`."""
    code = _REWRITING.format(
        rewrite=textwrap.indent(rewrite, " " * 8), after_a_run=textwrap.indent(after_a_run, " " * 4)
    )
    mine = {"engine": "onnxruntime", "env": {"PYTHONPATH": str(work / "planted")}}
    write_files(work, {"planted/sitecustomize.py": code, "s.yaml": json.dumps({"targets": {"mine": mine}} | suite)})


def recorded(work, graph, config="tolerance: 1e-4", **tensors):
    done = cli("record", make_case(work / "case", graph, config, **tensors))
    assert done.returncode == 0, done.stdout + done.stderr


def explain(work, *options, status=0):
    """Returns the finding as JSON, with what was printed under `text`."""
    suite = ["--config", work / "s.yaml"] if (work / "s.yaml").exists() else []
    done = cli("explain", work / "case", "--out", work / "out", "--json", work / "f.json", "--jobs=1", *suite, *options)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads((work / "f.json").read_text()) | {"text": done.stdout}


def operators_of(finding):
    return [node["op_type"] for node in finding["nodes"]]


def script_status(work, is_planted=True):
    variables = {"PYTHONPATH": str(work / "planted")} if is_planted else {}
    return subprocess.run([sys.executable, work / "out/reproduce.py"], capture_output=True, env=variables).returncode
