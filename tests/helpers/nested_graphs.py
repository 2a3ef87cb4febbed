"""Seeded graphs with local functions, branches and loops, whose scopes reuse each other's names."""

import random

import numpy as np
import onnx

# Each takes an image {x} to an image {y}. {s} is the name of a shape, and k is an input that holds a count.
_STEPS = [
    "{y} = Transpose <perm = [0, 1, 3, 2]> ({x})",
    "{y} = MaxPool <kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1> ({x})",
    "{y} = AveragePool <kernel_shape = [1, 1], strides = [3, 2], ceil_mode = 1> ({x})",
    "{s} = Shape ({x}) {y} = Reshape ({x}, {s})",
    "{s} = Shape ({x}) {y}_ones = ConstantOfShape <value = float[1] {{1}}> ({s}) {y} = Add ({x}, {y}_ones)",
    "{s} = Size ({x}) {y}_size = Cast <to = 1> ({s}) {y} = Div ({x}, {y}_size)",
    "{s} = Shape <end = 2> ({x}) {y}_times = Concat <axis = 0> ({s}, k, k) {y} = Tile ({x}, {y}_times)",
]
_DEFAULTS = ["<slope>", "<slope: float = 0.25>", "<slope: float = 0.5>"]
_FUNCTIONS = 3


def nested_graph(seed):
    """Gives a model and its inputs."""
    draw = random.Random(seed)
    functions = [_function(draw, number, overload) for number in range(_FUNCTIONS) for overload in ("", "other")]
    body, last = _Scope(draw, range(_FUNCTIONS), in_function=False).chain("x", 0, depth=2, steps=5)
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 22, "local" : 1]>
        g (float[1,1,H,W] x, int64[1] k, bool c, float low) => (float[1,1,?,?] y) {{
            {body} last_shape = Shape ({last}) y = Reshape ({last}, last_shape)
        }} {" ".join(functions)}""")
    x = np.random.default_rng(seed).normal(size=(1, 1, draw.randint(1, 5), draw.randint(1, 5))).astype(np.float32)
    k, c = np.array([draw.choice([1, 1, 2])]), np.array(draw.random() < 0.5)
    return model, {"x": x, "k": k, "c": c, "low": np.array(-0.2, np.float32)}


def _function(draw, number, overload):
    """It calls only functions of a lower number. Its last input and its last output may be left out."""
    body, last = _Scope(draw, range(number), in_function=True).chain("x", 0, depth=1, steps=2)
    return f"""<domain: "local", overload: "{overload}", opset_import: ["" : {draw.choice([19, 22])}, "local" : 1]>
        F{number} {draw.choice(_DEFAULTS)} (x, k, c, least) => (y, more) {{
            {body.replace("low", "least")} more = LeakyRelu <alpha: float = @slope> ({last}) y = Clip (more, least)
        }}"""


class _Scope:
    def __init__(self, draw, callable_functions, in_function):
        self._draw, self._callable, self._in_function = draw, callable_functions, in_function

    def chain(self, x, number, depth, steps):
        """Gives nodes and their result. Names count on from `number`, as the sibling's and later outer ones do."""
        kinds = [self._plain, self._plain, self._leaky, *[self._call] * bool(self._callable)]
        kinds += [self._branch, self._loop] * bool(depth)
        nodes = []
        for step in range(number + 1, number + 1 + self._draw.randint(1, steps)):
            nodes.append(self._draw.choice(kinds)(x, step, depth))
            x = f"t{step}"
        return "\n".join(nodes), x

    def _plain(self, x, number, depth):
        return self._draw.choice(_STEPS).format(x=x, y=f"t{number}", s=f"s{number}")

    def _slope(self, name):
        return self._draw.choice(["", f"<{name} = 0.75>", *[f"<{name}: float = @slope>"] * 2 * self._in_function])

    def _leaky(self, x, number, depth):
        return f"t{number} = LeakyRelu {self._slope('alpha')} ({x})"

    def _call(self, x, number, depth):
        # onnxruntime ignores the overload of a call inside a function.
        overload = "" if self._in_function else self._draw.choice(["", ":other"])
        name = f"local.F{self._draw.choice(self._callable)}{overload}"
        more, low = self._draw.choice([', ""', f", t{number}_more"]), self._draw.choice(["", ", low"])
        return f"t{number}{more} = {name} {self._slope('slope')} ({x}, k, c{low})"

    def _branch(self, x, number, depth):
        """Both branches may have an initializer of the outer shape's name, and of the name that its value would get."""
        s, shadows = f"s{number}", self._draw.random() < 0.5
        own = f"int64[4] {s} = {{1, 1, -1, 1}}" if shadows else f"int64[4] {s}_value = {{1, 1, 1, -1}}"
        branches = []
        for side in ("then", "else"):
            body, last = self.chain(f"t{number}_in", number, depth - 1, steps=2)
            branches.append(f"""{side}_branch = {side} () => (float[1,1,?,?] {last}) <{own}> {{
                t{number}_in = Reshape ({x}, {s}) {body}
            }}""")
        return f"{s} = Shape ({x}) t{number} = If (c) <{', '.join(branches)}>"

    def _loop(self, x, number, depth):
        """The body's last input has the name of the outer shape, and other values."""
        s, t = f"s{number}", f"t{number}"
        return f"""{s} = Shape ({x}) {t}_flat = Flatten <axis = 4> ({x}) {t}_sides = Shape ({t}_flat)
            {t}_two = Shape <end = 2> ({x}) {t}_count = Size ({t}_two)
            {t}_column = Concat <axis = 0> ({t}_two, {t}_sides)
            {t}, {t}_end = Loop ({t}_count, , {x}, {t}_column) <body = body (
                int64 i, bool go, float[1,1,?,?] {t}_now, int64[4] {s}
            ) => (bool go_on, float[1,1,?,?] {t}_next, int64[4] {s}_next) {{
                go_on = Identity (go) {s}_next = Identity ({s})
                {t}_moved = Reshape ({t}_now, {s}) {t}_next = LeakyRelu {self._slope("alpha")} ({t}_moved)
            }}>"""
