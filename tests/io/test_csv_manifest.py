import pytest

from longflow.errors import LongflowError
from longflow.io.csv_manifest import read_csv_manifest


@pytest.fixture
def read_pairs(tmp_path):
    (tmp_path / "é 1").mkdir()
    for name in "é 1/a.png", "#b.png":
        (tmp_path / name).touch()

    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "pairs.csv").write_bytes(text.encode(encoding))
        rows = read_csv_manifest(tmp_path / "pairs.csv", ("first", "second"), "pairs")
        return [(row["first"], row["second"]) for row in rows]

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        "first,second\né 1/a.png,#b.png",
        "second,first\r#b.png,é 1/a.png\r",
        "\ufeffsep=;\r\n\r\n First ;score;SECOND\r\né 1\\a.png ;1,5; #b.png\r\n;;\r\n",
        'first\tsecond\tnote\n"é 1/a.png"\t"#b.png"\t"two\nlines"\n',
        "name,first,second\n# comment,#b.png,#b.png\npair,é 1/a.png,#b.png\n",
    ],
)
def test_csv_dialects_give_equal_rows(read_pairs, text):
    assert read_pairs(text) == [("é 1/a.png", "#b.png")]


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("first,second\né 1/a.png,#b.png", "cp1252", "line 2: the byte 0xe9 is not UTF-8"),
        ("first,second\né 1/a.png,#b.png", "utf-16", "line 1: .* with the encoding UTF-8"),
        ("first,second\n\né 1/a.png,c.png", "utf-8", "line 3: second is 'c.png', which is not a file"),
        ('first,second,note\n#b.png,#b.png,"open\n#b.png,#b.png,', "utf-8", "line 2: .* quotation marks"),
        ("first,second,first\n", "utf-8", "no header"),
        ("first,second\n", "utf-8", "no pairs"),
    ],
)
def test_invalid_manifest_is_rejected(read_pairs, text, encoding, message):
    with pytest.raises(LongflowError, match=message):
        read_pairs(text, encoding)


def test_filenames_match_in_either_unicode_normal_form(read_pairs, tmp_path):
    (tmp_path / "u\u0308.png").touch()
    assert read_pairs("first,second\ne\u0301 1/a.png,\xfc.png") == [("\xe9 1/a.png", "u\u0308.png")]


def test_oversized_manifest_is_rejected_from_its_size(tmp_path):
    with (path := tmp_path / "pairs.csv").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(LongflowError, match="has 1,099,511,627,776 bytes; expected at most 67,108,864"):
        read_csv_manifest(path, ("first", "second"), "pairs")


def test_filename_that_matches_two_normal_forms_is_rejected(read_pairs, tmp_path):
    for name in "u\u0308\xe9.png", "\xfce\u0301.png":
        (tmp_path / name).touch()
    with pytest.raises(LongflowError, match="differ only in Unicode normal form"):
        read_pairs("first,second\n\xfc\xe9.png,#b.png")
