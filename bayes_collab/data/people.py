"""Which ids are one person. Every function works on whole columns, so millions take seconds."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
import phonenumbers
import pyarrow as pa
import pyarrow.compute as pc

from bayes_collab.data import phones
from bayes_collab.data.arrays import as_text_array, first_positions
from bayes_collab.data.ids import Id
from bayes_collab.errors import InputError, require_one_of

Ids: TypeAlias = Iterable[Id] | pa.Array | pa.ChunkedArray

_GAP = r"[\p{Zs}\p{Pd}\p{Cf}().]"
_INTERNATIONAL = rf"^[\p{{Cf}}(]*\+(?:(?:{_GAP}|/)*\d){{7,17}}\p{{Cf}}*$"
# Hyphens or dots alone do not show a phone number: 12-345-6789 and 123-45-6789 may be two ids.
_NATIONAL = r"^\p{Cf}*(?:(?:\d\p{Zs}?){6,14}\d|\(\d{2,5}\)(?:[\p{Zs}-]?\d){6,10})\p{Cf}*$"
_DECORATED = r"^(\+?\d{7,15})\.0+$|^tel:(\+?\d{7,15})$|^'(\+?\d{7,15})$"
_THOUSANDS = r"^\d{1,3}(,\d{2,3}){2,4},\d{3}$"  # as Excel may show a phone number
_MARKS = rf"\(0\)|{_GAP}|[/,]"
_GROUPED = r"^\d{1,3}([,.\p{Zs}]\d{2,3})*[,.\p{Zs}]\d{3}$"
_PUNCTUATED = rf"^(?:{_GAP}*\d){{9,15}}$"
_OTHER_DIGIT = r"[^\P{Nd}0-9]|\x{FF0B}"  # or a full-width plus sign


@dataclass(frozen=True)
class IdRules:
    """The answers to the questions that similar ids raise.

    Args:
        country_code: The calling code, such as 91, of phone numbers written without one.
        similar_ids: "same" joins ids that differ only in case or number format. "different"
            keeps all similar ids apart. With None, such a pair is an error.
    """

    country_code: int | None = None
    similar_ids: str | None = None

    def __post_init__(self) -> None:
        if self.similar_ids is not None:
            require_one_of("similar_ids", self.similar_ids, ("same", "different"))
        if self.country_code is not None and phones.numbering_plan(self.country_code) is None:
            raise InputError(
                f"country_code must be a calling code such as 91, not {self.country_code!r}"
            )


DEFAULT_RULES = IdRules()


def dial_form(ids: Ids) -> pa.Array:
    """Phone numbers without their spaces and punctuation, and other ids unchanged.

    Example:
        >>> dial_form(["+91 98765 43210", "919876543210.0", '="007"', "A 1"]).to_pylist()
        ['+919876543210', '919876543210', '007', 'A 1']
    """

    def compact(odd: pa.Array) -> pa.Array:
        odd = pc.replace_substring_regex(odd, r'^="([^"]+)"$', r"\1")
        number = pc.replace_substring_regex(_with_plain_digits(odd), _DECORATED, r"\1\2\3")
        is_phone = pc.match_substring_regex(number, f"{_INTERNATIONAL}|{_NATIONAL}|{_THOUSANDS}")
        return pc.if_else(is_phone, pc.replace_substring_regex(number, _MARKS, ""), odd)

    text = _as_text(ids)
    return _mended(text, pc.ascii_is_alnum(pc.ascii_ltrim(text, "+")), compact)


def person_keys(ids: Ids, rules: IdRules = DEFAULT_RULES) -> pa.Array:
    """Text that is equal for two ids exactly when they are one person.

    Example:
        >>> person_keys(["+91 98765 43210", "919876543210.0", "007", 7]).to_pylist()
        ['919876543210', '919876543210', '007', '7']
    """
    digits, is_phone = _digits(text := _as_text(ids))
    if rules.country_code is None and not is_phone.false_count:
        return digits
    text = _normalized(_with_plain_digits(dial_form(text)), "NFC")
    if rules.similar_ids == "same":
        text = _folded(_without_number_format(text))
    if rules.country_code is not None:
        number = phones.international(_without_marks(text), rules.country_code)
        text = pc.coalesce(number, _without_punctuation(text))
    digits, is_phone = _digits(text)
    return pc.if_else(is_phone, digits, text)


def require_no_near_match(ids: Ids, rules: IdRules = DEFAULT_RULES, *, source: str = "") -> None:
    """Stop if two ids may or may not be one person, naming them and the option that settles it.

    `source` begins the message, and is usually a file's name.
    """
    text = _as_text(ids)
    for first, second, fix in _near_pairs(text, person_keys(text, rules), rules):
        raise _near_match_error(text, first, second, fix, source)


def match_people(
    ids: Ids, known: Ids, rules: IdRules = DEFAULT_RULES, *, source: str = ""
) -> np.ndarray:
    """Where each id's person stands in `known`, or -1 for a stranger.

    A stranger who nearly matches someone known is an error, which begins with `source`.

    Example:
        >>> match_people(["91 98765 43210", "b"], ["a", "+919876543210"]).tolist()
        [1, -1]
    """
    ids, known = _as_text(ids), _as_text(known)
    keys, known_keys = person_keys(ids, rules), person_keys(known, rules)
    found = first_positions(keys, known_keys)
    if len(known) and (is_new := found < 0).any():
        text = pa.concat_arrays([known, ids.filter(is_new)])
        keys = pa.concat_arrays([known_keys, keys.filter(is_new)])
        for first, second, fix in _near_pairs(text, keys, rules, known=len(known)):
            raise _near_match_error(text, second, first, fix, source)
    return found


def _near_match_error(text: pa.Array, first: int, second: int, fix: str, source: str) -> InputError:
    return InputError(
        f"{source}{': ' * bool(source)}{text[first].as_py()!r} and {text[second].as_py()!r} could "
        f"be one person. If they are, give {fix}. If not, give --similar-ids different "
        "(similar_ids= in Python)"
    )


def _near_pairs(
    text: pa.Array, keys: pa.Array, rules: IdRules, known: int | None = None
) -> Iterator[tuple[int, int, str]]:
    """Positions of two similar keys, and how to join them.

    Given `known`, only pairs of one of the first `known` ids and one of the rest count.
    """
    if rules.similar_ids == "different":
        return

    def pairs(left: pa.Array, right: pa.Array) -> Iterator[tuple[int, int]]:
        """Ids that have different keys, where one's `left` is the other's `right`."""
        if left.null_count == len(left):
            return
        end = len(keys) if known is None else known
        sides = [(0, end, 0, end)] if known is None else [(end, None, 0, end), (0, end, end, None)]
        for start, stop, other_start, other_stop in sides:
            found = pc.index_in(left[start:stop], right[other_start:other_stop], skip_nulls=True)
            other = pc.add(found, other_start)
            for row in pc.indices_nonzero(pc.not_equal(keys[start:stop], keys.take(other))):
                one, two = sorted((start + row.as_py(), other[row.as_py()].as_py()))
                yield one, two

    # In one list, 7 beside 7.0 is deliberate. Between lists, a program has changed one of them.
    folded = _folded(keys if known is None else _without_number_format(keys))
    if not folded.equals(keys):
        for first, second in pairs(folded, folded):
            yield first, second, "--similar-ids same"

    digits = _without_marks(keys)
    number = pc.ascii_ltrim(digits, "0")
    size = pc.binary_length(number)
    is_bare = number.equals(keys)
    has_plus = pc.starts_with(dial_form(text), "+")
    is_uniform = not (has_plus.true_count and has_plus.false_count)
    if is_bare and is_uniform and pc.min(size) == pc.max(size):  # so none is another with a prefix
        return
    is_phone = pc.and_(pc.ascii_is_decimal(number), pc.less(size, 16))
    number = pc.if_else(is_phone, number, None).cast(pa.int64())
    fix = "--country-code (country_code= in Python), such as 91"
    if rules.country_code is not None:
        fix = "both the same spelling"
    if not is_bare:
        long = pc.if_else(pc.greater(size, 7), number, None)
        for first, second in pairs(long, long):
            yield first, second, fix
    is_whole = pc.or_(pc.and_(has_plus, pc.greater(size, 6)), pc.greater(size, 10))
    codes, rest = phones.split_code(pc.if_else(is_whole, number, None).fill_null(0).to_numpy())
    for first, second in pairs(pa.array(rest, mask=rest < 1000), number):
        longer = max(first, second, key=lambda row: number[row].as_py())
        if has_plus[longer].as_py() or phones.is_valid(number[longer].as_py()):
            yield first, second, fix
    # The rest of a number shows its national form only where that begins with 0 or nothing.
    for code in np.unique(codes[np.asarray(has_plus)]).tolist() if has_plus.false_count else ():
        plan = phones.numbering_plan(code)
        if plan and plan.national_prefix_for_parsing not in (None, "0"):
            whole = pc.ascii_ltrim(phones.international(digits, code), "+")
            for first, second in pairs(pc.if_else(has_plus, keys, None), whole):
                yield first, second, fix


def _digits(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each id less its plus sign, and whether that leaves a bare phone number."""
    digits = pc.ascii_ltrim(text, "+")
    return digits, pc.and_(pc.ascii_is_decimal(digits), pc.greater(pc.binary_length(digits), 6))


