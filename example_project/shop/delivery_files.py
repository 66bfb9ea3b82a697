"""Reads a delivery's CSV file. All of it is checked first, so a bad file changes no stock."""

import csv
import io
import re
from collections.abc import Iterator
from reprlib import repr as shortened

from django.core.exceptions import ValidationError
from django.core.files.uploadedfile import UploadedFile
from django.utils.text import slugify

from shop.models import DeliveryLine, Product

MOST_BYTES = 1_000_000
MOST_LINES = 5_000
COLUMNS = ("product", "quantity")


def read(file: "UploadedFile[bytes]") -> list[DeliveryLine]:
    """The file's lines, unsaved. Raises ValidationError for the first fault."""
    rows = _rows(_text(file))
    _, header = next(rows, (0, []))
    header = [name.lower() for name in header]
    if any(header.count(name) != 1 for name in COLUMNS):
        raise ValidationError(
            "The first line must name the columns product and quantity, once each. "
            f"It has {shortened(header) if header else 'none'}."
        )
    products = Product.objects.in_bulk(field_name="slug")
    lines: list[DeliveryLine] = []
    for number, cells in rows:
        if len(lines) == MOST_LINES:
            raise ValidationError(f"The file has more than {MOST_LINES:,} lines. Split it up.")
        if len(cells) > len(header):
            raise ValidationError(f"Line {number} has more values than there are columns.")
        row = dict(zip(header, cells, strict=False))
        name, quantity = (row.get(column, "") for column in COLUMNS)
        if (product := products.get(name) or products.get(slugify(name))) is None:
            raise ValidationError(f"Line {number}: there is no product {shortened(name)}.")
        if not re.fullmatch(r"[0-9]{1,3}", quantity):
            raise ValidationError(
                f"Line {number}: the quantity must be a whole number from 0 to 999, "
                f"not {shortened(quantity)}."
            )
        lines.append(DeliveryLine(number=number, product=product, quantity=int(quantity)))
    if not lines:
        raise ValidationError("The file has no lines below its column names.")
    return lines


def _text(file: "UploadedFile[bytes]") -> str:
    content: bytes = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise ValidationError(f"The file is larger than {MOST_BYTES / 1e6:g} MB. Split it up.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValidationError("The file is not UTF-8 text. Save it as “CSV UTF-8”.") from None


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that has a value, with its line's number and without its trailing empty cells."""
    # A spreadsheet's separator depends on its language.
    first_line = next(iter(text.strip().splitlines()), "")
    separator = max(",;\t", key=first_line.count)
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValidationError(f"Line {reader.line_num} is not valid CSV: {error}.") from None
