"""What a model's chat template tells of tools and of thinking."""

import re

from inferstack.models.documents import Files, json_object
from inferstack.models.facts import Template

_LONGEST = 2**18
_FILE, _TOKENIZER = "chat_template.jinja", "tokenizer_config.json"
# The first that is found names the markup of a call.
_MARKUP = {"<arg_key>": "keys", "<function=": "xml", "<tool_call>": "json", "[TOOL_CALLS]": "mistral"}


def template_of(text: object) -> Template | None:
    if not isinstance(text, str) or not text:
        return None
    markup = next((name for mark, name in _MARKUP.items() if mark in text), None)
    return Template(tools=bool(re.search(r"\b(?:xml_)?tools\b", text)), thinks="think>" in text, markup=markup)


def template_in(place: Files, reference: str) -> Template | None:
    """None also for a model whose prompts are built by code."""
    names = {file.name for file in place.files}
    if _FILE in names:
        with place.open(_FILE) as stream:
            return template_of(stream.read(_LONGEST).decode(errors="replace"))
    stated = json_object(place, reference, _TOKENIZER).get("chat_template") if _TOKENIZER in names else None
    # A list holds one template for each use.
    return template_of(str(stated) if isinstance(stated, list) else stated)
