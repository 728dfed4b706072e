"""Every reader of text agrees on which labels are the same, and which are missing."""

from pathlib import Path

import numpy as np
import pytest

import streamsvm
from streamsvm.options import InputOptions
from streamsvm.readers.labels import for_classes
from tests.support.data import contents

FORMS = {
    "libsvm": ("", "{} 1:2\n"),
    "csv": ("label,x\n", "{},2\n"),
    "dna": ("", "{}\tACGTAC\n"),
    "fasta": ("", ">r label={}\nACGTAC\n"),
    "label file": ("", "{}\n"),
}


@pytest.fixture(params=FORMS)
def read(request):
    """Return a function that writes labels in one of the forms, and reads them back."""

    def labels_of(labels, **options):
        top, form = FORMS[request.param]
        Path(data := "data").write_text(top + "".join(map(form.format, labels)))
        if request.param == "label file":
            data, options["label_file"] = (np.ones((len(labels), 1)), None), "data"
        store = streamsvm.convert(data, "data.zarr", overwrite=True, shuffle=False, **options)
        return [store.classes[code] for code in store.block_labels(0)]

    return labels_of


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        ("1 +1 1.0 1. 1e0 1.000000 -1.000000e+00 -1", [1] * 6 + [-1] * 2),
        ("01 02 10", [1, 2, 10]),
        ("1.10 .5 0.5 5.000000000000000000e-01", [1.1, 0.5, 0.5, 0.5]),
        ("9007199254740993.0 9007199254740992", [2**53 + 1, 2**53]),
        ("18446744073709551614 18446744073709551615", [str(2**64 - 2), str(2**64 - 1)]),
        ("C C# F# C", ["C", "C#", "F#", "C"]),
    ],
)
def test_labels_are_one_class_only_if_they_are_one_plain_number(read, written, labels):
    assert read(written.split()) == labels


@pytest.mark.parametrize("written", ["007 7", "1.1 1.10", "250.0 250.00", "1E2 100"])
def test_the_user_says_whether_two_spellings_of_a_number_are_codes(read, written):
    labels = written.split()
    with pytest.raises(streamsvm.InputError, match=r"one number\. Pass --label-type number"):
        read(labels)
    assert read(labels, label_type="text") == labels
    assert read(labels, label_type="number") == [float(labels[0])] * 2


@pytest.mark.parametrize("written", ["1 2 3+", "V45 E880 250.0", "a b NA", "a b ?", "a b None"])
def test_a_stray_or_missing_label_is_a_bad_row_unless_labels_are_text(read, written):
    with pytest.raises(streamsvm.InputError, match=r"line \d: the label is .*--label-type text"):
        read(written.split())
    assert read(written.split(), label_type="text") == written.split()


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        ('"250.0" "250.00" "038.9" "38.9"', ["250.0", "250.00", "038.9", "38.9"]),
        ('"V45" "250.0"', ["V45", "250.0"]),
        ('"0" "1"', [0, 1]),
        ('"EU" NA "NA"', ["EU", "NA"]),
        ('"007" NA "7"', ["007", "7"]),
    ],
)
def test_quotes_settle_it_where_only_text_is_quoted(written, labels):
    Path("data").write_text('"x","label"\n' + "".join(f"1,{it}\n" for it in written.split()))
    assert contents(streamsvm.convert("data", "data.zarr", on_error="skip"))[1] == labels


def test_spellings_are_compared_across_files():
    Path("a").write_text("007 1:1\n"), Path("b").write_text("7 1:1\n")
    with pytest.raises(streamsvm.InputError, match="the labels '007' and '7'"):
        streamsvm.convert(["a", "b"], "data.zarr")


@pytest.mark.parametrize("classes", [["007", "7"], ["NA", "EU"], ["true", "half-true"], [7, 8]])
def test_a_few_labels_are_read_as_all_the_classes_were(read, classes):
    label_type = for_classes(InputOptions(), classes).label_type
    assert read(classes[:1] * 2, label_type=label_type) == classes[:1] * 2


def test_a_file_of_labels_has_comments_but_no_empty_label():
    Path("labels").write_text('# rooms\nroom #1 # small\nroom #2\n"a # b" # quoted\n')
    data = np.ones((3, 1)), None
    store = streamsvm.convert(data, "data.zarr", label_file="labels")
    assert contents(store)[1] == ["room #1", "room #2", "a # b"]
    Path("labels").write_text('a\n""\nb\n')
    with pytest.raises(streamsvm.InputError, match="line 2: the label is empty"):
        streamsvm.convert(data, "other.zarr", label_file="labels")
