"""The compiled scanner of large text files gives what the careful reader gives."""

import random
import tracemalloc
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from support import csv_text, efile, series

from meterlake.config.mapping import Mapping
from meterlake.formats import delimited, numbers, scanner, text
from meterlake.formats import efile as efiles


@pytest.fixture(scope="module", autouse=True)
def compiled():
    assert scanner.is_ready(wait=True)


def scan(data, separator, width, plain=(), quoted=False):
    found = scanner.scan(data + b"\n" * scanner.PADDING, separator, quoted, width, plain)
    return found and (list(zip(*(column.to_pylist() for column in found.columns), strict=True)), found.doubted.tolist())


def test_these_tests_run_with_bounds_checks(monkeypatch):
    def cramped(*sizes, of=scanner._Room.of):
        return (room := of(*sizes))._replace(cells=room.cells[:, :2].copy())

    monkeypatch.setattr(scanner._Room, "of", cramped)
    with pytest.raises(IndexError):
        scan(b"a,b\n" * 9, ",", 2)


def split(data, separator, width):
    """The same, in plain Python. A last line without its end is doubted too."""
    rows, doubted, at = [], [], 0
    for number, line in enumerate(data.splitlines(keepends=True), 1):
        cells = tuple(line.rstrip(b"\r\n").split(separator.encode()))
        if len(cells) == width and line.endswith(b"\n"):
            rows.append(cells)
        else:
            doubted.append([number, at, at + len(line) + (not line.endswith(b"\n"))])
        at += len(line)
    return rows, doubted


@pytest.mark.parametrize("seed", range(300))
def test_any_text_is_split_as_python_splits_it(seed):
    chance = random.Random(seed)
    separator, width = chance.choice(",;\t|"), chance.randint(1, 9)
    letters = bytes(set(chance.choice([b"ab", b"0123456789. ", range(256)])) - set(f"{separator}\r\n".encode()))
    stem = bytes(chance.choices(letters, k=40))
    # Many of these begin alike, and end near the edge of a word.
    words = [stem[: chance.randint(0, 40)] + bytes(chance.choices(letters, k=chance.randint(0, 2))) for _ in range(30)]
    odd = chance.sample(range(1, 300), 6)
    lines = [
        separator.encode().join(
            words[line * column % 30] if chance.random() < 0.8 else chance.choice(words)
            for column in range(chance.randint(0, width + 2) if line in odd else width)
        )
        + chance.choice([b"\n", b"\r\n"])
        for line in range(300)
    ]
    data = b"".join(lines) + chance.choice([b"", separator.encode().join(words[:width])])
    plain = [column for column in range(width) if chance.random() < 0.3]
    assert scan(data, separator, width, plain) == split(data, separator, width)


def test_more_values_than_the_first_table_holds():
    data = b"".join(b"M%d,%d\n" % (number, number % 70_001) for number in range(200_000))
    assert scan(data, ",", 2) == split(data, ",", 2)


@pytest.mark.parametrize("data", [b"a,b\rc,d\n", b"a,b\n" + b"x\n" * 50, b"a,b,c\n"])
def test_irregular_text_is_left_whole_to_the_careful_reader(data):
    assert scan(data, ",", 2) is None


