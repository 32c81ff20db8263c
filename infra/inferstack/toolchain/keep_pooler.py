"""Runs in the converter's own Python, with the converter's script and its arguments.

A BERT reranker scores what its pooler makes of the first token. llama.cpp's converter drops that layer, though its
engine applies it under the name that RoBERTa's has.
"""

import importlib
import runpy
import sys
from pathlib import Path
from typing import Any


def main() -> None:
    del sys.argv[0]
    source = Path(sys.argv[0]).parent
    sys.path[:1] = [str(source), str(source / "gguf-py")]
    bert = importlib.import_module("conversion.bert").BertModel
    filter_tensors = bert.filter_tensors.__func__

    def keeping(kind: type, item: tuple[str, Any]) -> Any:
        return filter_tensors(kind, (item[0].replace("pooler.dense.", "classifier.dense."), item[1]))

    bert.filter_tensors = classmethod(keeping)
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
