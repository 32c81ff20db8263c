"""The size of an inline image, from its header. A small file can unpack to gigabytes in the engine."""

import binascii
import struct
from collections.abc import Iterable
from contextlib import suppress

from inferstack_serving import limits
from inferstack_serving.refusal import Refusal

# JPEG's markers that start a frame.
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MOST_SEGMENTS = 1000


def check_pictures(texts: Iterable[str]) -> None:
    """Each is base64, or a data: URL."""
    if sum(map(_pixels, texts)) > limits.IMAGE_PIXELS:
        most = f"{limits.IMAGE_PIXELS // 10**6} megapixels"
        raise Refusal(400, f"The images have more than {most} together. Scale them down.", param="messages")


def _pixels(text: str) -> int:
    """What cannot be read here is the engine's to refuse."""
    with suppress(ValueError, struct.error):
        width, height = _size(binascii.a2b_base64(text[text.find(",", 0, 200) + 1 :] + "=="))
        return abs(width * height)
    return 0


def _size(data: bytes) -> tuple[int, ...]:
    for magic, form, place in ((b"\x89PNG", ">II", 16), (b"GIF8", "<HH", 6), (b"BM", "<ii", 18)):
        if data.startswith(magic):
            return struct.unpack_from(form, data, place)
    place = 2
    for _ in range(_MOST_SEGMENTS if data.startswith(b"\xff\xd8") else 0):
        marker, length = struct.unpack_from(">xBH", data, place)
        if marker in _FRAMES:
            return struct.unpack_from(">HH", data, place + 5)[::-1]
        place += 2 + length
    return 0, 0
