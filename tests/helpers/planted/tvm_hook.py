"""Changes TVM's ONNX frontend as it is imported, so that a process that never needs TVM does not load it."""

import importlib.machinery
import sys

FRONTEND = "tvm.relax.frontend.onnx.onnx_frontend"


def on_import(plant):
    """Has `plant` called with the frontend's module."""

    class Finder:
        def find_spec(self, name, path, target=None):
            if name != FRONTEND:
                return None
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), plant(module))
            return spec

    sys.meta_path.insert(0, Finder())
