"""The people who have been forgotten, as salted hashes of their ids."""

import hashlib
import re
import secrets
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from phonenumbers import COUNTRY_CODE_TO_REGION_CODE

from bayes_collab.data.people import IdRules, dial_form, person_keys

_KEY, _KEY_UNDER_RULES, _FOLDED, _NUMBER, _NATIONAL = range(5)
# Which form of an id is compared with which form of an entry.
_SAME = [(a, b) for a in (_KEY, _KEY_UNDER_RULES) for b in (_KEY, _KEY_UNDER_RULES)]
_SIMILAR = [(_FOLDED, _FOLDED), (_NUMBER, _NUMBER), (_NUMBER, _NATIONAL), (_NATIONAL, _NUMBER)]
_SIMILAR += [(_KEY, _NATIONAL), (_NATIONAL, _KEY)]
_CALLING_CODES = {str(code) for code in COUNTRY_CODE_TO_REGION_CODE}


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
        texts = (unicodedata.normalize("NFC", text) for text in typed[odd].tolist())
        as_typed = _hashes((_forms(text, text, False) for text in texts), self.salt)
        rows = np.vstack([_hashed(ids, rules, self.salt), as_typed])
        return rows, np.append(np.arange(len(ids)), odd)


def _found(asked: np.ndarray, listed: np.ndarray, rules: IdRules) -> np.ndarray:
    forms = _SAME if rules.similar_ids == "different" else _SAME + _SIMILAR
    # NumPy 2.0's other kind overflows on 64-bit hashes.
    hits = [np.isin(asked[:, a], listed[:, b], kind="sort") & (asked[:, a] > 0) for a, b in forms]
    return np.any(hits, axis=0)


def _hashed(ids: pd.Index, rules: IdRules, salt: bytes) -> np.ndarray:
    columns = (person_keys(ids), person_keys(ids, rules), pc.starts_with(dial_form(ids), "+"))
    return _hashes(map(_forms, *(column.to_pylist() for column in columns)), salt)


def _hashes(rows: Iterable[tuple[str | None, ...]], salt: bytes) -> np.ndarray:
    codes, distinct = pd.factorize(np.array([form for row in rows for form in row], object))
    return np.append(one_way(salt, map(str.encode, distinct)), np.uint64(0))[codes].reshape(-1, 5)


def _forms(key: str, ruled: str, has_plus: bool) -> tuple[str | None, ...]:
    """The keys; without case or a final .0; as a phone number; and as that without its code."""
    folded = key.lower().removesuffix(".0")
    digits = re.sub(r"[\s()./-]", "", folded)
    number = digits.lstrip("0") if len(digits.lstrip("0")) > 7 else digits
    if not (number.isdecimal() and 6 < len(number) < 16):
        return key, ruled, folded, None, None
    code = next((number[:n] for n in (1, 2, 3) if number[:n] in _CALLING_CODES), "")
    is_whole = code and (has_plus or len(number) > 10)
    return key, ruled, folded, number, number[len(code) :].lstrip("0") if is_whole else None
