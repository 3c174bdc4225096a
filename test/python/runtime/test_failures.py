import pytest

import loopgrad as lg


def test_a_key_error_shows_its_source_on_lines_of_their_own():
    with pytest.raises(KeyError) as raised:
        lg.jit(lambda table: table["b"])({"a": 1.0})
    key, place, *_ = str(raised.value).splitlines()
    assert key == "'b'" and "test_failures.py" in place
