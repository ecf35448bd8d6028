"""What a table's columns mean: which hold flags, which hold label names, and which are neither."""

import re
from collections import Counter
from functools import lru_cache

from retrieval.data.files.finding import fold, listing
from retrieval.data.readers.common.collector import Collector
from retrieval.data.readers.common.text import line_error
from retrieval.data.readers.tables.cells import MISSING, annotated, is_bracketed, labels_in, whole_numbers
from retrieval.data.readers.tables.headings import BOOKKEEPING, LABEL_HEADING, heading_key
from retrieval.data.readers.tables.sheet import Sheet
from retrieval.errors import InputError

_LIST_HEADING = re.compile(r"labels|tags|keywords|classes|categories|target")
_ROW_HEADING = re.compile(r"|id|nr|index|imageid|unnamed\d*|kfold")
_SPLIT_HEADING = re.compile(r"is(val|valid|validation|test|train)")
_REMARK_HEADING = re.compile(r"(note|comment|remark|caption|description)s?|width|height|no|row|fold")
_PRESENCE_HEADING = re.compile(r"present|presence|confidence|value")
_ATTRIBUTE_HEADING = re.compile(r"difficult|truncated|occluded|crowd|is.+|[xy](min|max|\d)?")
_TRUE = {"true", "t", "yes", "y", "x", "✓", "✔", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "vero"}
_FALSE = {"", "false", "f", "no", "n", "-", "falsch", "nein", "faux", "non", "falso"}
_SEPARATORS = {"space": r"\s", "comma": ",", "semicolon": ";", "none": r"(?!)"}


@lru_cache(maxsize=1024)
def _number(cell: str) -> float | None:
    """A cell as a number: 1 for any way of saying yes, 0 for no, and None for other text."""
    text = fold(cell)
    if text in _TRUE or text in _FALSE:
        return float(text in _TRUE)
    try:
        return float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None


