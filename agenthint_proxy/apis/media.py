"""Images, sounds, films and files. They stay raw, so that a large one is hashed and never decoded."""

import re
from collections.abc import Iterator
from operator import attrgetter

MEMBERS = (
    "image_url",
    "source",
    "file",
    "file_data",
    "file_id",
    "input_audio",
    "file_url",
    "video_url",
    "audio_url",
    "data",
)
"""Those of a `content.Part` that hold media."""
members_of = attrgetter(*MEMBERS)

SHORTEST_MEDIA = 4096
BYTES_PER_ESCAPE = 16  # some encoders break base64 into lines, or escape its `/` or `+`
_KEY = re.compile(rf'"(?:{"|".join(MEMBERS)}|result|url)"\s*:\s*"\Z'.encode())


def sizes_in(request: bytes) -> Iterator[int]:
    """Of the long strings that are media, found without parsing."""
    at = 0
    while (end := request.find(b'"', at)) >= 0:
        start = request.rfind(b'"', 0, at) + 1
        is_media = _KEY.search(request, max(0, start - 32), start)
        if is_media and request.count(b"\\", start, end) * BYTES_PER_ESCAPE < end - start:
            yield end - start
        at = end + SHORTEST_MEDIA
