"""Detection of location data in tags and in the subtitle tracks that drones and dashcams record."""

import re
from typing import Any

LOCATION_TAG = re.compile("location|gps|xyz|latitude|longitude|altitude|iso6709|xmp", re.IGNORECASE)
_COORDINATES = re.compile(
    "|".join(
        [
            r"\b(gps|rtk|home|lat|latitude|lon|lng|long|longt?itude)\W{0,4}[NSEW]?\W?\d{1,3}[.,]\d{3}",
            r"\bG[PNL](RMC|GGA|GLL),",  # NMEA 0183
            r"\d\.\d{4,}\W{1,4}\d{1,3}\.\d{4}",  # decimal degrees, and ISO 6709
            r"\b[NS]\W{0,2}\d{1,4}[.°]\d+.{0,16}[EW]\W{0,2}\d{1,5}[.°]\d",
            r"""\d[.°]\s?\d[\d\s.'"°\u2032\u2033]*[NS]\W{0,3}\d{1,5}[.°][\d\s.'"°\u2032\u2033]*[EW]\b""",
        ]
    ),
    re.IGNORECASE,
)


def contains_coordinates(stream: Any) -> bool:
    """Return whether any cue of a subtitle `stream` has GPS coordinates. This consumes its container."""
    if stream.codec_context and stream.codec_context.codec.bitmap_sub:
        return False
    texts = (bytes(packet).decode(errors="replace") for packet in stream.container.demux(stream))
    # ASS override tags hold decimal screen coordinates.
    return any(_COORDINATES.search(re.sub(r"\{\\[^}]*\}", "", text)) for text in texts)