class Columns:
    """Reads the labels out of those patterns of a sheet that `first_lines` gives a line for."""

    def __init__(
        self, sheet: Sheet, first_lines: dict[int, int], split: int | None, found: Collector
    ) -> None:
        self.sheet, self.first_lines, self.found = sheet, first_lines, found
        self.patterns = {number: sheet.patterns[number] for number in first_lines}
        width = max(map(len, self.patterns.values()), default=0)
        self.headings = [str(column) for column in range(width)] if sheet.headings is None else sheet.headings
        self.keys = [heading_key(heading) for heading in self.headings]
        # The distinct cells of each column.
        self.values = [
            {cells[column] for cells in self.patterns.values() if column < len(cells)}
            for column in range(len(self.headings))
        ]
        self.columns = [
            column
            for column, heading in enumerate(self.headings)
            if column != split and (heading or any(value.strip() for value in self.values[column]))
        ]
        named = self._beside_corners() or [column for column in self.columns if self._names_labels(column)]
        # Beside other columns of flags, a column of flags called "tag" is one more class.
        flags = [
            column for column in self.columns if self._holds_flags(column) and not self._is_aside(column)
        ]
        ticked = [column for column in flags if any(value.strip() for value in self.values[column])]
        self.named = [] if len(ticked) > 1 and set(named) <= set(flags) else named
        self.ticked = [] if sheet.headings is None and self.named else ticked
        self.flagged = not self.named and bool(ticked or (flags and len(flags) == len(self.columns)))

    def labels(self, separator: str | None, repeated: bool) -> dict[int, list[int]]:
        """The class numbers of each pattern. `repeated` says that some picture has rows that differ."""
        return self._from_flags() if self.flagged else self._from_names(separator, repeated)

    def _names_labels(self, column: int) -> bool:
        return bool(LABEL_HEADING.fullmatch(self.keys[column])) or any(map(annotated, self.values[column]))

    def _beside_corners(self) -> list[int]:
        """With no header, four or more columns of numbers are a box's corners or a picture's size."""
        numeric = [
            column
            for column in (self.columns if self.sheet.headings is None else ())
            if all(re.fullmatch(r"([-\d.,\s]|(?<=\d)[eE]\+?)*", value) for value in self.values[column])
        ]
        if len(numeric) < 4 or sum(not self._holds_flags(column) for column in numeric) < 2:
            return []
        names = [column for column in self.columns if column not in numeric]
        if not names and any(not "".join(row[numeric[-1] :]).strip() for row in self.patterns.values()):
            return []  # Class numbers, of which some pictures have fewer.
        if len(names) != 1:
            raise self._unclear_error(self.columns)
        return names

    def _holds_flags(self, column: int) -> bool:
        """Whether most of a column's cells are flags: the others are then slips, and are reported."""
        if all(_number(value) in (-1, 0, 1) for value in self.values[column]):
            return True
        cells = [cell for row in self.patterns.values() for cell in row[column : column + 1] if cell.strip()]
        return 2 * sum(_number(cell) in (0, 1) for cell in cells) >= len(cells)

    def _is_aside(self, column: int) -> bool:
        """Whether a column's heading says that it holds row numbers, folds or remarks."""
        key = self.keys[column]
        if key in ("unlabeled", "unlabelled") and self._holds_flags(column):  # It marks the lack of a class.
            return True
        if _ROW_HEADING.fullmatch(key) or BOOKKEEPING.fullmatch(key):
            return bool(key) or column == 0
        if _SPLIT_HEADING.fullmatch(key):  # Beside is_car, is_train is a class.
            others = (
                h for h, k in zip(self.headings, self.keys, strict=True) if not _SPLIT_HEADING.fullmatch(k)
            )
            return not any(re.match(r"(?i:is)[\s_.-]|[Ii]s[A-Z]", heading.strip()) for heading in others)
        filled = [value for value in self.values[column] if value.strip()]
        return bool(_REMARK_HEADING.fullmatch(key)) and not (
            filled and all(_number(v) in (0, 1) for v in filled)
        )

    def _from_flags(self) -> dict[int, list[int]]:
        classes = [column for column in self.columns if not self._is_aside(column) and self._is_class(column)]
        texts = [column for column in self.columns if column not in classes and not self._is_aside(column)]
        if len(classes) == 1 and any(
            _number(value) is None for column in texts for value in self.values[column]
        ):
            raise self._unclear_error(sorted(classes + texts))
        self._note_unused(classes)
        for name, count in Counter(fold(self.headings[column]) for column in classes).items():
            if count > 1 or not name:
                cause = f"two columns are called {name!r}" if name else "a column of flags has no heading"
                raise line_error(self.sheet.path, self.sheet.header_line, f"{cause}.")
        written = {value for column in classes for value in self.values[column]}
        zeros = any(value.strip() and _number(value) == 0 for value in written)
        for column in classes:
            for value in self.values[column]:
                if _number(value) not in (0, 1) and (zeros or _number(value) != -1):
                    raise self._flag_error(column, allowed=(0, 1) if zeros else (-1, 0, 1))
        for number, cells in self.patterns.items():
            self._require_width(number, cells, classes[-1] + 1 if zeros and classes else 0)
        ones = {value for value in written if _number(value) == 1}
        numbers = [(column, self.found.class_number(self.headings[column])) for column in classes]
        return {
            number: [label for column, label in numbers if column < len(cells) and cells[column] in ones]
            for number, cells in self.patterns.items()
        }

    def _is_class(self, column: int) -> bool:
        """Free text and measurements are not classes. Scores, counts and unknown ticks might be."""
        values = self.values[column]
        numbers = [_number(value) for value in values if value.strip()]
        tick = len(numbers) == 1 and len(values) > 1
        scores = all(number is not None and 0 <= number <= 1 for number in numbers)
        return self._holds_flags(column) or tick or scores or 0 in numbers

    def _flag_error(self, column: int, allowed: tuple[int, ...]) -> InputError:
        number, value = next(
            (number, cell)
            for number, cells in self.patterns.items()
            for cell in cells[column : column + 1]
            if _number(cell) not in allowed
        )
        cause = f"column {self.headings[column]!r} holds {value!r}, which is neither yes nor no."
        return line_error(
            self.sheet.path, self.first_lines[number], f"{cause} Write 1 or 0, or delete the column."
        )

    def _from_names(self, separator: str | None, repeated: bool) -> dict[int, list[int]]:
        columns = self.named or [column for column in self.columns if not self._is_aside(column)]
        if not columns or (not self.named and len(columns) > 1 and self.sheet.headings is not None):
            raise self._unclear_error(self.columns)
        numbering = [column for column in self.named if self._numbers_another(column, self.named)]
        columns = [column for column in columns if column not in numbering]
        # A row may say that its label is absent, as in Open Images.
        presence = [
            column
            for column in self.columns
            if column not in columns
            and _PRESENCE_HEADING.fullmatch(self.keys[column])
            and self._holds_flags(column)
        ]
        rivals = [column for column in self.ticked if not _ATTRIBUTE_HEADING.fullmatch(self.keys[column])]
        if len(set(rivals) - {*columns, *numbering, *presence}) > 1:
            raise self._unclear_error(sorted({*columns, *rivals}))
        self._note_unused(columns + presence)
        last = len(self.headings)
        texts = {}
        for number, cells in self.patterns.items():
            # An unquoted list in the last column spills into further cells.
            spilled = cells[last:] if columns[-1] == last - 1 else ()
            self._require_width(number, cells[: len(cells) - len(spilled)], 0)
            texts[number] = [cells[column] for column in columns if column < len(cells)] + list(spilled)
        firsts = {text.strip(): number for number in reversed(texts) for text in texts[number]}
        self._note_missing(firsts)
        self._refuse_flags(firsts)
        parting = re.compile(self._separator(separator, firsts, self.keys[columns[0]], repeated))
        names = {
            n: [name for text in listed for name in labels_in(text, parting)] for n, listed in texts.items()
        }
        labels, whole = {}, whole_numbers({name for listed in names.values() for name in listed})
        for number, listed in names.items():
            present = [self.found.class_number(whole.get(name, name)) for name in listed]
            flags = [cell for column in presence for cell in self.patterns[number][column : column + 1]]
            labels[number] = (
                [] if any(cell.strip() and _number(cell) in (0, -1) for cell in flags) else present
            )
        return labels

    def _refuse_flags(self, cells: dict[str, int]) -> None:
        """Cells such as 1,0,0 would be taken for the classes 1 and 0."""
        digits = [re.sub(r"[\[\](),;|\s]|\.0?", "", text) for text in cells if text]
        if len(set(map(len, digits))) == 1 and all(re.fullmatch("[01]{3,}", text) for text in digits):
            text, number = min((item for item in cells.items() if item[0]), key=lambda item: item[1])
            cause = f"{text[:40]!r} looks like a flag for each class. Give each class a column of its own."
            raise line_error(self.sheet.path, self.first_lines[number], cause)

    def _note_missing(self, cells: dict[str, int]) -> None:
        """`cells` gives the first pattern that holds each text."""
        others = cells.keys() - MISSING - {""}
        if "NA" in cells and others and all(re.fullmatch(r"[A-Z]{2}([,;|\s]+[A-Z]{2})*", x) for x in others):
            cause = "'NA' may be a label like the others, or no value. Rename it, or leave the cell empty."
            raise line_error(self.sheet.path, self.first_lines[cells["NA"]], cause)
        if missing := sorted(MISSING & cells.keys()):
            self.found.note(self.sheet.path, "missing_value", f"read as no label: {', '.join(missing)}")

    def _separator(self, given: str | None, cells: dict[str, int], heading: str, repeated: bool) -> str:
        """The pattern that parts a cell's labels. Commas and spaces can also be part of one label."""
        if given is not None:
            return _SEPARATORS.get(given, re.escape(given) or _SEPARATORS["none"])
        bare = [text for text in cells if not is_bracketed(text) and text not in MISSING]
        plural = bool(_LIST_HEADING.fullmatch(heading))
        commas = [text for text in bare if "," in text]
        if commas and repeated and not plural:
            raise self._separator_error(commas[-1], cells[commas[-1]], "comma")
        if all(re.fullmatch(r"[\d\s]*", text) for text in bare):
            return _SEPARATORS["space"]
        if not repeated and not any(re.search(r"[,;|\n]", text) for text in bare):
            whole = set(map(fold, bare))
            uses = Counter(word for text in whole for word in set(text.split()))
            for text in reversed(bare):
                shared = [uses[word] > 1 if plural else word in whole for word in fold(text).split()]
                if len(shared) > 1 and all(shared):
                    raise self._separator_error(text, cells[text], "space")
        return r"[,;|\n]"

    def _numbers_another(self, column: int, others: list[int]) -> bool:
        """Whether a column only numbers the class names in another, as `label` beside `label_name`."""

        def is_numeric(place: int) -> bool:
            return all(re.fullmatch(r"[\d\s.]*", value) for value in self.values[place])

        for other in others if is_numeric(column) else ():
            pairs = {
                (row[column], row[other]) for row in self.patterns.values() if len(row) > max(column, other)
            }
            if not is_numeric(other) and len(pairs) == len(self.values[column]) == len(self.values[other]):
                return True
        return False

    def _unclear_error(self, columns: list[int]) -> InputError:
        headings = listing(repr(self.headings[column]) for column in columns)
        cause = f"it is unclear which columns hold the labels: {headings}. Delete those that do not."
        return line_error(self.sheet.path, max(1, self.sheet.header_line), cause)

    def _separator_error(self, text: str, number: int, separator: str) -> InputError:
        cause = f"{text!r} may be one label or several. Set separator={separator} or separator=none"
        return line_error(self.sheet.path, self.first_lines[number], f"{cause} (data.separator in training).")

    def _require_width(self, number: int, cells: tuple[str, ...], least: int) -> None:
        width = len(self.headings)
        if len(cells) < least or any(cell.strip() for cell in cells[width:]):
            cause = f"it has {len(cells) + 1} cells, but the table has {width + 1} columns."
            raise line_error(self.sheet.path, self.first_lines[number], cause)

    def _note_unused(self, used: list[int]) -> None:
        if unused := [
            self.headings[column] or "(no heading)" for column in self.columns if column not in used
        ]:
            self.found.note(self.sheet.path, "unused_columns", f"not read as labels: {', '.join(unused)}")
