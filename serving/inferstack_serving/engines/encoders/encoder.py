"""Gives an engine the very tokens that sentence-transformers would give the model, to embed or to rank."""

import asyncio
import json
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import aiohttp

from inferstack_serving.api.call import Call, payload_of
from inferstack_serving.api.errors import Refusal, input_too_long
from inferstack_serving.api.protocols import EMBEDDINGS, RERANK
from inferstack_serving.api.truncation import SIDE, TRUNCATE
from inferstack_serving.engines.encoders import charsmap, wordpiece
from inferstack_serving.engines.encoders.gguf_metadata import metadata_of
from inferstack_serving.spec import limits
from inferstack_serving.spec.launch import Encoding, LaunchError, LaunchSpec

Json = dict[str, Any]

# With llama.cpp's own routes.
_EMBEDDING_PATHS = (EMBEDDINGS.path, "/embedding", "/embeddings")
# These tokenizers compose characters first, which llama.cpp leaves out.
_COMPOSING = ("qwen2", "qwen35", "modern-bert")
# A ligature of Arabic stands for a whole phrase, and no token is shorter than a byte.
_MOST_TOKENS_A_CHARACTER = 33
# A text of so many takes about a millisecond to tokenize, so a thread would cost more than it spares others.
_QUICK_CHARACTERS = 2000
# llama.cpp's number for pooling by the last token.
_LAST_TOKEN = 3
_SPECIAL = re.compile(r"(\[(?:CLS|SEP|MASK|PAD|UNK)\])")
_TOKEN_IDS = (
    "input holds token ids, which would mean other words to this model. Send the text itself. "
    "In LangChain, set check_embedding_ctx_length=False."
)
_NO_SEGMENTS = (
    "is a BERT reranker from llama.cpp's own converter, which cannot tell the query from the document. "
    "Name its safetensors repository instead."
)


def token_ids_refusal() -> Refusal:
    return Refusal(400, _TOKEN_IDS, param="input")


