"""Embeddings and reranking. A large request takes many turns in the queue, so that others get in between."""

import asyncio
import base64
import math
import re
import uuid
from array import array
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from inferstack_serving.api.bodies import Embedding, Rerank
from inferstack_serving.api.call import Call, payload_of
from inferstack_serving.api.documents import typed
from inferstack_serving.api.errors import Refusal, input_too_long
from inferstack_serving.api.guards import guard
from inferstack_serving.api.protocols import EMBEDDINGS, RERANK
from inferstack_serving.api.truncation import SIDE, TRUNCATE, in_one_spelling
from inferstack_serving.engines.encoders.encoder import token_ids_refusal
from inferstack_serving.models.runner import Runner
from inferstack_serving.spec import limits
from inferstack_serving.spec.launch import Encoding, LaunchSpec

Json = dict[str, Any]
Result = TypeVar("Result")
Ask = Callable[[Call], Awaitable[Json]]
_FOR_LLAMA_CPP = (TRUNCATE, SIDE, "embd_normalize")


class _Batch:
    path: str

    def __init__(self, runner: Runner, fields: Json, document: Json, read: set[str]) -> None:
        """vLLM gets the fields that are not `read` here as they came."""
        self._runner, self._launch = runner, runner.launch
        others = {name: it for name, it in document.items() if name not in read and it is not None}
        guard(others, self._launch)
        taken = {name: it for name, it in others.items() if self._launch.engine == "vllm" or name in _FOR_LLAMA_CPP}
        self.ignored = tuple(name for name in others if name not in taken)
        self._fields = {**fields, **taken, "model": document["model"]}
        self._encoding = self._launch.encoding or Encoding()
        self._tokens = 0

    async def _ask(self, ask: Ask, fields: Json, first_input: int = 0) -> Json:
        call = Call(self.path, payload_of(self._fields | fields), False, False, blocks=None, first_input=first_input)
        answer = await ask(call)
        self._tokens += answer["usage"]["prompt_tokens"]
        return answer

    async def _in_parts(
        self, items: list[Any], work: Callable[[list[Any], int], Coroutine[Any, Any, list[Result]]]
    ) -> list[Result]:
        """`work` gets each part and its place. Two run at a time, so that the engine need not wait for the gateway."""
        size, results = max(limits.INPUTS_A_TURN, self._launch.concurrency), list[Result]()
        running: deque[asyncio.Task[list[Result]]] = deque()
        try:
            for start in range(0, len(items), size):
                running.append(asyncio.create_task(work(items[start : start + size], start)))
                if len(running) == min(2, self._launch.concurrency):
                    results += await running.popleft()
            return results + (await running.popleft() if running else [])
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    @property
    def _usage(self) -> Json:
        return {"prompt_tokens": self._tokens, "total_tokens": self._tokens}


class Embeddings(_Batch):
    path = EMBEDDINGS.path

    def __init__(self, runner: Runner, document: Json) -> None:
        document = in_one_spelling(document)
        _check_inputs(document.get("input"))
        request, launch = typed(Embedding, document), runner.launch
        given = request.input
        self._inputs: list[Any] = [given] if isinstance(given, str) or isinstance(given[0], int) else given
        if not isinstance(self._inputs[0], str):
            raise token_ids_refusal()
        for index, text in enumerate(self._inputs):
            if len(text) > _longest_text(launch) and not document.get(TRUNCATE):
                raise input_too_long(f"input.{index}", launch.longest_input)
        self._dimensions = request.dimensions
        fields = request.model_dump(include={"encoding_format", "dimensions"}, exclude_none=True)
        if launch.encoding and (launch.encoding.dimensions or launch.encoding.is_matryoshka):
            fields.pop("dimensions", None)
        if launch.engine == "llama.cpp" and not launch.normalize:
            fields["embd_normalize"] = -1
        super().__init__(runner, fields, document, set(Embedding.model_fields))

    async def answer(self, ask: Ask) -> Json:
        async def embed(part: list[str], first: int) -> list[Json]:
            items = sorted((await self._ask(ask, {"input": part}, first))["data"], key=lambda it: it["index"])
            vectors = [_compact(self._kept(it["embedding"])) for it in items]
            self._check_size(vectors[0])
            return [{"object": "embedding", "index": index, "embedding": it} for index, it in enumerate(vectors, first)]

        return {"object": "list", "data": await self._in_parts(self._inputs, embed), "usage": self._usage}

    def _kept(self, vector: str | list[float]) -> str | list[float]:
        """sentence-transformers does not scale a vector again after `truncate_dim`. OpenAI does after `dimensions`."""
        own, asked = self._encoding.dimensions, self._dimensions if self._encoding.is_matryoshka else None
        if not (own or asked):
            return vector
        numbers = (array("f", base64.b64decode(vector)).tolist() if isinstance(vector, str) else vector)[:own]
        if asked and asked < len(numbers):
            length = (math.hypot(*numbers[:asked]) or 1) if self._launch.normalize else 1
            numbers = [it / length for it in numbers[:asked]]
        return base64.b64encode(array("f", numbers)).decode() if isinstance(vector, str) else numbers

    def _check_size(self, vector: "str | array[float]") -> None:
        size = len(vector.rstrip("=")) * 3 // 16 if isinstance(vector, str) else len(vector)
        if self._dimensions not in (None, size):
            why = "gives no more" if self._encoding.is_matryoshka else "is not known to be trained for another size"
            message = f"This model's embeddings have {size} dimensions, and it {why}."
            raise Refusal(400, f"{message} Leave dimensions out.", "unsupported_parameter", "dimensions")


