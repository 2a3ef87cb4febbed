"""Makes a stream of a decoder with a KV cache: a prompt, and then the reference's own greedy tokens."""

from dataclasses import replace

import numpy as np

from harness.authoring.inputs import InputMaker
from harness.authoring.recipe import InputRecipe, Recipe
from harness.authoring.values import SPREADS, Spread
from harness.cases.aliases import expanded_state
from harness.cases.case import Stream
from harness.cases.inputs import Feed
from harness.comparison.compare import Expected, compare
from harness.comparison.rules import Cosine
from harness.comparison.tolerance import Criteria, Tolerance
from harness.errors import EngineError, UsageError, listing
from harness.jobs.session import Session
from harness.models.model import GraphModel, Model
from harness.tensors.precision import tolerance_for
from harness.tensors.signature import Array, Tensors

STATE = {"present.*": "past_key_values.*"}
PROMPT_TOKENS = 5
_PER_STEP = ("input_ids", "attention_mask", "position_ids", "use_cache_branch")


class Decoder:
    """Makes the inputs of a decoder whose tensors have the names that Hugging Face's exports use."""

    def __init__(self, recipe: Recipe, model: Model, session: Session) -> None:
        assert recipe.decode
        self._model, self._session, signature = model, session, model.signature
        self._state = expanded_state(STATE, signature)
        required = {"input_ids", *self._state.values()}
        if not required <= signature.inputs.keys() <= {*required, *_PER_STEP} or "present.*" in self._state:
            usual = "input_ids, attention_mask, position_ids and past_key_values.*, and gives logits and present.*"
            raise UsageError(f"--decode is for a model that takes {usual}; this one takes {listing(signature.inputs)}")
        outputs = [name for name in signature.outputs if name not in self._state]
        self._logits = "logits" if "logits" in outputs else outputs[0]
        self.stream = Stream(recipe.decode, STATE)
        inputs = {"input_ids": InputRecipe((1, PROMPT_TOKENS))} | recipe.inputs
        self._maker = InputMaker(replace(recipe, inputs=inputs), model)

    def feed(self, spread: Spread = SPREADS[0], another: bool = False) -> Feed:
        """Returns a seeded prompt and the greedy tokens that follow it. `another` draws another prompt."""
        first = self._maker.feed(spread, another).initial
        empty = {name: first[name] for name in self._state.values()}
        if full := [name for name, array in empty.items() if array.size]:
            raise UsageError(f"{full[0]} has no open dim for the past, so it cannot start empty; give --dims")
        tokens, state, steps = first["input_ids"], empty, []
        for step in range(self.stream.steps):
            steps.append(self._inputs(tokens, 1 if step else tokens.shape[1]))
            outputs = self._session.run(steps[-1] | state, [self._logits, *self._state])
            state = {fed: outputs[name] for name, fed in self._state.items()}
            tokens = np.concatenate([tokens, outputs[self._logits][:, -1].argmax(-1)[:, None].astype(tokens.dtype)], 1)
        if not another:
            self._check_cache(tokens[:, :-1], empty, outputs[self._logits])
        stepped = {name: [step[name] for step in steps] for name in steps[0]}
        return Feed(len(steps), stepped, empty, self._state, list(self._model.signature.inputs))

    def _inputs(self, tokens: Array, new: int) -> Tensors:
        """Returns the inputs of the step that takes the last `new` of these tokens."""
        batch, length = tokens.shape
        positions = np.broadcast_to(np.arange(length - new, length), (batch, new))
        values = dict(zip(_PER_STEP, (tokens[:, -new:], np.ones_like(tokens), positions, [new < length]), strict=True))
        return {
            name: np.array(values[name], info.dtype)
            for name, info in self._model.signature.inputs.items()
            if name in values
        }

    def _check_cache(self, tokens: Array, empty: Tensors, last: Array) -> None:
        """Raises EngineError unless the last step's logits are those of the whole sequence run without a cache."""
        whole = self._session.run(self._inputs(tokens, tokens.shape[1]) | empty, [self._logits])[self._logits]
        usual = tolerance_for(last.dtype, self._model.precision_of(self._logits).computed_in)
        rule = Criteria(Tolerance(10 * (usual or 0)))
        nodes = self._model.skeleton({}, []).proto.graph.node if isinstance(self._model, GraphModel) else []
        if any(node.op_type == "DynamicQuantizeLinear" for node in nodes):  # its scales depend on the whole sequence
            rule = Criteria(None, (Cosine(0.98),))
        if not (result := compare(self._logits, last[:, -1], Expected(whole[:, -1]), rule)).passed:
            cause = "the last step differs from the whole sequence run from scratch, so the cache is wired otherwise"
            raise EngineError(f"{cause}: {result.message}")