def _with_plain_digits(text: pa.Array) -> pa.Array:
    def plain(wide: pa.Array) -> pa.Array:
        cells = pc.replace_substring(wide, "\uff0b", "+").to_pylist()
        return pa.array([phonenumbers.normalize_digits_only(c, True) for c in cells], wide.type)

    if not pc.string_is_ascii(text).false_count:
        return text
    return _mended(text, pc.invert(pc.match_substring_regex(text, _OTHER_DIGIT)), plain)


def _without_marks(text: pa.Array) -> pa.Array:
    """The bare digits of whatever is punctuated as a phone number might be."""

    def bare(odd: pa.Array) -> pa.Array:
        odd = pc.replace_substring_regex(odd, r"^(\d+)\.0$", r"\1")
        return _without(odd, rf"{_GAP}|/", rf"^(?:(?:{_GAP}|/)*\d)+$")

    return _mended(text, pc.ascii_is_alnum(pc.ascii_ltrim(text, "+")), bare)


def _without_punctuation(text: pa.Array) -> pa.Array:
    is_plain = pc.ascii_is_alnum(pc.ascii_ltrim(text, "+"))
    return _mended(text, is_plain, lambda odd: _without(odd, _GAP, _PUNCTUATED))


def _without_number_format(text: pa.Array) -> pa.Array:
    """1001 for what a spreadsheet makes of it: 1001.0, 1,001 or 1 001."""

    def bare(odd: pa.Array) -> pa.Array:
        return _without(pc.replace_substring_regex(odd, r"^(\d+)\.0$", r"\1"), r"\D", _GROUPED)

    return _mended(text, pc.ascii_is_alnum(text), bare)


