"""The order and timing that the file names of an image sequence imply."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from longflow.errors import LongflowError

DirectoryLister = Callable[[Path], Mapping[str, list[str]]]

_INTEGER = re.compile("([0-9]+)")
_DECIMAL = re.compile(r"([0-9]+(?:[.,][0-9]+)?)")
_DATE_TIME = re.compile(
    r"(\D*)((?:19|20)\d\d)\D?(\d\d)\D?(\d\d)\D{0,4}(\d\d)\D?(\d\d)\D?(\d\d)[._-]?(\d{0,6})(\D*)"
)
_JITTER_TOLERANCE = Fraction(1, 10)  # in frame intervals; timestamps in names are rounded


def normalize_name(name: str) -> str:
    """Return `name` in Unicode normal form C. macOS writes form D, which looks the same."""
    return unicodedata.normalize("NFC", name)


def list_by_normal_form(directory: Path) -> dict[str, list[str]]:
    """Return the names of the entries of `directory`, grouped by `normalize_name`."""
    names = defaultdict(list)
    for path in directory.iterdir():
        names[normalize_name(path.name)].append(path.name)
    return names


def find_unicode_path(path: Path, list_directory: DirectoryLister = list_by_normal_form) -> Path:
    """Return the existing path that differs from `path` at most in Unicode normal form, or else `path`.

    Raise LongflowError if several do. For many lookups, pass a cached `list_by_normal_form`.
    """
    if path.exists() or path.parent == path:
        return path
    directory = find_unicode_path(path.parent, list_directory)
    if path.name.isascii() or (directory / path.name).exists() or not directory.is_dir():
        return directory / path.name
    candidates = list_directory(directory).get(normalize_name(path.name), [path.name])
    if len(candidates) > 1:
        raise LongflowError(
            f"{directory} has the entries {candidates!a}, which differ only in Unicode normal form; "
            "rename one."
        )
    return directory / candidates[0]


def parse_frame_numbers(paths: Sequence[Path]) -> dict[Path, Fraction]:
    """Return the frame number or timestamp in each file name, in increasing order.

    Raise LongflowError unless the names form exactly one sequence.
    """
    stems = [normalize_name(path.stem).casefold() for path in paths]
    _check_unique(paths, stems, "differ only in suffix, case or Unicode normal form; keep one of each")
    if len(paths) < 2:
        return dict.fromkeys(paths, Fraction(0))
    numbers = _parse_dates(stems) or _parse_numbers(paths, stems) or _parse_letters(stems)
    if numbers is None:
        raise LongflowError(
            f"{paths[0].parent} is not a single numbered sequence: it contains {_list_examples(paths)}. "
            "Keep one sequence in each directory, with names that differ only in the frame number, or select "
            "one with a pattern such as DIRECTORY/left_%04d.png."
        )
    _check_unique(paths, numbers, "have the same frame number; keep one of each")
    return dict(sorted(zip(paths, numbers, strict=True), key=lambda item: item[1]))


def compute_frame_positions(numbers: Sequence[Fraction]) -> list[Fraction]:
    """Convert increasing `numbers` to frame intervals since the first: 10, 20, 50 become 0, 1, 4."""
    steps = [second - first for first, second in pairwise(numbers)]
    positions = [Fraction(0)]
    if steps:
        unit = median_low(steps) if any(step % min(steps) for step in steps) else min(steps)
        for step in steps:
            nearest = max(round(step / unit), 1)
            is_jitter = abs(step / unit - nearest) <= _JITTER_TOLERANCE
            positions.append(positions[-1] + (nearest if is_jitter else step / unit))
    return positions


def _check_unique(paths: Sequence[Path], keys: Sequence[object], problem: str) -> None:
    paths_by_key: dict[object, Path] = {}
    for path, key in zip(paths, keys, strict=True):
        if (other := paths_by_key.setdefault(key, path)) != path:
            raise LongflowError(f"{other.name} and {path.name} in {path.parent} {problem}.")


def _list_examples(paths: Sequence[Path]) -> str:
    """Name one file for each of up to four name forms, or the first files if there is one form."""
    names_by_form = {_INTEGER.sub("0", path.stem): path.name for path in reversed(paths)}
    names = sorted(names_by_form.values()) if len(names_by_form) > 1 else [path.name for path in paths]
    return ", ".join(names[:4])


def _parse_dates(stems: list[str]) -> list[Fraction] | None:
    """Parse names such as img_20240131_235959 as seconds, since their digits are not decimal."""
    matches = [match for stem in stems if (match := _DATE_TIME.fullmatch(stem))]
    if len(matches) < len(stems) or len({(match[1], match[9]) for match in matches}) > 1:
        return None
    try:
        times = [datetime.fromisoformat("{1}{2}{3}T{4}{5}{6}".format(*match.groups())) for match in matches]
    except ValueError:
        return None
    if len(set(times)) == 1:  # the last field is a frame number
        return None
    return [
        (time - times[0]) // timedelta(seconds=1) + Fraction(f"0.{match[8]}0")
        for time, match in zip(times, matches, strict=True)
    ]


def _parse_numbers(paths: Sequence[Path], stems: list[str]) -> list[Fraction] | None:
    """Choose between integers (v1.9, v1.10) and decimals (0.25, 0.5) by which are evenly spaced."""
    integers = _parse_counter(stems, _INTEGER)
    decimals = _parse_counter(stems, _DECIMAL) if any(re.search(r"\d[.,]\d", s) for s in stems) else None
    if not (integers and decimals):
        return integers or decimals
    for numbers in integers, decimals:
        steps = {second - first for first, second in pairwise(sorted(numbers))}
        if min(steps) > 0 and max(steps) <= min(steps) * (1 + _JITTER_TOLERANCE):
            return numbers
    if len(set(decimals)) < len(decimals) or _normalize_numbers(integers) == _normalize_numbers(decimals):
        return integers
    raise LongflowError(
        f"The numbers in {paths[0].parent} ({_list_examples(paths)}) may be decimals or integers, which "
        "changes their order or timing; pad them with zeros to equal length."
    )


def _normalize_numbers(numbers: list[Fraction]) -> list[Fraction]:
    start, end = min(numbers), max(numbers)
    return [(number - start) / (end - start or 1) for number in numbers]


def _parse_counter(stems: list[str], number_pattern: re.Pattern[str]) -> list[Fraction] | None:
    """Return the values of the field that counts frames, or None if there is no such field."""
    rows = [number_pattern.split(stem) for stem in stems]  # text at even indices, numbers at odd ones
    shortest = min(rows, key=len)
    if _is_original_of_copies(shortest, others := [row for row in rows if row is not shortest]):
        copy_numbers = [Fraction(row[-2].replace(",", ".")) for row in others]
        copy_numbers.insert(rows.index(shortest), min(copy_numbers) - 1)
        return copy_numbers
    for index in range(1, len(shortest), 2):
        numbers = _parse_signed_field(rows, index)
        if numbers is None:
            return None
        if len(set(numbers)) == len(rows) or index == len(shortest) - 2:
            ordered_rows = [row for _, row in sorted(zip(numbers, rows, strict=True))]
            return numbers if _is_one_sequence(ordered_rows, index) else None
    return None


def _is_original_of_copies(original: list[str], copies: list[list[str]]) -> bool:
    """Recognize shot, shot (1), shot (2), as browsers and file managers name them."""
    forms = {("".join(row[:-2]), row[-1]) for row in copies}
    if len(forms) > 1 or len(copies[0]) != len(original) + 2:
        return False
    return forms.pop()[0].rstrip(" (_-") == "".join(original)


def _parse_signed_field(rows: list[list[str]], index: int) -> list[Fraction] | None:
    """A hyphen is a minus sign if only some names have it, or if it starts the name or follows `_`."""
    prefixes = {row[index - 1] for row in rows}
    prefix = min(prefixes, key=len)
    if not prefixes <= {prefix, f"{prefix}-"}:
        return None
    is_all_negative = (index == 1 and prefix == "-") or prefix.endswith(("_-", ".-", "=-"))
    return [
        Fraction(row[index].replace(",", ".")) * (-1 if is_all_negative or row[index - 1] != prefix else 1)
        for row in rows
    ]


def _is_one_sequence(rows: list[list[str]], index: int) -> bool:
    """Check that the fields around the counter at `index` do not alternate, as camera names do."""
    tails = {"".join(row[index + 1 :]) for row in rows}
    has_unique_tails = len(tails) == len(rows) == len({row[index] for row in rows})  # hashes or timestamps
    heads = [[Fraction(text.replace(",", ".")) for text in row[1:index:2]] for row in rows]
    return (len(tails) == 1 or has_unique_tails) and heads == sorted(heads)


def _parse_letters(stems: list[str]) -> list[Fraction] | None:
    """Accept names that differ in one final letter, if the letters are consecutive."""
    if len({stem[:-1] for stem in stems}) > 1:
        return None
    codes = [ord(stem[-1]) for stem in stems]
    return [Fraction(code - min(codes)) for code in codes] if max(codes) - min(codes) < len(codes) else None