def test_memory_follows_the_size_of_a_wide_text():
    data = b"".join(b",".join(b"%d" % (line * column) for column in range(3000)) + b"\n" for line in range(100))
    tracemalloc.start()
    found = scanner.scan(data + b"\n" * scanner.PADDING, ",", True, 3000, range(1, 3000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(zip(*(column.to_pylist() for column in found.columns), strict=True)) == split(data, ",", 3000)[0]
    assert peak < 20 * len(data)


def test_a_column_that_outgrows_its_room_is_left_to_the_careful_reader():
    assert scan((b"x" * 5000 + b",1" * 99 + b"\n") * 20, ",", 100, range(100)) is None


def test_a_line_past_the_limit_is_doubted():
    data = b"a,b\n" + b"a," + b"b" * 2**21 + b"\na,b\n"
    assert scan(data, ",", 2, [1]) == ([(b"a", b"b")] * 2, [[2, 4, len(data) - 4]])


def test_more_lines_than_the_start_of_the_text_suggests():
    data = (b"a," + b"b" * 70_000 + b"\n") + b"c,d\n" * 50_000
    assert scan(data, ",", 2, [1]) == split(data, ",", 2)


def test_ordinary_quoted_cells_are_scanned_and_escaped_quotes_doubted():
    data = b'"a,b", "c"\r\n"",5" pipe\n"a,b",c\na,b,c\n"say ""a""",c\n'
    rows, doubted = scan(data, ",", 2, quoted=True)
    assert rows == [(b"a,b", b"c"), (b"", b'5" pipe'), (b"a,b", b"c")]
    assert [line for line, _, _ in doubted] == [4, 5]


@pytest.mark.parametrize("cell", [b'"b\nc,d\ne"', b'"b', b'"b"c', b'b,"c\nd,e\n"', b'"b""\nc,d\n"'])
def test_text_with_an_unclosed_quote_is_not_scanned(cell):
    assert scan(b"a,b\n" * 9 + b"a," + cell + b"\n" + b"a,b\n" * 9, ",", 2, quoted=True) is None


def any_number(chance):
    digits = partial(chance.choices, "0123456789")
    whole, fraction = ("".join(digits(k=chance.choice([1, 1, 2, 3, 7, 8, 14, 15, 16, 20]))) for _ in range(2))
    return chance.choice(["", "", "-"]) + whole + chance.choice(["", f".{fraction}", f".{fraction}"])


ODD_NUMBERS = [
    "",
    "-",
    "-0",
    ".5",
    "5.",
    "-.5",
    "+1",
    "1e3",
    "1.2.3",
    "--1",
    "1-",
    "nan",
    "inf",
    "0x1",
    "１２",
    "3 kWh",
]


@pytest.mark.parametrize("marks", [".", ",", ".,"])
@pytest.mark.parametrize("decimal", ".,")
def test_a_number_is_the_same_to_the_last_bit(marks, decimal):
    chance, style = random.Random(marks), numbers.Style(decimal, "kWh")
    cells = [any_number(chance).replace(".", chance.choice(marks)) for _ in range(20_000)] + ODD_NUMBERS
    found = scanner.scan("".join(f"{cell};\n" for cell in cells).encode() + bytes(scanner.PADDING), ";", True, 2, [0])
    values = found.decimals[0].values.tolist()
    plain = [(cell, value) for cell, value in zip(cells, values, strict=True) if not np.isnan(value)]
    assert len(plain) > 5000 and all(repr(float(cell.replace(",", "."))) == repr(value) for cell, value in plain)
    quick, careful = numbers.read(pa.array(cells), style, found.decimals[0]), numbers.read(pa.array(cells), style)
    assert [list(map(repr, part.tolist())) for part in quick] == [list(map(repr, part.tolist())) for part in careful]


def contents(loaders):
    """All that a sheet's blocks say, with lines counted through the file. Blank rows say nothing."""
    rows, broken, short, offset, passed_over = [], [], {}, 0, 0
    for block in (load() for load in loaders):
        read = [numbers.read(one, numbers.Style(), block.decimals.get(at)) for at, one in enumerate(block.columns)]
        cells = zip(*(column.to_pylist() for column in block.columns), strict=True)
        values = zip(*(map(repr, part.tolist()) for pair in read for part in pair), strict=True)
        found = zip((block.lines + offset).tolist(), cells, values, strict=True)
        rows += [row for row in found if "".join(row[1]).strip()]
        broken += [row._replace(line=row.line + offset) for row in block.broken]
        short |= {line + offset: count for line, count in block.short.items()}
        offset, passed_over = offset + block.span, passed_over + block.passed_over
    return rows, sorted(broken), short, offset, passed_over


def any_table(chance, separator, width, start=""):
    """Rows that repeat themselves, with a few of the things that senders get wrong."""
    words = [
        "M1",
        "M12",
        "a b",
        "",
        "电表",
        "x" * 16,
        "x" * 17,
        "2024-03-04 10:00",
        f'"M1{separator}a"',
        '" M1"',
        " M1",
    ]
    row = separator.join(["7"] * width)
    odd = ['""', '5" pipe', '"a ""b"""', '"a"b', '"a', 'a"', '"', f'"a{separator}"', f'"{separator}"', "a\rb", "\0"]
    odd += [f'"a\n{row}\n{row}"', f'"\n{row}\n"', '"a""\r\n""b"', '"' + f"{row}\n" * 120 + '"', ' "a\nb"', *ODD_NUMBERS]
    odd, rate, quoted = chance.sample(odd, 6), chance.choice([0, 0.001, 0.01]), chance.choice([0, 0.5, 1])
    lines = []
    for line in range(400):
        cells = [
            any_number(chance) if column == width - 1 else words[(line * column + (chance.random() < 0.2)) % len(words)]
            for column in range(width if chance.random() > 2 * rate else chance.randint(0, width + 2))
        ]
        cells = [f'"{cell}"' if '"' not in cell and chance.random() < quoted else cell for cell in cells]
        cells = [chance.choice(odd) if chance.random() < rate else cell for cell in cells]
        lines.append((start if chance.random() > rate else "") + separator.join(cells) + chance.choice(["\n", "\r\n"]))
    return "".join(lines)[: chance.choice([None, None, -1, -4])]


@pytest.mark.parametrize("seed", range(200))
def test_any_file_is_read_as_the_careful_reader_reads_it_whole(tmp_path, monkeypatch, seed):
    chance, path = random.Random(seed), tmp_path / "table"
    if seed % 4:
        separator, width = chance.choice(",;\t| "), chance.randint(1, 6)
        path.write_bytes(f"head\n{any_table(chance, separator, width)}".encode())
        (sheet,) = delimited.open_csv(path, Mapping(separator=separator), None)
    else:
        width, encoding, rows = 7, chance.choice(["utf-8", "gb18030"]), any_table(chance, "\t", 6, "#\t")
        path.write_bytes(("\t".join(["@", *efiles.COLUMNS]) + f"\n{rows}").encode(encoding))
        (sheet,) = efiles.open_efile(path, Mapping(encoding=encoding), None)
    blocks = partial(
        sheet.blocks, 2, width, frozenset(at for at in range(seed % 4 == 0, width) if chance.random() < 0.5)
    )
    monkeypatch.setattr(text, "SCAN_BYTES", 2**60)
    careful = contents(blocks())
    monkeypatch.setattr(text, "SCAN_BYTES", 0)
    monkeypatch.setattr(text, "_SMALL_BYTES", chance.choice([100, 1000]))
    monkeypatch.setattr(text, "_ONE_BLOCK_BYTES", 0)
    monkeypatch.setattr(text, "BLOCK_BYTES", chance.choice([3000, 10**6]))
    assert contents(blocks()) == careful


@pytest.mark.parametrize("damage", [b"\xb5\xe7\xb1\xed", "\ufffd".encode()])
def test_both_readers_go_by_most_rows_for_the_encoding_of_an_efile(tmp_path, monkeypatch, damage):
    row = b"#\tM1\tSY\tPAP\t20240304100000\t1.5\t%s\n"
    header, sound = "\t".join(["@", *efiles.COLUMNS]).encode() + b"\n", row % "电表".encode() * 200
    (path := tmp_path / "table").write_bytes(header + sound + row % damage + sound)
    (sheet,), found = efiles.open_efile(path, Mapping(), None), []
    for least in (2**60, 0):
        monkeypatch.setattr(text, "SCAN_BYTES", least)
        found.append(contents(sheet.blocks(2, 7, frozenset([5]))))
    assert found[0] == found[1] and [row.line for row in found[0][1]] == [202]


def test_small_files_come_to_use_the_scanner_once_they_add_up(tmp_path, monkeypatch):
    (path := tmp_path / "table").write_bytes(b"a,b\n" + b"M1,1.5\n" * 10_000)
    monkeypatch.setattr(text, "_bytes_read", 0)
    monkeypatch.setattr(text, "SCAN_BYTES", 200_000)
    (sheet,) = delimited.open_csv(path, Mapping(), None)
    assert [bool(next(sheet.blocks(2, 2, frozenset([1])))().decimals) for _ in range(4)] == [False, False, True, True]


def spoilt(lines, separator, seed):
    chance, lines = random.Random(seed), list(lines)
    changes = [
        lambda line: line + b"\n",
        lambda line: line + separator,
        lambda line: line + separator + b"more",
        lambda line: line[: len(line) // 2],
        lambda line: line + b"\n" + separator * line.count(separator),
        lambda line: line.replace(b"2024", b"20x4"),
        lambda line: line.replace(separator, b" " + separator + b" "),
        lambda line: line + b"\n" + lines[0],
    ]
    for at, change in zip(chance.sample(range(30, len(lines)), 2 * len(changes)), changes * 2, strict=True):
        lines[at] = change(lines[at])
    return chance.choice([b"\n", b"\r\n"]).join(lines) + chance.choice([b"", b"\n"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["csv", "efile"])
def test_a_lake_is_the_same_whichever_reads_its_file(new_site, monkeypatch, kind, seed):
    readings = [one for meter in range(40) for one in series(np.arange(100) * (meter + 1), f"M{meter}", step=900)]
    name, data = efile(readings) if kind == "efile" else ("day.csv", csv_text(readings).encode())
    data = spoilt(data.splitlines(), b"\t" if kind == "efile" else b",", seed)
    monkeypatch.setattr(text, "BLOCK_BYTES", 50_000)
    scans, lakes = [], []
    monkeypatch.setattr(scanner, "scan", lambda *given, real=scanner.scan: scans.append(real(*given)) or scans[-1])
    for least in (2**60, 0):
        monkeypatch.setattr(text, "SCAN_BYTES", least)
        (site := new_site()).run(site.write(name, data))
        assert site.one("SELECT count(*) FROM original") > 3980
        lakes.append((site.figures(), site.rows("SELECT line, reason, raw FROM quarantine ORDER BY ALL")))
        assert bool(scans) == (least == 0)
    assert all(scans) and sum(len(one.doubted) for one in scans) >= 6
    assert lakes[0][1] and lakes[0] == lakes[1]
