from contextlib import suppress

import numpy as np
import pandas as pd
import phonenumbers
import pytest

from bayes_collab import InputError
from bayes_collab.data.counts import Counts
from bayes_collab.data.people import (
    IdRules,
    dial_form,
    match_people,
    person_keys,
    require_no_near_match,
)
from bayes_collab.history import CallHistory
from bayes_collab.history.do_not_call import DoNotCall, one_way

DEVANAGARI, ARABIC, PERSIAN, BENGALI, WIDE = (
    "".join(chr(zero + int(digit)) for digit in "9876543210")
    for zero in (0x966, 0x660, 0x6F0, 0x9E6, 0xFF10)
)
SPELLINGS = [DEVANAGARI, ARABIC, PERSIAN, BENGALI, WIDE, '="9876543210"', "'9876543210"]
SPELLINGS += ["9,876,543,210", "9,87,65,43,210"]
SPELLINGS += [f"\u202b{ARABIC[:5]} {ARABIC[5:]}\u202c", f'="{DEVANAGARI}"', '="98765 43210"']

NEAR = [
    ("09876543210", "+919876543210", IdRules(country_code=91)),
    ("9876543210", "919876543210", IdRules(country_code=91)),
    ("09876543210", "9876543210", IdRules(country_code=91)),
    ("00919876543210", "+91 98765 43210", IdRules(country_code=91)),
    ("202-555-0123", "+12025550123", IdRules(country_code=1)),
    ("70 12 34 56", "+22670123456", IdRules(country_code=226)),
    ("07 12 34 56 78", "+2250712345678", IdRules(country_code=225)),
    ("8 (912) 345-67-89", "+79123456789", IdRules(country_code=7)),
    ("3931234567", "+393931234567", IdRules(country_code=39)),
    ("Ab1", "ab1", IdRules(similar_ids="same")),
]


@pytest.mark.parametrize(
    "ids",
    [
        ["+91 98765 43210", "+919876543210", "919876543210", "919876543210.0", 919876543210],
        ["+44 (0)20 7946 0018", "\u202a+44 20\u20117946\xa00018\u202c", "tel:+442079460018"],
        ["(202) 555-0123", "202 555 0123", "2025550123"],
        ["Jos\u00e9", "Jose\u0301"],
        ["9876543210", *SPELLINGS],
        ["007", '="007"', "\u0966\u0966\u096d"],
    ],
)
def test_spellings_share_a_key(ids):
    assert len(person_keys(ids).unique()) == 1


def test_other_ids_stay_apart_without_a_question():
    ids = [
        "007",
        "7",
        "+7",
        "7.0",
        "1-23",
        "12-3",
        "1 23",
        "123",
        "12345678",
        "2345678",
        "a b",
        "ab",
    ]
    assert len(person_keys(ids).unique()) == len(ids)
    require_no_near_match(ids)
    assert match_people(["7"], ["007"]).tolist() == [-1]


@pytest.mark.parametrize(("one", "other", "rules"), NEAR)
def test_a_near_match_stops_until_settled(one, other, rules):
    with pytest.raises(InputError, match="could be one person") as error:
        require_no_near_match(["x", one, other])
    assert repr(one) in str(error.value) and repr(other) in str(error.value)
    for new, known in ((one, other), (other, one)):
        with pytest.raises(InputError, match="could be one person"):
            match_people(["y", new], ["x", known])
        assert match_people(["y", new], ["x", known], rules).tolist() == [-1, 1]
        assert match_people([new], [known], IdRules(similar_ids="different")).tolist() == [-1]


def test_ids_that_became_decimals_are_no_strangers():
    with pytest.raises(InputError, match=r"'17\.0' and '17'"):
        match_people(["17.0"], ["17"])
    assert match_people(["17.0"], ["17"], IdRules(similar_ids="same")).tolist() == [0]


def examples(region):
    kinds = phonenumbers.PhoneNumberType
    numbers = (
        phonenumbers.example_number_for_type(region, k) for k in (kinds.MOBILE, kinds.FIXED_LINE)
    )
    return list(filter(None, numbers))


