"""Reading the tables of `loopgrad replay`."""

import math

import pytest

import loopgrad as lg
from loopgrad.tuning import tables


def read(folder, text, encoding="utf-8"):
    (path := folder / "table.csv").write_bytes(text.encode(encoding))
    return tables.read(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "x,l,time_ms\n1,a,1.5\n2,b,\n4,a,1200\n",
        "x;l;time_ms\r\n1;a;1,5\r\n2;b;\r\n4;a;1200\r\n;;\r\n",
        'x,l,time_ms\n1,a,"1,5"\n2,b\n4,a,"1,2e3"',
        "Measured, 2026\n\nTime_ms\tX \tL\n1.5\t1.0\ta\nNaN\t2\tb\n\n1200\t4\ta\n",
        "L;time_ms;x\nA;1,5;1\nB;;2\na;1\u00a0200;4\n",
        "time_ms by block size\nx|l|time_ms\n1|a|1.5\n2|b|\n4|a|1200\n",
        '"x";"l";"time_ms"\n"1";"a";"1,5"\n"2";"b";""\n"4";"a";"1200"\n',
        ",x,l,time_ms\r0,1,a,1.5\r1,2,b,failed\r2,4,a,1200\r",
    ],
)
def test_tables_as_people_save_them(tmp_path, text, encoding):
    _, columns, times = read(tmp_path, text, encoding)
    assert (columns, times.tolist()) == (
        {"x": [1, 2, 4], "l": ["a", "b", "a"]},
        [1.5, math.inf, 1200],
    )
    assert list(columns) == ["l", "x"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_names_keep_their_letters_and_commas(tmp_path, encoding):
    table = read(tmp_path, "Höhe (x, y);time_ms\né;1,5\nè;2,5\n", encoding)
    assert (table.columns, table.times.tolist()) == ({"höhe (x, y)": ["é", "è"]}, [1.5, 2.5])


@pytest.mark.parametrize(
    "text", ["x,time_ms\n1,2\n2,3\n3,1.125\n", "x;time_ms\n1;2,000\n2;3,000\n3;1,125\n"]
)
def test_three_decimals_are_not_thousands(tmp_path, text):
    assert read(tmp_path, text).times.tolist() == [2, 3, 1.125]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column named time_ms"),
        ("x,time_ms\n", "no rows"),
        ("time_ms\n1\n", "no columns of parameters"),
        ("x,x,time_ms\n1,1,1\n", "two columns named x"),
        ("x,time_ms\n1,2\n2,1,5\n", "line 3 has 3 cells"),
        ("x,time_ms\n1,2\n2,-1\n", "line 3: time_ms must be a positive number"),
        ("x,time_ms\n1,fast\n", "line 2: time_ms"),
        ("x;time_ms\n1;2,5\n2;3,5\n3;1.200\n", "line 4: '1.200' has another decimal mark"),
        ('x,time_ms\n1,900\n2,800\n3,"1,200"\n', "line 4: write '1,200' without"),
        ("x\ttime_ms\n1\t900\n2\t1.200\n3\t1.300\n", "line 3: write '1.200' without"),
        ('x,time_ms\n1,"1,200"\n2,"1,300"\n', "line 2: write '1,200' without"),
        ("x;time_ms\n1.024;1,5\n2.048;2,5\n", "line 2: write '1.024' without"),
        ("A title\n\nx,time_ms\n1,2\n2,fast\n", "line 5: time_ms"),
    ],
)
def test_bad_tables(tmp_path, text, message):
    with pytest.raises(lg.Error, match=message):
        read(tmp_path, text)
