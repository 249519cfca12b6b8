"""Questionnaires: codes for missing, answers in words, and ticked boxes."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_array_equal

import latentia as lt
from tests.data.files.conftest import advice, read_noting, refusal

OFTEN = ["Never", "Once a year", "2 or 3 times a year", "Often", "Always"]


def worded(answers, words):
    return answers.map(lambda x: words[x - 1])


@pytest.mark.parametrize(
    "codes",
    [[98], [77, 88], [-99.99], [9], [8, 9], [-1], [-8, -9], [997, 998, 999], [-77, 99], [-(2**31)]],
    ids=str,
)
def test_far_codes_are_refused_and_the_advice_removes_them(saved, answers, codes):
    coded = answers.astype(float)
    coded.iloc[:12, 1] = np.resize(codes, 12)
    path = saved(coded.to_csv(index=False))
    said = refusal(path)
    assert advice(said, "missing") == {"missing": sorted(codes)} and "Column 'q2' holds" in said
    assert lt.read_table(path, **advice(said, "keep_codes")).equals(coded)
    assert lt.read_table(path, missing=codes).equals(coded.mask(coded.isin(codes)))


def test_the_advice_spares_a_column_in_which_the_code_is_a_value(saved, answers):
    table = answers.assign(weight=np.resize([61.5, 98, 77, 103.5, 84], 120))
    table.loc[:3, "q1"] = 98
    path = saved(table.to_csv(index=False))
    read = lt.read_table(path, **advice(refusal(path), "missing"))
    assert read.isna().sum().tolist() == [4, 0, 0, 0, 0]


def test_a_repeated_code_beyond_a_wide_range(saved, answers):
    path = saved(
        answers.assign(age=[*range(18, 60), 99, 99, 99] * 2 + [30] * 30).to_csv(index=False)
    )
    assert "99 in column 'age' may be a code" in read_noting(path)[1]


def test_a_code_in_a_late_block(saved, answers, small_blocks):
    answers.iloc[110, 2] = 99
    assert "99 in column 'q3' may be a code" in read_noting(saved(answers.to_csv(index=False)))[1]
    answers.iloc[[3, 60], 2] = 99
    assert "'q3' holds 99" in refusal(saved(answers.to_csv(index=False)))


def test_ordinary_extremes_are_not_codes(saved):
    r = np.random.default_rng(0)
    table = {
        "effect": r.choice([-1, 1], 300),
        "bipolar": r.choice([-2, -1, 1, 2], 300),
        "centred": r.integers(-3, 4, 300),
        "age": r.integers(18, 100, 300),
        "children": r.poisson(2, 300),
        "dose": r.choice([1, 10, 100, 1000], 300),
        "rare": r.random(300) < 0.03,
        "income": r.lognormal(10, 1.5, 300).round(),
        "returns": r.standard_t(2, 300).round(2),
    }
    assert lt.read_table(saved(pd.DataFrame(table).to_csv(index=False))).shape == (300, 9)


@pytest.mark.parametrize("suffix, label", [("sav", "Don\u2019t know"), ("dta", "Refused")])
def test_a_value_label_shows_a_code_that_lies_close(tmp_path, answers, suffix, label):
    answers.loc[:5, "q1"] = 6
    labels = {name: {1: "Never", 6: label} for name in answers}
    path = tmp_path / f"a.{suffix}"
    getattr(pyreadstat, f"write_{suffix}")(answers, path, variable_value_labels=labels)
    said = refusal(path)
    assert f"Column 'q1' holds '6 ({label})'" in said
    assert lt.read_table(path, **advice(said, "missing")).isna().sum().tolist() == [6, 0, 0, 0]


@pytest.mark.parametrize("code", [-99.9, 9999.99])
@pytest.mark.parametrize("suffix", ["parquet", "dta"])
def test_codes_match_single_precision(tmp_path, answers, suffix, code):
    table = answers.astype("f4")
    table.iloc[:3, 0] = np.float32(code)
    path = tmp_path / f"a.{suffix}"
    table.to_parquet(path) if suffix == "parquet" else table.to_stata(path, write_index=False)
    for missing in (code, advice(refusal(path), "missing")["missing"]):
        assert lt.read_table(path, missing=missing).isna().sum().tolist() == [3, 0, 0, 0]


def test_none_may_be_an_answer(saved, answers):
    path = saved((answers - 1).astype(object).mask(answers == 1, "None").to_csv(index=False))
    read, said = read_noting(path)
    assert read.equals(lt.read_table(path, **advice(said, "missing")))
    assert_array_equal(read.isna(), answers == 1)
    assert_array_equal(lt.read_table(path, **advice(said, "levels")), answers - 1)


@pytest.mark.parametrize("separator", ",;\t")
def test_answers_in_words(saved, answers, separator):
    table = worded(answers, OFTEN)
    table.iloc[0, 0] = f" {table.iloc[0, 0].upper()}"
    path = saved("Spring survey\n\n" + table.to_csv(index=False, sep=separator))
    with pytest.raises(lt.DataError, match=r"answers in words.*'Often'.*levels=\["):
        lt.read_table(path)
    assert_array_equal(lt.read_table(path, levels=OFTEN), answers)


def test_questions_below_the_names_of_answers_in_words(saved, answers):
    table = worded(answers, OFTEN).assign(seconds=answers.q1 * 17)
    names, body = table.to_csv(index=False).split("\n", 1)
    path = saved(f"{names}\nTea?,Milk?,Wine?,Beer?,Time taken\n{body}")
    assert "levels=" in read_noting(path)[1]
    read, said = read_noting(path, levels=OFTEN)
    assert_array_equal(read, answers.assign(seconds=answers.q1 * 17))
    assert "Line 2, below the header" in said


def test_levels_leave_other_columns_alone(saved, answers):
    table = worded(answers, OFTEN).assign(age=answers.q1 + 20, town="Ulm")
    path = saved(table.to_csv(index=False))
    assert "answers in words" in read_noting(path)[1]
    read = lt.read_table(path, levels=OFTEN, row_labels="town", missing=3)
    assert_array_equal(read, answers.assign(age=answers.q1 + 20))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_levels_by_column(tmp_path, answers, suffix):
    amounts = ["None", "1", "2", "3", "4 or more"]
    table = worded(answers, OFTEN).astype("category").assign(q3=worded(answers.q3, amounts))
    path = tmp_path / f"a.{suffix}"
    getattr(table.assign(q4=answers.q4), f"to_{suffix}")(path, index=False)
    levels = {"q1:q2": OFTEN, "Q3": amounts, "q4": {str(x): 6 - x for x in range(1, 6)}}
    assert_array_equal(lt.read_table(path, levels=levels), answers.assign(q4=6 - answers.q4))


@pytest.mark.parametrize("stray", ["Don't know", "3"])
def test_an_answer_outside_the_levels(saved, answers, stray):
    table = worded(answers, OFTEN)
    table.iloc[7, 1] = stray
    path = saved(table.to_csv(index=False))
    with pytest.raises(lt.DataError, match=r"Line 9, column 'q2'.*not among its levels") as error:
        lt.read_table(path, levels=OFTEN)
    read = lt.read_table(path, levels=OFTEN, **advice(error.value, "missing"))
    assert read.isna().sum().tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize(
    "levels, message",
    [
        (OFTEN, "No fitted cell holds any of the levels"),
        ({"q9": OFTEN}, "no column 'q9'"),
        ({"q1": OFTEN}, "not among its levels"),
        (["No", "no"], "different answers"),
        ({"No", "Yes"}, "in order"),
        ("Never", "two or more"),
        ({"No": np.nan}, "each answer's number"),
        (["None", "1", "2"], "would change the number 1"),
    ],
)
def test_levels_that_cannot_apply(saved, answers, levels, message):
    with pytest.raises(ValueError, match=message):
        lt.read_table(saved(answers.to_csv(index=False)), levels=levels)


@pytest.mark.parametrize(
    "words",
    [
        ["1 - Not at all", 2, 3, 4, "5 - Very much"],
        ["1 Not at all", 2, 3, 4, "5\nVery much"],
        ["[1] Never", 2, 3, 4, "Always - 5"],
        ["1=never", "2=rarely", "3=at times", "4=often", "5=always"],
        ["1 (Poor)", 2, "3 (Fair)", 4, "5 (Good)"],
        ["Poor (1)", "So so (2)", "Fair (3)", "Good (4)", "Very good (5)"],
        ["1. No", "2. Hardly", "3. Maybe", "4. Mostly", "5. Yes"],
    ],
)
def test_answers_that_carry_their_number(saved, answers, words):
    answers.iloc[0] = [1, 5, 1, 5]
    questions = [f"{j}. How is it?" for j in range(1, 5)]
    read = lt.read_table(saved(worded(answers, words).to_csv(index=False, header=questions)))
    assert list(read) == questions
    assert_array_equal(read, answers)


def test_a_numbered_non_answer_is_refused(saved, answers):
    path = saved(worded(answers, [1, 2, 3, 4, "5 - Don't know"]).to_csv(index=False))
    read = lt.read_table(path, **advice(refusal(path), "missing"))
    assert read.equals(answers.mask(answers == 5).astype(float))
    assert_array_equal(lt.read_table(path, keep_codes=True), answers)


@pytest.mark.parametrize("last", ["Missing teeth", "Does not apply at all", "Declined a lot"])
def test_an_answer_may_hold_the_words_of_a_non_answer(saved, answers, last):
    path = saved(worded(answers, [1, 2, 3, 4, f"5 - {last}"]).to_csv(index=False))
    assert_array_equal(lt.read_table(path), answers)


def test_a_word_with_two_senses_is_judged_by_its_number(saved, answers):
    words = ["1 - Soared", "2 - Rose", "3 - Held", "4 - Slipped"]
    near, far = (worded(answers, [*words, f"{x} - Declined"]).to_csv(index=False) for x in (5, 7))
    assert "may be a code" in read_noting(saved(near))[1]
    assert advice(refusal(saved(far)), "missing") == {"missing": [7]}


@pytest.mark.parametrize(
    "cell", ["2-Jan", "1. Feb", "3 - 5 years", "5 or more", "3 days", "4 June"]
)
def test_other_words_beside_a_number_are_refused(saved, answers, cell):
    with pytest.raises(lt.DataError, match=f"holds {cell!r}"):
        lt.read_table(saved(worded(answers, [1, 2, cell, 4, 5]).to_csv(index=False)))


def test_numbered_names_label_the_rows(saved):
    read, _ = read_noting(saved("who,a\n1. Ada,1.5\n2. Bo,2\n3. Cy,4\n"))
    assert read.index.tolist() == ["1. Ada", "2. Bo", "3. Cy"]


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize(
    "ticks", [["1", "2,3", "4"], ["3,1", "10,12", "2,4"], ["1,2,4", "2", ""], ["1", "1,5", "2"]]
)
def test_ticked_boxes_change_no_other_column(saved, X, ticks, separator):
    table = pd.DataFrame(X[:30, :2] + 5, columns=["a", "b"]).round(3)
    text = table.assign(uses=ticks * 10).to_csv(index=False, sep=separator, float_format="%.3f")
    if separator == "\t" and {"1,5", "3,1"} & {*ticks}:  # as likely decimals, beside thousands
        with pytest.raises(lt.DataError, match="decimals or thousands"):
            lt.read_table(saved(text))
    else:
        read, said = read_noting(saved(text))
        assert_array_equal(read, table)
        assert "'uses'" in said


def test_ticked_boxes_among_whole_numbers(saved, answers):
    table = answers.assign(uses=["1", "2,3", "4"] * 40)
    read, said = read_noting(saved(table.to_csv(index=False)))
    assert list(read) == list(answers) and "'uses' holds lists" in said
    path = saved(table.to_csv(index=False, sep=";"))
    _, said = read_noting(path)
    assert lt.read_table(path, **advice(said, "decimal")).uses[1] == 2.3
    assert list(lt.read_table(path, **advice(said, "row_labels"))) == list(answers)


def test_one_quoted_comma_does_not_make_thousands(saved):
    with pytest.raises(lt.DataError, match="decimals or thousands"):
        lt.read_table(saved('a,b\n4.884,5.125\n3.250,"2,75"\n6.001,4.999\n'))


def test_items_in_words_do_not_label_the_rows(saved, answers):
    worded = answers.map(lambda code: ["no", "perhaps", "yes"][code % 3])
    worded = worded.assign(sex=["F", "M"] * 60, age=np.arange(120) % 50 + 18)
    read, said = read_noting(saved(worded.to_csv(index=False)))
    assert read.index.names == ["sex"] and "levels=" in said