class Reranking(_Batch):
    """A document that does not fit beside the query is cut, as Cohere does. The query is cut only on request."""

    path = RERANK.path

    def __init__(self, runner: Runner, document: Json) -> None:
        document = in_one_spelling(document)
        if SIDE in document and runner.launch.engine == "llama.cpp":
            raise Refusal(400, "A pair to rank is cut only at its end. Ask for that.", "unsupported_parameter", SIDE)
        self._request, launch = typed(Rerank, document), runner.launch
        if len(self._request.query) > _longest_text(launch) and not document.get(TRUNCATE):
            raise input_too_long("query", launch.longest_input)
        self._texts = [it if isinstance(it, str) else it.text for it in self._request.documents]
        super().__init__(runner, {}, document, set(Rerank.model_fields))

    async def answer(self, ask: Ask) -> Json:
        query, *texts = (text[: _longest_text(self._launch)] for text in (self._request.query, *self._texts))
        scores = await self._in_parts(texts, lambda part, _: self._scores(ask, query, part))
        best = sorted(range(len(scores)), key=lambda index: -scores[index])[: self._request.top_n or None]
        results = [self._result(index, scores[index]) for index in best]
        return {"id": f"rerank-{uuid.uuid4().hex}", "results": results, "usage": self._usage}

    async def _scores(self, ask: Ask, query: str, texts: list[str]) -> list[float]:
        """Where only the engine knows the template around a pair, its refusal tells how much to cut."""
        try:
            answer = await self._ask(ask, {"query": query, "documents": texts})
        except Refusal as refusal:
            counted = re.search(r"\((\d+) tokens\)", refusal.message)
            if refusal.code != "context_length_exceeded" or not counted:
                raise
            if len(texts) > 1:
                return [score for text in texts for score in await self._scores(ask, query, [text])]
            share = min(self._launch.context / int(counted[1]), 0.97)
            if TRUNCATE in self._fields and len(query) > len(texts[0]):
                return await self._scores(ask, query[: int(len(query) * share)], texts)
            if not texts[0]:
                raise input_too_long("query", self._launch.longest_input) from None
            return await self._scores(ask, query, [texts[0][: int(len(texts[0]) * share)]])
        # Given token ids, llama.cpp answers with a vector of one number for each pair.
        results = sorted(answer.get("results") or answer["data"], key=lambda it: it["index"])
        return [it["embedding"][0] if "embedding" in it else it["relevance_score"] for it in results]

    def _result(self, index: int, score: float) -> Json:
        if self._runner.abilities.scores_are_logits and self._encoding.activation == "sigmoid":
            score = 1 / (1 + math.exp(-max(score, -700)))
        # vLLM's own clients count on the text.
        default = self._launch.engine == "vllm"
        with_text = default if self._request.return_documents is None else self._request.return_documents
        shown = {"document": {"text": self._texts[index]}} if with_text else {}
        return {"index": index, "relevance_score": score, **shown}


def _check_inputs(given: object) -> None:
    """Pydantic would speak of the other things that `input` may be."""
    if not isinstance(given, list) or not given or isinstance(given[0], int | list):
        return
    if len(given) > limits.INPUTS:
        message = f"input has {len(given)} texts, and a request may have {limits.INPUTS}. Send them in several."
        raise Refusal(400, message, param="input")
    for index, text in enumerate(given):
        if not (text and isinstance(text, str)):
            fault = "is empty" if text == "" else "is not a text"
            raise Refusal(400, f"input.{index} {fault}. Leave it out, or give it words.", param=f"input.{index}")


def _compact(vector: str | list[float]) -> "str | array[float]":
    """An eighth of a list's memory. The engines' floats have 32 bits, so nothing is lost."""
    return vector if isinstance(vector, str) else array("f", vector)


def _longest_text(launch: LaunchSpec) -> int:
    """In characters. It bounds the work of tokenizing."""
    return limits.CHARACTERS_PER_TOKEN * launch.context
