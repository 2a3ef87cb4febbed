"""A pytest plugin that does nothing unless --model-root is given."""

from collections.abc import Generator
from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("model-harness")
    group.addoption("--model-root", action="append", type=Path, metavar="ROOT", help="collect its cases; repeatable")
    group.addoption("--model-target", action="append", metavar="NAME", help="repeatable (default: llvm)")
    group.addoption("--model-config", type=Path, metavar="FILE", help="a suite file")
    group.addoption("--model-known-failures", type=Path, metavar="FILE", help="a list of known failures")
    group.addoption("--model-allow-code", action="store_true", default=None, help="load model.py cases")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    config = collector.config
    if isinstance(collector, pytest.Session) and config.getoption("model_root"):
        from harness.pytest_plugin.items import ModelSuite

        report.result.append(ModelSuite.from_parent(collector, name="models", nodeid="models"))
    return report


def pytest_configure(config: pytest.Config) -> None:
    # Typed with no path, it asks for the models alone. From `addopts`, it adds them to the project's tests.
    typed = any(str(argument).startswith("--model-root") for argument in config.invocation_params.args)
    if typed and config.args_source is not pytest.Config.ArgsSource.ARGS:
        config.args = []
