"""Phone numbers in international form. Every rule about lengths and prefixes is phonenumbers'."""

from contextlib import suppress
from functools import lru_cache

import numpy as np
import phonenumbers
import pyarrow as pa
import pyarrow.compute as pc
from phonenumbers import PhoneNumberType, ValidationResult

_IS_CODE = np.isin(np.arange(1000), list(phonenumbers.COUNTRY_CODE_TO_REGION_CODE))


def numbering_plan(code: int) -> phonenumbers.PhoneMetadata | None:
    region = phonenumbers.region_code_for_country_code(code) if isinstance(code, int) else ""
    return phonenumbers.PhoneMetadata.metadata_for_region(region)


def international(digits: pa.Array, code: int) -> pa.Array:
    """Each number as dialled in this country, with its calling code. Null for any other text.

    Parsing millions would take minutes. Only a number's length and beginning say how to rewrite
    it, so phonenumbers is asked once for each of those.

    >>> international(pa.array(["09876543210", "007", "M7"]), 91).to_pylist()
    ['+919876543210', None, None]
    """
    plan = numbering_plan(code)
    assert plan
    prefixes = (
        rf"\+|00{code}|{plan.international_prefix}|00",
        code,
        plan.national_prefix_for_parsing,
    )
    head = "".join(f"(?:{prefix})?" for prefix in prefixes if prefix) + r"\d{0,3}"
    head = head.replace("(?:", "(").replace("(", "(?:")  # Arrow allows no unnamed group
    parts = pc.extract_regex(digits, rf"^(?P<head>{head})(?P<tail>\d{{0,15}})$")
    heads, tails = parts.flatten()
    empty = pa.scalar("", digits.type)
    filler = pc.binary_repeat(pa.scalar("x", digits.type), pc.binary_length(tails).fill_null(0))
    shapes = pc.binary_join_element_wise(heads, filler, empty).dictionary_encode()
    rewritten = [_rewritten(shape, code) for shape in shapes.dictionary.to_pylist()]
    heads = pa.array(rewritten, digits.type).take(shapes.indices)
    return pc.binary_join_element_wise(heads, tails, empty)


@lru_cache(2**16)
def _rewritten(shape: str, code: int) -> str | None:
    """What takes the place of the digits in a shape such as 0987xxxxxxx."""
    text = shape.replace("x", "2")
    # Exports often leave out the plus sign, or write 00 for it.
    readings = [f"+{text.removeprefix('00')}"] * text.startswith((str(code), "00")) + [text]
    numbers = []
    for reading in readings:
        with suppress(phonenumbers.NumberParseException):
            region = phonenumbers.region_code_for_country_code(code)
            numbers.append(phonenumbers.parse(reading, region))
    # A range of numbers may be newer than the library, so the right length is enough.
    for number in (*filter(phonenumbers.is_valid_number, numbers), *filter(_fits, numbers)):
        whole = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)
        return whole[: len(whole) - shape.count("x")]
    return None


def _fits(number: phonenumbers.PhoneNumber) -> bool:
    kind = PhoneNumberType.FIXED_LINE_OR_MOBILE
    reason = phonenumbers.is_possible_number_for_type_with_reason(number, kind)
    return reason == ValidationResult.IS_POSSIBLE


def split_code(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each international number's calling code and the rest, or zeros. No code begins another."""
    powers = 10 ** np.arange(17)
    size = np.searchsorted(powers, numbers, side="right")
    parts = np.zeros((2, len(numbers)), np.int64)
    for length in (1, 2, 3):
        code, rest = np.divmod(numbers, powers[np.maximum(size - length, 0)])
        parts = np.where(_IS_CODE[code], (code, rest), parts)
    return parts[0], parts[1]


def is_valid(number: int) -> bool:
    return phonenumbers.is_valid_number(phonenumbers.parse(f"+{number}"))
