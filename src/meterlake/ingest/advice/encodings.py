"""Proposes an encoding for text that is not UTF-8. The advice shows the headers in it, for a person to check."""

import codecs
import re


def likely(start: bytes) -> str:
    """Guess the encoding of a file from its first bytes, `start`. Return "" if they do not show one.

    >>> likely("数据日期,电量".encode("gbk")), likely("Zählerstand;Größe m³".encode("cp1252"))
    ('gb18030', 'cp1252')
    >>> likely("Дата;Время".encode("cp1251"))
    ''
    """
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if start[1:8:2] == bytes(4):  # Latin letters in UTF-16 that has no byte order mark
        return "utf-16-le"
    runs = re.findall(rb"[\x80-\xff]+", start.rpartition(b"\n")[0] or start)
    # Western text has single accented letters within its words, and Chinese has runs of two bytes to a character.
    if runs and all(len(run) <= 2 for run in runs) and any(len(run) == 1 for run in runs):
        return "cp1252"
    try:
        b"".join(run + b" " for run in runs).decode("gb2312")
    except UnicodeError:
        return ""
    return "gb18030" if runs else ""
