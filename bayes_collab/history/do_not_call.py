"""The people who have been forgotten, as salted hashes of their ids."""

import hashlib
import secrets
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from phonenumbers import COUNTRY_CODE_TO_REGION_CODE

from bayes_collab.data.arrays import is_known
from bayes_collab.data.people import IdRules, dial_form, person_keys

_KEY, _KEY_UNDER_RULES, _FOLDED, _NUMBER, _NATIONAL = range(5)
# Which form of an id is compared with which form of an entry.
_SAME = [(a, b) for a in (_KEY, _KEY_UNDER_RULES) for b in (_KEY, _KEY_UNDER_RULES)]
_SIMILAR = [(_FOLDED, _FOLDED), (_NUMBER, _NUMBER), (_NUMBER, _NATIONAL), (_NATIONAL, _NUMBER)]
_SIMILAR += [(_KEY, _NATIONAL), (_NATIONAL, _KEY)]
_CALLING_CODE = f"^({'|'.join(map(str, COUNTRY_CODE_TO_REGION_CODE))})0*"
_MARKS = r"[\s\v\x1c-\x1f\x85\p{Z}()./-]"
_BLOCK = 100_000  # ids that are Python objects at once


def new_salt() -> bytes:
    return secrets.token_bytes(16)


def one_way(salt: bytes, messages: Iterable[bytes]) -> np.ndarray:
    """64 bits of keyed BLAKE2b for each message. Saved states hold these, so it never changes."""
    keyed = hashlib.blake2b(key=salt, digest_size=8)

    def digest(message: bytes) -> bytes:
        state = keyed.copy()
        state.update(message)
        return state.digest()

    return np.fromiter(map(digest, messages), "S8").view("<u8")


@dataclass(frozen=True, eq=False)
class DoNotCall:
    """`hashes` has a row for each person, and a column for each form of their id, or 0.

    An id that is only similar to a listed one is barred too, since calling is the worse mistake.
    """

    salt: bytes = b""
    hashes: np.ndarray = field(default_factory=lambda: np.zeros((0, 5), np.uint64))

    def __len__(self) -> int:
        return len(self.hashes)

    def holds(self, ids: pd.Index, rules: IdRules) -> np.ndarray:
        if not len(self) or not len(ids):
            return np.zeros(len(ids), bool)
        asked, owners = self._asked(ids, rules)
        return np.bincount(owners[_found(asked, self.hashes, rules)], minlength=len(ids)) > 0

    def plus(self, ids: pd.Index, rules: IdRules) -> "DoNotCall":
        salt = self.salt or new_salt()
        hashes = np.unique(np.vstack([self.hashes, _hashed(ids, rules, salt)]), axis=0)
        return DoNotCall(salt, hashes)

    def linked(self, ids: pd.Index, aliases: pd.Index, rules: IdRules) -> "DoNotCall":
        """With each id and its alias listed so that readmitting either readmits both."""
        salt = self.salt or new_salt()
        both = _hashed(ids.append(aliases), rules, salt)
        alone = {row.tobytes() for row in both}
        rest = self.hashes[np.array([row.tobytes() not in alone for row in self.hashes], bool)]
        both[:, _KEY_UNDER_RULES] = np.roll(both[:, _KEY_UNDER_RULES], len(ids))  # they swap one
        return DoNotCall(salt, np.unique(np.vstack([rest, both]), axis=0))

    def minus(self, ids: pd.Index, rules: IdRules) -> "DoNotCall":
        is_named = _found(self.hashes, self._asked(ids, rules)[0], rules)
        return DoNotCall(self.salt, self.hashes[~is_named])

    def _asked(self, ids: pd.Index, rules: IdRules) -> tuple[np.ndarray, np.ndarray]:
        """Rows of hashes for these ids, and the position of the id that each is for.

        An odd spelling gets a second row, since earlier releases listed some just as typed.
        """
        typed = ids.astype(str)
        odd = np.flatnonzero(~typed.str.fullmatch(r"\+?[0-9A-Za-z]+"))
        texts = [unicodedata.normalize("NFC", text) for text in typed[odd].tolist()]
        keys = pa.array(texts, pa.large_string())
        as_typed = _hashes(_forms(keys, keys, pa.repeat(False, len(keys))), self.salt)
        rows = np.vstack([_hashed(ids, rules, self.salt), as_typed])
        return rows, np.append(np.arange(len(ids)), odd)


def _found(asked: np.ndarray, listed: np.ndarray, rules: IdRules) -> np.ndarray:
    forms = _SAME if rules.similar_ids == "different" else _SAME + _SIMILAR
    hits = [
        np.asarray(pc.is_in(asked[:, a], pa.array(listed[:, b]))) & (asked[:, a] > 0)
        for a, b in forms
    ]
    return np.any(hits, axis=0)


def _hashed(ids: pd.Index, rules: IdRules, salt: bytes) -> np.ndarray:
    has_plus = pc.starts_with(dial_form(ids), "+")
    return _hashes(_forms(person_keys(ids), person_keys(ids, rules), has_plus), salt)


def _hashes(forms: list[pa.Array], salt: bytes) -> np.ndarray:
    """Hashing takes most of the time, so a form that equals an earlier one takes its hash."""
    hashes = np.zeros((len(forms), len(forms[0])), np.uint64)
    for at, form in enumerate(forms):
        is_new = is_known(form)
        for earlier in range(at):
            is_same = np.asarray(pc.equal(form, forms[earlier]).fill_null(False))
            np.copyto(hashes[at], hashes[earlier], where=is_same)
            is_new = is_new & ~is_same
        new = form.filter(is_new).cast(pa.large_binary())
        blocks = (new[start : start + _BLOCK].to_pylist() for start in range(0, len(new), _BLOCK))
        hashes[at, is_new] = one_way(salt, chain.from_iterable(blocks))
    return hashes.T


def _forms(key: pa.Array, ruled: pa.Array, has_plus: pa.Array) -> list[pa.Array]:
    """The keys; without case or a final .0; as a phone number; and as that without its code."""
    folded = pc.ascii_lower(key)
    if (is_wide := pc.invert(pc.string_is_ascii(key))).true_count:  # Arrow's case rules differ
        lower = [text.lower() for text in key.filter(is_wide).to_pylist()]
        folded = pc.replace_with_mask(folded, is_wide, pa.array(lower, key.type))
    digits = folded
    if pc.ascii_is_alnum(folded).false_count:
        folded = pc.replace_substring_regex(folded, r"\.0$", "")
        digits = pc.replace_substring_regex(folded, _MARKS, "")
    bare = pc.utf8_ltrim(digits, "0")
    number = pc.if_else(pc.greater(pc.utf8_length(bare), 7), bare, digits)
    size = np.asarray(pc.utf8_length(number))
    number = pc.if_else(pc.and_(pc.utf8_is_decimal(number), (size > 6) & (size < 16)), number, None)
    rest = pc.replace_substring_regex(
        pc.if_else(pc.or_(has_plus, size > 10), number, None), _CALLING_CODE, ""
    )
    return [key, ruled, folded, number, pc.if_else(pc.equal(rest, number), None, rest)]