def _folded(text: pa.Array) -> pa.Array:
    """In lower case, and with full-width letters and digits as plain ones."""
    return pc.utf8_lower(_normalized(text, "NFKC"))


def _normalized(text: pa.Array, form: Literal["NFC", "NFKC"]) -> pa.Array:
    def normal(wide: pa.Array) -> pa.Array:
        return pa.array([unicodedata.normalize(form, cell) for cell in wide.to_pylist()], wide.type)

    return _mended(text, pc.string_is_ascii(text), normal)


def _mended(text: pa.Array, is_plain: pa.Array, mend: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Mending is slow and most ids are plain, so only the others go through it."""
    if not is_plain.false_count:
        return text
    is_odd = pc.invert(is_plain)
    return pc.replace_with_mask(text, is_odd, mend(text.filter(is_odd)))


def _without(text: pa.Array, marks: str, form: str) -> pa.Array:
    """With the pattern `marks` taken out of the cells that have this `form`."""
    has_form = pc.match_substring_regex(text, form)
    return pc.if_else(has_form, pc.replace_substring_regex(text, marks, ""), text)


def _as_text(ids: Ids) -> pa.Array:
    if not isinstance(ids, pa.Array | pa.ChunkedArray):
        values = ids if isinstance(ids, pd.Index | pd.Series) else pd.Index(list(ids), dtype=object)
        ids = pa.array(values.map(str) if values.dtype == object else values)
    return as_text_array(ids)
