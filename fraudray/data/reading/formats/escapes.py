"""Backslash escapes in delimited text, rewritten as the standard quoting that Arrow reads.

Spark writes a quote inside quotes as `\\"`. Redshift and Snowflake put a backslash before a separator or a line end in
an unquoted value. Arrow's own escape option would also eat the backslashes of `\\N` and `C:\\temp`, and a file does not
say which style it has. So a record is rewritten only if it has the right number of fields when read that way.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

_STANDARD_QUOTED = r'"(?:[^"]++|"")*+"'
_ESCAPED_QUOTED = r'"(?:[^"\\]++|\\[\s\S])*+"'
_END = r"(?:\r?\n|\Z)"


@dataclass(frozen=True)
class Escapes:
    """The backslash escapes of one file. Where it is known to use them, `\\\\` stands for one backslash too."""

    delimiter: str
    width: int
    in_quoted: bool = False
    in_unquoted: bool = False

    def learnt_from(self, sample: str) -> "Escapes":
        """These escapes, with the kinds of field in which the sample shows them."""
        fields = [field for record in self._escaped_records(sample) for field in self._fields(record[0])]
        quoted = {field.startswith('"') for field in fields if self._telling.search(field)}
        return replace(self, in_quoted=True in quoted, in_unquoted=False in quoted)

    def rewrite(self, text: str) -> str:
        """Whole lines of text, with standard quoting in place of escapes."""
        pieces, end = [], 0
        for record in self._escaped_records(text):
            pieces += [
                text[end : record.start()],
                self.delimiter.join(map(self._requote, self._fields(record[0]))),
                "\n",
            ]
            end = record.end()
        return "".join([*pieces, text[end:]])

    def _escaped_records(self, text: str) -> Iterator[re.Match[str]]:
        if "\\" not in text and not self.in_unquoted:
            return
        mark = self._mark()
        standard, escaped = self._record(self._standard_field), self._record(self._escaped_field)
        any_width = re.compile(rf"{self._standard_field}(?:[{self.delimiter}]{self._standard_field})*+\r?\n|.*\n?")
        start = 0
        while escape := mark.search(text, start):
            record = escaped.match(text, start)
            if record and record.end() > escape.start() and self._is_better(record, standard):
                yield record
                start = record.end()
            else:
                # By records, not lines, as a quoted value may span lines.
                start = self._skip(text, start, escape.start(), any_width)

    def _mark(self) -> re.Pattern[str]:
        """What a record that needs rewriting must hold. Where values are unquoted, one may begin with a quote."""
        if self.in_unquoted:
            return re.compile(rf'{self._telling.pattern}|\\\\|"')
        return re.compile(rf"{self._telling.pattern}|\\\\") if self.in_quoted else self._telling

    def _is_better(self, record: re.Match[str], standard: re.Pattern[str]) -> bool:
        """Whether a record with escapes is a better reading than standard quoting gives."""
        rival = standard.match(record.string, record.start())
        if rival and rival.end() < record.end():  # it is right, unless it leaves the rest of a value behind
            return not standard.match(record.string, rival.end())
        return not rival or (rival.end() == record.end() and (self.in_quoted or self.in_unquoted))

    @staticmethod
    def _skip(text: str, start: int, mark: int, any_record: re.Pattern[str]) -> int:
        """The start of the record that holds `mark`, or of the next one if that is where `start` is."""
        for record in any_record.finditer(text, start):
            if record.end() > mark:
                return record.start() if record.start() > start else record.end()
        return len(text)

    @cached_property
    def _telling(self) -> re.Pattern[str]:
        """An escape that changes where a field ends."""
        return re.compile(rf'\\["{self.delimiter}\r\n]')

    @property
    def _standard_field(self) -> str:
        return rf'(?:{_STANDARD_QUOTED}|[^"{self.delimiter}\r\n]*+)'

    @property
    def _escaped_field(self) -> str:
        return rf"(?:{_ESCAPED_QUOTED}(?=[{self.delimiter}\r\n]|\Z)|(?:[^\\{self.delimiter}\r\n]++|\\[\s\S])*+)"

    def _record(self, field: str) -> re.Pattern[str]:
        return re.compile(rf"(?>{field})(?:[{self.delimiter}](?>{field})){{{self.width - 1}}}{_END}")

    def _fields(self, record: str) -> list[str]:
        fields: list[str] = re.findall(rf"({self._escaped_field})(?:[{self.delimiter}]|{_END})", record)
        return fields[: self.width]

    def _requote(self, field: str) -> str:
        is_quoted = field.startswith('"') and bool(re.fullmatch(_ESCAPED_QUOTED, field))
        if "\\" in field and ((self.in_quoted if is_quoted else self.in_unquoted) or self._telling.search(field)):
            value = re.sub(rf"""\\([\\"'{self.delimiter}\r\n])""", r"\1", field[1:-1] if is_quoted else field)
        elif is_quoted or not field.startswith('"'):
            return field
        else:
            value = field
        return '"' + value.replace('"', '""') + '"'