class Encoder:
    """For vLLM, which has the model's own tokenizer."""

    # Of the engine's command.
    arguments: tuple[str, ...] = ()
    # vLLM is told the activation. Asked for logits, it would leave out the tanh within BERT's pooler too.
    scores_are_logits = False

    def __init__(self, launch: LaunchSpec) -> None:
        self._launch, self._encoding = launch, launch.encoding or Encoding()
        self._longest = launch.longest_input

    async def encoded(self, call: Call, client: aiohttp.ClientSession) -> Call:
        if call.path == RERANK.path and self._launch.task == "rerank":
            body = json.loads(call.payload)
            query, *texts = await self._all_prepared([self._encoding.prompt + body["query"], *body["documents"]])
            body |= {"query": query, "documents": texts}
            path, body = await self._ranking(body, client)
            return replace(call, path=path, payload=payload_of(body))
        if call.path in _EMBEDDING_PATHS and call.payload.startswith(b"{") and self._launch.task != "rerank":
            body = json.loads(call.payload)
            key = "input" if "input" in body else "content"
            given = body.get(key)
            inputs = given if isinstance(given, list) else [given]
            if all(isinstance(it, str) for it in inputs):
                if body.pop(SIDE, None) == "left" and (cut := self._cut(dict(body))):
                    inputs = [await self._end_of(str(it), cut, client) for it in inputs]
                texts = await self._all_prepared([self._encoding.prompt + str(it) for it in inputs])
                body = await self._embedding(body, key, texts, call.first_input, client)
                return replace(call, payload=payload_of(body))
            if key == "input" and any(isinstance(it, int | list) for it in inputs):
                raise token_ids_refusal()
        return call

    async def name_long_input(self, call: Call, client: aiohttp.ClientSession) -> None:
        """For an encoded call that the engine has refused, without saying for which text. Raises `Refusal`."""
        if TRUNCATE not in (body := json.loads(call.payload)):
            await self._refuse_long(body.get("input") or [], call.first_input, client)

    async def _end_of(self, text: str, tokens: int, client: aiohttp.ClientSession) -> str:
        """The longest that fits beside the prompt. No engine would keep that, or the tokens around a text."""
        text = text[-limits.CHARACTERS_PER_TOKEN * tokens :]

        async def fits(start: int) -> bool:
            (whole,) = await self._all_prepared([self._encoding.prompt + text[start:]])
            return not _may_exceed(whole, tokens) or await self._count(client, whole) <= tokens

        # Between words, where there are any.
        starts = [0, *(it.end() for it in re.finditer(r"\s+(?=\S)|[^\0-\u2e7f](?=.)|\S{32}(?=.)", text))]
        low, high = 0, 0 if await fits(0) else len(starts) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if await fits(starts[middle]) else (middle + 1, high)
        return text[starts[low] :]

    async def _all_prepared(self, texts: list[str]) -> list[str]:
        return await asyncio.to_thread(lambda: [self._prepared(it) for it in texts])

    def _prepared(self, text: str) -> str:
        if not self._encoding.lowercase:
            return text
        return "".join(it if place % 2 else wordpiece.lowered(it) for place, it in enumerate(_SPECIAL.split(text)))

    def _cut(self, body: Json) -> int | None:
        """The tokens that an input is cut to. None unless the client asks for that."""
        if (asked := body.pop(TRUNCATE, None)) is None:
            return None
        if type(asked) is not int or not (asked == -1 or asked > 0):
            raise Refusal(400, f"{TRUNCATE} must be a count of tokens, or -1 for the model's limit.", param=TRUNCATE)
        return self._longest if asked == -1 else min(asked, self._longest)

    async def _embedding(
        self, body: Json, key: str, texts: list[str], first: int, client: aiohttp.ClientSession
    ) -> Json:
        if cut := self._cut(body):
            return {**body, key: texts, TRUNCATE: cut}
        # vLLM itself refuses only what exceeds the context.
        if self._longest < self._launch.context:
            await self._refuse_long(texts, first, client)
        return {**body, key: texts}

    async def _ranking(self, body: Json, client: aiohttp.ClientSession) -> tuple[str, Json]:
        # Beside an empty document it would read the query as a single text.
        body["documents"] = [it or " " for it in body["documents"]]
        # It cuts the longer of a pair first, which can be the query only if that takes half of the room.
        if not (cut := self._cut(body)) and _may_exceed(body["query"], self._longest // 2):
            # One more token ends the document, or two more stand around it.
            room = self._longest - await self._count(client, body["query"]) - 1
            if room < 2:
                raise input_too_long("query", self._longest)
            if room < self._longest // 2:
                body.setdefault("max_tokens_per_doc", room)
        return RERANK.path, {**body, TRUNCATE: cut or self._longest}

    async def _count(self, client: aiohttp.ClientSession, text: str) -> int:
        """With the tokens around it."""
        async with client.post("/tokenize", json={"prompt": text}, raise_for_status=True) as reply:
            return int((await reply.json())["count"])

    async def _refuse_long(self, texts: list[str], first: int, client: aiohttp.ClientSession) -> None:
        for index, text in enumerate(texts, first):
            if (
                isinstance(text, str)
                and _may_exceed(text, self._longest)
                and await self._count(client, text) > self._longest
            ):
                raise input_too_long(f"input.{index}", self._longest)


@dataclass(frozen=True)
class _Frame:
    """The tokens around a text, and between the two of a pair."""

    before: list[int]
    between: list[int]
    after: list[int]


class _LlamaCpp(Encoder):
    """It cuts no text, so it is given token ids where one may be too long."""

    def __init__(self, launch: LaunchSpec, metadata: Mapping[str, Any]) -> None:
        super().__init__(launch)
        family = metadata.get("general.architecture", "")
        self._composes = metadata.get("tokenizer.ggml.pre") in _COMPOSING
        self._is_bert = "bert" in family
        self._ranks_ids = launch.task == "rerank" and self._is_bert
        table = bytes(it & 0xFF for it in metadata.get(charsmap.KEY) or ())
        self._charsmap = charsmap.Charsmap(table) if table else None
        if not self._is_bert and metadata.get(f"{family}.pooling_type", _LAST_TOKEN) == _LAST_TOKEN:
            # For a decoder it keeps a place free, as if a reply were to follow.
            self._longest = min(self._longest, launch.context - 1)
        self._second_segment = 0
        self._frame: _Frame | None = None
        self.scores_are_logits = not family.startswith("qwen3")
        # Only its route for embeddings takes ids, and that reads this many numbers of the result.
        self.arguments = ("--override-kv", f"{family}.embedding_length_out=int:1") if self._ranks_ids else ()

    def _prepared(self, text: str) -> str:
        text = super()._prepared(text)
        if self._charsmap:
            return self._charsmap.prepared(text)
        if self._is_bert:
            # RoBERTa's mask takes the spaces before it.
            *masked, rest = text.split("<mask>")
            text = "<mask>".join([*(it.rstrip() for it in masked), rest])
        return unicodedata.normalize("NFC", text) if self._composes else text

    async def _embedding(
        self, body: Json, key: str, texts: list[str], first: int, client: aiohttp.ClientSession
    ) -> Json:
        cut = self._cut(body)
        return {**body, key: [await self._input(text, index, cut, client) for index, text in enumerate(texts, first)]}

    async def _count(self, client: aiohttp.ClientSession, text: str) -> int:
        return len(await _tokenized(client, text, add_special=True))

    def _needs_ids(self, text: str, cut: int | None) -> bool:
        return bool(cut or self._encoding.cut_at) and _may_exceed(text, cut or self._longest)

    async def _input(self, text: str, index: int, cut: int | None, client: aiohttp.ClientSession) -> str | list[int]:
        if not self._needs_ids(text, cut):
            return text
        frame = await self._framing(client)
        room = max(1, (cut or self._longest) - len(frame.before) - len(frame.after))
        ids = await self._ids(text, room + 1, client)
        if len(ids) > room and not cut:
            raise input_too_long(f"input.{index}", self._longest)
        return [*frame.before, *ids[:room], *frame.after]

    async def _ranking(self, body: Json, client: aiohttp.ClientSession) -> tuple[str, Json]:
        cut = self._cut(body)
        if not self._ranks_ids:
            return RERANK.path, body
        frame = await self._framing(client)
        room = max(2, (cut or self._longest) - len(frame.before) - len(frame.between) - len(frame.after))
        query = await self._ids(body["query"], room + 1, client)
        if len(query) >= room and not cut:
            raise input_too_long("query", self._longest)
        pairs = []
        for text in body["documents"]:
            document = await self._ids(text, room + 1, client)
            kept = _querys_share(len(query), len(document), room) if cut else len(query)
            second = (it + self._second_segment for it in (*document[: room - kept], *frame.after))
            pairs.append([*frame.before, *query[:kept], *frame.between, *second])
        return EMBEDDINGS.path, {"input": pairs, "embd_normalize": -1}

    async def _ids(self, text: str, most: int, client: aiohttp.ClientSession) -> list[int]:
        start = text[: limits.CHARACTERS_PER_TOKEN * most]
        ids = await _tokenized(client, start)
        # The tokens next to a cut may be others than the whole text has there.
        return (ids if len(ids) > 2 * most or start == text else await _tokenized(client, text))[:most]

    async def _framing(self, client: aiohttp.ClientSession) -> _Frame:
        if self._frame is None:
            bare, framed = await _tokenized(client, "a"), await _tokenized(client, "a", add_special=True)
            start = framed.index(bare[0])
            after = framed[start + len(bare) :]
            # RoBERTa and its kin put two of theirs between a pair.
            between = after * 2 if after == await _tokenized(client, "</s>") else after
            self._frame = _Frame(framed[:start], between, after)
        return self._frame


class _Bert(_LlamaCpp):
    def __init__(self, launch: LaunchSpec, metadata: Mapping[str, Any]) -> None:
        super().__init__(launch, metadata)
        self._vocabulary = vocabulary = wordpiece.WordPiece(metadata)
        self._frame = _Frame([vocabulary.first], [vocabulary.separator], [vocabulary.separator])
        self._second_segment = vocabulary.second_segment

    def _prepared(self, text: str) -> str:
        return Encoder._prepared(self, text)

    def _needs_ids(self, text: str, cut: int | None) -> bool:
        return True

    async def _count(self, client: aiohttp.ClientSession, text: str) -> int:
        return len(await self._ids(text, self._longest, client)) + 2

    async def _ids(self, text: str, most: int, client: aiohttp.ClientSession) -> list[int]:
        ids = islice(self._vocabulary.ids(text), most)
        if len(text) > _QUICK_CHARACTERS:
            return await asyncio.to_thread(list, ids)
        await asyncio.sleep(0)
        return list(ids)


def encoder_for(launch: LaunchSpec) -> Encoder:
    """It reads the model's file. Raises `LaunchError`."""
    if launch.engine == "vllm":
        return Encoder(launch)
    path = launch.model_path or ""
    metadata = metadata_of(path, (charsmap.KEY,)) if launch.task != "chat" else {}
    if metadata.get("tokenizer.ggml.model") != "bert":
        return _LlamaCpp(launch, metadata)
    is_plain = metadata.get("general.architecture") == "bert"
    if launch.task == "rerank" and is_plain and metadata.get("tokenizer.ggml.token_type_count") == 2:
        raise LaunchError(f"{launch.model_name} {_NO_SEGMENTS}")
    return _Bert(launch, metadata_of(path, wordpiece.ARRAYS))


def _may_exceed(text: str, tokens: int) -> bool:
    """With the tokens that stand around it."""
    return len(text) * (1 if text.isascii() else _MOST_TOKENS_A_CHARACTER) + 3 >= tokens


def _querys_share(query: int, document: int, room: int) -> int:
    """The longer of the two is cut first. If both must be, the longer keeps an odd token."""
    return min(query, max(room - document, (room + (query > document)) // 2))


async def _tokenized(client: aiohttp.ClientSession, text: str, add_special: bool = False) -> list[int]:
    body = payload_of({"content": text, "add_special": add_special})
    async with client.post("/tokenize", data=body, raise_for_status=True) as reply:
        return list((await reply.json())["tokens"])
