"""A `vllm` program for Ray's replicas."""

# Two replicas of vLLM would take minutes to start, so `vllm` is llama-server until a test asks for the real one.
ENGINE = """#!{python}
import json, os, sys
given = sys.argv[1:]
if os.path.exists({real!r}):
    os.execve({vllm!r}, ["vllm", *given, "--enforce-eager", "--max-model-len=2048"], os.environ | {variables!r})
value = lambda flag: given[given.index(flag) + 1]
assert given[0] == "serve" and os.path.exists(value("--model") + "/rbln_config.json")
os.execv({llama!r}, ["llama-server", "-m", {gguf!r}, "--alias", value("--served-model-name"), "--host", value("--uds"),
                     "-c", value("--max-model-len"), "-np", value("--max-num-seqs"), "-t", "1"])
"""
