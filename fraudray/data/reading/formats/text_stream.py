"""A text file's bytes on their way to Arrow's CSV reader."""

import codecs
import io

import pyarrow as pa

from fraudray.data.reading.formats.escapes import Escapes

REPLACEMENT = "\ufffd"


class TextStream(io.RawIOBase):
    """A file's text as valid UTF-8, since Arrow cannot hand over a ragged line that is not, and with no escapes."""

    def __init__(self, source: pa.NativeFile, encoding: str, escapes: Escapes | None) -> None:
        self._source = source
        self._decoder = codecs.getincrementaldecoder(encoding)()
        self._escapes = escapes
        self._unfinished_line = ""
        self._failures: list[Exception] = []
        self.last_character = ""
        self.has_backslash = False

    @property
    def has_replaced(self) -> bool:
        """Whether bytes outside the encoding have been read, and became REPLACEMENT."""
        return self._decoder.errors == "replace"

    def readable(self) -> bool:
        return True

    def raise_failure(self) -> None:
        """Raise what has ended the text early, if anything has."""
        if self._failures:
            raise self._failures.pop()

    def read(self, size: int = -1) -> bytes:
        try:
            return self._next_lines(size)
        except Exception as error:  # if Arrow's thread came to hold it, and so the reader, it would wait for itself
            self._failures.append(error)
            return b""

    def _next_lines(self, size: int) -> bytes:
        while True:
            raw = self._source.read(size)
            try:
                text = self._decoder.decode(raw, final=not raw)
            except UnicodeDecodeError:
                self._decoder.errors = "replace"
                text = self._decoder.decode(raw, final=not raw)
            self.last_character = text[-1:] or self.last_character
            self.has_backslash |= "\\" in text
            text = self._unfinished_line + text
            end = (_end_of_lines(text) if raw else 0) or len(text)
            text, self._unfinished_line = text[:end], text[end:]
            if text or not raw:
                return (self._escapes.rewrite(text) if self._escapes else text).encode()


def _end_of_lines(text: str) -> int:
    """The place after the last line end that is not escaped, or 0."""
    end = text.rfind("\n")
    while end > 0 and text[end - 1] == "\\":
        end = text.rfind("\n", 0, end)
    return end + 1
