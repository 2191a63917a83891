from pathlib import Path

import numpy as np
import pytest

from uda_lightning.data import read_points
from uda_lightning.data.points.cloud import AUTO
from uda_lightning.data.points.readers import read_cloud
from uda_lightning.errors import DataError


def saved_somehow(points, random):
    """The text of a file, in a random mix of the ways that people and programs write one."""
    pick = lambda *options: options[random.integers(len(options))]  # noqa: E731
    separator = pick(" ", "   ", "\t", ",", ", ", ";")
    decimal = "." if "," in separator else pick(".", ",")
    style = pick("{:.3f}", "{:+.3f}", "{:.6e}")
    columns = {
        axis: [style.format(value).replace(".", decimal) for value in points[:, place]]
        for place, axis in enumerate("xyz")
    }
    for extra in ("intensity", "red", "green")[: random.integers(4)]:
        columns[extra] = [str(value) for value in random.integers(256, size=len(points))]
    names, lines = list(columns), []
    if pick(True, False):
        lines.append(pick("Scan of the hall", "Export 2024-05-01", "# made by a scanner", "Café n° 3"))
    if pick(True, False):
        names = list(random.permutation(names))
        spell = pick(str, str.upper, "{} [m]".format, '"{}"'.format)
        lines.append(pick("", "//", "# ") + separator.join(map(spell, names)))
    if pick(True, False):
        lines.append(str(len(points)))
    quote = pick("{}", '"{}"') if separator in ",;" else "{}"
    ending = pick("", separator.strip() or " ")
    for row in range(len(points)):
        lines.append(separator.join(quote.format(columns[name][row]) for name in names) + ending)
        if random.random() < 0.05:
            lines.append(pick("", " ", separator * 2))
    return pick("", "\ufeff") + pick("\n", "\r\n", "\r").join(lines) + pick("", "\n")


@pytest.mark.parametrize("seed", range(6))
def test_files_as_people_save_them_give_the_clean_result(seed):
    random = np.random.default_rng(seed)
    for _ in range(60):
        points = random.integers(-99_999, 99_999, (random.choice([2, 9, 250]), 3)) / 1000
        text = saved_somehow(points, random)
        Path("scan.csv").write_bytes(text.encode())
        np.testing.assert_allclose(read_points("scan.csv"), points, atol=1e-9, err_msg=repr(text[:300]))


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2\n1.5,2,3\n4,5,6\n",
        ",0,1,2\n0,1.5,2,3\n1,4,5,6\n",
        ",x,y,z\n0,1.5,2,3\n1,4,5,6\n",
        "name,x,y,z\ntop left,1.5,2,3\nb,4,5,6\n",
        "# columns: x y z intensity\n1.5 2 3 9\n4 5 6 9\n",
        '"x" "y" "z"\n"1" 1.5 2 3\n"2" 4 5 6\n',
        "p1 1.5 2 3\np2 4 5 6\n",
        "sep=;\nID;Northing;Easting;Elevation\n1;2;1,5;3\n2;5;4;6\n",
        "1\n1.5 2 3\n1\n4 5 6\n",
        "1.5 2 3\nnan nan nan\n4 5 6\n",
        '"1,5","2","3"\n"4","5","6"\n',
        "1\n1.5 2 3\n4 5 6\n",
        "1.5,2,3,7,9\n4,5,6,,9\n",
        "1,500\t2,000\t3,000\n4,000\t5,000\t6,000\n",
        "x,y,z,\n1.5,2,3,\n,,,\n4,5,6,\n",
    ],
)
def test_particular_layouts(text):
    Path("scan.txt").write_text(text)
    assert read_points("scan.txt").tolist() == [[1.5, 2, 3], [4, 5, 6]]


def test_row_numbers_are_not_taken_for_x():
    Path("scan.txt").write_text("".join(f"{row + 1} {row}.5 2 3\n" for row in range(6)))
    assert read_points("scan.txt")[:, 0].tolist() == [0.5, 1.5, 2.5, 3.5, 4.5, 5.5]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y,z\n1,5,2,5,3,5\n", "decimal commas"),
        ("1,05,2,5,3,5\n4,5,5,5,6,5\n", "both between columns and as the decimal mark"),
        ("1,5,2,5,3,5\n4,5,5,6,5\n7,5,8,5,9,5\n", "line 2"),
        ("1,234;2.5;3\n4;5;6\n", "ambiguous"),
        ("id,a,b,c\n7,1,2,3\n", "called x, y and z"),
        ("1 2 3\n4 5 6\n7 8", "line 3"),
        ("1 2 3 9\n4 5 6 9\n7 8 9", "line 3"),
        ("x,y,z\nn/a,2,3\n4,5,6\n7,8,9\n", "line 2"),
        ("x,y,z\n,2,3\n4,5,6\n7,8,9\n", "line 2"),
        ("1,2,3\n#VALUE!,5,6\n7,8,9\n", "line 2"),
        ("Point ID X Y Z Intensity\n7 1 2 3 9\n", "names 6 columns but the rows have 5"),
        ("id E N H\n1001 1 2 3\n", "called x, y and z"),
        ("1 oops 3\n4 5 6\n7 8 9\n", "line 1"),
        ("1,2,3\n4,5,6\nTotal,7,9\n", "line 3"),
        ("3\n1 2 3\n4 5 6\n", "declares 3 rows but holds 2"),
        ("822\t-1,380\t2,754\n-2,901\t1,881\t261\n", "-1,380 on line 1 .* thousands"),
        ("500,100\t4,000,200\t1,300\t7\n", "thousands"),
        ("1,500.5;2.5;3.5;7\n", "thousands"),
        ("timestamp px py pz\n7 1 2 3\n", "called x, y and z"),
        ("1 2\n3 4\n", "three or more numbers"),
    ],
)
def test_an_ambiguous_or_broken_file_names_the_cause(text, cause):
    Path("scan.txt").write_text(text)
    with pytest.raises(DataError, match=rf"scan\.txt.*{cause}"):
        read_points("scan.txt")


def test_a_first_point_of_0_1_2_is_not_a_header():
    Path("scan.xyz").write_text("0 1 2\n1.5 2 3\n")
    assert read_points("scan.xyz").tolist() == [[0, 1, 2], [1.5, 2, 3]]


def test_utf16_is_named():
    Path("scan.txt").write_text("1 2 3\n", encoding="utf-16")
    with pytest.raises(DataError, match="save it as UTF-8"):
        read_points("scan.txt")


@pytest.mark.parametrize(
    ("text", "column", "labels"),
    [
        ("1 2 3 7\n", AUTO, [7]),
        ("1 2 3 4 5 7\n", AUTO, None),
        ("1 2 3 4 5 7\n", 5, [7]),
        ("Part2,x,y,z\n7,1,2,3\n", "part2", [7]),
    ],
)
def test_label_columns(text, column, labels):
    Path("scan.txt").write_text(text)
    found = read_cloud(Path("scan.txt"), label_column=column).labels
    assert (None if found is None else found.tolist()) == labels