def written(number):
    """In E.164, international and national form."""
    return [phonenumbers.format_number(number, form) for form in range(3)]


def test_a_country_code_agrees_with_phonenumbers_in_every_region():
    wrong, rng = [], np.random.default_rng(0)
    for region in sorted(phonenumbers.SUPPORTED_REGIONS):
        for example in examples(region):
            whole = written(example)[0]
            others = (whole[:-4] + f"{end:04}" for end in rng.integers(10_000, size=3))
            valid = filter(phonenumbers.is_valid_number, map(phonenumbers.parse, others))
            ids = [[*x, x[0][1:], f"00{x[0][1:]}"] for x in map(written, [example, *valid])]
            keys = person_keys(np.ravel(ids).tolist(), IdRules(example.country_code)).to_pylist()
            if keys != [forms[3] for forms in ids for _ in forms]:
                wrong.append((region, ids, keys))
    assert not wrong


def test_with_no_country_code_a_national_number_is_a_doubt_in_every_region():
    silent = []
    for region in sorted(phonenumbers.SUPPORTED_REGIONS):
        whole, _, national = written(examples(region)[0])
        with suppress(InputError):
            if match_people([national], [whole])[0] < 0:
                silent.append((region, whole, national))
    assert not silent


def test_a_foreign_number_needs_no_plus_sign():
    assert len(person_keys(["+442079460018", "442079460018"], IdRules(91)).unique()) == 1


def test_the_dialler_gets_plain_digits():
    assert dial_form(SPELLINGS).unique().to_pylist() == ["9876543210"]
    assert dial_form([DEVANAGARI[:3]]).to_pylist() == [DEVANAGARI[:3]]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_forgetting_takes_any_spelling(spelling):
    history = CallHistory(["am"])
    history.add(pd.DataFrame({"user": ["9876543210", "9876543211"], "arm": "am", "reward": 1}))
    history.forget([spelling])
    assert history.counts.users.tolist() == ["9876543211"]
    assert history.is_barred(["9876543210", *SPELLINGS]).all()


@pytest.mark.parametrize("spelling", [*SPELLINGS, "70 12 34 56"])
def test_a_spelling_that_was_listed_as_typed_stays_barred(spelling):
    hashes = np.zeros((1, 5), np.uint64)
    hashes[0, :2] = one_way(b"salt", [spelling.encode()])
    listed, ids = DoNotCall(b"salt", hashes), pd.Index(["9876543211", spelling])
    assert listed.holds(ids, IdRules(similar_ids="different")).tolist() == [False, True]
    assert not len(listed.minus(ids, IdRules()))


@pytest.mark.parametrize("named", ["M7", "+919876543210"])
def test_linked_names_are_barred_and_readmitted_together(named):
    rules, both = IdRules(91), pd.Index(["M7", "9876543210"])
    listed = DoNotCall().plus(both[:1], rules).linked(both[:1], both[1:], rules)
    assert listed.holds(both, rules).all()
    assert not len(listed.minus(pd.Index([named]), rules))


def test_forgetting_erases_both_spellings_that_were_kept_apart():
    history = CallHistory(["am"])
    log = pd.DataFrame({"user": ["9876543210", DEVANAGARI, "x"], "arm": "am", "reward": 1})
    history.counts = history.balance = Counts.of(log, history.counts.arms)
    history.forget(["9876543210"])
    assert history.counts.users.tolist() == ["x"]


def test_bad_rules_are_refused():
    for rules in ({"country_code": 999}, {"country_code": "India"}, {"similar_ids": "yes"}):
        with pytest.raises(InputError, match=next(iter(rules))):
            IdRules(**rules)


@pytest.mark.parametrize("written", ["1,001", "1\xa0001"])
def test_ids_in_a_spreadsheets_number_format_are_no_strangers(written):
    with pytest.raises(InputError, match="could be one person"):
        match_people([written], ["1001"])
    assert match_people([written], ["1001"], IdRules(similar_ids="same")).tolist() == [0]
