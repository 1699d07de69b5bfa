import pytest

from longflow.dataset.store.attributes import check_attributes

VALID_ATTRIBUTES = {
    "split": "train",
    "eyes": 1,
    "frames": 3,
    "width": 4,
    "height": 2,
    "fps": 24.0,
    "labelled": {"forward_1": [[0, 1]], "backward_2": [[2]], "forward_9": [[]]},
}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"eyes": True}, "'eyes' is True: .* integer"),
        ({"eyes": 3}, "eyes is 3; expected an integer from 1 to 2"),
        ({"width": "4"}, "'width' is '4': .* integer"),
        ({"split": None}, "'split' is None: .* string"),
        ({"labelled": {"forward_1": [[0.0]]}}, "'labelled.forward_1.0.0' is 0.0: .* integer"),
        ({"labelled": {"forward_1": [[0, 0]]}}, "expected distinct frames"),
        ({"labelled": {"forward_1": [[0], [0]]}}, "lists 2 eyes; expected 1"),
        ({"labelled": {"backward_2": [[1]]}}, "frames 1 to 1; expected 2 to 2"),
        ({"labelled": {"stereo": [[0]]}}, "expected 2 in a clip with stereo labels"),
        ({"objects": 1, "cuts": []}, "'not_triangles' is missing"),
        ({"objects": 1, "cuts": [4], "not_triangles": []}, "cuts has frames 4 to 4; expected 0 to 3"),
    ],
)
def test_invalid_attribute_error_names_the_key_and_value(overrides, message):
    check_attributes(VALID_ATTRIBUTES)
    with pytest.raises(ValueError, match=message):
        check_attributes(VALID_ATTRIBUTES | overrides)
