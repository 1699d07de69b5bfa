from longflow.reporting.text_table import format_table


def test_columns_are_aligned_and_short_rows_padded():
    lines = format_table(["clip", "frames", "gap"], [["a", 1200, 1], ["longer", 3]]).split("\n")
    assert lines == ["clip    frames  gap", "a         1200    1", "longer       3"]


def test_cells_are_neither_interpreted_nor_wrapped():
    name = "[bold]:smile:" + " word" * 60
    assert format_table(["name"], [[name]]) == f"name\n{name}"
