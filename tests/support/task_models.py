"""Launches of the small models that do not chat, or not only."""

import base64
import struct
import zlib
from dataclasses import replace

from inferstack.contract.planner import choose_plan
from inferstack.engines.launch import launch_of
from inferstack.engines.llama_cpp.arguments import conversion_of
from inferstack.engines.run import runs_of
from inferstack.settings.parsing import parse_settings
from inferstack.targets import find_target
from inferstack.targets.local.preparation import prepared
from inferstack_serving.engines.llama_cpp.plugin import BEST, SWITCH
from inferstack_serving.spec.launch import Attachment, LaunchSpec
from tests.support.models import small_embedder, small_reranker, small_vision
from tests.support.planning import read_all
from tests.support.ports import free_port

_ENCODER = ("--batch-size", "512", "--ubatch-size", "512")


def _launch(server, name, model, context, *flags, **fields):
    command = (str(server), "--alias", name, "--ctx-size", str(context), "--parallel", "1", *flags)
    return LaunchSpec(name, "llama.cpp", command, context, 1, {SWITCH: BEST}, str(model), **fields)


def embedder(server, name="embed"):
    return _launch(server, name, small_embedder(), 512, "--embeddings", *_ENCODER, task="embed")


def reranker(server):
    return _launch(server, "rank", small_reranker(), 512, "--rerank", *_ENCODER, task="rerank")


def as_deployed(server, model, name, **settings):
    """What `local` launches for a model's name or folder, converted as it would be."""
    spec, target = parse_settings({"target": "local", "model": str(model), **settings}, name), find_target("local")
    facts = read_all(target, spec, None)
    (run,) = runs_of(spec, facts, choose_plan(target, spec, facts.each).plan)
    launch = prepared(launch_of(run, auth=True), facts, conversion_of(facts, run.task, None), server, None, print)
    return replace(launch, port=free_port())


def seer(server):
    model, projector = small_vision()
    return _launch(server, "see", model, 2048, projector=Attachment(path=str(projector)))


def png(colour, claimed_side=64, padding=0):
    """Wide and flat, since the small model cuts a square into four times as many tiles."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    head = chunk(b"IHDR", struct.pack(">II5B", claimed_side, claimed_side // 4, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress((b"\0" + bytes(colour) * 64) * 16))
    return b"\x89PNG\r\n\x1a\n" + head + chunk(b"paDd", bytes(padding)) + pixels + chunk(b"IEND", b"")


def image_url(colour, **options):
    return f"data:image/png;base64,{base64.b64encode(png(colour, **options)).decode()}"
